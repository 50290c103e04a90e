"""A run's model and dictionaries as the worker keeps them in memory, to do the dashboard's queued jobs."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from compute.lens.fitting.stopping import checking
from compute.model.source import ModelSource
from compute.model.torch_state import own_torch_state
from compute.progress import Progress
from compute.running.live.jobs import plan_job, run_job
from compute.study.context import UnitContext
from compute.study.stored_study import StoredStudy
from store.disk.runs import Manifest, Run
from store.disk.weights import weights_of
from store.errors import TwinLensError
from store.jobs.job import Job
from store.jobs.limits import MAX_FIT_SECONDS, MAX_TASK_ROWS
from store.jobs.task_request import TaskRequest
from store.query.reader import Reader


class _InWords(Progress):
    """Reports progress as a short text, for a page to show."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say

    def start(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self.advance(0)

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        self._say(f"{self._label} for its first use: {min(1, self._done / self._total):.0%}")


class LoadedRun:
    """The loaded model and dictionaries of one stored run, on which the worker performs that run's queued jobs."""

    @own_torch_state()
    def __init__(self, run: Run, manifest: Manifest) -> None:
        self._key = _key(run, manifest)
        self.context = UnitContext(StoredStudy(run, manifest), Reader(run.root, run.name))
        # Loading does not count against a job's time.
        _ = dict(self.context.dictionaries), self.context.engine

    def serves(self, run: Run, manifest: Manifest) -> bool:
        """Return whether what is loaded is that of this run, with its current settings and weights."""
        return self._key == _key(run, manifest)

    @own_torch_state()
    def perform(self, job: Job, is_wanted: Callable[[], bool], say: Callable[[str], None]) -> None:
        """Run a queued job within the dashboard's limits on size and time.

        Before each layer of a forward or backward pass, the job is stopped if it is out of time or no longer
        wanted. Making a lens on first use does not count against its time, and `say` is told how far that is.
        """
        limit = job.request.seconds_allowed
        deadline = time.perf_counter() + limit
        if isinstance(job.request, TaskRequest):
            job.request.check()
        planned = plan_job(self.context.prepared, job.request)
        if (n_rows := sum(unit.sequences for entry in planned for unit in entry.units)) > MAX_TASK_ROWS:
            raise TwinLensError(
                f"This job would score {n_rows:,} rows, and the limit for a page is {MAX_TASK_ROWS:,}. Use fewer tasks "
                "or controls, or run it from a study or from Python."
            )

        def stop_if_due(*_: object) -> None:
            if not is_wanted():
                raise TwinLensError("The job was cancelled.")
            if time.perf_counter() > deadline:
                raise TwinLensError(
                    f"The job ran past the limit of {limit} seconds. Use fewer controls or a shorter prompt."
                )

        @contextmanager
        def off_the_clock() -> Iterator[Progress]:
            nonlocal deadline
            left, deadline = deadline - time.perf_counter(), time.perf_counter() + MAX_FIT_SECONDS
            yield _InWords(say)
            deadline = time.perf_counter() + left
            say("")

        self.context.fitting = off_the_clock
        if job.request.always_runs:
            self.context.forget_readings()
            self.context.engine.forget()
        with ExitStack() as hooks:
            for block in self.context.lm.blocks:
                hooks.enter_context(block.register_forward_pre_hook(stop_if_due))
            hooks.enter_context(checking(stop_if_due))
            run_job(self.context, job, planned)


def is_downloaded(manifest: Manifest) -> bool:
    """Return whether a run's model can be loaded without a download: it is a local folder, or is in the hub's cache."""
    model = manifest.provenance["model"]
    return model["revision"] is None or ModelSource(model["name"], model["revision"]).has_weights_here


def _key(run: Run, manifest: Manifest) -> object:
    return run, manifest.study, weights_of(manifest)
