"""Figures of the shortlists of candidate features for a concept, and of how stable each list is when prompts are
resampled.
"""

from dataclasses import replace
from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.display import CANDIDATES, Display, NextRequest, Selector, at_same_site, first_column
from dashboard.figures.figure import Figure
from dashboard.figures.palette import BLUE, GREY, SKY, coloured, row_axis
from store.experiments.featurelens.request import Discovery, Triage
from store.query.reader import Reader

MODES = {"causal_ready": "Causal-ready", "balanced": "Balanced", "raw": "Raw"}
HIGH_SUPPORT = 0.75

_STEADY, _UNSTEADY = f"In at least {HIGH_SUPPORT:.0%} of resampled lists", "In fewer"
_COLOURS = {_STEADY: BLUE, _UNSTEADY: GREY, "Not resampled": SKY}
_SENSITIVITY = "Support shows sensitivity to the sample; it is not a confidence interval."
_STABILITY = {"support": "Support", "median_rank": "Median rank"}
_COLUMNS = {
    "rank": "Rank",
    "feature": "Feature",
    "score": "Score",
    **_STABILITY,
    "selectivity": "Selectivity",
    "mean_inside": "Mean inside",
    "mean_outside": "Mean outside",
    "rate_inside": "Rate inside",
    "rate_outside": "Rate outside",
}
_LISTED = """
SELECT c.*, token, n_shared, jaccard
FROM candidates c JOIN shortlists s USING (concept, layer, mode)
WHERE c.task IS NOT DISTINCT FROM s.task AND mode = $mode AND {}
ORDER BY rank"""


def _chart(rows: pl.DataFrame) -> Any:
    support = pl.col("support")
    labelled = rows.with_columns(
        label=pl.format("Feature {}", "feature"),
        series=pl.when(support >= HIGH_SUPPORT)
        .then(pl.lit(_STEADY))
        .when(support.is_not_null())
        .then(pl.lit(_UNSTEADY))
        .otherwise(pl.lit("Not resampled")),
    )
    colours = {name: colour for name, colour in _COLOURS.items() if name in labelled["series"]}
    return (
        alt.Chart(labelled)
        .mark_bar()
        .encode(
            x=alt.X("score:Q", title="Discovery score"),
            y=row_axis("label"),
            color=coloured("series", colours),
            tooltip=["feature", alt.Tooltip("score:Q", format=".3f"), alt.Tooltip("support:Q", format=".0%")],
        )
        .properties(height=alt.Step(20))
    )


def _steadiness(rows: pl.DataFrame) -> str:
    steady = (rows["support"] >= HIGH_SUPPORT).sum()
    return f"Resampling the prompts keeps {steady} of the {len(rows)} listed at least {HIGH_SUPPORT:.0%} of the time."


def _shortlist_says(rows: pl.DataFrame) -> str:
    first = rows.row(0, named=True)
    where = "" if first["token"] is None else f", token {first['position']} ({first['token']})"
    text = f"Feature {first['feature']} leads for {first['concept']} at layer {first['layer']}{where}."
    if first["support"] is None:
        return f"{text} Stability is unknown: it needs two or more pairs of each concept."
    if first["jaccard"] is None:
        return f"{text} {_steadiness(rows)} One half of the batch alone lists nothing."
    return (
        f"{text} {_steadiness(rows)} The lists from the two halves of the batch have {first['n_shared']} in "
        f"common (Jaccard {first['jaccard']:.2f})."
    )


CONCEPT_SHORTLIST = Figure(
    title="Shortlist",
    sql=_LISTED.format("c.task IS NULL AND concept = $concept AND layer = $layer"),
    says=_shortlist_says,
    chart=_chart,
    caveat=f"A ranking on a few prompts, not a held-out label. {_SENSITIVITY}",
    stages=("discovery",),
    empty="No feature of this layer is stronger on the concept's prompts in the contrast batch than on the others.",
    columns=_COLUMNS,
)
TASK_SHORTLIST = replace(
    CONCEPT_SHORTLIST,
    sql=_LISTED.format("c.task = $task"),
    caveat=f"{CONCEPT_SHORTLIST.caveat} It comes easily where fewer than 12 features are eligible.",
    stages=("task_discovery",),
    empty="No feature is eligible. A candidate must be stronger on the concept's prompts than on the others, and a "
    "causal-ready one must also fire at the token.",
    columns={**_COLUMNS, "activation": "At token", "prompt_max": "Prompt max"},
)

SELECTION_STABILITY = Figure(
    title="The top 20 over all labelled prompts",
    sql="FROM selection_stability WHERE concept = $concept AND layer = $layer AND rank <= 20 ORDER BY rank",
    says=lambda rows: f"Feature {rows['feature'][0]} has the best balanced score. {_steadiness(rows)}",
    chart=_chart,
    caveat=f"The held-out prompts are included, and this order does not choose the selected feature. {_SENSITIVITY}",
    stages=("selection_stability",),
    empty="No feature of this layer is stronger on the concept's prompts than on the others.",
    columns={
        "rank": "Rank",
        "feature": "Feature",
        "score": "Balanced score",
        **_STABILITY,
        "mean_rank": "Mean rank",
    },
)


def _next_steps(reader: Reader, request: Discovery) -> dict[str, NextRequest]:
    if not first_column(reader, "SELECT feature FROM candidates WHERE mode = 'causal_ready'"):
        return {}
    return {"triage the candidates": at_same_site(request, Triage, concept=request.concept)}


DISCOVERY = Display(
    request=Discovery,
    figures=(TASK_SHORTLIST,),
    selector=Selector("Shortlist by", "score", "mode", MODES),
    buttons={"Discovery": {}},
    row=CANDIDATES,
    order=30,
    next_steps=_next_steps,
)
