"""How one experiment adds something to a page that it does not own.

The page's owner declares a `Slot` and calls it at the place where others may add something. Another experiment declares
an `Addition` to that slot at the top level of its `additions.py`. The owner never imports the experiments that add to
it, so it works with any of them deleted.

The slots of a claim's page and of the forms are here. The Workbench's are in `workbench/slots.py`, and an
experiment's in its own `slots.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from store.declared import declared_by_experiments
from store.findings.claim_kinds import Row
from store.jobs.files import Attached
from store.jobs.task_request import TaskRequest

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Slot(Generic[P, T]):
    """A place that other experiments can add to. Its type gives the arguments and the result of their functions."""

    module: str = "additions"
    """The module of each experiment's dashboard folder in which additions to this slot are looked for."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        """Call the function of every addition to this slot, in order, and return their results."""
        additions = (addition for addition in _additions(self.module) if addition.slot is self)
        return [addition.function(*args, **kwargs) for addition in additions]


@dataclass(frozen=True)
class Addition(Generic[P, T]):
    """A function that is called whenever a page reaches a slot. Usually it draws something there."""

    slot: Slot[P, T]
    function: Callable[P, T]
    order: int = 100
    """The additions to one slot are called with the lowest order first."""


@cache
def _additions(module: str) -> list[Addition[..., Any]]:
    return sorted(declared_by_experiments("dashboard", module, Addition), key=lambda addition: addition.order)


class Section(NamedTuple):
    """One tab of a page. Only the chosen one is drawn."""

    label: str
    draw: Callable[[], object]
    order: int = 100
    has_rows: Callable[[], bool] = lambda: True
    """Tells whether the run has results for it. A page opens on its first tab that has."""


class Repeat(NamedTuple):
    """The request that asks a claim again. A claim's Python and its filled form are both made from it."""

    kind: type[TaskRequest]
    records: Sequence[Mapping[str, Any]]
    """The rows of the request's main file, such as its tasks."""
    keywords: Mapping[str, Any]
    """Its other fields, where they differ from the defaults."""
    notes: Sequence[str] = ()
    """Sentences on how its result will differ from the claim."""
    view: str | None = None
    """The view of the request's page that has its form, if it is not the first."""


WAYS_TO_REPEAT: Slot[[Row], Repeat | None] = Slot()
"""On a claim's page. An addition returns None for a claim that is not its own. If the claim is its own and no request
can ask it, it raises a `TwinLensError` that says why."""
STORED_DIRECTIONS: Slot[[str], Attached | None] = Slot()
"""For a form that takes a direction. An addition returns the stored direction that has this key as a NumPy file, or
None if the key is not one of its own."""
