"""The worker process, which takes the dashboard's jobs from the store's queue and runs them."""

import gc
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from compute.model.out_of_memory import is_out_of_memory
from store.disk.runs import Run
from store.errors import TwinLensError
from store.jobs.job import AnswerDependencies, Job
from store.jobs.queue import HEARTBEAT_SECONDS, Queue

if TYPE_CHECKING:
    from compute.running.live.loaded_run import LoadedRun

log = logging.getLogger(__name__)

IDLE_SECONDS = 600
_LOADING = "Loading the model"
_SECONDS_BETWEEN_LOOKS = 0.02


def worker_name(pid: int) -> str:
    """Return the name under which the worker with this process id, on this host, is known to the queue."""
    return f"{socket.gethostname()}-{pid}"


class Worker:
    """Runs queued jobs one at a time. It keeps one run's model loaded between jobs, and frees it when idle."""

    def __init__(self, root: Path) -> None:
        self.queue = Queue(root)
        self.loaded: LoadedRun | None = None

    def serve(self, stop: threading.Event, idle_seconds: float = IDLE_SECONDS) -> None:
        """Run queued jobs until `stop` is set, and free the model after `idle_seconds` without one."""
        with self._beating():
            last_job = time.monotonic()
            while not stop.wait(_SECONDS_BETWEEN_LOOKS):
                if self.take() or self.get_ready():
                    last_job = time.monotonic()
                elif self.loaded and time.monotonic() - last_job > idle_seconds:
                    self.free()

    def take(self) -> bool:
        """Make one attempt at the oldest job that no other worker has claimed. Return False if there is none."""
        with self.queue.claim() as job:
            if job is None:
                return False
            try:
                self._attempt(job)
                return True
            except (TwinLensError, OSError) as error:
                self.queue.fail(job, str(error))
                return True
            except Exception as error:  # one job's fault must not stop those behind it
                if is_out_of_memory(error):
                    self.queue.fail(
                        job, "The worker ran out of memory, twice. Use fewer controls.", retry=True
                    )
                else:
                    log.exception("A job failed.")
                    self.queue.fail(job, f"{type(error).__name__}: {error}")
            self.free()  # only now has the traceback let go of the model
            return True

    def get_ready(self) -> bool:
        """Load a run's model ahead of the jobs that a dashboard page expects to ask for, unless that needs a download.

        Return whether any run was expected.
        """
        if (run := self.queue.take_expected()) is None:
            return False
        try:
            from compute.running.live.loaded_run import LoadedRun, is_downloaded

            is_loaded = self.loaded and self.loaded.serves(run, run.manifest())
            if not is_loaded and is_downloaded(run.manifest()):
                self.free()
                self.loaded = LoadedRun(run, run.manifest())
        except Exception:  # the first job will meet the same fault, and report it
            log.debug("A model could not be loaded ahead of its jobs.", exc_info=True)
        return True

    def free(self) -> None:
        """Unload the model and release its memory."""
        import torch

        self.loaded = None
        gc.collect()
        torch.cuda.empty_cache()

    def _attempt(self, job: Job) -> None:
        if self.loaded is None:
            self.queue.mark_preparing(job, _LOADING)
        # torch loads only once a job is claimed, so that a worker that dies loading it uses up an attempt.
        from compute.running.live.loaded_run import LoadedRun

        run = Run(self.queue.root, job.run)
        now = AnswerDependencies(run)
        if change := now.why_stale(job):
            raise TwinLensError(f"Since this job was asked for, {change}. Ask again.")
        manifest = now.manifest
        if not (self.loaded and self.loaded.serves(run, manifest)):
            self.queue.mark_preparing(job, _LOADING)
            self.free()
            self.loaded = LoadedRun(run, manifest)
            self.queue.mark_preparing(job, "")
        self.loaded.perform(job, lambda: self.queue.is_wanted(job), partial(self.queue.mark_preparing, job))

    @contextmanager
    def _beating(self) -> Iterator[None]:
        """Within this block, tell the queue at regular intervals that this worker is alive."""
        name, stopped = worker_name(os.getpid()), threading.Event()

        def beat() -> None:
            while not stopped.wait(HEARTBEAT_SECONDS):
                self.queue.beat(name)

        self.queue.beat(name)
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            stopped.set()
            heart.join()
            self.queue.leave(name)
