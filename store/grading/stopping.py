"""When to stop drawing controls because no further one can change a grade, after Besag and Clifford (1991)."""

from collections.abc import Sequence
from itertools import accumulate

FIXED = 20
"""This many controls of each kind are always drawn. Charts show only their range, so stopping early biases no chart.

The views `control_ranges` and `task_outcomes` rely on this number.
"""


def decisive(planned: int) -> int:
    """How many of the planned controls must be as large as the edit for p ≤ 0.05 to become impossible.

    It is zero if so few are planned that p could never be that small.
    """
    return (planned + 1) // 20


def settled_after(reached: Sequence[bool], planned: int) -> int | None:
    """The number of controls after which p ≤ 0.05 became impossible, or None if it has not.

    `reached` says for each control, in the order of drawing, whether its effect was as large as the edit's.
    """
    needed = decisive(planned)
    return next((n for n, hits in enumerate(accumulate(map(int, reached)), 1) if hits == needed > 0), None)
