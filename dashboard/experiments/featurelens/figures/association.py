"""Figures that compare each concept's held-out AUROC with the effect of editing its selected feature."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.experiments.featurelens.figures.concordance import rho_text
from dashboard.figures.figure import Figure, InReport
from dashboard.figures.palette import BLUE, GREY, guide, row_axis

_FEWEST_CONCEPTS = 5
"""With fewer, a perfect order in either direction has a probability of 2 / n! > 0.05."""


def _says(rows: pl.DataFrame) -> str:
    n, rho = rows["n"][0], rows["rho"][0]
    if rho is None:
        text = "A correlation needs three tested concepts, not all alike in AUROC or in effect."
    else:
        text = f"Over {n} concepts, Spearman's ρ of held-out AUROC with the effect against controls is {rho_text(rho)}."
        if n < _FEWEST_CONCEPTS:
            text += " So few concepts give even a perfect order by chance."
    untested = rows.filter(pl.col("specificity").is_null())["concept"]
    return f"{text} Untested, and left out: {', '.join(untested)}." if len(untested) else text


def _chart(rows: pl.DataFrame) -> Any:
    """Chart each concept's effect as a bar, in the order of AUROC. In a scatter plot, the labels would collide near
    an AUROC of 1.
    """
    labelled = rows.with_columns(
        label=pl.format("{}: AUROC {}, active in {} of {}", "concept", "auroc_text", "n_active", "n_tasks")
    )
    y = row_axis("label").scale(domain=labelled["label"].to_list())
    tested = alt.Chart(labelled.drop_nulls("specificity")).mark_bar(color=BLUE)
    bars = tested.encode(
        x=alt.X("specificity:Q", title="Effect on the target (times that of random directions)"),
        y=y,
        tooltip=["concept", alt.Tooltip("specificity:Q", title="times", format=".2f")],
    )
    idle = alt.Chart(labelled.filter(pl.col("specificity").is_null())).mark_text(
        align="left", dx=6, color=GREY
    )
    return (bars + guide(x=1) + idle.encode(x=alt.datum(0), y=y, text=alt.value("untested"))).properties(
        height=alt.Step(28)
    )


ASSOCIATION = Figure(
    title="FeatureLens's comparison of the selected features",
    sql="""
SELECT a.*, n, rho, coalesce(printf('%.3f', test_auroc), 'unknown') AS auroc_text
FROM concept_association a, rank_correlations r
WHERE n_tasks > 0 AND experiment = 'causal' AND predictor = 'test_auroc' AND outcome = 'specificity'
ORDER BY round(test_auroc, 12) DESC, concept""",
    says=_says,
    chart=_chart,
    caveat="One value a concept, so this is descriptive: Concepts asks the same of the whole dictionary. A feature "
    "is edited where it fires most (final: at the final token); one that never fires on its tasks has no ratio.",
    stages=("causal_tests",),
    columns={
        "concept": "Concept",
        "layer": "Layer",
        "feature": "Feature",
        "test_auroc": "AUROC",
        "test_f1": "F1",
        "support": "Support",
        "jaccard": "Paraphrase overlap",
        "n_active": "Active",
        "specificity": "× controls",
        "js_specificity": "JS ×",
        "final_n_active": "Active, final",
        "final_specificity": "×, final",
    },
    report=InReport("Concordance", 25),
)

CORRELATIONS = Figure(
    title="FeatureLens's correlations, over concepts",
    sql="""
SELECT *, CASE predictor WHEN 'test_auroc' THEN 'Held-out AUROC' WHEN 'test_f1' THEN 'Held-out F1'
                         ELSE 'Resample support' END AS association,
       if(outcome = 'specificity', 'Effect on the target', 'Next-token divergence') || ' × controls' AS cause
FROM rank_correlations WHERE experiment = 'causal' ORDER BY association, cause""",
    says=lambda rows: (
        f"Of {len(rows)} rank correlations, {(rows['rho'] > 0).sum()} positive, {(rows['rho'] < 0).sum()} negative "
        f"and {rows['rho'].null_count()} undefined."
    ),
    caveat="With so few concepts, even a large ρ can be chance. It needs three, and no constant measure.",
    stages=("causal_tests",),
    columns={"association": "Association", "cause": "Cause", "n": "Concepts", "rho": "Spearman's ρ"},
    report=InReport("Concordance", 25),
)
