"""The pairs on which each layer's top feature is tested, for that feature's dose curve."""

from compute.experiments.concepts.dose_tasks import DoseTasks, TaskSet
from compute.experiments.pairs.stages import PAIRS
from compute.study.prepared import PreparedStudy


def _task_sets(prepared: PreparedStudy) -> list[TaskSet]:
    return [
        TaskSet(pair_set.request.label, [pair.as_interchange for pair in pair_set.half(first=False)])
        for pair_set in PAIRS.in_study(prepared)
    ]


OF_PAIRS = DoseTasks("pairs", _task_sets)
