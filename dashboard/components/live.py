"""A page's side of live jobs: whether they are possible, asking for one, and waiting for it.

The URL names the job, so a reload, a moved slider or a second tab neither loses nor repeats it.
"""

import os
import time
from importlib.util import find_spec
from typing import Any

import streamlit as st

from dashboard import READ_ONLY_VARIABLE
from dashboard.components.context import current_run, store_root
from dashboard.figures.marks import escaped
from store.disk.weights import missing_weights
from store.errors import TwinLensError
from store.jobs.job import Job, Standing
from store.jobs.queue import Queue
from store.jobs.request import request
from store.query.reader import Reader

_FAULT = "live_fault"
_SECONDS_BETWEEN_LOOKS, _SECONDS_BEFORE_NOTICE = 0.01, 1


def queue() -> Queue:
    return Queue(store_root())


def is_read_only() -> bool:
    return bool(os.environ.get(READ_ONLY_VARIABLE))


def obstacle() -> str | None:
    """Why the chosen run cannot be run live, and what would enable it."""
    if is_read_only():
        return "This server is read-only. Start it without --read-only to run live jobs."
    if not os.access(store_root(), os.W_OK):
        return "The store cannot be written to. Serve a copy that can, to run live jobs."
    has_worker = queue().has_worker()
    if not (has_worker or find_spec("torch")):
        return (
            'Live jobs need torch, which is not installed. Run pip install ".[compute]" in the TwinLens checkout and '
            "start the server again, or run `twinlens worker` on a machine that shares this store."
        )
    return missing_weights(current_run(), elsewhere=has_worker)


def ask(**fields: Any) -> None:
    """For a callback: queue a job, and name it in the URL. `show_fault` tells of a refusal."""
    try:
        if reason := obstacle():
            raise TwinLensError(reason)
        st.query_params["job"] = queue().submit(current_run().name, request(**fields)).id
    except TwinLensError as error:
        refuse(error)


def refuse(error: TwinLensError) -> None:
    st.session_state[_FAULT] = str(error)


def show_fault() -> None:
    if fault := st.session_state.pop(_FAULT, None):
        st.error(escaped(fault))


def job_in_url() -> Job | None:
    return queue().get(current_run(), st.query_params["job"]) if "job" in st.query_params else None


def rows_of(job: Job) -> Reader | None:
    """Wait for a job. None, with the cause on the page, if it gave no rows."""
    ended = _wait(job) if job.is_open else job
    if ended is None or ended.state == "cancelled":
        st.info("The job was cancelled.")
        return None
    if ended.state == "failed":
        st.error(escaped(f"The job failed. {ended.error}"))
        return None
    if reason := Standing(current_run()).why_stale(ended):
        st.warning(f"This result is stale: {reason} since.")
    return Reader(store_root(), job.run, job.id)


def _wait(job: Job) -> Job | None:
    began, shown, place = time.monotonic(), 0, st.empty()
    line = None
    while (now := queue().get(current_run(), job.id)) and now.is_open:
        # Streamlit can interrupt a page, for a click or a closed tab, only when it draws something.
        if (seconds := int(time.monotonic() - began)) >= shown + _SECONDS_BEFORE_NOTICE:
            if line is None:
                box = place.container(horizontal=True, vertical_alignment="center")
                box.button("Cancel", key=job.id, on_click=queue().cancel, args=[job], disabled=is_read_only())
                line = box.empty()
            shown = seconds
            line.markdown(f"{now.state.capitalize()} for {seconds} s. The first job loads the model.")
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    place.empty()
    return now
