"""Figures of the features whose ablation has the largest effect, out of all that fire. An estimated effect is marked
as one.
"""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.claims import by_metric, claims_figure
from dashboard.figures.figure import Figure, InReport
from dashboard.figures.palette import BLUE, ORANGE, coloured, guide, row_axis
from store.experiments.screens import sentences as words
from store.findings.metrics import unit_of_rows

_KINDS = {"Measured": BLUE, "In part estimated": ORANGE}
_CAVEAT = (
    "Each feature is ablated alone, where it fires most. The bars and their order count a task on which it does not "
    "fire as zero; the table's mean leaves those out. These have no controls, and were picked on the same tasks, so "
    "they have no grade."
)
_COLUMNS = {
    "layer": "Layer",
    "feature": "Feature",
    "mean_effect": "Measured effect ({unit})",
    "mean_estimate": "Estimate ({unit})",
    "n_active": "Active tasks",
    "n_tasks": "Tasks",
}


def _bars(rows: pl.DataFrame, prefix: pl.Expr) -> Any:
    return by_metric(rows, lambda part: _bars_of_one_metric(part, prefix))


def _bars_of_one_metric(rows: pl.DataFrame, prefix: pl.Expr) -> Any:
    measured, estimated = map(pl.lit, _KINDS)
    drawn = rows.select(
        line=pl.format(
            "{}layer {}, feature {} ({} of {} tasks)", prefix, "layer", "feature", "n_active", "n_tasks"
        ),
        value=pl.coalesce("mean_effect", "mean_estimate") * pl.col("n_active") / pl.col("n_tasks"),
        kind=pl.when(pl.col("mean_effect").is_null()).then(estimated).otherwise(measured),
    )
    bars = (
        alt.Chart(drawn)
        .mark_bar()
        .encode(
            x=alt.X(
                "value:Q", title=f"Change in score when ablated, mean over all tasks ({unit_of_rows(rows)})"
            ),
            y=row_axis("line"),
            color=coloured(
                "kind", {kind: colour for kind, colour in _KINDS.items() if kind in drawn["kind"]}
            ),
            tooltip=[
                alt.Tooltip("line:N", title="Feature"),
                alt.Tooltip("value:Q", title="Effect", format="+.4f"),
            ],
        )
    )
    return (bars + guide(x=0)).properties(height=alt.Step(20))


def _strongest(where: str, stage: str) -> Figure:
    return Figure(
        title="The features that matter most",
        sql=f"""SELECT *, coalesce(test, concept) AS tasks FROM {words.FEATURES}
                WHERE {where} AND rank <= 20 ORDER BY rank""",
        says=words.screen_says,
        chart=lambda rows: _bars(rows, pl.lit("")),
        caveat=_CAVEAT,
        stages=(stage,),
        empty="No feature fires on these tasks.",
        columns={"rank": "Rank", **_COLUMNS},
    )


FOR_A_CONCEPT, FOR_A_TEST = (
    _strongest("concept = $concept", "whole_screen"),
    _strongest("test = $test", "test_screens"),
)
EACH_STRONGEST = Figure(
    title="The strongest feature on each set of tasks",
    sql=words.SCREENED,
    says=words.screen_says,
    chart=lambda rows: _bars(rows, pl.format("{}: ", "tasks")),
    caveat=_CAVEAT,
    stages=("whole_screen",),
    columns={"tasks": "Tasks of", **_COLUMNS},
    report=InReport("The whole dictionary", 49),
)


SCREEN_CLAIMS = claims_figure(
    "screen",
    "The screen's winners, tested on other tasks",
    "The features with the largest measured effects on half of the tasks are graded on the other half.",
    where="name = $name AND job IS NOT DISTINCT FROM $job",
    empty="No feature was chosen. That takes two tasks with different prompts.",
    report=InReport(
        "The whole dictionary",
        50,
        {"job": None},
        each="SELECT DISTINCT name FROM claim_settings WHERE source = 'screen' ORDER BY 1",
    ),
)
