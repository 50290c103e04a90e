"""A page's side of live jobs: asking for one, waiting for it, and saying what its result was made from.

The address names the job, so a reload or a second tab neither loses nor repeats it. A result states its own inputs,
and is marked while the form beside it holds others. A job is always made from the form, as the address holds it. A link
that names only a job fills the form once, and from then on the job has no say in it.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from html import escape
from importlib.util import find_spec
from typing import Any

import streamlit as st

from dashboard.components import address, controls
from dashboard.components.context import current_run, query, store_root, why_read_only
from dashboard.components.markup import show_markup
from dashboard.figures.marks import escaped
from store.disk.weights import missing_weights
from store.errors import TwinLensError
from store.findings import lens_cards
from store.jobs.job import AnswerDependencies, Job
from store.jobs.queue import Queue, new_job
from store.jobs.request import Request, field_in_words, kinds, validated
from store.jobs.request import request as new_request
from store.query.reader import Reader

FormFields = Callable[[], Mapping[str, Any]]
"""A function that returns the fields of the request that a form would make now. It raises
`TwinLensError` on bad input.
"""

OUTDATED = "This result is not of the inputs above"
INCOMPLETE = "they are incomplete"
_REPORT_CARD = f"FROM ({lens_cards.ALL_CARDS}) WHERE lens = $lens"
_JUST_ASKED = "just asked"
_SECONDS_BETWEEN_LOOKS, _SECONDS_BEFORE_NOTICE = 0.01, 1


def queue() -> Queue:
    return Queue(store_root())


def job_keys() -> set[str]:
    """Return the URL parameters that can hold a job's id: `job`, and any other that a kind of request uses."""
    return {kind.in_address_as for kind in kinds().values()}


def obstacle() -> str | None:
    """Return why no live job can be run for the chosen run, with the remedy, or None if one can."""
    if reason := why_read_only():
        return f"{reason} Live jobs need a server without --read-only, on a store that it can write to."
    has_worker = queue().has_worker()
    if lacking := missing_weights(current_run(), elsewhere=has_worker):
        return lacking
    if not (has_worker or find_spec("torch")):
        return (
            'Live jobs need torch, which is not installed. Run pip install ".[compute]" in the TwinLens checkout and '
            "start the server again, or run `twinlens worker` on a machine that shares this store."
        )
    return None


def ask(kind: str, form: FormFields, key: str = "job", also: address.Changes | None = None) -> bool:
    """Queue a job, put its id and the changes in `also` into the URL, and return whether the request was accepted.

    A refusal is drawn where this is called, so call it beside the form's button.
    """
    try:
        if reason := obstacle():
            raise TwinLensError(reason)
        job = queue().submit(current_run().name, new_request(kind, **form()))
    except TwinLensError as error:
        st.error(escaped(str(error)))
        return False
    address.change({**(also or {}), key: job.id})
    st.session_state[_JUST_ASKED] = job.id
    return True


def take_just_asked(job: Job) -> bool:
    """Tell whether the user has just asked for this job in this tab. It is true only once for each time
    that they ask.
    """
    return bool(st.session_state.pop(_JUST_ASKED, None) == job.id)


def needed(request: Request, again: bool) -> Job:
    """Return the job for a request that the page makes without a click, and queue it if it is new.

    A job that was cancelled or has failed is queued anew only if `again` is true.
    """
    run = current_run()
    known = None if again else queue().get(run, new_job(run, request, False).id)
    return known or queue().submit(run.name, request)


def expect_jobs() -> None:
    """Have a worker load the run's model while the user fills in a form. Call it only if `obstacle()` is None."""
    if st.session_state.get("expected run") != (name := current_run().name):
        st.session_state["expected run"] = name
        queue().expect(name)


def offer(label: str, kind: str, form: FormFields, key: str = "job") -> None:
    """Draw a form's submit button, which queues the job. If no job can run, disable the button and say why."""
    reason = obstacle()
    if controls.button(label, type="primary", disabled=bool(reason)):
        ask(kind, form, key)
    if reason:
        st.info(escaped(reason))
    else:
        expect_jobs()


