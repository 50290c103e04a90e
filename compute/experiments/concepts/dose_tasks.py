"""How an experiment offers its claims about features for dose curves: it declares a `DoseTasks` in its `doses.py`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compute.model.source import Ids
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy


class TaskSet(NamedTuple):
    """All the tasks among which the claims of one name, such as a test's or a concept's, have theirs."""

    name: str
    cases: Sequence[Case]
    reference: tuple[Ids, ...] = ()
    """The ordinary text that gives a mean ablation its means."""


@dataclass(frozen=True)
class DoseTasks:
    """The tasks of one source's claims, such as those of `test`."""

    source: str
    in_study: Callable[[PreparedStudy], Sequence[TaskSet]]
    """A function that lists the sets of tasks on which a study grades single features. It lists none if the study
    has no such claim."""
