"""The Jobs page, which lists a run's live jobs with their inputs, results and errors, and can cancel an open one."""

from collections import defaultdict
from datetime import UTC, datetime

import polars as pl
import streamlit as st

from dashboard.components import address, controls, live
from dashboard.components.context import current_run, query, why_read_only
from dashboard.components.layout import title_row
from dashboard.components.table import show_table
from dashboard.components.watch import look_again
from store.findings import claims
from store.findings.conclusions import tally
from store.findings.words import counted
from store.jobs.job import AnswerDependencies, Job
from store.jobs.task_request import task_requests

_ALL_KINDS = "All kinds"
_COLUMNS = {
    "experiment": "Experiment",
    "state": "State",
    "result": "Claims",
    "inputs": "Inputs",
    "asked": "Asked (UTC)",
    "seconds": "Seconds",
}


def results_by_job() -> dict[str, str]:
    """Word each job's one claim by its effect and grade, or its several by their grades."""
    by_job = defaultdict(list)
    for claim in query("FROM claims WHERE live").to_dicts():
        by_job[claim["job"]].append(claim)
    return {
        job: tally(rows) if len(rows) > 1 else f"{claims.effect_text(rows[0])}: {claims.grade_text(rows[0])}"
        for job, rows in by_job.items()
    }


def show_jobs(jobs: list[Job]) -> None:
    """Draw a table of live jobs, each with a link to its result."""
    dependencies, results = AnswerDependencies(current_run()), results_by_job()
    rows = [
        {
            "link": address.link(job.request.page, **{job.request.in_address_as: job.id}),
            "asked": f"{datetime.fromtimestamp(job.submitted, UTC):%Y-%m-%d %H:%M:%S}",
            "experiment": job.request.title[:1].upper() + job.request.title[1:],
            "state": job.state
            + (", outdated" if dependencies.why_stale(job) else "")
            + (f". {job.error}" if job.error else ""),
            "result": results.get(job.id),
            "inputs": "; ".join(
                f"{live.field_in_words(name)} {value:.120}" for name, value in job.request.inputs.items()
            ),
            "seconds": job.seconds,
        }
        for job in jobs
    ]
    frame = pl.DataFrame(rows, schema_overrides={"seconds": pl.Float64, "result": pl.String})
    show_table(frame, _COLUMNS, "jobs", pages_of=3, links={"experiment": lambda row: row["link"]})


def states() -> tuple[bool, list[tuple[str, str, str]]]:
    """Return whether a worker is running, and the state of each job. The page is redrawn when this changes."""
    queue = live.queue()
    return queue.has_worker(), [(job.id, job.state, job.preparing) for job in queue.jobs_of(current_run())]


@st.fragment
def follow(shown: object) -> None:
    if states() != shown:
        st.rerun()
    look_again("jobs")


kinds = {kind.noun: kind for kind in task_requests()}
with title_row("Jobs"):
    kind = controls.choose(
        "Kind", [_ALL_KINDS, *sorted(kinds)], "kind", label_visibility="collapsed", width=160
    )
queue, before = live.queue(), states()
if jobs := [
    job for job in queue.jobs_of(current_run()) if isinstance(job.request, kinds.get(str(kind), object))
]:
    st.markdown(
        f"{counted(len(jobs), 'job')}, the newest first. {'A' if queue.has_worker() else 'No'} worker is running."
    )
    for job in (job for job in jobs if job.is_open):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Cancel", key=job.id, on_click=queue.cancel, args=[job], disabled=bool(why_read_only()))
            st.text(f"{queue.why_open(job)}: {job.request.title}, {job.request.acts_on[:80]}")
    show_jobs(jobs)
else:
    st.info(
        f"This run has had no live job{'' if kind == _ALL_KINDS else ' of this kind'}. The Workbench, the forms of "
        "other pages and Recompute make them."
    )
follow(before)
