"""Figures that set each feature's held-out AUROC for a concept beside the measured effect of ablating it."""

from dataclasses import replace
from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.figure import Figure, InReport, OnOverview
from dashboard.figures.palette import BLUE, GREY, INK, ORANGE, VERMILION, coloured, guide, row_axis
from store.experiments.screens import sentences as words
from store.findings.words import counted

_SECTION = "The whole dictionary"
_ALL = "All concepts"
_SELECTED, _WINNER, _OTHER = "Best predictor", "Top of a screen", "Other features"
_ROLES = {_SELECTED: ORANGE, _WINNER: INK, _OTHER: GREY}
_CELLS = 60
"""Each scatter plot is cut into this many cells each way. Of the grey points that fall in one cell, only
one is drawn.
"""


def _correlations_chart(rows: pl.DataFrame) -> Any:
    x = alt.X(
        "spearman_size:Q",
        title="Rank correlation of held-out AUROC with the size of the effect, with 95% interval",
        scale=alt.Scale(domain=[-1, 1]),
    )
    base = alt.Chart(rows.select("over", pl.selectors.float())).encode(
        y=row_axis("over").scale(domain=rows["over"].to_list()),
        color=alt.when(alt.datum.over == _ALL).then(alt.value(VERMILION)).otherwise(alt.value(BLUE)),
    )
    points = base.mark_point(size=90, filled=True, opacity=1).encode(x=x)
    intervals = base.mark_rule(strokeWidth=2).encode(x="ci_low:Q", x2="ci_high:Q")
    return (points + intervals + guide(x=0)).properties(height=alt.Step(24))


ASSOCIATION_AND_CAUSE = Figure(
    title="Do better predictors have larger effects?",
    sql=f"""
SELECT *, coalesce(concept, '{_ALL}') AS over, size_low AS ci_low, size_high AS ci_high
FROM ({words.ASSOCIATION}) ORDER BY concept NULLS FIRST""",
    says=lambda rows: words.association_in_brief(rows.row(0, named=True)),
    chart=_correlations_chart,
    caveat="Every feature that fires on a concept's tasks is ablated alone, where it fires most, without controls. "
    "The correlation is Spearman's ρ, and its interval resamples features, not tasks. A feature whose effect was only "
    "estimated on some task is left out.",
    stages=("association",),
    empty="No feature's effect was measured on a concept's tasks.",
    columns={
        "over": "Concept",
        "n_features": "Features",
        "n_unmeasured": "Left out",
        "spearman_size": "ρ with the effect's size",
        "ci_low": "95% low",
        "ci_high": "95% high",
        "spearman_signed": "ρ with the signed effect",
    },
    report=InReport(_SECTION, 10),
)


def _scatter_says(rows: pl.DataFrame) -> str:
    largest = rows.row(0, named=True)
    selected = rows.filter(role=_SELECTED)
    text = (
        f"The largest effect, {largest['mean_effect']:+.3g} nats on {largest['concept']} "
        f"(active on {counted(largest['n_active'], 'task')}), is that of feature "
        f"{largest['feature']} of layer {largest['layer']}, whose held-out AUROC is {largest['test_auroc']:.2f}."
    )
    if selected.is_empty():
        return text
    return (
        f"The best predictor has the largest effect for {(selected['place'] == 1).sum()} of "
        f"{counted(len(selected), 'concept')}. {text}"
    )


def _thinned(rows: pl.DataFrame, panel: pl.Expr) -> pl.DataFrame:
    """Keep the marked features, which come last, and one other for each cell of each panel."""

    def cell(name: str) -> pl.Expr:
        value = pl.col(name)
        return ((value - value.min()) / (value.max() - value.min()) * _CELLS).round().over("panel")

    first_in_cell = pl.struct("panel", "role", cell("test_auroc"), cell("mean_effect")).is_first_distinct()
    marked = pl.col("role") != _OTHER
    return (
        rows.with_columns(marked=marked, panel=panel)
        .filter(marked | first_in_cell)
        .sort(pl.col("role") == _SELECTED, "marked")
        .select("concept", "link", "layer", "feature", "role", "marked", "test_auroc", "mean_effect")
    )


