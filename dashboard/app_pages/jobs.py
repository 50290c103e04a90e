"""The run's live jobs: their state and errors, and a way to cancel or reopen each."""

from datetime import UTC, datetime
from urllib.parse import urlencode

import polars as pl
import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_run
from dashboard.components.widgets import show_table
from dashboard.figures.figure import with_visible_spaces
from store.jobs.job import Job, Standing
from store.jobs.on_tasks import OnTasks
from store.jobs.request import Request

MOST_LISTED = 500


def words(job: Job) -> str:
    asked, title = job.request, job.request.title[:1].upper() + job.request.title[1:]
    if isinstance(asked, Request) and asked.features:
        return f"{title}: layer {asked.layer}, feature {', '.join(map(str, asked.features))}"
    return title


def link(job: Job) -> str:
    page = job.request.page if isinstance(job.request, OnTasks) else "workbench"
    return f"{page}?" + urlencode({"run": job.run, "job": job.id})


@st.fragment(run_every=2)
def list_jobs() -> None:
    run = current_run()
    jobs, standing = live.queue().jobs_of(run), Standing(run)
    if not jobs:
        st.info("This run has had no live job. The workbench and the Recompute buttons make them.")
        return
    st.markdown(
        f"{len(jobs)} job(s), the newest first. {'A' if live.queue().has_worker() else 'No'} worker is running."
    )
    for job in (job for job in jobs if job.is_open):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button(
                "Cancel", key=job.id, on_click=live.queue().cancel, args=[job], disabled=live.is_read_only()
            )
            st.text(f"{words(job)} ({job.state}): {job.request.acts_on[:80]}")
    rows = [
        {
            "link": link(job),
            "asked": f"{datetime.fromtimestamp(job.submitted, UTC):%Y-%m-%d %H:%M:%S}",
            "state": job.state + ", stale" * bool(standing.why_stale(job)),
            "experiment": words(job),
            "prompt": job.request.acts_on,
            "seconds": job.seconds,
            "error": job.error,
        }
        for job in jobs[:MOST_LISTED]
    ]
    columns = {
        "link": st.column_config.LinkColumn("", display_text="Open"),
        "asked": "Asked (UTC)",
        "state": "State",
        "experiment": "Experiment",
        "prompt": "Prompt or tasks",
        "seconds": "Seconds",
        "error": "Error",
    }
    kinds = {"seconds": pl.Float64, "error": pl.String}
    show_table(with_visible_spaces(pl.DataFrame(rows, schema_overrides=kinds)), columns)


st.title("Jobs")
list_jobs()
