"""Summarising a circuit: its edges' mean effects, its faithfulness curve, and the size that is graded.

Confidence intervals resample pairs, with a pair and its mirror image as one.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from compute.running.steps import Analysis, grades_of
from store.experiments.circuits.request import FAITHFUL
from store.grading.metrics import DEFAULT_METRIC, is_told_apart
from store.grading.resampling import ratio_intervals
from store.grading.rules import FEWEST_TASKS
from store.query.reader import Reader
from store.tables.schema import Rows

Row = dict[str, Any]


class ChosenSize(NamedTuple):
    """The size of the circuit that is graded. The fields are columns of the table `circuits`."""

    told_apart: bool
    k: int | None = None
    choosing_faithfulness: float | None = None


def choose_size(pairs: pl.DataFrame, recoveries: pl.DataFrame, metric: str, seed: int) -> ChosenSize:
    """Choose the smallest faithful circuit from one circuit's rows, without a look at the held-out pairs."""
    found = _on_half(recoveries, pairs, chooses=True).filter(kind="found")
    smallest = found.filter(pl.col("k") == pl.col("k").min()).with_columns(one=1.0)
    [whole] = _ratios(smallest, ["k"], "whole", "one", seed)
    if not is_told_apart(metric, whole["ratio"], whole["ci_low"], whole["ci_high"]):
        return ChosenSize(told_apart=False)
    curve = {row["k"]: row["ratio"] for row in _ratios(found, ["k"], "recovered", "whole", seed)}
    k = min((k for k, faithfulness in curve.items() if faithfulness >= FAITHFUL), default=None)
    return ChosenSize(True, k, max(curve.values()) if k is None else curve[k])


def _on_half(rows: pl.DataFrame, pairs: pl.DataFrame, chooses: bool) -> pl.DataFrame:
    return rows.join(pairs.filter(chooses=chooses).select("task", "counts_as"), on="task")


def _ratios(rows: pl.DataFrame, key: Sequence[str], above: str, below: str, seed: int) -> list[Row]:
    """For each value of `key`, return Σ above / Σ below as `ratio`, with its interval.

    Every value of `key` has one row for each pair, and the same `below`.
    """
    groups = rows.sort(*key, "counts_as", "task").group_by(*key, "counts_as", maintain_order=True)
    cells = groups.agg(pl.sum(above, below)).group_by(key, maintain_order=True).agg(above, below)
    sums, totals = np.array(cells[above].to_list()), cells[below][0].to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = sums.sum(1) / totals.sum()
    ends = (
        ratio_intervals(sums, totals, seed)
        if len(totals) >= FEWEST_TASKS
        else np.full((2, len(sums)), np.nan)
    )
    columns = {
        name: pl.Series(np.where(np.isfinite(values), values, np.nan), nan_to_null=True)
        for name, values in {"ratio": ratios, "ci_low": ends[0], "ci_high": ends[1]}.items()
    }
    return cells.select(key).with_columns(**columns).to_dicts()


def _renamed(rows: list[Row], name: str) -> list[Row]:
    return [{name if column == "ratio" else column: value for column, value in row.items()} for row in rows]


def _summaries(reader: Reader, seed: int) -> Rows:
    metrics = dict(reader.table("metric_settings", source=["circuit"])["name", "metric"].rows())
    rows_by_table: dict[str, list[Row]] = defaultdict(list)
    for name in reader.table("circuit_settings")["circuit"]:
        pairs, cuts, recoveries = (
            reader.table(f"circuit_{table}", circuit=[name]) for table in ("pairs", "cuts", "recoveries")
        )
        by_pair = recoveries.sort("task", "kind", "k", "draw").group_by(
            "task", "kind", "k", maintain_order=True
        )
        means = by_pair.agg(pl.mean("recovered"), pl.first("whole", "counterfactual_score"))
        scores = means.unique("task", keep="first", maintain_order=True).select(
            pl.mean("counterfactual_score"), score=(pl.col("counterfactual_score") + pl.col("whole")).mean()
        )
        counts = pairs.select(
            n_choosing=pl.sum("chooses"),
            n_held_out=(~pl.col("chooses")).sum(),
            n_left_out=pl.count("left_out"),
        )
        chosen = choose_size(pairs, recoveries, metrics.get(name, DEFAULT_METRIC), seed)
        effects = _ratios(
            _on_half(cuts, pairs, chooses=True).with_columns(one=1.0), ["rank"], "effect", "one", seed
        )
        curve = _ratios(_on_half(means, pairs, chooses=False), ["kind", "k"], "recovered", "whole", seed)
        summaries = {
            "circuits": [counts.row(0, named=True) | scores.row(0, named=True) | chosen._asdict()],
            "circuit_effects": _renamed(effects, "effect"),
            "circuit_curve": _renamed(curve, "faithfulness"),
        }
        for table, rows in summaries.items():
            rows_by_table[table] += [{"circuit": name} | row for row in rows]
    return rows_by_table


CURVES = Analysis(
    name="circuit_curves",
    summary="Average each circuit's measured edges and its faithfulness, and choose its size",
    version=1,
    needs=("circuit_estimates", "circuit_cuts"),
    compute=_summaries,
)
GRADES = grades_of("circuit", "circuit_claims")
