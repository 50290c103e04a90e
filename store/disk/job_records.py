"""Where ended jobs and their rows lie: apart from the batch's, under their parent run."""

import re
from pathlib import Path

from pydantic import ValidationError

from store.disk.runs import Run, StoredFile
from store.errors import TwinLensError
from store.jobs.job import Job


def live_path(run: Run, file: StoredFile) -> Path:
    return run.root / "live" / file.table / f"run={run.name}" / file.path


def job_file(run: Run, job_id: str) -> Path:
    if not re.fullmatch("[0-9a-f]{24}", job_id):
        raise TwinLensError(f"{job_id!r:.60} is not a job's id. Choose a job from the Jobs page.")
    return run.folder / "jobs" / f"{job_id}.json"


def read_job(file: Path) -> Job | None:
    try:
        return Job.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise TwinLensError(f"{file} is not a valid job. Delete it.") from error


def ended_job(run: Run, job_id: str) -> Job | None:
    return read_job(job_file(run, job_id))


def ended_jobs(run: Run) -> list[Job]:
    return list(filter(None, map(read_job, sorted(run.folder.glob("jobs/*.json")))))
