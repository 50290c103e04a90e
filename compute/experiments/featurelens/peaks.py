"""Choosing where a study edits each task: at the token where its concept's selected feature is most active."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from compute.edits.site import Site
from compute.running.by_task import plan_by_task
from compute.running.prompt_experiment import PromptExperiment
from compute.running.stages import PlannedUnit, Stage
from compute.study.cases import Case
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.jobs.request import Controlled, PromptRequest
from store.tables.schema import Rows

R = TypeVar("R", bound=PromptRequest)

READS = ("selected_features",)
"""A stage that calls `peaks` must declare that it reads these views."""
GROUP_SIZE = 5
"""The additivity and the geometry experiments use the same group of this many features, so one can explain the other.
"""


@dataclass(frozen=True)
class Peak:
    """A concept's selected feature, with the token of one task's prompt at which it is most active."""

    site: Site
    feature: int

    def group(self, context: UnitContext) -> tuple[int, ...]:
        """Return the selected feature, whether it fires or not, followed by the most active
        other features at its token.
        """
        others = [feature for feature in self.site.most_active(context) if feature != self.feature]
        return (self.feature, *others)[:GROUP_SIZE]


def peaks(context: UnitContext, cases: Sequence[Case]) -> list[Peak]:
    """Find for each task the token where its concept's selected feature peaks.

    A task whose concept has none is skipped.
    """
    selected_by_concept = {row["concept"]: row for row in context.reader.records("FROM selected_features")}
    return [
        Peak(Site.peak(context, case, row["layer"], row["feature"]), row["feature"])
        for case in cases
        if (row := selected_by_concept.get(case.concept))
    ]


def _selected_feature(_: UnitContext, peak: Peak) -> Iterable[dict[str, Any]]:
    return [{"features": (peak.feature,)}]


def stage_at_peaks(
    experiment: PromptExperiment[R],
    summary: str,
    sequences: Callable[[R, Case], int],
    *,
    name: str | None = None,
    at_each: Callable[[UnitContext, Peak], Iterable[dict[str, Any]]] = _selected_feature,
    key: Callable[[Case], Any] = lambda case: case.key,
) -> Stage:
    """Build a stage that runs a one-prompt experiment on every task, at the token where its concept's feature peaks.

    `at_each` gives the fields of each request to make at a peak. `sequences` gives the most sequences that one task
    runs through the model. `key` gives what is hashed of a task.
    """

    def plan(prepared: PreparedStudy) -> list[PlannedUnit]:
        if (causal := prepared.study.causal) is None:
            return []
        settings: dict[str, Any] = (
            {"controls": causal.screen_controls} if issubclass(experiment.request, Controlled) else {}
        )
        base = experiment.request.model_construct(**settings)  # a study is not held to a live job's limits

        def run(context: UnitContext, cases: Sequence[Case]) -> Rows:
            requests = [
                (peak.site, base.model_copy(update=changes))
                for peak in peaks(context, cases)
                for changes in at_each(context, peak)
            ]
            return experiment.answer(context, requests)

        return plan_by_task(
            prepared,
            run,
            lambda case: sequences(base, case),
            settings,
            prepared.study.seed,
            key=key,
        )

    return experiment.stage(name, READS, summary=summary, needs=("selection",), plan=plan, priority=30)
