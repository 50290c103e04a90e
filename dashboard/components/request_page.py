"""The layout of a page whose experiment takes the user's own tasks: a form, and one result."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import streamlit as st

from dashboard.components import address, controls, live
from dashboard.components.context import current_reader, current_run, go_to, query
from dashboard.components.repeating import DIRECTION_OF_CLAIM, StoredDirection, form_request, repeat_of
from dashboard.components.widgets import say_why_empty
from dashboard.figures.marks import escaped
from store.errors import TwinLensError
from store.jobs.files import Attached
from store.jobs.request import Request, validated
from store.jobs.task_request import TaskRequest
from store.query.reader import Reader

R = TypeVar("R", bound=TaskRequest)
FormValues = dict[str, str]
"""The values of a form's controls, by their keys in the URL."""
FormComparison = Callable[[Any], str | None]
"""A function that says how the form on the page differs from a request, or returns None if it does not."""


def show_form(
    row: Any,
    kind: type[R],
    title: str,
    action: str,
    draw: Callable[[], live.FormFields],
    values_of: Callable[[R], FormValues],
) -> FormComparison | None:
    """Draw a form behind a toggle in the title's `row`. Return a function that compares it with a request, or None
    while it is closed.

    A link opens the form by naming `features`, a job that was asked for in it, or with `like` a claim. `draw` draws
    the controls. `values_of` turns a request back into the controls' values.
    """
    job = live.named_job(kind)
    entries, notes = (
        (values_of(cast(R, job.request)), [])
        if job and _is_from_a_form(job.request)
        else _like_a_claim(kind, values_of)
    )
    if entries or address.has("features"):
        address.fill({"form": "true"})
    with row:
        if not controls.toggle(title, "form"):
            return None
    address.fill(entries)
    with st.container(border=True, gap="xsmall"):
        if notes:
            st.info(escaped(" ".join(notes)))
        form = draw()
        live.offer(action, kind.kind, form)

    def compare(request: R) -> str | None:
        if not _is_from_a_form(request):
            return "it was asked for from Python"
        try:
            before, now = values_of(request), values_of(validated(kind, **form()))
        except TwinLensError:
            return live.INCOMPLETE
        return live.differing([key for key in before | now if before.get(key) != now.get(key)])

    return compare


def _like_a_claim(kind: type[R], values_of: Callable[[R], FormValues]) -> tuple[FormValues, list[str]]:
    """Return the form's values for the claim that the URL names as `like`, if any, and notes on where they differ."""
    if (claim := address.get("like")) is None:
        return {}, []
    for row in query("FROM claim_details WHERE claim = $claim", claim=claim).to_dicts():
        with suppress(TwinLensError):
            request, notes = form_request(repeat := repeat_of(row))
            if isinstance(request, kind):
                values = values_of(request)
                if isinstance(repeat.keywords.get("direction"), StoredDirection):
                    del values["vectors"]
                    values["stored"] = DIRECTION_OF_CLAIM + claim
                return values, notes
    st.warning("The address names a claim that this run lacks, or that this form cannot ask.")
    address.forget("like")
    return {}, []


def _is_from_a_form(request: Request) -> bool:
    """Tell whether a request came from a page. One from Python keeps only its files' names, and may have settings
    that no form has.
    """
    return isinstance(request, TaskRequest) and isinstance(request.main_file, Attached)


def show_result(
    row: Any,
    kind: type[TaskRequest],
    form: FormComparison | None,
    label: str,
    names: Sequence[str],
    stage: str,
    draw: Callable[[Reader, str], None],
    resets: Sequence[str] = (),
) -> None:
    """Draw one result with `draw`. The title's `row` gets the choice of it, and a link to this kind's live jobs.

    The result is that of the job in the URL. Without one, and while the form is closed, the user chooses among the
    study's `names`; if the study has none, the newest job is shown. Choosing another name removes the URL keys in
    `resets`.
    """
    jobs = [job for job in live.queue().jobs_of(current_run()) if isinstance(job.request, kind)]
    job = live.job_in_address(kind) or (None if form or names else next(iter(jobs), None))
    name = None
    with row:
        if not (job or form):
            name = controls.choose(
                label, names, kind.kind, resets=resets, label_visibility="collapsed", width=240
            )
        elif names:
            go_to(kind.page, "The study's own", "arrow_back")
        if jobs:
            go_to("jobs", f"Asked live ({len(jobs)})", "history", kind=kind.noun)
    if job:
        assert isinstance(job.request, TaskRequest)
        reader = live.rows_of(job)
        st.header(escaped(f"Live: {job.request.label}"), anchor=False)
        live.state_inputs(job, form(job.request) if form else None)
        if reader:
            draw(reader, job.request.label)
    elif name:
        draw(current_reader(), name)
    elif not form:
        say_why_empty("The study's sections gave no rows.", [stage])
        st.caption(f"Add [[{kind.kind}]] to the study, or ask from Python with a session from twinlens.load.")
