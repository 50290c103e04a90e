"""Users' own tests, from the study, a notebook or this page: each one's effect on each task, and its grade."""

import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_reader, current_run, query
from dashboard.components.notices import warn
from dashboard.components.own_tasks import offer_form
from dashboard.components.widgets import choose, show
from dashboard.figures.hypotheses import ALL_TESTS, BY_TASK
from dashboard.figures.marks import escaped
from dashboard.figures.screen import FOR_A_TEST
from store.findings import conflicts, hypotheses
from store.jobs.job import Job
from store.jobs.requests.hypothesis import Hypothesis
from store.query.reader import Reader

_MOST_LISTED = 20


def show_test(reader: Reader, name: str) -> None:
    show(BY_TASK, reader, test=name)
    if len(query(FOR_A_TEST.sql, reader, test=name)):
        show(FOR_A_TEST, reader, test=name)


def show_live(job: Job) -> None:
    assert isinstance(job.request, Hypothesis)
    st.header(escaped(f"{job.request.label}, on {job.request.acts_on}"), anchor=False)
    st.caption(hypotheses.STANDS_ALONE)
    if reader := live.rows_of(job):
        for text in hypotheses.warnings(reader):
            st.warning(escaped(text))
        show_test(reader, job.request.label)


def list_live(jobs: list[Job]) -> None:
    st.header("Live tests", anchor=False)
    st.caption("From this page and from notebooks, the newest first. Each stands alone.")
    found = {row["job"]: row for row in query("FROM live_test_verdicts").to_dicts()}
    for job in jobs[:_MOST_LISTED]:
        row, outcome = found.get(job.id), job.state
        if row:
            effect = "" if row["mean_effect"] is None else f", {row['mean_effect']:+.3g} nats"
            outcome = (
                f"{row['grade']}{effect} on {row['n_active']} of {row['n_tasks']} tasks"
                + ", stale" * row["stale"]
            )
        label = escaped(f"{job.request.title.removeprefix('test: ')} ({job.request.acts_on}): {outcome}")
        st.page_link("app_pages/tests.py", label=label, query_params={"run": job.run, "job": job.id})
    if len(jobs) > _MOST_LISTED:
        st.caption(f"The Jobs page and the view live_test_verdicts have all {len(jobs)}.")


st.title("Tests")
st.markdown(
    "A test edits features, a direction or attention heads on your own tasks. Its grade says how far that carries."
)
with st.expander("What the grades mean"):
    st.markdown("\n".join(f"- **{grade}.** {meaning}" for grade, meaning in hypotheses.GRADES.items()))
warn(conflicts.of_dictionaries)
asked = [job for job in live.queue().jobs_of(current_run()) if isinstance(job.request, Hypothesis)]
names = query(hypotheses.TESTS)["test"].to_list()
offer_form(expanded="features" in st.query_params and "job" not in st.query_params)
if "job" in st.query_params:
    if named := [job for job in asked if job.id == st.query_params["job"]]:
        show_live(named[0])
    else:
        st.warning("This run has no live test with the id in the address.")
elif not names and asked:
    show_live(asked[0])
elif not names:
    st.info(
        "This run has no tests yet. Add a [[test]] to its study, or call test on a session from twinlens.load."
    )
if names:
    st.header("The study's tests", anchor=False)
    warn(hypotheses.warnings)
    if len(names) > 1:
        show(ALL_TESTS)
    show_test(current_reader(), str(choose("Test", names, "test")))
if asked:
    list_live(asked)