def _points(y: alt.Y, legend_columns: int = 0) -> alt.Chart:
    return (
        alt.Chart()
        .mark_circle()
        .encode(
            x=alt.X(
                "test_auroc:Q",
                title="Predicts the concept (held-out AUROC)",
                scale=alt.Scale(domain=[0, 1]),
                axis=alt.Axis(tickCount=3),
            ),
            y=y,
            color=coloured("role", _ROLES, legend_columns),
            size=alt.condition("datum.marked", alt.value(50), alt.value(18)),
            opacity=alt.condition("datum.marked", alt.value(0.9), alt.value(0.5)),
            href="link:N",
            tooltip=[
                alt.Tooltip("concept:N", title="Concept"),
                alt.Tooltip("layer:O", title="Layer"),
                alt.Tooltip("feature:O", title="Feature"),
                alt.Tooltip("test_auroc:Q", title="Held-out AUROC", format=".3f"),
                alt.Tooltip("mean_effect:Q", title="Effect", format="+.4f"),
            ],
        )
    )


def _scatter(rows: pl.DataFrame) -> Any:
    points = _points(alt.Y("mean_effect:Q", title="Measured effect (nats)", axis=alt.Axis(tickCount=4)))
    drawn = _thinned(rows, pl.col("concept"))
    panels = alt.Facet("concept:N", title=None, header=alt.Header(labelFontSize=12))
    return (
        alt.layer(guide(x=0.5), guide(y=0), points, data=drawn)
        .properties(width=250, height=170)
        .facet(panels, columns=3)
        .resolve_scale(y="independent")
        .resolve_axis(x="independent")
    )


AUROC_AGAINST_EFFECT = Figure(
    title="Held-out AUROC against measured effect",
    sql=f"""
WITH winners AS (
    SELECT DISTINCT name AS concept, layer, feature, true AS won FROM claims WHERE source = 'screen' AND NOT live
)
SELECT concept, layer, feature, n_active, mean_effect, test_auroc,
       CASE WHEN selected THEN '{_SELECTED}' WHEN won THEN '{_WINNER}' ELSE '{_OTHER}' END AS role,
       rank() OVER (PARTITION BY concept ORDER BY abs(mean_effect) DESC) AS place,
       format('features?run={{}}&layer={{}}&feature={{}}', url_encode(run), layer, feature) AS link
FROM dictionary_effects
LEFT JOIN (SELECT concept, layer, feature, true AS selected FROM selected_features) USING (concept, layer, feature)
LEFT JOIN winners USING (concept, layer, feature)
WHERE test_auroc IS NOT NULL
ORDER BY abs(mean_effect) DESC, concept, layer, feature""",
    says=_scatter_says,
    chart=_scatter,
    caveat="Each point is a feature's mean over the tasks on which it fires. Below zero, it supports the target. An "
    "AUROC of 0.5 predicts nothing. These effects have no controls or grades. On a page, each links to its feature.",
    stages=("association",),
    empty="No feature's effect was measured on a concept's tasks.",
    columns={
        "concept": "Concept",
        "layer": "Layer",
        "feature": "Feature",
        "role": "Role",
        "test_auroc": "Held-out AUROC",
        "mean_effect": "Measured effect (nats)",
        "n_active": "Active tasks",
    },
    report=InReport(_SECTION, 11),
)


def _pooled_scatter(rows: pl.DataFrame) -> Any:
    """Chart the size of each effect against AUROC, for all concepts together. It is thinned on the axis's own scale."""
    drawn = _thinned(rows.with_columns(pl.col("mean_effect").abs().sqrt()), pl.lit(0))
    y = alt.Y(
        "mean_effect:Q",
        title="Ablation effect (size, nats)",
        scale=alt.Scale(type="sqrt"),
        axis=alt.Axis(tickCount=4, labelOverlap="greedy"),
    )
    return alt.layer(
        guide(x=0.5), _points(y, 2), data=drawn.with_columns(pl.col("mean_effect") ** 2)
    ).properties(height=235)


WHOLE_DICTIONARY = replace(
    AUROC_AGAINST_EFFECT,
    title="Reading against cause",
    sql=f"""FROM ({AUROC_AGAINST_EFFECT.sql}) CROSS JOIN (
    SELECT n_features, spearman_size, size_low, size_high FROM dictionary_correlations WHERE concept IS NULL
)""",
    says=lambda rows: words.association_in_brief(rows.row(0, named=True)),
    chart=_pooled_scatter,
    caveat="Each point is a feature that fires on a concept's tasks: how well it predicts that concept, and how far "
    "ablating it moves the targets. These effects have no controls or grades. On a page, each links to its feature.",
    report=None,
    overview=OnOverview(10, "concepts", {"view": "Reading against cause"}),
)
