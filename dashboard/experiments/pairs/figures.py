"""Figures of activation patching on one set of pairs, in the order in which the page shows them. Each takes the set's
name as `$pairs`.
"""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.claims import claims_figure
from dashboard.figures.figure import Figure, InReport
from dashboard.figures.palette import (
    BLUE,
    DIVERGING,
    GREEN,
    GREY,
    ORANGE,
    VERMILION,
    coloured,
    guide,
    row_axis,
)
from store.experiments.pairs import sentences as words
from store.findings.metrics import unit_of_rows, with_metric
from store.findings.words import counted
from store.grading.metrics import scores_answers

CELL = "cell"
FAINT_EDGE = 0.05
TOKEN_GROUPS = {"differing": "Differing", "between": "Between", "last": "Last"}
SITES = words.SITES

_EACH_SET = "SELECT pairs FROM patch_sets ORDER BY pairs"
_SHARE = "Share of the whole effect"
_ONE_PAIR = "This needs a second pair to hold out, and prompts whose scores differ."
_NO_FEATURES = "This needs a dictionary at a traced layer."
_LINK = "format('features?run={}&layer={}&feature={}', url_encode(run), layer, feature)"
_ENDS = {"ci_low": "95% low", "ci_high": "95% high"}


def _behaviour_chart(rows: pl.DataFrame) -> Any:
    colours = {"Prompt": BLUE, "Counterfactual": ORANGE}
    named = rows.select("task", Prompt="pair_score", Counterfactual="pair_counterfactual_score")
    ticks = alt.Chart(named.unpivot(index="task", variable_name="which").drop_nulls()).mark_tick(
        thickness=2, opacity=0.6
    )
    scored = "Score on the prompt's answer" if scores_answers(rows["metric"][0]) else "Score"
    x = alt.X("value:Q", title=f"{scored} ({unit_of_rows(rows)}); one mark a pair")
    encoded = ticks.encode(
        x=x, y=row_axis("which"), color=coloured("which", colours).legend(None), tooltip=["task"]
    )
    return (encoded + guide(x=0)).properties(height=alt.Step(32))


BEHAVIOUR = Figure(
    title="The model's behaviour",
    sql=f"""
SELECT s.*, task, prompt, counterfactual, target, foil, left_out, p.score AS pair_score,
       p.counterfactual_score AS pair_counterfactual_score
FROM {words.SETS} s JOIN patch_pairs p USING (pairs) WHERE pairs = $pairs ORDER BY length(task), task""",
    says=lambda rows: words.behaviour_says(rows.row(0, named=True)),
    chart=_behaviour_chart,
    caveat="By default the score is log p(target) − log p(foil) or, without a foil, the target's mean log probability "
    "a token. As a probability it is p(target) − p(foil), and a list counts as the sum of its members. As a divergence "
    "it is −KL from the prompt's own predictions. "
    "Pairs that the model gets wrong stay in. Every share is of the difference between these two means.",
    stages=("pair_shares",),
    columns={
        "task": "Pair",
        "prompt": "Prompt",
        "counterfactual": "Counterfactual",
        "target": "Target",
        "foil": "Foil",
        "pair_score": "Score ({unit})",
        "pair_counterfactual_score": "On the counterfactual",
        "left_out": "Left out",
    },
    report=InReport("Pairs", 2, each=_EACH_SET),
)


