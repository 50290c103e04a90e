"""Planning a run: putting its steps in order and naming their units. Every name is known before any work is done."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from compute.running.stages import PlannedUnit, Stage
from compute.running.steps import Analysis, in_order, unit_name
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from store.jobs.task_request import task_requests


@dataclass(frozen=True)
class PlannedStep:
    """A stage or an analysis, together with the units into which its work is cut."""

    step: Stage | Analysis
    units: Sequence[PlannedUnit]

    @property
    def needs(self) -> set[str]:
        """The names of the stages whose rows this step, or any of its units, reads."""
        return set(self.step.needs).union(*(unit.needs for unit in self.units))


def plan(steps: Iterable[Stage | Analysis], prepared: PreparedStudy) -> list[PlannedStep]:
    """Plan a study's steps in running order, and raise an error if the study has nothing to run."""
    if not (planned := switched_on(steps, prepared)):
        lists = ", ".join(f"[[{request.kind}]]" for request in task_requests())
        raise TwinLensError(
            f"The study {prepared.study.name!r} switches no stage on. Add one of {lists}. Or features need [sae] and "
            "[concepts], causal tests need [causal] too, and lenses need [[lens]] or [readout]."
        )
    return planned


def switched_on(
    steps: Iterable[Stage | Analysis],
    prepared: PreparedStudy,
    units_of: Callable[[Stage], Sequence[PlannedUnit]] | None = None,
) -> list[PlannedStep]:
    """Plan the stages that have any units, and the analyses of those stages, in running order.

    This reads and checks every input. By default a stage's units are those of the whole study. For a live job,
    `units_of` gives those of one request instead.
    """
    planned: dict[str, PlannedStep] = {}
    for step in in_order(steps):
        if not planned.keys() >= set(step.needs):
            continue
        if isinstance(step, Analysis):
            planned[step.name] = PlannedStep(step, [_summarising(step, prepared.study.seed)])
        elif units := (units_of(step) if units_of else step.plan(prepared)):
            planned[step.name] = PlannedStep(step, units)
    needs = {name: entry.needs for name, entry in planned.items()}
    return [planned[step.name] for step in in_order((entry.step for entry in planned.values()), needs)]


def _summarising(analysis: Analysis, seed: int) -> PlannedUnit:
    return PlannedUnit(seed, lambda context: analysis.rows(context.earlier_rows, seed))


def name_units(planned: Sequence[PlannedStep], prepared: PreparedStudy) -> dict[str, list[str]]:
    """Return the names of each step's units, in the order of its plan. A name hashes all that
    affects the unit's rows.
    """
    model = prepared.model_key
    units: dict[str, list[str]] = {}
    for entry in planned:
        model_if_used = model if entry.step.uses_model else None
        units[entry.step.name] = [
            unit_name(entry.step, unit.inputs, units, model_if_used, unit.needs) for unit in entry.units
        ]
    return units


def dependants(planned: Sequence[PlannedStep], name: str) -> set[str]:
    """Return the names of the steps that read this stage's rows, directly or through other steps."""
    affected = {name}
    for entry in planned:
        if affected & entry.needs:
            affected.add(entry.step.name)
    return affected - {name}


def only(planned: Sequence[PlannedStep], name: str) -> list[PlannedStep]:
    """Reduce a plan to one stage, the stages that it needs or goes with, and the analyses that those allow."""
    if name not in (names := [entry.step.name for entry in planned]):
        raise TwinLensError(f"This study has no stage {name!r}. Choose from {', '.join(names)}.")
    wanted = {name}
    for entry in reversed(planned):
        if entry.step.name in wanted:
            wanted.update(entry.needs)
    wanted.update(*(entry.step.goes_with for entry in planned if entry.step.name in wanted))
    for entry in planned:
        if isinstance(entry.step, Analysis) and wanted >= set(entry.step.needs):
            wanted.add(entry.step.name)
    return [entry for entry in planned if entry.step.name in wanted]


def inputs_of_units(planned: Sequence[PlannedStep]) -> list[object]:
    """Return all that the planned units depend on, which includes the contents of their files."""
    return [unit.inputs for entry in planned for unit in entry.units]
