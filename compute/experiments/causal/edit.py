"""Ablate, scale and inject one feature, beside controls and with the greedy text before and after."""

from collections.abc import Sequence

from compute.edits.edit import Mode, feature_edit, score_edits
from compute.edits.greedy import greedy_texts
from compute.edits.peaks import edits_at_peaks, plan_by_task, screen_controls
from compute.pipeline.context import Lab
from compute.pipeline.stages import Stage, Work, chunks
from compute.study.cases import Case
from compute.study.prepared import Setup
from store.tables.schema import Rows

MODES: tuple[Mode, ...] = ("ablate", "scale", "inject")
_TASKS_PER_UNIT = 16
"""More than in other stages: a step of generation costs little more for many rows than for one."""


def _run(lab: Lab, cases: Sequence[Case], controls: int) -> Rows:
    edits = edits_at_peaks(
        lab,
        cases,
        lambda peak: (
            feature_edit(lab, "edit", *peak.site, [peak.feature], mode, controls=controls) for mode in MODES
        ),
    )
    return {"effects": score_edits(lab, edits), "greedy_texts": greedy_texts(lab, edits)}


def _plan(setup: Setup) -> list[Work]:
    controls = screen_controls(setup)
    # Only prompts of equal length are continued together.
    units = chunks(sorted(setup.cases, key=lambda case: len(case.ids)), _TASKS_PER_UNIT)
    return plan_by_task(setup, _run, len(MODES) * (controls + 2) + 2, units=units, controls=controls)


EDIT = Stage(
    name="edit",
    summary="Ablate, double and inject the selected features, with greedy text",
    version=1,
    needs=("selection",),
    plan=_plan,
    priority=30,
)
