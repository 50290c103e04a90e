"""Early stopping: drawing random controls in batches until more of them could not change a claim's grade.

The stopping rule itself is in `store.grading.stopping`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from compute.claims.claim import Claim
from compute.claims.in_step import Measuring
from store.grading.grades import Evidence
from store.grading.stopping import FIXED, decisive, settled_after
from store.tables.schema import as_frame

Row = dict[str, Any]

_SMALLEST_BATCH = 8


class DrawnControls(NamedTuple):
    """The rows of the controls that were drawn from one null distribution, and whether the edit failed to beat them."""

    rows: list[Row]
    failed: bool
    """Whether so many controls have an effect as large as the edit's that the edit cannot be significant."""


def against_each_null(
    claim: Claim, edits: list[Row], scorer: Callable[[str], Callable[[range], Measuring[list[Row]]] | None]
) -> Measuring[tuple[list[Row], bool]]:
    """Draw a claim's controls from each of its subject's null distributions in turn, given the rows of its `edits`.

    `scorer` gives the function that scores one null's controls by their indices, or None if there can be none. Return
    the controls' rows of `claim_effects`, and whether the claim may still beat them.
    """
    counts_as, rows = {case.task: case.counts_as for case in claim.cases}, list[Row]()

    def reached(null: str, control_rows: list[Row]) -> list[bool]:
        return Evidence.of(as_frame("claim_effects", edits + control_rows), counts_as, [null]).reached(null)

    for null in claim.subject.nulls:
        if not claim.controls or (draw := scorer(null)) is None:
            return rows, False
        if not claim.stop_early:
            rows += yield from draw(range(claim.controls))
            continue
        drawn = yield from until_settled(draw, partial(reached, null), claim.controls)
        rows += drawn.rows
        if drawn.failed:  # it must beat every null, so the next one is not drawn
            return rows, False
    return rows, True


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