def _map_chart(rows: pl.DataFrame) -> Any:
    by_head = rows["site"][0] == "head"
    parts = (
        list(map(str, sorted(set(rows["head"]))))
        if by_head
        else [t for t in TOKEN_GROUPS if t in rows["tokens"]]
    )
    top = max(map(abs, rows["share"])) or 1.0
    return (
        alt.Chart(rows.select("layer", "part", "share", *_ENDS))
        .mark_rect(cursor="pointer")
        .encode(
            x=alt.X("layer:O", title="Layer", axis=alt.Axis(labelAngle=0)),
            y=alt.Y("part:N", title="Head" if by_head else "Tokens", scale=alt.Scale(domain=parts)),
            color=alt.Color(
                "share:Q",
                scale=alt.Scale(scheme=DIVERGING, domain=[-top, top]),
                legend=alt.Legend(title=_SHARE, orient="top", gradientThickness=8, titleLimit=0),
            ),
            tooltip=[
                "layer:O",
                "part:N",
                *(alt.Tooltip(f"{name}:Q", format=".3f") for name in ("share", *_ENDS)),
            ],
        )
        .add_params(alt.selection_point(CELL, fields=["layer", "part"], toggle=False))
        .properties(height=alt.Step(20 if by_head else 32))
    )


def marked_map(rows: pl.DataFrame, layer: int | None, part: str | None) -> Any:
    """Chart the patching map with a frame around one cell. That cell is drawn last, so that its neighbours do not
    cover the frame.
    """
    is_chosen = (alt.datum.layer == layer) & (alt.datum.part == part)
    chart = _map_chart(rows.sort((pl.col("layer") == layer) & (pl.col("part") == part), maintain_order=True))
    return chart.encode(
        stroke=alt.when(is_chosen).then(alt.value(GREEN)).otherwise(alt.value(None)), strokeWidth=alt.value(3)
    )


MAP = Figure(
    title="Where it is carried",
    sql=f"""
SELECT *, coalesce(tokens, head::VARCHAR) AS part FROM {words.SHARES}
WHERE pairs = $pairs AND site = $site AND share IS NOT NULL ORDER BY abs(share) DESC, layer, part""",
    says=words.map_says,
    chart=_map_chart,
    caveat="Each layer is patched at one token at a time, and a head at all tokens together. A pair's effects are "
    "summed within each group: the tokens that differ, the last, and those between. Shares need not add up to 1.",
    stages=("pair_shares",),
    empty="The two prompts have the same score, so nothing has a share.",
    columns={"layer": "Layer", "part": "Tokens or head", "share": "Share", **_ENDS},
    report=InReport(
        "Pairs", 3, each="SELECT DISTINCT pairs, site FROM patch_shares ORDER BY pairs, site DESC"
    ),
)

CELL_PAIRS = Figure(
    title="That cell, pair by pair",
    sql=f"""
SELECT task, prompt, counterfactual, effect, whole_effect, metric
FROM patch_cells c JOIN {with_metric("patch_pairs", "pairs")} USING (pairs, task)
WHERE pairs = $pairs AND site = $site AND layer = $layer AND coalesce(c.tokens, head::VARCHAR) = $part
ORDER BY abs(effect) DESC, task""",
    says=lambda rows: (
        f"The patch moves {(rows['effect'] * rows['whole_effect'] > 0).sum()} of {counted(len(rows), 'pair')} the "
        "way that the whole other prompt does."
    ),
    caveat="A pair with no token in this group is not listed.",
    stages=("pair_shares",),
    empty="No pair has a token in this group.",
    columns={
        "task": "Pair",
        "effect": "Effect ({unit})",
        "whole_effect": "Whole prompt's",
        "prompt": "Prompt",
        "counterfactual": "Counterfactual",
    },
)


def _attributions_chart(rows: pl.DataFrame) -> Any:
    colours = {"A feature": BLUE, "What the dictionary misses": GREY}
    feature, missed = map(pl.lit, colours)
    drawn = rows.select(
        "attribution",
        "link",
        line=pl.format("Layer {}, {}", "layer", pl.format("feature {}", "feature").fill_null("missed")),
        kind=pl.when(pl.col("feature").is_null()).then(missed).otherwise(feature),
    )
    bars = (
        alt.Chart(drawn)
        .mark_bar()
        .encode(
            x=alt.X("attribution:Q", title=f"Attribution ({unit_of_rows(rows)}); an estimate"),
            y=row_axis("line"),
            color=coloured("kind", colours),
            href="link:N",
            tooltip=["line:N", alt.Tooltip("attribution:Q", format="+.3f")],
        )
    )
    return (bars + guide(x=0)).properties(height=alt.Step(18))


