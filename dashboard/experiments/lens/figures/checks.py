"""Figures for judging a lens result: whether the model answers the items at all, and how well the lens's matrices are
fitted.
"""

from typing import Any

import altair as alt
import polars as pl

from dashboard.experiments.lens.figures.parts import lines_by_layer
from dashboard.figures.figure import Figure, InReport, span
from dashboard.figures.palette import BLUE, GREEN, PURPLE, row_axis
from store.findings.words import counted

_GREEDY, _GATED = "The greedy text gives it", "And no text leaks the intermediate"


def _funnel_says(rows: pl.DataFrame) -> str:
    total, unjudged, unsampled = rows["n"][0], rows["n_unjudged"][0], rows["n_unsampled"][0]
    steps = dict(rows["step", "n"].rows())
    text = f"The model answers {steps[_GREEDY]} of {counted(total - unjudged, 'item')} correctly"
    text += f" ({unjudged} more have no greedy text)" if unjudged else ""
    if _GATED not in steps:
        return f"{text}. No samples were drawn for a gate."
    if not unsampled:
        return f"{text}, and {steps[_GATED]} pass the gate."
    return (
        f"{text}. Of the {total - unsampled} with ten samples, {steps[_GATED]} pass the gate; for the other "
        f"{unsampled} that is unknown."
    )


def _funnel_chart(rows: pl.DataFrame) -> Any:
    base = alt.Chart(rows.with_columns(heading=pl.format("{}: {}", "step", "n"))).mark_bar(color=BLUE)
    return base.encode(
        x=alt.X("n:Q", title="Items", axis=alt.Axis(tickMinStep=1)), y=row_axis("heading")
    ).properties(height=alt.Step(26))


FUNNEL = Figure(
    title="From all items to the gate",
    sql=f"""
SELECT step, n, n_unjudged, n_unsampled FROM (
    SELECT count(*) AS "Items with a target", count(*) FILTER (correct) AS "{_GREEDY}",
           sum(reliable::INTEGER)::BIGINT AS "At least 8 of 10 samples give it",
           sum(gated::INTEGER)::BIGINT AS "{_GATED}",
           count(*) - count(correct) AS n_unjudged, count(*) - count(gated) AS n_unsampled
    FROM lens_gate JOIN lens_items USING (item_set, item)
    WHERE coalesce(item_set = $item_set, arithmetic) HAVING count(*) > 0
) UNPIVOT (n FOR step IN (COLUMNS(* EXCLUDE (n_unjudged, n_unsampled))))""",
    says=_funnel_says,
    chart=_funnel_chart,
    caveat="The gate does not ask for a right greedy text, and eleven texts do not cover every wording or language.",
    stages=("lens_flags",),
    empty="These items have no target, so there is no answer to judge.",
    columns={"step": "Step", "n": "Items"},
)

_MEASURES = {
    "identity_share": "Identity's share of J",
    "half_cosine": "Cosine between halves",
    "half_cosine_off_identity": "The same, without the identity",
}


def _blocks_says(rows: pl.DataFrame) -> str:
    text = f"The identity, which is the logit lens, makes up {span(rows['identity_share'], '.0%')} of a layer's matrix."
    if (agreement := rows["half_cosine_off_identity"].drop_nulls()).is_empty():
        return text
    return (
        f"{text} Beyond it, lenses from two halves of the prompts agree with cosine {span(agreement, '.2f')}."
    )


def _blocks_chart(rows: pl.DataFrame) -> Any:
    titles = {"x": "Source layer", "y": "Share or cosine", "dash": "Lens"}
    return lines_by_layer(rows, _MEASURES, (PURPLE, BLUE, GREEN), "lens", titles).properties(height=340)


BLOCKS = Figure(
    title="How much a lens adds, and how well it is determined",
    sql="FROM lens_blocks WHERE identity_share IS NOT NULL ORDER BY lens, layer",
    says=_blocks_says,
    chart=_blocks_chart,
    caveat="Where the halves disagree, the fit has too few prompts. Halves exist only for a lens fitted in a study.",
    stages=("lenses",),
    empty="This run reads only the logit lens, which has no matrices. Add a [[lens]] to its study.",
    columns={"lens": "Lens", "layer": "Layer", **_MEASURES},
    report=InReport("Lens readings", 61),
)
