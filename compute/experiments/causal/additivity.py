"""Non-additivity: is ablating features together the sum of ablating each?"""

from collections.abc import Sequence

from compute.edits.edit import Edit, feature_edit, score_edits
from compute.edits.peaks import GROUP_SIZE, edits_at_peaks, group_at, plan_by_task
from compute.pipeline.context import Lab
from compute.pipeline.stages import Stage
from compute.study.cases import Case
from store.tables.schema import Rows


def additivity_edits(lab: Lab, case: Case, layer: int, position: int, features: Sequence[int]) -> list[Edit]:
    """Each feature's ablation, then the joint one. One feature alone has nothing to be added to."""
    if len(features) < 2:
        return []
    parts = [*([feature] for feature in features), features]
    return [feature_edit(lab, "additivity", case, layer, position, part) for part in parts]


def _run(lab: Lab, cases: Sequence[Case]) -> Rows:
    edits = edits_at_peaks(lab, cases, lambda peak: additivity_edits(lab, *peak.site, group_at(lab, peak)))
    return {"effects": score_edits(lab, edits)}


ADDITIVITY = Stage(
    name="additivity",
    summary="Ablate features one by one and together",
    version=1,
    needs=("selection",),
    plan=lambda setup: plan_by_task(setup, _run, GROUP_SIZE + 2),
    priority=30,
)
