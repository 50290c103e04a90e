"""A live job: a request to one run, and what is needed to tell later whether its answer still holds."""

from functools import cache, cached_property
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from store.declared import declared_by_experiments
from store.disk.job_records import JobRecord
from store.disk.methods import Method
from store.disk.runs import Run, Unit
from store.disk.weights import weights_of
from store.hashing import stable_hash
from store.jobs.request import Request, from_stored


class StagesBesideJobs(frozenset[str]):
    """Names of batch stages whose rows the reader of one live job sees beside the job's own.

    An experiment declares one in its `request.py` if jobs' results are to be compared with rows of its batch.
    """


@cache
def stages_beside_jobs() -> frozenset[str]:
    return frozenset[str]().union(*declared_by_experiments("store", "request", StagesBesideJobs))


class Job(JobRecord):
    """A job's record with its request parsed.

    `weights`, `methods` and `parent` are as they were when the job was submitted. Once one of them differs from the
    run's, the job's rows are stale.
    """

    request: Annotated[Request, PlainValidator(from_stored), PlainSerializer(Request.stored)]
    ticket: str = ""
    """A random value that is new each time that the request is queued. The id stays the same, so without it a
    cancelled attempt could pass for the next. It is empty for a job that a session computes itself."""
    preparing: str = ""
    """What the worker must finish before the job's own work, such as "Loading the model". It is empty after that."""
    weights: str
    """A hash of the run's model, dictionaries and lenses."""
    methods: dict[str, Method]
    """The method of each experiment that the job runs, by the kind of its request."""
    parent: str | None
    """A hash of the batch units that the job computes from, or None if it uses none."""


class AnswerDependencies:
    """The current state of all that a run's live answers depend on: its weights, its batch units and our methods.

    Make a new one for each check, since it does not notice later changes.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.manifest = run.manifest()
        self.weights = weights_of(self.manifest)
        self._methods_and_parent: dict[type[Request], tuple[dict[str, Method], str | None]] = {}

    @cached_property
    def _units(self) -> list[Unit]:
        return self._run.units()

    def parent(self, request: Request) -> str | None:
        """A hash of the run's batch units that a job of this kind computes from, or None if it uses none."""
        stages = {stage for part in request.lineage() for stage in part.parent_stages}
        if not stages:
            return None
        return stable_hash(sorted(unit.name for unit in self._units if unit.stage in stages))[:16]

    def why_stale(self, job: Job) -> str | None:
        """What has changed since a job was submitted, as a clause. None if its answer still holds."""
        if (kind := type(job.request)) not in self._methods_and_parent:
            self._methods_and_parent[kind] = kind.methods(), self.parent(job.request)
        methods, parent = self._methods_and_parent[kind]
        if job.weights != self.weights:
            return "the run's model, dictionaries or lenses have changed"
        if job.methods != methods:
            return "the experiment's method has changed"
        if job.parent != parent:
            return "the run's labelled prompts have changed"
        return None
