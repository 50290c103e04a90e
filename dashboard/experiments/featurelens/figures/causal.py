"""Figures on FeatureLens's protocol: the selected features' edits at one token, against a few random directions."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.edit_parts import EFFECT_TITLE, without_noise
from dashboard.figures.figure import Figure, InReport, OnOverview, evenly_spread, in_words
from dashboard.figures.palette import GREY, VERMILION, coloured, guide, row_axis
from store.findings.words import (
    NOISE,
    POLICY_WORDS,
    PRIMARY_POLICY,
    bracketed,
    interval_text,
    named_interval,
    p_text,
    with_shown_intervals,
)

SECTION = "FeatureLens's protocol"
POLICY_IN_WORDS = in_words("policy", {name: text.capitalize() for name, text in POLICY_WORDS.items()})
"""A SQL expression that words the column `policy`, which is the rule that chose the edited token."""
_PRIMARY = {"policy": PRIMARY_POLICY}
_SIZE_ONLY = "Magnitudes ignore direction, and a task where the feature is inactive counts as zero."
_SERIES = {"Feature edits": VERMILION, "Controls": GREY}
_MOST_TASKS_DRAWN = 60
_PROMPT_CHARACTERS = 34

_COMPARISON = {
    "n_active": "Active tasks",
    "n_tasks": "Tasks",
    "ratio": "Ratio",
    "advantage": "Advantage (nats)",
    "ci_low": "95% low",
    "ci_high": "95% high",
    "p_value": "p",
}


def _coverage(row: dict[str, Any]) -> str:
    ratio = "no ratio" if row["ratio"] is None else f"{row['ratio']:.2f}×"
    return f"{ratio}, active in {row['n_active']} of {row['n_tasks']}"


def paired_bars(rows: pl.DataFrame, labels: list[str]) -> Any:
    """Chart two bars for each label: the edits' mean absolute effect `edit_mean`, and the random controls'
    `control_mean`.
    """
    named = rows.with_columns(label=pl.Series(labels)).rename(
        dict(zip(("edit_mean", "control_mean"), _SERIES, strict=True))
    )
    return (
        alt.Chart(named.unpivot(list(_SERIES), index="label", variable_name="series"))
        .mark_bar()
        .encode(
            x=alt.X("value:Q", title="Mean absolute change in the target's log probability (nats a token)"),
            y=row_axis("label"),
            yOffset=alt.YOffset("series:N", sort=list(_SERIES)),
            color=coloured("series", _SERIES),
            tooltip=["series", alt.Tooltip("value:Q", title="nats", format=".4f")],
        )
        .properties(height=alt.Step(18))
    )


def _headline_says(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    if row["ratio"] is None:
        return f"The selected features are active in none of the {row['n_tasks']} tasks."
    interval = named_interval(interval_text(row["ci_low"], row["ci_high"]))
    p = None if row["p_value"] is None else p_text(row["p_value"])
    return (
        f"Ablated and doubled {POLICY_WORDS[row['policy']]}, a selected feature moves the target "
        f"{row['ratio']:.2f} times as much as random directions, and is active in {row['n_active']} of "
        f"{row['n_tasks']} tasks. The difference is {row['advantage']:+.3g} nats a token{bracketed(interval, p)}."
    )


HEADLINE = Figure(
    title="FeatureLens's ratio, over all selected features",
    sql=f"""
SELECT *, {POLICY_IN_WORDS} AS site
FROM {with_shown_intervals("causal_comparisons")}
WHERE experiment = 'causal' AND null_kind = 'isotropic' AND measure = 'effect' AND subset = 'all' AND concept IS NULL
ORDER BY policy DESC""",
    says=_headline_says,
    chart=lambda rows: paired_bars(rows, [f"{r['site']}: {_coverage(r)}" for r in rows.to_dicts()]),
    caveat="Each concept's selected feature is ablated and doubled at one token, beside a few random directions of the "
    f"same length. That gives a ratio, and no grade. {_SIZE_ONLY}",
    stages=("causal_tests",),
    columns={"site": "Edited", **_COMPARISON},
    report=InReport(SECTION, 20),
    overview=OnOverview(30, "concepts", {"view": SECTION}, beside_claims=False),
)


def _by_concept_says(rows: pl.DataFrame) -> str:
    untested = rows["ratio"].null_count()
    text = f"The ratio is above 1 for {(rows['ratio'] > 1).sum()} of {len(rows)} concepts"
    return f"{text}; for {untested} it never fires at the edited token." if untested else f"{text}."


BY_CONCEPT = Figure(
    title="By concept, both edits together",
    sql=f"""
SELECT c.*, layer, feature, other_targets_effect
FROM {with_shown_intervals("causal_comparisons")} c LEFT JOIN (
    SELECT concept, layer, feature, other_targets_effect FROM concept_association
) USING (concept)
WHERE experiment = 'causal' AND null_kind = 'isotropic' AND policy = $policy AND measure = 'effect'
  AND subset = 'all' AND concept IS NOT NULL