ATTRIBUTIONS = Figure(
    title="Which features",
    sql=f"""
SELECT *, {_LINK} AS link FROM patch_attributions JOIN ({words.BLOCKS}) USING (run, pairs, layer)
WHERE pairs = $pairs AND (rank <= 5 OR feature IS NULL) ORDER BY layer, rank""",
    says=words.attributions_say,
    chart=_attributions_chart,
    caveat="Integrated gradients on half of the pairs; five features of each layer are drawn. These are estimates. "
    "On a page, each feature is a link.",
    stages=("pair_shares",),
    empty=_NO_FEATURES,
    columns={
        "layer": "Layer",
        "feature": "Feature",
        "attribution": "Attribution ({unit})",
    },
    report=InReport("Pairs", 4, each=_EACH_SET),
)


def _curve_chart(rows: pl.DataFrame) -> Any:
    palette = dict(zip(words.BASES, (VERMILION, BLUE, GREEN, GREY), strict=True))
    colours = {
        name.capitalize(): palette[basis] for basis, name in words.BASES.items() if basis in rows["basis"]
    }
    named = pl.col("basis").replace({basis: name.capitalize() for basis, name in words.BASES.items()})
    data = rows.select("k", "share", "ceiling", *_ENDS, block="layer", series=named)
    x = alt.X("k:Q", title="Number patched", scale=alt.Scale(type="log", base=2))
    curves = alt.Chart().encode(x=x, color=coloured("series", colours))
    layers = alt.layer(
        curves.mark_area(opacity=0.15).encode(y=alt.Y("ci_low:Q", title=_SHARE), y2="ci_high:Q"),
        curves.mark_line(point=True).encode(
            y="share:Q", tooltip=["k:Q", alt.Tooltip("share:Q", format=".3f")]
        ),
        alt.Chart().mark_rule(color=GREY, strokeDash=[4, 4]).encode(y="max(ceiling):Q"),
        data=data,
    )
    header = alt.Header(labelExpr="'Layer ' + datum.value", labelFontSize=12)
    return layers.properties(width=190, height=200).facet(
        alt.Facet("block:O", title=None, header=header), columns=4
    )


CURVE = Figure(
    title="How many",
    sql=f"{words.CURVES} AND pairs = $pairs ORDER BY layer, basis, k",
    says=words.curve_says,
    chart=_curve_chart,
    caveat="Exact patches on the half of the pairs that chose nothing, with 95% intervals. The dashed line is the "
    f"whole layer. The sentence names the fewest that reach {words.ENOUGH:.0%} of it; a rival does as well if it "
    "reaches their interval.",
    stages=("pair_shares",),
    empty=_ONE_PAIR,
    columns={"layer": "Layer", "basis": "Basis", "k": "Patched", "share": "Share", **_ENDS},
    report=InReport("Pairs", 5, each=_EACH_SET),
)


def _graph_says(rows: pl.DataFrame) -> str:
    strong = rows.filter(pl.col("share").abs() >= FAINT_EDGE)
    if strong.is_empty():
        return f"None of the {len(rows)} measured edges reaches a share of {FAINT_EDGE}."
    row = strong.row(0, named=True)
    return (
        f"{len(strong)} of the {len(rows)} measured edges reach {FAINT_EDGE}. The strongest: patching "
        f"feature {row['from_feature']} of layer {row['from_layer']} gives {row['share']:.2f} of the change in feature "
        f"{row['to_feature']} of layer {row['to_layer']}."
    )


