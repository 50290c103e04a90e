"""Confidence intervals and significance tests, for means of paired differences and for counts."""

import warnings
from functools import cache
from typing import Any

import numpy as np
from scipy import stats

BOOTSTRAP_DRAWS = 5_000
EXACT_UP_TO = 18
SIGN_FLIP_DRAWS = 20_000

_ENTRIES_AT_ONCE = 2**22


def bootstrap_interval(values: np.ndarray, seed: int) -> tuple[float, float] | tuple[None, None]:
    """The 95% percentile bootstrap confidence interval of the mean. There is none if all values are equal."""
    if len(values) < 2 or is_a_point(values.min(), values.max()):
        return None, None
    low, high = stats.bootstrap(
        (values,), np.mean, n_resamples=BOOTSTRAP_DRAWS, batch=_batch(values), method="percentile", rng=seed
    ).confidence_interval
    return float(low), float(high)


def ratio_intervals(sums: np.ndarray, totals: np.ndarray, seed: int) -> np.ndarray:
    """95% percentile bootstrap confidence intervals of several ratios Σ sums / Σ totals, resampling the units.

    `sums` is [ratios, units] and `totals` is [units]. The result is [2, ratios], with nan where there is no interval.
    """
    if len(totals) < 2:
        return np.full((2, len(sums)), np.nan)

    def ratios(drawn: np.ndarray, axis: int) -> np.ndarray:
        rows = np.atleast_2d(drawn)
        apart = rows + len(totals) * np.arange(len(rows))[:, None]  # so that one call counts every row
        counts = np.bincount(apart.ravel(), minlength=len(rows) * len(totals)).reshape(len(rows), -1)
        return (sums @ counts.T / (counts @ totals)).reshape(len(sums), *drawn.shape[:-1])

    units = np.arange(len(totals))
    with np.errstate(divide="ignore", invalid="ignore"), warnings.catch_warnings(action="ignore"):
        result = stats.bootstrap(
            (units,), ratios, n_resamples=BOOTSTRAP_DRAWS, batch=_batch(units), method="percentile", rng=seed
        )
    ends = np.stack(result.confidence_interval)
    return np.where(is_a_point(*ends), np.nan, ends)


def is_a_point(low: Any, high: Any) -> Any:
    """Whether an interval's two ends differ only by rounding. It would claim a certainty that no sample gives."""
    return np.isclose(low, high, rtol=1e-6, atol=0)


def sign_flip_p(differences: np.ndarray, seed: int) -> float:
    """The two-sided p-value of a sign-flip test: the share of sign patterns whose |mean| is at least the observed one.

    It is exact for up to 18 non-zero differences. Beyond that, it is (hits + 1) / 20,001 from random patterns. It is 1
    if all differences are zero.
    """
    differences = differences[differences != 0]
    if len(differences) > EXACT_UP_TO:
        return float(
            stats.permutation_test(
                (differences,),
                lambda x, axis: np.abs(x.sum(axis)),
                permutation_type="samples",
                alternative="greater",
                n_resamples=SIGN_FLIP_DRAWS,
                batch=_batch(differences),
                rng=seed,
            ).pvalue
        )
    # scipy enumerates patterns one at a time, which takes seconds for each test at this size.
    sums = np.zeros(1)
    for difference in differences:
        sums = np.concatenate([sums + difference, sums - difference])
    rounding = 1e-12 * np.abs(differences).sum()
    return float(np.mean(np.abs(sums) >= abs(sums[0]) - rounding))


@cache
def sign_p(wins: int, losses: int) -> float:
    """The p-value of an exact two-sided sign test of wins against losses. It is 1 if there are neither."""
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


@cache
def clopper_pearson(hits: int, n: int) -> tuple[float, float]:
    """The exact 95% confidence interval of a proportion, after Clopper and Pearson."""
    low, high = stats.binomtest(hits, n).proportion_ci()
    return float(low), float(high)


def _batch(values: np.ndarray) -> int:
    """How many resamples of these values to draw at once, so that memory stays bounded."""
    return max(1, _ENTRIES_AT_ONCE // len(values))
