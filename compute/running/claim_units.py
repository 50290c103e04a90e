"""Cutting the measurement of claims into units of work."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from compute.chunks import chunks
from compute.claims import controls
from compute.claims.claim import Claim
from compute.claims.measuring import TASKS_CAPTURED_TOGETHER, run_claims, run_on_tasks, settings_rows
from compute.running.stages import PlannedUnit
from compute.study.context import UnitContext
from store.grading.rules import RANDOM_NULLS
from store.tables.schema import Rows

_TASKS_PER_UNIT = 256
"""Claims that stop early share a unit, and so their forward passes, while they have at most this many tasks in all."""


class PlannedClaim(NamedTuple):
    """A claim before its unit runs."""

    make: Callable[[UnitContext], Claim | None]
    """A function that builds the claim, or returns None if there turns out to be none. It can read earlier stages."""
    inputs: Any
    """All that the claim depends on, beside those stages and the settings that `claim_units` is given."""
    most_tasks: int


def claim_units(
    claims: Sequence[PlannedClaim], *, n_controls: int, stop_early: bool, needs: tuple[str, ...] = ()
) -> list[PlannedUnit]:
    """Plan the units that measure some claims.

    With early stopping a claim lies whole in one unit, since whether to stop depends on the mean over all its tasks.
    Without it, a claim has a unit for its settings and one for each part of its tasks.
    """
    rows_per_task = 5 + len(RANDOM_NULLS) * n_controls + min(controls.MOST_RIVALS, n_controls)

    def unit(
        planned: Sequence[PlannedClaim], part: object, run: Callable[..., Rows], n_tasks: int
    ) -> PlannedUnit:
        def rows(context: UnitContext) -> Rows:
            made = [claim for each in planned if (claim := each.make(context))]
            return run(*made) if made else {}

        inputs = [each.inputs for each in planned], n_controls, stop_early, part
        return PlannedUnit(inputs, rows, rows_per_task * n_tasks, needs=needs)

    if stop_early:
        size = max(1, _TASKS_PER_UNIT // max([1, *(each.most_tasks for each in claims)]))
        return [
            unit(some, "whole", run_claims, sum(each.most_tasks for each in some))
            for some in chunks(claims, size)
        ]
    units = []
    for claim in claims:
        units.append(unit([claim], "settings", partial(settings_rows, with_damage=True), 0))
        for part in chunks(range(claim.most_tasks), TASKS_CAPTURED_TOGETHER):
            units.append(unit([claim], part[0], partial(run_on_tasks, numbers=part), len(part)))
    return units
