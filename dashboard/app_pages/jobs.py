"""The Jobs page, which lists a run's live jobs with their inputs, states and errors, and can cancel an open one."""

import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_run, why_read_only
from dashboard.components.request_page import show_jobs
from dashboard.components.watch import look_again
from store.findings.words import counted


def states() -> tuple[bool, list[tuple[str, str, str]]]:
    """Return whether a worker is running, and the state of each job. The page is redrawn when this changes."""
    queue = live.queue()
    return queue.has_worker(), [(job.id, job.state, job.preparing) for job in queue.jobs_of(current_run())]


@st.fragment
def follow(shown: object) -> None:
    if states() != shown:
        st.rerun()
    look_again("jobs")


st.title("Jobs")
queue, before = live.queue(), states()
if jobs := queue.jobs_of(current_run()):
    st.markdown(
        f"{counted(len(jobs), 'job')}, the newest first. {'A' if queue.has_worker() else 'No'} worker is running."
    )
    for job in (job for job in jobs if job.is_open):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Cancel", key=job.id, on_click=queue.cancel, args=[job], disabled=bool(why_read_only()))
            st.text(f"{queue.why_open(job)}: {job.request.title}, {job.request.acts_on[:80]}")
    show_jobs(jobs)
else:
    st.info("This run has had no live job. The Workbench, the forms of other pages and Recompute make them.")
follow(before)
