"""Grades: how far a result carries, against its nulls, across tasks and in size."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from compute.analysis.resampling import bootstrap_interval, sign_flip_p

LEVEL = Fraction(1, 20)
FEWEST_TASKS = 6
"""With fewer, no sign-flip test can reach 0.05."""
RANDOM_NULLS = ("isotropic", "covariance")


@dataclass(frozen=True)
class Evidence:
    n_tasks: int
    effects: np.ndarray
    """One for each distinct prompt on which the edit is active."""
    controls: dict[str, np.ndarray]
    """For each null that must be beaten, each control's mean over those prompts."""
    min_effect: float

    @classmethod
    def of(cls, rows: pl.DataFrame, nulls: Sequence[str], min_effect: float) -> "Evidence":
        """Rows have `prompt`, `active`, `condition`, `null_kind`, `control_index` and `effect`."""
        key = ["condition", "null_kind", "control_index"]
        by_prompt = rows.filter("active").group_by(*key, "prompt").agg(pl.col("effect").mean()).sort("prompt")
        means = by_prompt.group_by(key).agg(pl.col("effect").mean())
        return cls(
            rows["prompt"].n_unique(),
            by_prompt.filter(condition="edit")["effect"].to_numpy(),
            {null: means.filter(null_kind=null)["effect"].to_numpy() for null in nulls},
            min_effect,
        )

    @property
    def p_values(self) -> dict[str, Fraction]:
        """Exact, so that a p of just 0.05 passes."""
        # The margin keeps the order of a sum from breaking a tie.
        size = abs(self.effects.mean()) * (1 - 1e-12) if len(self.effects) else 0
        return {
            null: Fraction(1 + int((np.abs(means) >= size).sum()), 1 + len(means))
            for null, means in self.controls.items()
            if len(means)
        }


def graded(family: Sequence[Evidence], size: int, seed: int) -> list[dict[str, Any]]:
    """The graded columns of each, corrected as a family of `size` tests."""
    largest = [max(each.p_values.values(), default=None) for each in family]
    known = sorted(p for p in largest if p is not None)
    corrected, least = {}, Fraction(1)
    for place, p in reversed(list(enumerate(known, 1))):  # Benjamini and Hochberg's step-up
        corrected[p] = least = min(least, p * size / place)
    return [
        _graded(each, None if p is None else corrected[p], size, seed)
        for each, p in zip(family, largest, strict=True)
    ]


def _graded(evidence: Evidence, q: Fraction | None, size: int, seed: int) -> dict[str, Any]:
    effects, p_values = evidence.effects, evidence.p_values
    row: dict[str, Any] = {
        "n_tasks": evidence.n_tasks,
        "n_active": len(effects),
        "n_agree": 0,
        "controls_needed": 20 * max(size, 1) - 1,
        "grade": "untested",
    }
    if not len(effects):
        return row
    mean, p_tasks = float(effects.mean()), sign_flip_p(effects, seed)
    row |= {"mean_effect": mean, "n_agree": int((effects * mean > 0).sum()), "p_tasks": p_tasks}
    row["ci_low"], row["ci_high"] = bootstrap_interval(effects, seed)
    if q is None:
        return row
    row |= {f"p_{null}": float(p) for null, p in p_values.items() if null in RANDOM_NULLS}
    row |= {"p_value": float(max(p_values.values())), "q_value": float(q)}
    tests = {
        "untested": min(map(len, evidence.controls.values())) < row["controls_needed"],
        "chance": q > LEVEL,
        "anecdotal": len(effects) < FEWEST_TASKS,
        "inconsistent": p_tasks > float(LEVEL),
        "small": abs(mean) < evidence.min_effect,
    }
    return row | {"grade": next((grade for grade, fits in tests.items() if fits), "robust")}
