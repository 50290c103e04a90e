"""Figures of whether the candidate features that best match a concept are also those whose ablation has the largest
effect.
"""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.display import CANDIDATES, Display, NextRequest, at_same_site, first_column
from dashboard.figures.edit_parts import BY_TASK, without_noise
from dashboard.figures.figure import Figure, InReport, span
from dashboard.figures.palette import BLUE, GREEN, GREY, ORANGE, PURPLE, SERIES, coloured, guide, row_axis
from store.experiments.featurelens.request import ControlledTriage, Dose, Profile, Triage
from store.findings.words import NOISE
from store.query.reader import Reader

NO_CANDIDATES = "No candidate for the concept fires at the token, so there was nothing to ablate."
NO_CHAIN = "No candidate fires at any task's token, so none was ablated."

_RATIOS = (
    "Ratios to a handful of controls are no significance test, and these features were partly chosen for their "
    "large effects."
)
_ORDERS = {"discovery_rank": "Discovery", "effect_rank": "Effect on the target", "js_rank": "Divergence"}
_SPECIFICITIES = {"specificity": "Effect on the target", "js_specificity": "Next-token divergence (JS)"}
_NOISE_PATTERN = "numerical noise"
_PATTERNS = {
    "broad": BLUE,
    "target-weighted": GREEN,
    "distribution-shift dominant": PURPLE,
    "distribution-shift weighted": ORANGE,
    "weak/mixed": GREY,
}


def rho_text(rho: float | None) -> str:
    return "undefined" if rho is None else f"{rho:+.2f}"


def tally(patterns: pl.Series) -> str:
    """Word how often each value of a column occurs, the commonest first, such as "4 broad; 1 weak/mixed"."""
    counts = sorted(patterns.value_counts().rows(), key=lambda pair: (-pair[1], pair[0]))
    return "; ".join(f"{count} {name}" for name, count in counts)


def _with_correlations(view: str, experiment: str, outcome: str, js_outcome: str) -> str:
    return f"""
SELECT * FROM {view} LEFT JOIN (
    SELECT task, max(rho) FILTER (outcome = '{outcome}') AS rho, max(rho) FILTER (outcome = '{js_outcome}') AS js_rho
    FROM rank_correlations WHERE experiment = '{experiment}' GROUP BY task
) USING (task)"""


_TRIAGED = _with_correlations("concordance", "triage", "effect", "js")
_CONTROLLED = f"""(
    SELECT * REPLACE (if(is_noise, '{_NOISE_PATTERN}', pattern) AS pattern) FROM {without_noise("controlled_screen")}
)"""
_SCREENED = _with_correlations(_CONTROLLED, "screen", "specificity", "js_specificity")


def _rank_shift_says(rows: pl.DataFrame) -> str:
    tested = rows.filter("active")
    if tested.is_empty():
        return "No candidate is active at the token, so all are untested."
    best = tested.sort("effect_rank").row(0, named=True)
    if abs(best["effect"]) <= best["noise"]:
        return "Every candidate's effect on the target is numerical noise, so their order by effect means nothing."
    return (
        f"Feature {best['feature']} moves the target most ({best['effect']:+.3g} nats a token); discovery ranks it "
        f"{best['discovery_rank']} of {len(rows)}. Spearman's ρ of the discovery score is {rho_text(best['rho'])} "
        f"with the effect's size and {rho_text(best['js_rho'])} with the divergence."
    )


def _rank_shift_chart(rows: pl.DataFrame) -> Any:
    named = rows.with_columns(label=pl.format("Feature {}", "feature")).rename(_ORDERS)
    orders = list(_ORDERS.values())
    return (
        alt.Chart(named.unpivot(orders, index="label", variable_name="order", value_name="rank").drop_nulls())
        .mark_line(point=alt.OverlayMarkDef(size=110), strokeWidth=2.5)
        .encode(
            x=alt.X("order:N", sort=orders, title="Ranked by", axis=alt.Axis(labelAngle=0, labelLimit=0)),
            y=alt.Y("rank:O", title="Rank"),
            color=coloured("label", dict(zip(named["label"], SERIES, strict=False))),
            tooltip=[alt.Tooltip("label", title="Candidate"), "rank"],
        )
        .properties(height=alt.Step(40))
    )


