"""The batch's choices for the exploratory edits: each task's selected feature, at the token where it peaks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from compute.edits.edit import MAX_ACTIVATION, Edit, position_by
from compute.experiments.causal.selected import with_selected_feature
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import TASKS_PER_UNIT, PlannedUnit, chunks
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows

GROUP_SIZE = 5
"""How many features non-additivity and decoder geometry take. They share them, so one can explain the other."""


class Peak(NamedTuple):
    case: Case
    layer: int
    position: int
    """The final token if the feature never fires."""
    feature: int

    @property
    def site(self) -> tuple[Case, int, int]:
        return self.case, self.layer, self.position


def peaks(context: UnitContext, cases: Sequence[Case]) -> list[Peak]:
    return [
        Peak(case, layer, position_by(MAX_ACTIVATION, context, case, layer, feature), feature)
        for case, layer, feature in with_selected_feature(context, cases)
    ]


def edits_at_peaks(
    context: UnitContext, cases: Sequence[Case], list_edits: Callable[[Peak], Iterable[Edit]]
) -> list[Edit]:
    return [
        replace(edit, policy=MAX_ACTIVATION) for peak in peaks(context, cases) for edit in list_edits(peak)
    ]


def most_active(context: UnitContext, case: Case, layer: int, position: int) -> list[int]:
    """The features that fire at a token, the strongest first; the lower id wins a tie."""
    codes = context.read(case.ids)[layer].at(position)
    return sorted(codes, key=lambda feature: (-codes[feature], feature))


def group_at(context: UnitContext, peak: Peak) -> list[int]:
    """The selected feature, active or not, and then the most active others at its token."""
    others = [feature for feature in most_active(context, *peak.site) if feature != peak.feature]
    return [peak.feature, *others][:GROUP_SIZE]


def screen_controls(prepared: PreparedStudy) -> int:
    return prepared.study.causal.screen_controls if prepared.study.causal else 0


def plan_by_task(
    prepared: PreparedStudy,
    run: Callable[..., Rows],
    sequences: int,
    *,
    units: Iterable[Sequence[Case]] | None = None,
    key: Callable[[Case], Any] = lambda case: case.key,
    **settings: Any,
) -> list[PlannedUnit]:
    """Units that call `run(context, cases, **settings)`. `sequences` is the most that one task takes."""
    return [
        PlannedUnit(
            ([key(case) for case in cases], settings, prepared.study.seed, prepared.sae_key),
            partial(run, cases=cases, **settings),
            len(cases) * sequences,
        )
        for cases in (chunks(prepared.cases, TASKS_PER_UNIT) if units is None else units)
    ]
