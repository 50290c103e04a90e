"""The Workbench's look inside one pass: which parts write the target, a test of one of them, and heads' attention."""

from collections.abc import Mapping
from typing import Any, get_args

import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.claims import show_only_claim
from dashboard.components.context import current_run, dictionary_widths, query
from dashboard.components.table import show_table
from dashboard.components.widgets import conclude_figure, draw_clickable, introduce_figure, show_without_table
from dashboard.experiments.circuits.figures.one_pass import (
    ATTRIBUTION,
    FROM_LAST_TOKEN,
    MOST_BARS,
    ONE_HEAD,
    PART,
)
from dashboard.figures.figure import Figure, with_visible_spaces
from dashboard.figures.marks import escaped
from dashboard.workbench.choices import WorkbenchForm
from dashboard.workbench.experiments import button_row
from store.experiments.circuits.request import Attend, Attribute
from store.experiments.tests.request import Hypothesis
from store.jobs.request import LIVE_TASK, Parts
from store.jobs.request import request as new_request
from store.query.reader import Reader

INSIDE = "Inside the pass"
"""The heading of the Workbench's row for attribution and attention."""

_NO_PART = "none"
_CONTROLS = 39


def offer_inside(form: WorkbenchForm) -> dict[str, Any]:
    """Draw the row of controls, and return its heading with the container in which its jobs are waited for."""
    kinds = [kind for kind in get_args(Parts) if kind != "feature" or dictionary_widths()]
    layers = range(current_run().manifest().provenance.get("model", {}).get("n_layers") or 1)
    hidden: dict[str, Any] = {"label_visibility": "collapsed"}
    with button_row(INSIDE):
        has_target = bool(form.targets and form.targets[0])
        attributes = controls.button(
            "Attribute the target", disabled=not has_target, help=None if has_target else "Type a target."
        )
        by = controls.choose("Kind of part", kinds, "by", "by {}".format, width=130, **hidden)
        foil = controls.text("Foil", "foil", placeholder="Less this foil", width=150, **hidden)
        attends = controls.button("Show attention")
        layer = controls.choose(
            "Layer of the heads", layers, "heads_of", "of layer {}".format, width=140, **hidden
        )
    form.shared |= {"by": by, "foil": foil, "heads_of": layer}
    with (place := st.container()):
        if attributes or attends:
            form.ask(Attribute if attributes else Attend, {})
    return {INSIDE: place}


def form_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the URL parameters of this row that stand for a request's fields."""
    return {name: fields.get(name) for name in ("by", "foil", "heads_of")}


def _draw_to_choose(figure: Figure, reader: Reader, field: str, key: str, options: list[Any]) -> None:
    """Draw a figure's chart and caveat. A click on a mark whose `field` is among `options` puts it in the URL."""
    assert figure.chart is not None
    rows = query(figure.sql, reader, task=LIVE_TASK)
    chart = figure.chart(with_visible_spaces(rows))

    def clicked(point: dict[str, Any]) -> address.Changes:
        return {key: str(point[field])} if point.get(field) in options else {}

    draw_clickable(chart, figure.title, PART, clicked)
    conclude_figure(figure, reader, {"task": LIVE_TASK}, rows)


def show_attribution(reader: Reader, form: WorkbenchForm | None) -> None:
    """Draw a job's attributions, and the test of the part that is chosen among them."""
    rows = introduce_figure(ATTRIBUTION, reader, {"task": LIVE_TASK})
    subjects = {
        row["part"]: fields for row in rows.head(MOST_BARS).to_dicts() if (fields := _subject_fields(row))
    }
    _draw_to_choose(ATTRIBUTION, reader, "part", "part", list(subjects))
    part = controls.choose("Click a part to test it, or choose it", [_NO_PART, *subjects], "part", width=320)
    if part and part in subjects:
        with st.container(border=True):
            _show_test(reader, part, subjects[part], may_ask=form is not None)
    show_table(rows, ATTRIBUTION.columns, ATTRIBUTION.title)


def _subject_fields(row: dict[str, Any]) -> dict[str, Any] | None:
    """Return the fields of a test that removes a part, or None if it is nothing that a test can edit.

    Zero is no value that a head or a neuron normally has, so those are set to their means.
    """
    kind, layer = row["kind"], row["layer"]
    if kind == "feature":
        return {"layer": layer, "features": [row["index"]], "mode": "ablate"}
    field = {"head": "heads", "attn": "heads", "neuron": "neurons", "mlp": "neurons"}.get(kind)
    members = range(row["size"] or 0) if row["index"] is None else [row["index"]]
    return {field: [(layer, index) for index in members], "mode": "mean"} if field and members else None


def _show_test(reader: Reader, part: str, subject: dict[str, Any], may_ask: bool) -> None:
    """Test a part at the last token of the attributed prompt, and draw the claim."""
    attributed = live.queue().get(current_run(), str(reader.job))
    request = attributed and attributed.request
    assert isinstance(request, Attribute)
    if not may_ask:
        st.info(escaped(live.obstacle() or "Type a prompt, and the part can be tested."))
        return
    task = {"prompt": request.prompt, "target": request.targets[0]} | (
        {"foil": request.foil} if request.foil else {}
    )
    fields = {
        "name": part,
        "tasks": forms.attached_rows(task),
        "positions": "last",
        "controls": _CONTROLS,
    } | subject
    job = live.needed(new_request(Hypothesis.kind, **fields), again=False)
    tested = live.rows_of(job)
    live.state_inputs(job, None)
    if tested:
        show_only_claim(tested, "test", part)
        st.caption(
            "One prompt gives at best an anecdote. Test the part on six or more, from Python or in a study."
        )
    elif controls.button("Test it again"):
        live.needed(job.request, again=True)
        st.rerun()


def show_attention(reader: Reader, _: WorkbenchForm | None) -> None:
    """Draw all of a layer's heads from the last token, and the chosen one from every token."""
    rows = introduce_figure(FROM_LAST_TOKEN, reader, {"task": LIVE_TASK})
    heads = sorted(set(rows["head"]))
    _draw_to_choose(FROM_LAST_TOKEN, reader, "head", "head", heads)
    sharpest = next((head for head, source in rows["head", "source"].rows() if source), None)
    head = controls.choose("Click a head, or choose it", heads, "head", default=sharpest, width=220)
    show_without_table(ONE_HEAD, reader, task=LIVE_TASK, head=head)
