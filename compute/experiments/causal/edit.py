"""Ablate, scale and inject one feature, beside controls and with the greedy text before and after."""

from collections.abc import Sequence

from compute.edits.edit import Mode, feature_edit, score_edits
from compute.edits.greedy import greedy_texts
from compute.edits.peaks import edits_at_peaks, plan_by_task, screen_controls
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import PlannedUnit, Stage, chunks
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows

MODES: tuple[Mode, ...] = ("ablate", "scale", "inject")
_TASKS_PER_UNIT = 16
"""More than in other stages: a step of generation costs little more for many rows than for one."""


def _run(context: UnitContext, cases: Sequence[Case], controls: int) -> Rows:
    edits = edits_at_peaks(
        context,
        cases,
        lambda peak: (
            feature_edit(context, "edit", *peak.site, [peak.feature], mode, controls=controls)
            for mode in MODES
        ),
    )
    return {"effects": score_edits(context, edits), "greedy_texts": greedy_texts(context, edits)}


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    controls = screen_controls(prepared)
    # Only prompts of equal length are continued together.
    units = chunks(sorted(prepared.cases, key=lambda case: len(case.ids)), _TASKS_PER_UNIT)
    return plan_by_task(prepared, _run, len(MODES) * (controls + 2) + 2, units=units, controls=controls)


EDIT = Stage(
    name="edit",
    summary="Ablate, double and inject the selected features, with greedy text",
    version=1,
    needs=("selection",),
    plan=_plan,
    priority=30,
)