RANK_SHIFT = Figure(
    title="Discovery rank against causal rank",
    sql=f"SELECT *, {NOISE} AS noise FROM ({_TRIAGED}) WHERE task = $task ORDER BY discovery_rank",
    says=_rank_shift_says,
    chart=_rank_shift_chart,
    caveat="Descriptive: there are few candidates and no controls, so nothing here shows specificity. A positive "
    "shift means that a feature does more than discovery suggests.",
    stages=("triage",),
    empty=NO_CANDIDATES,
    columns={
        "feature": "Feature",
        "discovery_rank": "Discovery rank",
        "effect_rank": "Effect rank",
        "js_rank": "Divergence rank",
        "rank_shift": "Shift",
        "activation": "Activation",
        "norm": "Edit length",
        "effect": "Effect (nats)",
        "total_effect": "Whole target",
        "js": "Divergence",
    },
)


def _screen_says(rows: pl.DataFrame) -> str:
    tested = rows.drop_nulls("specificity")
    if tested.is_empty() and rows["is_noise"].any():
        return "These features' effects on the target are numerical noise, so they get no ratio or pattern."
    if tested.is_empty():
        return "None of these features has a control that moves the target, so all are untested on it."
    best = tested.row(0, named=True)
    return (
        f"At best, feature {best['feature']} moves the target {best['specificity']:.2f} times as much as its "
        f"{best['n_controls']} random directions (pattern: {best['pattern']}). Spearman's ρ of the discovery score "
        f"is {rho_text(best['rho'])} with that ratio and {rho_text(best['js_rho'])} with the divergence's."
    )


def _screen_chart(rows: pl.DataFrame) -> Any:
    colours = dict(zip(_SPECIFICITIES.values(), (BLUE, ORANGE), strict=True))
    named = rows.with_columns(label=pl.format("Feature {}: {}", "feature", "pattern")).rename(_SPECIFICITIES)
    bars = alt.Chart(named.unpivot(list(colours), index="label", variable_name="series")).mark_bar()
    encoded = bars.encode(
        x=alt.X("value:Q", title="Times the mean of random directions of the same length"),
        y=row_axis("label"),
        yOffset="series:N",
        color=coloured("series", colours),
        tooltip=["series", alt.Tooltip("value:Q", title="times", format=".2f")],
    )
    return (encoded + guide(x=1)).properties(height=alt.Step(20))


_AGAINST_CONTROLS = {
    "feature": "Feature",
    "pattern": "Pattern",
    "effect": "Effect (nats)",
    "specificity": "× controls",
    "tail": "Tail",
    "js_specificity": "JS × controls",
}

CONTROLLED_SCREEN = Figure(
    title="Controlled triage",
    sql=f"{_SCREENED} WHERE task = $task ORDER BY specificity_rank, feature",
    says=_screen_says,
    chart=_screen_chart,
    caveat=f"{_RATIOS} Ranks are among these features.",
    stages=("screen",),
    empty=NO_CANDIDATES,
    columns={
        **_AGAINST_CONTROLS,
        "discovery_rank": "Discovery rank",
        "effect_rank": "Effect rank",
        "specificity_rank": "× rank",
        "js_specificity_rank": "JS × rank",
        "rank_shift": "Shift",
    },
)


def _patterns_chart(rows: pl.DataFrame) -> Any:
    scale, axis = alt.Scale(type="sqrt", nice=True), alt.Axis(tickCount=8)
    points = alt.Chart(rows.drop_nulls(list(_SPECIFICITIES))).mark_point(size=70, filled=True, opacity=0.85)
    encoded = points.encode(
        x=alt.X("specificity:Q", title="Effect on the target (× controls)", scale=scale, axis=axis),
        y=alt.Y("js_specificity:Q", title="Next-token divergence, JS (× controls)", scale=scale, axis=axis),
        color=coloured("pattern", _PATTERNS),
        tooltip=["task", "layer", "feature", "pattern"],
    )
    return (encoded + guide(x=1) + guide(y=1)).properties(height=360)