def _graph_chart(rows: pl.DataFrame) -> Any:
    """Chart the top features as nodes, with a column for each layer, and their measured influence as edges.

    Every second column is set a little lower, so that an edge which passes over a column misses its nodes.
    """
    blocks = sorted({*rows["from_layer"], *rows["to_layer"]})
    lowered = {layer: 0.25 * (place % 2) for place, layer in enumerate(blocks)}
    placed = rows.with_columns(
        **{
            f"{end}_y": pl.col(f"{end}_rank") + pl.col(f"{end}_layer").replace_strict(lowered)
            for end in ("from", "to")
        }
    )
    ends = (
        placed.select(**{n: f"{end}_{n}" for n in ("layer", "feature", "y", "link")})
        for end in ("from", "to")
    )
    x: dict[str, Any] = {
        "title": "Layer",
        "scale": alt.Scale(type="point", domain=blocks, padding=0.2),
        "axis": alt.Axis(labelAngle=0),
    }
    y: dict[str, Any] = {"axis": None, "scale": alt.Scale(reverse=True, zero=False, padding=30)}
    colours = {"Moves it towards the other prompt": BLUE, "Moves it away": ORANGE}
    towards, away = map(pl.lit, colours)
    strong = placed.filter(pl.col("share").abs() >= FAINT_EDGE).with_columns(
        size=pl.col("share").abs(), sign=pl.when(pl.col("share") > 0).then(towards).otherwise(away)
    )
    edges = (
        alt.Chart(strong)
        .mark_rule(opacity=0.7)
        .encode(
            x=alt.X("from_layer:O", **x),
            y=alt.Y("from_y:Q", **y),
            x2="to_layer:O",
            y2="to_y:Q",
            strokeWidth=alt.StrokeWidth(
                "size:Q", scale=alt.Scale(domain=[0, 1], range=[0.5, 9], clamp=True), legend=None
            ),
            color=coloured("sign", colours),
            tooltip=["from_feature:O", "to_feature:O", alt.Tooltip("share:Q", format=".2f")],
        )
    )
    nodes = alt.Chart(pl.concat(ends).unique(maintain_order=True)).encode(
        x=alt.X("layer:O", **x), y=alt.Y("y:Q", **y), href="link:N", tooltip=["layer:O", "feature:O"]
    )
    circles = nodes.mark_point(size=1100, fill="white", stroke=GREY, opacity=1)
    return alt.layer(edges, circles, nodes.mark_text(color="black").encode(text="feature:O")).properties(
        height=400
    )


_NODES = f"(SELECT pairs, layer, feature, rank, {_LINK} AS link FROM patch_attributions)"
GRAPH = Figure(
    title="How they connect",
    sql=f"""
SELECT e.*, a.rank AS from_rank, a.link AS from_link, b.rank AS to_rank, b.link AS to_link
FROM patch_edges e
JOIN {_NODES} a ON (a.pairs, a.layer, a.feature) = (e.pairs, from_layer, from_feature)
JOIN {_NODES} b ON (b.pairs, b.layer, b.feature) = (e.pairs, to_layer, to_feature)
WHERE e.pairs = $pairs ORDER BY abs(share) DESC, from_layer, from_feature, to_layer, to_feature""",
    says=_graph_says,
    chart=_graph_chart,
    caveat="Up to four top features of each layer. An edge is measured by patching the earlier one, so it counts every "
    "path to the later one, also through other features. On a page, each feature is a link.",
    stages=("pair_shares",),
    empty="This needs dictionaries at two traced layers, whose features differ between the prompts.",
    columns={
        "from_layer": "From layer",
        "from_feature": "From feature",
        "to_layer": "To layer",
        "to_feature": "To feature",
        "share": "Share",
    },
    report=InReport("Pairs", 6, each=_EACH_SET),
)


PAIR_CLAIMS = claims_figure(
    "pairs",
    "Each layer's top feature, tested on other pairs",
    "It is patched alone on the half of the pairs that did not choose it.",
    where="name = $pairs AND job IS NOT DISTINCT FROM $job",
    empty="This needs a dictionary at a traced layer, and a second pair to hold out.",
)
