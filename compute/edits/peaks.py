"""The batch's choices for the exploratory edits: each task's selected feature, at the token where it peaks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from compute.edits.edit import MAX_ACTIVATION, Edit, position_by
from compute.experiments.causal.selected import with_selected_feature
from compute.pipeline.context import Lab
from compute.pipeline.stages import TASKS_PER_UNIT, Work, chunks
from compute.study.cases import Case
from compute.study.prepared import Setup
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


def peaks(lab: Lab, cases: Sequence[Case]) -> list[Peak]:
    return [
        Peak(case, layer, position_by(MAX_ACTIVATION, lab, case, layer, feature), feature)
        for case, layer, feature in with_selected_feature(lab, cases)
    ]


def edits_at_peaks(
    lab: Lab, cases: Sequence[Case], list_edits: Callable[[Peak], Iterable[Edit]]
) -> list[Edit]:
    return [replace(edit, policy=MAX_ACTIVATION) for peak in peaks(lab, cases) for edit in list_edits(peak)]


def most_active(lab: Lab, case: Case, layer: int, position: int) -> list[int]:
    """The features that fire at a token, the strongest first; the lower id wins a tie."""
    codes = lab.read(case.ids)[layer].at(position)
    return sorted(codes, key=lambda feature: (-codes[feature], feature))


def group_at(lab: Lab, peak: Peak) -> list[int]:
    """The selected feature, active or not, and then the most active others at its token."""
    others = [feature for feature in most_active(lab, *peak.site) if feature != peak.feature]
    return [peak.feature, *others][:GROUP_SIZE]


def screen_controls(setup: Setup) -> int:
    return setup.study.causal.screen_controls if setup.study.causal else 0


def plan_by_task(
    setup: Setup,
    run: Callable[..., Rows],
    sequences: int,
    *,
    units: Iterable[Sequence[Case]] | None = None,
    key: Callable[[Case], Any] = lambda case: case.key,
    **settings: Any,
) -> list[Work]:
    """Units that call `run(lab, cases, **settings)`. `sequences` is the most that one task takes."""
    return [
        Work(
            ([key(case) for case in cases], settings, setup.study.seed, setup.sae_key),
            partial(run, cases=cases, **settings),
            len(cases) * sequences,
        )
        for cases in (chunks(setup.cases, TASKS_PER_UNIT) if units is None else units)
    ]