PATTERNS = Figure(
    title="Evidence patterns",
    sql=f"FROM {_CONTROLLED} ORDER BY {BY_TASK}, specificity_rank",
    says=lambda rows: f"Of {len(rows)} ablations with controls: {tally(rows['pattern'])}.",
    chart=_patterns_chart,
    caveat=f"A pattern says which ratios reach 1.5; the dashed lines mark 1. {_RATIOS}",
    stages=("screen",),
    empty=NO_CHAIN,
    columns={"task": "Task", "concept": "Concept", "layer": "Layer", **_AGAINST_CONTROLS},
    report=InReport("Concordance", 27),
)


def _agreement_says(rows: pl.DataFrame) -> str:
    compared = rows.filter(pl.col("n_tried") > 1)
    if compared.is_empty():
        return "No task has two active candidates, so there are no ranks to compare."
    return (
        f"Discovery's first choice, the active feature that best matches the concept, has the largest effect in "
        f"{(compared['effect_rank'] == 1).sum()} of the {len(compared)} tasks with a choice "
        f"({span(compared['n_tried'], 'd')} candidates; chance gives {(1 / compared['n_tried']).sum():.1f}). "
        f"Spearman's ρ of score with effect size is "
        f"positive in {(compared['rho'] > 0).sum()} and negative in {(compared['rho'] < 0).sum()}."
    )


def _agreement_chart(rows: pl.DataFrame) -> Any:
    ranks = list(range(1, max(rows["n_tried"]) + 1))
    return (
        alt.Chart(rows.filter(pl.col("n_tried") > 1))
        .mark_bar(color=BLUE)
        .encode(
            x=alt.X("count():Q", title="Tasks", axis=alt.Axis(tickMinStep=1, format="d")),
            y=alt.Y("effect_rank:O", title="Its rank by effect", scale=alt.Scale(domain=ranks)),
        )
        .properties(height=alt.Step(28))
    )


AGREEMENT = Figure(
    title="Does discovery's first choice do most?",
    sql=f"""
SELECT *, count(effect) OVER (PARTITION BY task) AS n_tried FROM ({_TRIAGED})
QUALIFY discovery_rank = 1 ORDER BY {BY_TASK}""",
    says=_agreement_says,
    chart=_agreement_chart,
    caveat="Descriptive, and without controls. The causal-ready score grows with the activation, and so does the "
    "length of an ablation: some agreement follows from that alone.",
    stages=("triage",),
    empty=NO_CHAIN,
    columns={
        "task": "Task",
        "concept": "Concept",
        "layer": "Layer",
        "token": "Edited token",
        "feature": "First choice",
        "effect_rank": "Effect rank",
        "n_tried": "Candidates",
        "rho": "ρ with effect",
        "js_rho": "ρ with divergence",
    },
    report=InReport("Concordance", 26),
)


def _after_triage(reader: Reader, request: Triage) -> dict[str, NextRequest]:
    if not first_column(reader, "SELECT feature FROM concordance"):
        return {}
    return {
        "compare the best with controls": at_same_site(request, ControlledTriage, concept=request.concept)
    }


def _after_screen(reader: Reader, request: ControlledTriage) -> dict[str, NextRequest]:
    if not (best := first_column(reader, "SELECT feature FROM to_profile ORDER BY specificity_rank")):
        return {}
    return {
        "profile the most specific": at_same_site(request, Profile, features=best),
        "dose response": at_same_site(request, Dose, features=best[:1]),
    }


TRIAGE = Display(
    request=Triage,
    figures=(RANK_SHIFT,),
    buttons={"Triage": {}},
    row=CANDIDATES,
    order=31,
    next_steps=_after_triage,
)
SCREEN = Display(
    request=ControlledTriage,
    figures=(CONTROLLED_SCREEN,),
    buttons={"Triage with controls": {}},
    row=CANDIDATES,
    order=32,
    next_steps=_after_screen,
)
