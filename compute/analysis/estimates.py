"""The dictionary screen's own error, and how its estimates relate to held-out AUROC."""

import polars as pl
from scipy import stats

from compute.pipeline.stages import Analysis
from store.query.reader import Reader
from store.tables.schema import Rows

_CHECKS = """
SELECT sample, task, estimate, effect FROM estimate_checks
UNION ALL
SELECT 'both', task, min(estimate), min(effect) FROM estimate_checks GROUP BY task, layer, feature, position
"""


def spearman(x: pl.Series, y: pl.Series) -> float | None:
    if len(x) < 3 or x.n_unique() == 1 or y.n_unique() == 1:
        return None
    return float(stats.spearmanr(x, y).statistic)


def _compute(reader: Reader, _seed: int) -> Rows:
    errors = [
        {
            "sample": sample,
            "task": task,
            "n_edits": len(rows),
            "spearman": spearman(rows["estimate"], rows["effect"]),
            "largest_error": (rows["estimate"] - rows["effect"]).abs().max(),
        }
        for (sample, task), rows in reader.query(_CHECKS).group_by("sample", "task")
    ]
    # Rounded, so that the last bit of a sum cannot break a tie.
    scored = (
        reader.query("FROM dictionary_estimates").drop_nulls().with_columns(pl.col("test_auroc").round(12))
    )
    correlations = [
        {
            "concept": concept,
            "n_features": len(rows),
            "spearman_size": spearman(rows["test_auroc"], rows["mean_estimate"].abs()),
            "spearman_signed": spearman(rows["test_auroc"], rows["mean_estimate"]),
        }
        for (concept,), rows in scored.group_by("concept")
    ]
    return {"estimate_errors": errors, "dictionary_correlations": correlations}


ESTIMATES = Analysis(
    name="estimate_errors",
    summary="Compare the screen's estimates with exact effects and with AUROC",
    version=1,
    needs=("selection", "dictionary_screen"),
    reads=("estimate_checks", "dictionary_estimates"),
    compute=_compute,
)
