"""Turning one live request into stored rows. The worker, a session and `probe` all call `plan_job`
and then `run_job`.
"""

import logging
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from compute.running import declared
from compute.running.executor import Executor, execute
from compute.running.live.job_rows import JobRows
from compute.running.live.one_prompt import rows_of_request
from compute.running.plan import PlannedStep, switched_on
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.disk.runs import MissingRunError
from store.disk.writable import CannotWriteError
from store.errors import TwinLensError
from store.hashing import stable_hash
from store.jobs.job import Job
from store.jobs.queue import Queue
from store.jobs.request import PromptRequest, Request
from store.query.reader import Reader
from store.query.unsaved import UnsavedAnswer, UnsavedRows

log = logging.getLogger(__name__)


def plan_job(prepared: PreparedStudy, request: Request) -> list[PlannedStep]:
    """Plan the steps that answer a request. If it brings tasks, they are the stages and analyses
    that a study would run.
    """
    kind = type(request)
    if isinstance(request, PromptRequest) and (on_prompt := declared.PROMPT_EXPERIMENTS.get(kind)):
        units = [PlannedUnit(None, lambda context: rows_of_request(context, on_prompt, request))]
        stage = on_prompt.stage(reads=request.live_reads(), summary=request.title, plan=lambda _: units)
        return [PlannedStep(stage, units)]
    if kind not in declared.TASK_EXPERIMENTS:
        raise TwinLensError(
            "This worker does not know the job's experiment. Give it the dashboard's TwinLens."
        )
    inputs = declared.TASK_EXPERIMENTS[kind].inputs_of(prepared, request)

    def units_of(stage: Stage) -> Sequence[PlannedUnit]:
        return stage.plan_request[kind](prepared, inputs) if kind in stage.plan_request else ()

    return switched_on(declared.STEPS, prepared, units_of)


def run_job(context: UnitContext, job: Job, planned: Sequence[PlannedStep]) -> Reader:
    """Run a job's steps, resuming any earlier attempt, store its rows, and return a reader of them.

    If the rows cannot be stored, a job that was not queued still gets a reader of them in memory, since its caller
    is waiting.
    """
    run, manifest, queue = context.run, context.run.manifest(), Queue(context.run.root)
    _, began = context.engine, time.perf_counter()  # loading the model does not count towards a job's time
    context.made_on_use.take_cards()
    try:
        destination = compute_rows(context, planned, run.unfinished_work / job.id)
    finally:
        if job.request.always_runs:  # no later job has its id, so none could resume it
            shutil.rmtree(run.unfinished_work / job.id, ignore_errors=True)
    if cards := context.made_on_use.take_cards():
        destination.put("lens_cards", planned[0].step, {"lens_card_ranks": cards}, 0.0)
    rows = destination.as_rows_of(job.id)
    try:
        queue.finish(job, rows, time.perf_counter() - began, context.environment())
    except (CannotWriteError, MissingRunError) as error:
        if job.ticket:
            raise
        log.warning("This result was not stored. %s", error)
        return UnsavedAnswer(run.root, run.name, job.id, rows=rows, manifest=manifest)
    destination.discard_saved()
    return Reader(run.root, run.name, job.id)


def compute_rows(context: UnitContext, planned: Sequence[PlannedStep], unfinished_work: Path) -> JobRows:
    """Run a job's steps, each of which can read the rows of those before it, and return the rows without storing them.

    Long work is saved under `unfinished_work`, so that it can resume.
    """
    names = {
        entry.step.name: [stable_hash(entry.step.name, unit.inputs)[:24] for unit in entry.units]
        for entry in planned
    }
    destination = JobRows(unfinished_work)
    context.job_rows = UnsavedRows(context.reader.root, frames=destination.frames)
    try:
        execute(planned, names, Executor(context), destination)
    finally:
        context.job_rows = None
    return destination
