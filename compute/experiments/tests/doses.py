"""The tasks of the tests and sweeps that edit features, for their dose curves."""

from functools import partial

from compute.experiments.concepts.dose_tasks import DoseTasks, TaskSet
from compute.experiments.tests.stages import TESTS
from compute.study.prepared import PreparedStudy


def _task_sets(prepared: PreparedStudy, are_sweeps: bool) -> list[TaskSet]:
    return [
        TaskSet(test.request.label, test.cases, test.reference.passages)
        for test in TESTS.in_study(prepared)
        if bool(test.request.over) == are_sweeps and (test.request.features or test.request.concept)
    ]


OF_TESTS = DoseTasks("test", partial(_task_sets, are_sweeps=False))
OF_SWEEPS = DoseTasks("sweep", partial(_task_sets, are_sweeps=True))
