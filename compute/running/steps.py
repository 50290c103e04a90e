"""The steps of a run: what stages and analyses have in common, their order and their units' names.
It needs no torch.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from graphlib import TopologicalSorter
from importlib.metadata import version
from typing import Any, TypeVar

from store.declared import declared_by_experiments
from store.disk.methods import Method
from store.grading.grades import grade_claims
from store.hashing import stable_hash
from store.query.reader import Reader
from store.tables.schema import Rows
from store.views.view import find_view


@dataclass(frozen=True, kw_only=True)
class Step:
    """A named part of a run's work: either a stage, which computes raw rows, or an analysis, which summarises them."""

    name: str
    summary: str
    """One line that tells users what the step does."""
    version: int
    """The version of the step's method. Raise it when the method changes, so that stored rows are recomputed."""
    needs: tuple[str, ...] = ()
    """The names of the stages whose rows this step reads. It runs only if the study has all of them."""
    may_need: tuple[str, ...] = ()
    """The names of stages that only some of this step's units read. It waits for those that its units name."""
    goes_with: tuple[str, ...] = ()
    """The names of stages that `--only` runs with this one. They do not affect its rows, but views join their rows."""
    reads: tuple[str, ...] = ()
    """The names of the only views that the step may query. Its units' names hash the SQL of these views."""
    uses_model: bool = False

    @property
    def method(self) -> Method:
        """A record of how the step computes its rows, including its version and its views' SQL, to
        tell when they are stale.
        """
        return Method.now(self.version, self.reads, self.uses_model)


@dataclass(frozen=True, kw_only=True)
class Analysis(Step):
    """A step that summarises a run's stored rows in a single unit, on the CPU and without torch."""

    compute: Callable[[Reader, int], Rows]
    """The function from a reader of the run and its seed to the summary's rows. `verify` expects it
    to be repeatable.
    """

    def rows(self, of_run: Reader, seed: int) -> Rows:
        """Compute the summary's rows, with a reader that allows only the views that the analysis declares."""
        return self.compute(replace(of_run, only_views=self.reads), seed)


S = TypeVar("S", bound=Step)


def checked(steps: Iterable[S]) -> list[S]:
    """Return the steps as a list. Raise an error if two share a name, or if one names a stage or
    view that does not exist.
    """
    steps = list(steps)
    names = [step.name for step in steps]
    for step in steps:
        if names.count(step.name) > 1:
            raise ValueError(f"two stages have the name {step.name!r}")
        if unknown := [name for name in (*step.needs, *step.may_need, *step.goes_with) if name not in names]:
            raise ValueError(f"the stage {step.name!r} names {unknown[0]!r}, and there is no such stage")
        if unknown := [name for name in step.reads if not find_view(name)]:
            raise ValueError(f"the stage {step.name!r} reads {unknown[0]!r}, and there is no such view")
    return steps


def in_order(steps: Iterable[S], needs: Mapping[str, Iterable[str]] | None = None) -> list[S]:
    """Sort steps so that each comes after those that it needs. Ready analyses go before stages, so results show early.

    `needs` has the stages that each step reads, once its units are known. Without it, all that it may read count.
    """
    by_name = {step.name: step for step in steps}
    needs = needs or {name: (*step.needs, *step.may_need) for name, step in by_name.items()}
    graph = TopologicalSorter({name: by_name.keys() & needs[name] for name in by_name})
    graph.prepare()
    ready: list[str] = []
    ordered = []
    while graph.is_active():
        ready += graph.get_ready()
        ready.sort(key=lambda name: (getattr(by_name[name], "priority", 0), name))
        ordered.append(by_name[ready.pop(0)])
        graph.done(ordered[-1].name)
    return ordered


def unit_name(
    step: Step, inputs: Any, units: Mapping[str, Iterable[str]], model: Any = None, also: Sequence[str] = ()
) -> str:
    """Return a unit's name: a hash of its step's method, its inputs, the model, and the units of
    the stages that it needs.

    `units` has the unit names of each stage, and `also` names the stages that only this unit needs.
    """
    needed = [sorted(units[name]) for name in (*step.needs, *also)]
    return stable_hash(step.name, step.method.model_dump(), inputs, model, needed)[:24]


def analyses() -> list[Analysis]:
    """Return the analyses that all experiments declare, in running order, without importing torch."""
    return in_order(declared_by_experiments("compute", "summary", Analysis))


@cache
def analysis_environment() -> dict[str, str]:
    """Return the versions of the packages that analyses depend on, to record with their rows."""
    return {package: version(package) for package in ("twinlens", "numpy", "scipy", "scikit-learn", "duckdb")}


def grades_of(source: str, stage: str) -> Analysis:
    """Declare the analysis that grades the claims of one source, such as `test`, once `stage` has measured them."""

    def compute(reader: Reader, seed: int) -> Rows:
        claims = reader.table("claim_settings", source=[source])["claim"].to_list()
        return {"claim_grades": grade_claims(partial(reader.table, claim=claims), seed)}

    return Analysis(
        name=f"{source}_grades",
        summary=f"Grade the claims of the stage {stage}",
        version=1,
        needs=(stage,),
        compute=compute,
    )
