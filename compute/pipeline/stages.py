"""What a stage is. Each module of `compute.experiments` and `compute.analysis` declares its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from store.disk.methods import Method
from store.query.reader import Reader
from store.tables.schema import Rows

if TYPE_CHECKING:
    from compute.pipeline.context import UnitContext
    from compute.study.prepared import PreparedStudy

T = TypeVar("T")


@dataclass(frozen=True)
class PlannedUnit:
    """One unit, before it runs."""

    inputs: Any
    """JSON-serialisable: all that affects the rows, but for the model and the stages that this one needs."""
    run: Callable[["UnitContext"], Rows]
    sequences: int = 0
    """At most how many sequences go through the model. For `check` only."""
    lost: Callable[["UnitContext"], bool] | None = None
    """Whether a file that the unit makes for later stages is absent. Made again, it would differ."""
    needs: tuple[str, ...] = ()
    """Those of its stage's `may_need` whose rows it reads."""


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    summary: str
    version: int
    """Raise it when the method changes, so that stored rows are recomputed."""
    needs: tuple[str, ...] = ()
    """The stages whose rows it reads. It is off unless all of them are on."""
    may_need: tuple[str, ...] = ()
    """Stages that only some of its units read. It runs after them, and is on without them."""
    goes_with: tuple[str, ...] = ()
    """Stages that `--only` runs beside it: they do not affect its rows, but the views join the two."""
    reads: tuple[str, ...] = ()
    """The views that it reads, which are the only ones that it can. Its units' names cover their SQL."""
    uses_model: bool = False

    @property
    def method(self) -> Method:
        return Method.now(self.version, self.reads, self.uses_model)


@dataclass(frozen=True, kw_only=True)
class Stage(Step):
    """Produces raw rows from the study's inputs."""

    plan: Callable[["PreparedStudy"], Sequence[PlannedUnit]]
    """Lists the units, and raises on bad input. It loads no weights. No units means that the stage is off."""
    preview: Callable[["PreparedStudy"], Iterable[str]] | None = None
    """Lines for `check`, such as the token ids that the stage will submit."""
    uses_model: bool = True
    shares_its_own_work: bool = False
    """Its units are long: they tell `UnitContext.progress` of their steps, and on a cluster spread those themselves."""
    priority: int = 50
    """Among stages that are ready, the lowest runs first."""


@dataclass(frozen=True, kw_only=True)
class Analysis(Step):
    """Summarises stored rows in one unit, on the CPU and without torch."""

    compute: Callable[[Reader, int], Rows]
    """(the run's views, its seed) -> rows. `verify` calls it again and expects the same."""

    def rows(self, of_run: Reader, seed: int) -> Rows:
        return self.compute(replace(of_run, only_views=self.reads), seed)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
