"""Dose response: one feature's activation times a range of factors."""

from collections.abc import Sequence

from compute.edits.edit import Edit, feature_edit, score_edits
from compute.edits.peaks import edits_at_peaks, plan_by_task
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import Stage
from compute.study.cases import Case
from store.tables.schema import Rows

DOSES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0)


def dose_edits(context: UnitContext, case: Case, layer: int, position: int, feature: int) -> list[Edit]:
    """No controls. The dose 1 is a delta of zero, so its effect is exactly zero."""
    return [feature_edit(context, "dose", case, layer, position, [feature], "scale", dose) for dose in DOSES]


def _run(context: UnitContext, cases: Sequence[Case]) -> Rows:
    return {
        "effects": score_edits(
            context, edits_at_peaks(context, cases, lambda peak: dose_edits(context, *peak))
        )
    }


DOSE = Stage(
    name="dose",
    summary="Scale the selected features from 0 to 3 times",
    version=1,
    needs=("selection",),
    plan=lambda prepared: plan_by_task(prepared, _run, len(DOSES)),
    priority=30,
)
