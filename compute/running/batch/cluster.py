"""Running a study's units on a Ray cluster. Each actor loads the model once. The driver loads none,
and keeps the ledger.
"""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.util import ActorPool
from torch import Tensor

from compute.lens.fitting.jacobian import Jacobians
from compute.lens.fitting.plan import FitPlan
from compute.lens.fitting.result import Fit, Method
from compute.model.source import Ids
from compute.model.torch_state import own_torch_state
from compute.progress import SILENT, Progress
from compute.running.batch.ledger import Ledger
from compute.running.declared import STEPS
from compute.running.executor import Destination, Executor
from compute.running.plan import name_units, plan
from compute.running.stages import PlannedUnit, Stage
from compute.running.steps import Step
from compute.study.context import UnitContext
from compute.study.file import Study
from compute.study.lenses import FittedLens
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from store.query.reader import Reader

_RETRIES = 2
_SECONDS_TO_SEE_THE_LEDGER = 120


class _Actor:
    """A Ray actor that loads the model and runs units by name.

    Nothing is loaded in its constructor, because Ray would report an error there only as a dead actor.
    """

    def __init__(self, study: Study, reader: Reader) -> None:
        self._study, self._reader = study, reader

    @cached_property
    def _executor(self) -> Executor:
        return Executor(UnitContext(PreparedStudy(self._study), self._reader))

    @cached_property
    def _units(self) -> dict[str, tuple[Step, PlannedUnit]]:
        prepared = self._executor.context.prepared
        planned = plan(STEPS, prepared)
        names = name_units(planned, prepared)
        return {
            name: (entry.step, unit)
            for entry in planned
            for name, unit in zip(names[entry.step.name], entry.units, strict=True)
        }

    def load(self, names: list[str]) -> dict[str, str]:
        """Check that this node plans the same units as the driver, load the weights, and return the
        device and versions.
        """
        if self._units.keys() != set(names):
            raise TwinLensError(
                "A node of the cluster sees other inputs, weights or code than this machine. Give every node the "
                "same TwinLens, and the study's folder at the same path."
            )
        self._executor.load()
        return self._executor.context.environment()

    def do(self, name: str, finished: list[str]) -> str:
        """Run one unit and leave its rows in the run's cache, after waiting until the `finished`
        units are visible here.
        """
        # A shared file system may show the ledger late, and a unit must not read half of what it builds on.
        deadline = time.monotonic() + _SECONDS_TO_SEE_THE_LEDGER
        while not {unit.name for unit in self._executor.context.run.units()}.issuperset(finished):
            if time.monotonic() > deadline:
                raise TwinLensError(
                    f"A node of the cluster does not see the store {self._reader.root}. Put it on a file system "
                    "that all nodes mount at that path."
                )
            time.sleep(0.2)
        step, unit = self._units[name]
        with own_torch_state():
            return next(self._executor.do(step, {name: unit}, Ledger(self._executor.context)))

    def method(self, ids: Ids, target: int, skip: int) -> Method:
        with own_torch_state():
            return self._executor.context.jacobians.method(ids, target, skip)

    def jacobian(self, ids: Ids, target: int, skip: int, method: Method) -> Tensor:
        with own_torch_state():
            return next(self._executor.context.jacobians.of([ids], target, skip, method))

    def chained(self, name: str, halves: bool) -> Fit:
        context = self._executor.context
        declared = context.prepared.lenses[name]
        assert isinstance(declared, FittedLens)
        return context.jacobians.chained(declared.plan, halves, SILENT)


