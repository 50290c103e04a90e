"""Contrastive preference: does an edit favour the target over an alternative, or disturb both alike?"""

from collections.abc import Sequence

from compute.edits.edit import Edit, Mode, feature_edit, score_edits
from compute.edits.peaks import edits_at_peaks, plan_by_task, screen_controls
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import PlannedUnit, Stage
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows


def preference_edits(
    context: UnitContext,
    case: Case,
    layer: int,
    position: int,
    features: Sequence[int],
    controls: int,
    mode: Mode = "ablate",
    coefficient: float | None = None,
) -> list[Edit]:
    """One edit with one set of controls, scored on the target and on each alternative; none without those."""
    if not case.alternatives:
        return []
    targets = (case.target, *case.alternatives)
    site = (case, layer, position, features)
    return [feature_edit(context, "preference", *site, mode, coefficient, targets=targets, controls=controls)]


def _run(context: UnitContext, cases: Sequence[Case], controls: int) -> Rows:
    edits = edits_at_peaks(
        context, cases, lambda peak: preference_edits(context, *peak.site, [peak.feature], controls)
    )
    return {"effects": score_edits(context, edits)}


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    controls = screen_controls(prepared)
    targets = 1 + max((len(case.alternatives) for case in prepared.cases), default=0)
    return plan_by_task(
        prepared,
        _run,
        targets * (controls + 2),
        key=lambda case: (case.key, case.alternatives),
        controls=controls,
    )


PREFERENCE = Stage(
    name="preference",
    summary="Ablate the selected features, and compare each target with its alternatives",
    version=1,
    needs=("selection",),
    plan=_plan,
    priority=30,
)
