"""Planning an experiment on the study's causal tasks, many tasks to a unit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from compute.chunks import chunks
from compute.running.stages import PlannedUnit
from compute.study.cases import Case
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows

TASKS_PER_UNIT = 32
"""A unit has this many tasks, which is enough to fill a GPU's forward passes. The engine cuts them to fit a device."""


def plan_by_task(
    prepared: PreparedStudy,
    run: Callable[[UnitContext, Sequence[Case]], Rows],
    sequences: int | Callable[[Case], int],
    *settings: Any,
    key: Callable[[Case], Any] = lambda case: case.key,
) -> list[PlannedUnit]:
    """Plan units that each call `run` on some of the study's causal tasks.

    `sequences` is the most sequences that one task sends through the model. A unit's name hashes `key` of each
    task, the dictionaries, and `settings`, which must hold everything else that `run` depends on.
    """
    return [
        PlannedUnit(
            ([key(case) for case in cases], *settings, prepared.sae_key),
            partial(_on_tasks, run, cases),
            sum(sequences(case) if callable(sequences) else sequences for case in cases),
        )
        for cases in chunks(prepared.cases, TASKS_PER_UNIT)
    ]


def by_concept(cases: Sequence[Case]) -> dict[str, Sequence[Case]]:
    """Group tasks by their concept, in the order in which the concepts first appear."""
    concepts = dict.fromkeys(str(case.concept) for case in cases)
    return {concept: [case for case in cases if case.concept == concept] for concept in concepts}


def _on_tasks(
    run: Callable[[UnitContext, Sequence[Case]], Rows], cases: Sequence[Case], context: UnitContext
) -> Rows:
    context.will_read(case.ids for case in cases)
    return run(context, cases)