ORDER BY concept""",
    says=_by_concept_says,
    chart=lambda rows: paired_bars(rows, [f"{r['concept']}: {_coverage(r)}" for r in rows.to_dicts()]),
    caveat=f"A concept has few tasks: with n active ones, p cannot fall below 2/2ⁿ. {_SIZE_ONLY} The last "
    "column is the signed effect of ablating it, where it fires most, on other concepts' targets.",
    stages=("causal_tests",),
    columns={
        "concept": "Concept",
        "layer": "Layer",
        "feature": "Feature",
        **_COMPARISON,
        "other_targets_effect": "On other targets",
    },
    report=InReport(SECTION, 22, _PRIMARY),
)


def _each_edit_says(rows: pl.DataFrame) -> str:
    active = rows.filter("active")
    if active.is_empty():
        return f"The feature is inactive at the edited token in all {len(rows)} tasks, so nothing was tested."
    return (
        f"The feature is active in {len(active)} of {len(rows)} tasks. The edit lowers the target in "
        f"{(active['effect'] < 0).sum()} and raises it in {(active['effect'] > 0).sum()}; in "
        f"{(~active['effect'].is_between(active['low'], active['high'])).sum()} it lies outside the "
        "middle 95% of its controls."
    )


def _each_edit_chart(rows: pl.DataFrame) -> Any:
    def label(row: dict[str, Any]) -> str:
        cut = "…" if len(row["prompt"]) > _PROMPT_CHARACTERS else ""
        return f"{row['task']}: {cut}{row['prompt'][-_PROMPT_CHARACTERS:]} → {row['target']}"

    colours = {"Feature edit": VERMILION, "Controls, middle 95%": GREY}
    rows = evenly_spread(rows, _MOST_TASKS_DRAWN)
    labelled = rows.with_columns(label=pl.Series([label(row) for row in rows.to_dicts()]))
    y = row_axis("label").scale(domain=labelled["label"].to_list())
    tested = alt.Chart(labelled.filter("active")).encode(y=y, color=coloured("series", colours))
    edit, controls = (tested.transform_calculate(series=repr(name)) for name in colours)
    band = controls.mark_bar(height=9, opacity=0.55).encode(x=alt.X("low:Q", title=EFFECT_TITLE), x2="high:Q")
    tooltip = ["prompt", "target", "token", alt.Tooltip("effect:Q", format=".4f")]
    point = edit.mark_point(size=80, filled=True, opacity=1).encode(x="effect:Q", tooltip=tooltip)
    idle = alt.Chart(labelled.filter(~pl.col("active"))).mark_text(align="left", dx=6, color=GREY)
    return (
        band + guide(x=0) + point + idle.encode(x=alt.datum(0), y=y, text=alt.value("inactive"))
    ).properties(height=alt.Step(21))


EACH_EDIT = Figure(
    title="Each edit against its controls",
    sql=f"""
SELECT edit_id, task, concept, prompt, target, layer, features[1] AS feature, token, active,
       activations[1] AS activation, if(active, effect, NULL) AS effect, control_low AS low, control_high AS high,
       specificity, tail, n_controls, {NOISE} AS drift
FROM {without_noise("edit_stats")}
WHERE experiment = 'causal' AND own_target AND policy = $policy AND mode = $mode AND null_kind = 'isotropic'
ORDER BY concept, length(task), task""",
    says=_each_edit_says,
    chart=_each_edit_chart,
    caveat="Inactive means untested, not without effect. The token is chosen by activation, never by outcome. The "
    "tail is at least 1/(controls + 1), and an effect within the drift, which is numerical noise, gets no ratio. "
    f"Of more than {_MOST_TASKS_DRAWN} tasks, an even spread is drawn.",
    stages=("causal",),
    columns={
        "task": "Task",
        "layer": "Layer",
        "feature": "Feature",
        "token": "Token",
        "activation": "Activation",
        "target": "Target",
        "effect": "Effect (nats)",
        "specificity": "× controls",
        "tail": "Tail",
        "n_controls": "Controls",
        "drift": "Drift",
        "prompt": "Prompt",
    },
    report=InReport(SECTION, 21, _PRIMARY | {"mode": "ablate"}),
    recomputable=True,
)

ALL_COMPARISONS = Figure(
    title="Over all tasks, both edits together",
    sql=f"""
SELECT *, if(measure = 'js', 'Next-token divergence', 'Target, in magnitude') AS measured,
       if(subset = 'all', 'All', 'Active only') AS tasks
FROM {with_shown_intervals("causal_comparisons")}
WHERE experiment = 'causal' AND policy = $policy AND null_kind = 'isotropic' AND concept IS NULL
ORDER BY measure, subset DESC""",
    says=_headline_says,
    caveat="Leaving inactive tasks out cannot change the ratio, and changes p only by sampling error.",
    stages=("causal_tests",),
    columns={"measured": "Measure", "tasks": "Over", **_COMPARISON},
)
