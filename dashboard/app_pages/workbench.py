"""Any single-prompt experiment on a prompt that the reader types, run live by the worker."""

import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_run
from dashboard.components.feature_choice import offer_test
from dashboard.components.notices import warn
from dashboard.figures.marks import escaped
from dashboard.workbench import choices
from dashboard.workbench.experiments import choose_settings, offer_experiments
from dashboard.workbench.lens import offer_lens
from dashboard.workbench.results import offer_next_steps, show_result
from dashboard.workbench.selectors import choose_features, choose_token
from store.findings import conflicts
from store.jobs.job import Job
from store.jobs.request import Request
from store.jobs.requests.firing import Read


def read_prompt() -> None:
    st.session_state["token"] = None
    choices.ask(Read, st.session_state["prompt"])


def show_controls(job: Job, prompt: str) -> None:
    is_read = isinstance(job.request, Read)
    reading = job if is_read else live.queue().submit(current_run().name, Read(prompt=prompt))
    if (read := live.rows_of(reading)) is None:
        return
    position = choose_token(read)
    if choices.widths():
        choose_features(read, position)
    choose_settings(prompt)
    if choices.widths():
        offer_experiments(prompt)
        layer, features = choices.picked()
        if layer is not None and features:
            offer_test(layer, features)
    offer_lens(prompt)


st.title("Workbench")
warn(conflicts.of_dictionaries, conflicts.of_lenses)
job, obstacle = live.job_in_url(), live.obstacle()
asked = job.request if job and isinstance(job.request, Request) else None
choices.restore(asked or Request())
with st.form("read", border=False):
    st.text_area(
        "Prompt", key="prompt", height=68, disabled=bool(obstacle), placeholder="The capital of France is"
    )
    st.form_submit_button("Read the prompt", on_click=read_prompt, disabled=bool(obstacle), type="primary")
if obstacle:
    st.info(escaped(obstacle))
elif job and asked and asked.prompt:
    show_controls(job, asked.prompt)
else:
    st.caption(
        "Then click a token, pick features that fire there, and run any experiment on them. Results are kept."
    )
live.show_fault()
if job and asked and not isinstance(asked, Read):
    st.divider()
    if reader := live.rows_of(job):
        show_result(reader, asked)
        if not obstacle:
            offer_next_steps(reader, asked)
