"""The durable queue of live jobs, and the storing of their results.

A queued or running job is a file in `STORE/jobs/`. A worker holds an operating-system lock on the job that it runs, so
no two take the same one, and a dead worker's job is free again at once. When a job ends, its rows go to `live/` and its
record to its run's folder. Every change of state happens under the store's one `jobs_lock`.
"""

import glob
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from store.disk.atomic import move, write_text
from store.disk.job_records import (
    JobRecord,
    ended_job,
    ended_jobs,
    job_file,
    jobs_lock,
    merged_file,
    read_job,
    remove_record,
)
from store.disk.live_merging import files_with_unlisted_rows, merge_if_due, merge_jobs
from store.disk.live_rows import LiveRows, has_answer, live_path, live_rows, rows_of_job
from store.disk.parquet import write_files
from store.disk.runs import Run, StoredFile, find_run
from store.disk.writable import check_writable, explaining_write_errors
from store.errors import TwinLensError
from store.hashing import stable_hash
from store.jobs.job import AnswerDependencies, Job
from store.jobs.limits import MAX_ATTEMPTS, MAX_QUEUED
from store.jobs.request import Request
from store.tables.schema import Rows

HEARTBEAT_SECONDS = 2
_DIED = "The worker stopped while it ran this job, twice. It was killed, or it ran out of memory."
_DAMAGED = "A file of its stored rows was damaged or deleted. Ask again."


def new_job(run: Run, request: Request, also: object = False) -> Job:
    """Check a request against a run, and make its job, without queueing it.

    The job's id hashes the request, all that its answer depends on in the run, and any further value given as `also`.
    """
    dependencies = AnswerDependencies(run)
    request.check_against(dependencies.manifest)
    recorded: dict[str, Any] = {
        "weights": dependencies.weights,
        "methods": {kind: method.model_dump() for kind, method in request.methods().items()},
        "parent": dependencies.parent(request),
    }
    context = (dependencies.manifest.study, dependencies.manifest.provenance, version("twinlens"), recorded)
    job_id = stable_hash(run.name, request.stored(), context, also)[:24]
    return Job(id=job_id, run=run.name, request=request, **recorded)


