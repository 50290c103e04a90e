"""Early stopping: drawing random controls in batches until more of them could not change a claim's grade.

The stopping rule itself is in `store.grading.stopping`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from compute.claims.in_step import Measuring
from store.grading.stopping import FIXED, decisive, settled_after

Row = dict[str, Any]

_SMALLEST_BATCH = 8


class DrawnControls(NamedTuple):
    """The rows of the controls that were drawn from one null distribution, and whether the edit failed to beat them."""

    rows: list[Row]
    failed: bool
    """Whether so many controls have an effect as large as the edit's that the edit cannot be significant."""


def until_settled(
    draw: Callable[[range], Measuring[list[Row]]],
    reached: Callable[[list[Row]], Sequence[bool]],
    planned: int,
) -> Measuring[DrawnControls]:
    """Draw controls until all `planned` ones are scored, or until the edit can no longer beat them.

    `draw` scores the controls with the given indices on all tasks, and returns their rows. `reached` says, for each
    control in some rows, whether its mean effect is as large as the edit's.
    """
    n = min(FIXED, planned)
    rows = yield from draw(range(n))
    while True:
        has_reached = reached(rows)
        if needed := settled_after(has_reached, planned):
            return DrawnControls(
                [row for row in rows if row["control_index"] < max(FIXED, needed)], failed=True
            )
        if n == planned:
            return DrawnControls(rows, failed=False)
        # As many as the rate so far says are needed.
        hits = sum(has_reached)
        size = min(2 * n, (decisive(planned) - hits) * (n + 1) // (hits + 1))
        more = range(n, min(planned, n + max(_SMALLEST_BATCH, size)))
        rows, n = rows + (yield from draw(more)), more.stop
