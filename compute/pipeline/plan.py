"""Putting stages in order and naming their units. Every name is known before any work is done."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Any, TypeVar

from compute.pipeline.stages import Analysis, PlannedUnit, Stage, Step
from store.declared import declared_in
from store.errors import TwinLensError
from store.hashing import stable_hash

if TYPE_CHECKING:
    from compute.study.prepared import PreparedStudy

S = TypeVar("S", bound=Step)


@dataclass(frozen=True)
class PlannedStep:
    step: Stage | Analysis
    units: Sequence[PlannedUnit]


def analyses() -> list[Analysis]:
    return in_order(declared_in("compute.analysis", Analysis))


def all_steps() -> list[Stage | Analysis]:
    return [*declared_in("compute.experiments", Stage), *analyses()]


def in_order(steps: Iterable[S]) -> list[S]:
    """Each after what it needs. Of those that are ready, analyses come first: results should show early."""
    by_name = {step.name: step for step in steps}
    graph = TopologicalSorter({name: by_name.keys() & step.needs for name, step in by_name.items()})
    graph.prepare()
    ready: list[str] = []
    ordered = []
    while graph.is_active():
        ready += graph.get_ready()
        ready.sort(key=lambda name: (getattr(by_name[name], "priority", 0), name))
        ordered.append(by_name[ready.pop(0)])
        graph.done(ordered[-1].name)
    return ordered


def plan(prepared: "PreparedStudy") -> list[PlannedStep]:
    """The stages that the study switches on, in running order. Reads and checks every input."""
    planned: dict[str, PlannedStep] = {}
    for step in in_order(all_steps()):
        if planned.keys() >= set(step.needs):
            work = (
                step.plan(prepared) if isinstance(step, Stage) else [_summarising(step, prepared.study.seed)]
            )
            if work:
                planned[step.name] = PlannedStep(step, work)
    if not planned:
        raise TwinLensError(
            f"The study {prepared.study.name!r} switches no stage on. Features need [sae] and [concepts], "
            "causal tests need [causal] as well, and lenses need [[lens]] or [readout]."
        )
    return list(planned.values())


def _summarising(analysis: Analysis, seed: int) -> PlannedUnit:
    return PlannedUnit(seed, lambda context: analysis.compute(context.reader, seed))


def unit_name(step: Step, inputs: Any, units: Mapping[str, Iterable[str]], model: Any = None) -> str:
    """A hash of all that affects a unit's rows. `units` gives the unit names of each stage."""
    return stable_hash(step.name, step.version, inputs, model, [sorted(units[n]) for n in step.needs])[:24]


def name_units(planned: Sequence[PlannedStep], prepared: "PreparedStudy") -> dict[str, list[str]]:
    """Each stage's unit names, in the order of its work."""
    model = (prepared.source.identity, prepared.study.model.dtype)
    units: dict[str, list[str]] = {}
    for entry in planned:
        used = model if isinstance(entry.step, Stage) and entry.step.uses_model else None
        units[entry.step.name] = [unit_name(entry.step, work.inputs, units, used) for work in entry.units]
    return units


def dependants(planned: Sequence[PlannedStep], name: str) -> set[str]:
    """The stages that build on this one, directly or not."""
    found = {name}
    for entry in planned:
        if found.intersection(entry.step.needs):
            found.add(entry.step.name)
    return found - {name}


def only(planned: Sequence[PlannedStep], name: str) -> list[PlannedStep]:
    """One stage, what it needs, and the analyses that those allow."""
    if name not in (names := [entry.step.name for entry in planned]):
        raise TwinLensError(f"This study has no stage {name!r}. Choose from {', '.join(names)}.")
    wanted = {name}
    for entry in reversed(planned):
        if entry.step.name in wanted:
            wanted.update(entry.step.needs)
    wanted.update(*(entry.step.goes_with for entry in planned if entry.step.name in wanted))
    for entry in planned:
        if isinstance(entry.step, Analysis) and wanted >= set(entry.step.needs):
            wanted.add(entry.step.name)
    return [entry for entry in planned if entry.step.name in wanted]
