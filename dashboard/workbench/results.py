"""Drawing a finished Workbench job's figures, and the buttons for the experiments that could follow it."""

import streamlit as st

from dashboard.components import controls, live
from dashboard.components.widgets import show
from dashboard.figures.display import display_of
from dashboard.figures.marks import escaped
from dashboard.workbench.choices import WorkbenchForm
from store.findings.live import target_warnings
from store.jobs.job import Job
from store.jobs.request import LIVE_TASK, PromptRequest
from store.query.reader import Reader


def show_result(reader: Reader, request: PromptRequest, form: WorkbenchForm | None) -> None:
    display = display_of(type(request))
    if sentences := display.untested(reader):
        st.info(escaped(" ".join(sentences)))
        return
    cautions = st.container()  # filled last, so that the chart does not wait for them
    box = display.selector
    selected = (
        controls.choose(box.label, list(box.options), box.key, box.options.__getitem__) if box else None
    )
    for figure, parameters in display.drawings(request, selected):
        if "feature" in parameters:
            st.markdown(f"**Feature {parameters['feature']}**")
        show(figure, reader, **parameters)
    if display.draw:
        display.draw(reader, form)
    for text in target_warnings(reader) if request.targets else ():
        cautions.warning(escaped(text))


def follow_up(reader: Reader, first: Job, form: WorkbenchForm) -> None:
    """Run a second job for each slow setting that is on in the form, such as greedy text, and draw its figure when it
    ends.
    """
    request, again = first.request, live.take_just_asked(first)
    assert isinstance(request, PromptRequest)
    if request.always_runs:  # so would its extra, at every drawing
        return
    display = display_of(type(request))
    for setting, figure in display.if_asked.items():
        if form.extras.get(setting) and not getattr(request, setting) and not display.untested(reader):
            job = live.needed(request.model_copy(update={setting: True, "controls": 0}), again)
            if following := live.rows_of(job):
                show(figure, following, task=LIVE_TASK)


def offer_next_steps(reader: Reader, request: PromptRequest, form: WorkbenchForm) -> None:
    """Draw the buttons for the experiments that follow from a result. They use the result's prompt, even if the form
    now has another.
    """
    with st.container(horizontal=True):
        steps = display_of(type(request)).next_steps(reader, request).items()
        clicked = [
            step for label, step in steps if controls.button(escaped(f"Next: {label}"), type="primary")
        ]
    for kind, given in clicked:
        if form.ask(kind, {"prompt": request.prompt, **given}):
            st.rerun()
