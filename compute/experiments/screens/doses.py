"""The tasks on which screens test their strongest features, for those features' dose curves."""

from compute.experiments.concepts.dose_tasks import DoseTasks, TaskSet
from compute.experiments.tests.stages import TESTS
from compute.running.by_task import by_concept
from compute.study.prepared import PreparedStudy


def _task_sets(prepared: PreparedStudy) -> list[TaskSet]:
    of_tests = [(test.request.label, test.cases) for test in TESTS.in_study(prepared) if test.request.screen]
    return [TaskSet(name, cases) for name, cases in [*by_concept(prepared.cases).items(), *of_tests]]


OF_SCREENS = DoseTasks("screen", _task_sets)