class _JacobiansOnActors(Jacobians):
    """Computes the Jacobians of a lens fit on the cluster's actors, one prompt at a time on each."""

    def __init__(self, actors: Sequence[Any], prepared: PreparedStudy) -> None:
        self._actors, self._prepared = actors, prepared

    def chained(self, plan: FitPlan, halves: bool, progress: Progress) -> Fit:
        """Have one actor fit the lens. It is given the lens's name, since it has prepared the study itself."""
        planned = {
            name: each.plan for name, each in self._prepared.lenses.items() if isinstance(each, FittedLens)
        }
        name = next(name for name in planned if planned[name] is plan)
        return ray.get(self._actors[0].chained.remote(name, halves))

    def method(self, ids: Ids, target: int, skip: int) -> Method:
        return ray.get(self._actors[0].method.remote(ids, target, skip))

    def of(self, prompts: Sequence[Ids], target: int, skip: int, method: Method) -> Iterator[Tensor]:
        """Yield each prompt's Jacobians in the prompts' order, so that the sum and the checkpoints
        equal a local fit's.
        """
        return ActorPool(list(self._actors)).map(
            lambda actor, ids: actor.jacobian.remote(ids, target, skip, method), list(prompts)
        )


class _DriverContext(UnitContext):
    """The context of the units that run on the cluster's driver, such as a lens fit, which sends
    its prompts to actors.
    """

    actors: Sequence[Any] = ()
    actor_environment: dict[str, str]

    @property
    def jacobians(self) -> Jacobians:
        return _JacobiansOnActors(self.actors, self.prepared)

    def environment(self) -> dict[str, str]:
        return self.actor_environment


class RayExecutor(Executor):
    """An executor that sends the units that need the model to Ray actors, and runs all others on the driver."""

    context: _DriverContext

    def __init__(self, context: _DriverContext, names: list[str]) -> None:
        super().__init__(context)
        self._names = names

    def load(self) -> None:
        """Start the actors and load the model in each: one actor for each GPU or, without GPUs, one for each node."""
        if self.context.actors:
            return
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = (
            0 if self.context.study.model.device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
        )
        if not (cpus := [node["CPU"] for node in nodes if node.get("CPU")]):
            raise TwinLensError("The cluster has no node with a CPU to work on. Start one with `ray start`.")
        resources: dict[str, Any] = {"num_gpus": 1} if gpus else {"num_cpus": min(cpus)}
        actor: Any = ray.remote(max_restarts=_RETRIES, max_task_retries=_RETRIES, **resources)(_Actor)
        self.context.actors = [
            actor.remote(self.context.study, self.context.reader) for _ in range(gpus or len(cpus))
        ]
        self.context.actor_environment, *_ = ray.get(
            [each.load.remote(self._names) for each in self.context.actors]
        )

    def do(self, step: Step, units: Mapping[str, PlannedUnit], destination: Destination) -> Iterator[str]:
        if step.uses_model:
            self.load()
        if not isinstance(step, Stage) or not step.uses_model or step.shares_its_own_work:
            return super().do(step, units, destination)
        finished = [
            unit.name for unit in self.context.run.units() if unit.stage in (*step.needs, *step.may_need)
        ]
        pool = ActorPool(list(self.context.actors))
        return pool.map_unordered(lambda actor, name: actor.do.remote(name, finished), list(units))


@contextmanager
def cluster_at(
    address: str, prepared: PreparedStudy, reader: Reader, progress: Progress, names: list[str]
) -> Iterator[RayExecutor]:
    """Connect to the Ray cluster at an address, and yield an executor for it. `names` are those of
    all planned units.
    """
    try:
        # Ray puts the working directory on its workers' import path, where a user's `store.py` would hide ours.
        with chdir(Path(__file__).parents[2]):
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise TwinLensError(
            f"No Ray cluster answers at {address!r} ({error}). Start one, and give the address that it prints."
        ) from error
    try:
        yield RayExecutor(_DriverContext(prepared, reader, progress), names)
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, TwinLensError | OSError) else error from None
    except RayActorError as error:
        raise TwinLensError(
            f"An actor died {_RETRIES + 1} times, perhaps for lack of memory. Run the same command to resume."
        ) from error
    finally:
        ray.shutdown()
