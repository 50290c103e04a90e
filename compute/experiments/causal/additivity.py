"""Non-additivity: is ablating features together the sum of ablating each?"""

from collections.abc import Sequence

from compute.edits.edit import Edit, feature_edit, score_edits
from compute.edits.peaks import GROUP_SIZE, edits_at_peaks, group_at, plan_by_task
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import Stage
from compute.study.cases import Case
from store.tables.schema import Rows


def additivity_edits(
    context: UnitContext, case: Case, layer: int, position: int, features: Sequence[int]
) -> list[Edit]:
    """Each feature's ablation, then the joint one. One feature alone has nothing to be added to."""
    if len(features) < 2:
        return []
    parts = [*([feature] for feature in features), features]
    return [feature_edit(context, "additivity", case, layer, position, part) for part in parts]


def _run(context: UnitContext, cases: Sequence[Case]) -> Rows:
    edits = edits_at_peaks(
        context, cases, lambda peak: additivity_edits(context, *peak.site, group_at(context, peak))
    )
    return {"effects": score_edits(context, edits)}


ADDITIVITY = Stage(
    name="additivity",
    summary="Ablate features one by one and together",
    version=1,
    needs=("selection",),
    plan=lambda prepared: plan_by_task(prepared, _run, GROUP_SIZE + 2),
    priority=30,
)