def named_job(*wanted: type[Request], key: str = "job") -> Job | None:
    """Return the job whose id is in the URL, or None unless this run has it and its request is of a wanted class."""
    if (given := address.get(key)) is None:
        return None
    try:
        job = queue().get(current_run(), given)
    except TwinLensError:
        return None
    return job if job and isinstance(job.request, wanted) else None


def job_in_address(*wanted: type[Request], key: str = "job") -> Job | None:
    """Return the job whose id is in the URL, as `named_job` does, but warn if the id names no such job.

    Call it after the page's buttons, since a click may queue the job again.
    """
    if (job := named_job(*wanted, key=key)) is None and address.has(key):
        st.warning(
            "This run has no live job for this page with the id in the address. The Jobs page lists all."
        )
    return job


def differences(request: Request, form: FormFields) -> str | None:
    """Say how a form now differs from a job's request, or return None if it does not. Only the form's own fields are
    compared.
    """
    try:
        fields = form()
        now = validated(type(request), **request.model_dump() | dict(fields))
    except TwinLensError:
        return INCOMPLETE
    return differing([name for name in fields if getattr(now, name) != getattr(request, name)])


def differing(names: Sequence[str]) -> str | None:
    """Word the names of the fields in which a form and a request differ, or return None if there are none."""
    return f"they differ in {', '.join(map(field_in_words, names))}" if names else None


def state_inputs(job: Job, difference: str | None) -> None:
    """Draw the inputs that a live result was made from. Call it above every live result.

    If the form on the page holds other inputs, pass how they differ as `difference`, and the result is marked as
    outdated.
    """
    notice = st.empty()
    if difference:
        notice.warning(
            escaped(f"{OUTDATED}: {difference}. Ask again to bring it up to date."), icon=":material/history:"
        )
    just_asked = job.id if st.session_state.get(_JUST_ASKED) == job.id else None
    inputs = "".join(
        f'<span class="chip" style="white-space:pre-wrap"><span class="faint">{field_in_words(name)}</span> '
        f"{escape(value)}</span>"
        for name, value in job.request.inputs.items()
    )
    show_markup(f'<span class="faint">Made from</span> {inputs}', "inputs", reveal=just_asked)


def rows_of(job: Job) -> Reader | None:
    """Wait for a job and return a reader of its rows. If it failed or was cancelled, say so on the page
    and return None.
    """
    # It always takes one place. A box that moves to another is made anew, without what was being typed into it.
    place = st.empty()
    ended = _wait(job, place) if job.is_open else job
    if ended is None or ended.state == "cancelled":
        place.info("The job was cancelled. Ask again to run it.")
        return None
    if ended.state == "failed":
        place.error(escaped(f"The job failed. {ended.error}"))
        return None
    if reason := AnswerDependencies(current_run()).why_stale(ended):
        place.warning(f"This result is outdated: {reason} since.")
    elif lens := getattr(ended.request, "lens", None):
        for text in lens_cards.warnings_about(query(_REPORT_CARD, lens=lens)):
            place.warning(escaped(text))
    return Reader(store_root(), job.run, job.id)


def _wait(job: Job, place: Any) -> Job | None:
    address.write()
    began, shown = time.monotonic(), 0
    line = None
    # `current_run` reads Streamlit's session, which lets it break the wait off for a click or a closed tab.
    while (now := queue().get(current_run(), job.id)) and now.is_open:
        if (seconds := int(time.monotonic() - began)) >= shown + _SECONDS_BEFORE_NOTICE:
            if line is None:
                box = place.container(horizontal=True, vertical_alignment="center")
                box.button(
                    "Cancel", key=job.id, on_click=queue().cancel, args=[now], disabled=bool(why_read_only())
                )
                line = box.empty()
            shown = seconds
            line.markdown(escaped(f"{queue().why_open(now)}. {seconds} s so far."))
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    place.empty()
    return now
