"""Formatting numbers, intervals and lists in the same way in the terminal, on the pages and in the report."""

import statistics
from collections.abc import Iterable

from store.grading.rules import FEWEST_TASKS

PRIMARY_POLICY = "max_feature_activation"
POLICY_WORDS = {PRIMARY_POLICY: "where it fires most", "final_token": "at the final token"}

NARROWEST_SHARE = 0.001
"""A confidence interval of a share is hidden if it is no wider than this, since both ends would be shown as the same
number.
"""

NOISE = "(SELECT coalesce(max(abs(drift)), 0) FROM edit_stats)"
"""A SQL expression for the size up to which an effect at one token counts as numerical noise.

It is the largest drift that was measured anywhere in the run, since a single pass's drift can be zero by luck.
"""

N_HELD_OUT = "(SELECT count(*) FROM prompts WHERE split = 'test') AS n_held_out"
"""A SQL column `n_held_out` with the number of labelled prompts on which a held-out AUROC is measured."""

_MOST_NAMED = 5


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def mean_text(values: Iterable[float | None]) -> str | None:
    """Format the mean of the values that are not None to two decimals, or return None if there are none.

    The sum is exact, so the order of the values cannot tip the rounding of a mean such as 0.875.
    """
    known = [value for value in values if value is not None]
    return f"{statistics.mean(known):.2f}" if known else None


def with_shown_intervals(relation: str, n: str = "n_active", narrowest: float = 0) -> str:
    """Return SQL for a table or view with `ci_low` and `ci_high` blanked where the interval should not be shown.

    That is where it rests on too few tasks, or is no wider than `narrowest`. `n` is SQL for the number of tasks, and
    can refer to the relation as `t`.
    """
    shown = f"{n} >= {FEWEST_TASKS} AND ci_high - ci_low > {narrowest}"
    ends = ", ".join(f"if({shown}, {end}, NULL) AS {end}" for end in ("ci_low", "ci_high"))
    return f"(SELECT * REPLACE ({ends}) FROM {relation} t)"


def interval_text(
    low: float | None, high: float | None, digits: int = 3, style: str = "+#.{}g"
) -> str | None:
    """Format an interval, such as "-1.20 to -0.800", with up to three more than `digits` if its ends would look the
    same.

    Return None if an end is missing, or if the ends still look the same.
    """
    if low is None or high is None:
        return None
    for n in range(digits, digits + 4):
        first, second = (format(end, style.format(n)).rstrip(".") for end in (low, high))
        if first != second:
            return f"{first} to {second}"
    return None


def share_interval_text(low: float | None, high: float | None) -> str | None:
    """Format the interval of a share, a rate or a correlation, such as "0.71 to 0.84", or return None if there is
    none to show.
    """
    return interval_text(low, high, 2, "z.{}f")


def bracketed(*parts: str | None) -> str:
    """Join the parts that are not None in one pair of brackets after a space, or return "" if there are none."""
    given = [part for part in parts if part]
    return f" ({'; '.join(given)})" if given else ""


def named_interval(interval: str | None) -> str | None:
    return f"95% interval {interval}" if interval else None


def counted(n: int, noun: str) -> str:
    """Put a number before a noun in the singular or plural, such as "1 task" or "1,200 tasks"."""
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(names: Iterable[str]) -> str:
    """Join the first few names with commas, and say how many more there are."""
    names = list(names)
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def joined(names: Iterable[str]) -> str:
    """Join names as `listed` does, but with "and" before the last."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if 0 < len(first) < _MOST_NAMED else listed([*first, last])


def layers_text(first: int, last: int) -> str:
    """Word a range of layers, such as "layers 10 to 27" or "layer 25"."""
    return f"layer {first}" if first == last else f"layers {first} to {last}"