class Queue:
    """The live jobs of the store at `root`. It keeps nothing in memory, so any number of processes can use one."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "jobs"

    def submit(self, run_name: str, request: Request) -> Job:
        """Queue a request, and return its job. If the same request is already under way or done, return that job."""
        run = find_run(self.root, run_name)
        new = new_job(run, request, request.always_runs and time.time_ns())
        with explaining_write_errors(self.root), self._lock():
            waiting = self.open_jobs()
            for job in waiting:
                if job.id == new.id or (
                    request.always_runs and (job.run, job.request) == (run.name, request)
                ):
                    return job
            self._discard(run, rows_of_job(run, new.id, JobRecord))
            if (ended := ended_job(run, new.id, Job)) and ended.state == "done":
                return ended
            if len(waiting) >= MAX_QUEUED:
                raise TwinLensError(
                    f"{MAX_QUEUED} jobs are waiting, which is the limit. Wait, or cancel some."
                )
            if ended:  # it was cancelled or it failed, and stays on the Jobs page under another id
                earlier = ended.model_copy(update={"id": stable_hash(ended.id, ended.ticket)[:24]})
                write_text(job_file(run, earlier.id), earlier.model_dump_json())
                remove_record(run, new.id)
            self.check_writable(run)
            return self._save(new.model_copy(update={"ticket": uuid.uuid4().hex}))

    def check_writable(self, run: Run) -> None:
        """Refuse before any work is done if the store could not take a job's rows."""
        check_writable(self.root, self.folder, run.cache, run.job_folder, self.root / "live")

    def discard_damaged(self, run: Run) -> None:
        """Remove what is left of the run's damaged answers, and all other live rows that no record lists.

        The jobs of damaged answers stay listed, as failed.
        """
        if not (run.job_folder.exists() or run.live_folders()):
            return
        with self._lock():
            self._discard(run, live_rows(run, JobRecord))
            if files_with_unlisted_rows(run):
                merge_jobs(run)

    def get(self, run: Run, job_id: str) -> Job | None:
        """The run's job with this id, whether open or ended. None if it has no such job."""
        # A job is recorded as ended before its open file goes, so in this order it is never missed.
        still_open = read_job(self._file(job_id), Job)
        return ended_job(run, job_id, Job) or (
            still_open if still_open and still_open.run == run.name else None
        )

    def open_jobs(self) -> list[Job]:
        """The queued and running jobs of all runs, oldest first."""
        jobs = (read_job(file, Job) for file in self.folder.glob("*.json"))
        return sorted(filter(None, jobs), key=lambda job: job.submitted)

    def is_empty(self) -> bool:
        return not any(self.folder.glob("*.json"))

    def jobs_of(self, run: Run) -> list[Job]:
        """All of a run's jobs, whether open or ended, newest first."""
        jobs = {job.id: job for job in [*self.open_jobs(), *ended_jobs(run, Job)] if job.run == run.name}
        return sorted(jobs.values(), key=lambda job: -job.submitted)

    def cancel(self, job: Job) -> None:
        self._end(job, state="cancelled")

    def fail(self, job: Job, cause: str, retry: bool = False) -> None:
        """End a job as failed. With `retry`, a job that has an attempt left stays open for the next worker instead."""
        if not (retry and job.attempts < MAX_ATTEMPTS):
            self._end(job, state="failed", error=cause)

    def finish(
        self, job: Job, rows: Rows, seconds: float, environment: dict[str, str], replaces: bool = False
    ) -> None:
        """Store a job's rows, and record it as done. A worker may have claimed the job, or a session computed it.

        If a session's job already has an answer, that stays, unless `replaces` is set.
        """
        run = Run(self.root, job.run)
        if not job.ticket:
            run.manifest()  # refuses a store that has gone, where writing would make its folders again
        with self._staged(job, rows) as files:
            done = {"state": "done", "files": files, "seconds": seconds, "environment": environment}
            if job.ticket:
                self._end(job, **done)
                return
            with self._lock():
                if not has_answer(find_run(self.root, job.run), job.id) or replaces:
                    self._record(job.model_copy(update=done))

    def mark_preparing(self, job: Job, preparing: str) -> None:
        """Record what a running job's worker must do first, such as loading the model, so that pages can say so."""
        with self._lock():
            if (current := read_job(self._file(job.id), Job)) and current.ticket == job.ticket:
                self._save(current.model_copy(update={"preparing": preparing}))

    def why_open(self, job: Job) -> str:
        """What an open job is waiting for, as the start of a sentence."""
        if job.state == "running":
            return job.preparing or "Running"
        if ahead := [other for other in self.open_jobs() if other.submitted < job.submitted]:
            jobs = "1 job" if len(ahead) == 1 else f"{len(ahead)} jobs"
            return f"Waiting behind {jobs} ({ahead[0].request.title})"
        return "Waiting for the worker" if self.has_worker() else "Waiting for a worker to start"

    def is_wanted(self, job: Job) -> bool:
        """Whether a worker should go on with a job. Once it is cancelled it should not, even if it was asked again."""
        current = read_job(self._file(job.id), Job)
        return current is not None and current.ticket == job.ticket

    @contextmanager
    def claim(self) -> Iterator[Job | None]:
        """Lock the oldest job that no living worker holds, mark it as running, and yield it. Yields None if none is
        free."""
        for job_id in [job.id for job in self.open_jobs()]:
            # The lock files are few and stay: deleting one that another process has open would split the lock.
            job_lock = filelock.FileLock(self.folder / "locks" / job_id[:2])
            try:
                job_lock.acquire(timeout=0)
            except filelock.Timeout:
                continue
            try:
                if job := self._begin(job_id):
                    yield job
                    return
            finally:
                job_lock.release()
        yield None

    def expect(self, run_name: str) -> None:
        """Announce that jobs of this run may come soon, so that an idle worker loads its model."""
        write_text(self.folder / "expected", run_name)

    def is_expecting(self) -> bool:
        return (self.folder / "expected").exists()

    def take_expected(self) -> Run | None:
        """The run that `expect` announced, if any. Only one worker gets it, so a model that fails to load is tried
        once."""
        if self.is_expecting():
            with self._lock(), suppress(FileNotFoundError, TwinLensError):
                name = (self.folder / "expected").read_text(encoding="utf-8")
                (self.folder / "expected").unlink()
                return find_run(self.root, name)
        return None

    def beat(self, worker: str) -> None:
        """Record a worker's heartbeat, by which dashboards, even on other machines, know that it is alive."""
        (self.folder / "workers").mkdir(parents=True, exist_ok=True)
        (self.folder / "workers" / worker).touch()

    def leave(self, worker: str) -> None:
        """Remove the heartbeat of a worker that is stopping."""
        (self.folder / "workers" / worker).unlink(missing_ok=True)

    def has_worker(self) -> bool:
        """Whether any worker has had a heartbeat in the last ten seconds."""
        for file in self.folder.glob("workers/*"):
            with suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime < 5 * HEARTBEAT_SECONDS:
                    return True
        return False

    def _begin(self, job_id: str) -> Job | None:
        """Mark an open job as running, and return it. One that has ended or has no attempt left is closed instead."""
        with self._lock():
            if (job := read_job(self._file(job_id), Job)) is None:
                return None
            run = Run(self.root, job.run)
            if not run.exists() or ended_job(run, job.id, Job):
                self._file(job.id).unlink()
            elif job.attempts >= MAX_ATTEMPTS:
                self._record(job.model_copy(update={"state": "failed", "error": _DIED}))
                shutil.rmtree(self._staging(job), ignore_errors=True)
            else:
                return self._save(job.model_copy(update={"state": "running", "attempts": job.attempts + 1}))
        return None

    def _end(self, job: Job, **changes: Any) -> None:
        """End a queued job with these changes to its record, unless this attempt at it has already ended."""
        with self._lock():
            run, current = Run(self.root, job.run), read_job(self._file(job.id), Job)
            if current and current.ticket == job.ticket:
                if run.exists() and not ended_job(run, job.id, Job):
                    self._record(current.model_copy(update=changes))
                self._file(job.id).unlink(missing_ok=True)
        if changes["state"] != "cancelled":  # else its worker may still be writing there
            shutil.rmtree(self._staging(job), ignore_errors=True)

    def _record(self, job: Job) -> None:
        """Move an ended job's files into `live/`, write its record, and merge if that is due. The lock must be held."""
        run = Run(self.root, job.run)
        self._remove_rows(run, job.id)  # of a killed attempt, or a damaged answer
        try:
            for file in job.files:
                move(self._staging(job) / file.table / file.path, live_path(run, file))
            write_text(job_file(run, job.id), job.model_dump_json())
        except OSError:
            self._remove_rows(run, job.id)
            raise
        self._file(job.id).unlink(missing_ok=True)
        merge_if_due(run)

    def _discard(self, run: Run, rows: LiveRows[JobRecord]) -> None:
        """Mark the damaged jobs among `rows` as failed, delete the unreadable records, and remove the rows of both."""
        for job in rows.damaged_jobs:
            self._remove_rows(run, job.id)
            failed = job.model_copy(update={"state": "failed", "error": _DAMAGED, "files": ()})
            write_text(job_file(run, job.id), failed.model_dump_json())
        for file in set(rows.unreadable_records) - {merged_file(run)}:
            self._remove_rows(run, file.stem)
            file.unlink()
        if rows.has_damage:
            merge_if_due(run)

    def _remove_rows(self, run: Run, job_id: str) -> None:
        """Delete a job's unmerged Parquet files. Its rows in merged files go at the next merge."""
        for file in self.root.glob(f"live/*/run={run.name}/**/{glob.escape(job_id)}.parquet"):
            file.unlink()

    @contextmanager
    def _staged(self, job: Job, rows: Rows) -> Iterator[tuple[StoredFile, ...]]:
        """Write a job's rows into the cache, and yield the files. Any that the block does not move away are deleted."""
        try:
            with explaining_write_errors(self.root):
                yield write_files(self._staging(job), job.id, rows)
        finally:
            shutil.rmtree(self._staging(job), ignore_errors=True)

    def _save(self, job: Job) -> Job:
        write_text(self._file(job.id), job.model_dump_json())
        return job

    def _file(self, job_id: str) -> Path:
        return self.folder / f"{job_id}.json"

    def _staging(self, job: Job) -> Path:
        return Run(self.root, job.run).cache / "live" / f"{job.id}{job.ticket or threading.get_native_id()}"

    def _lock(self) -> filelock.BaseFileLock:
        return jobs_lock(self.root)
