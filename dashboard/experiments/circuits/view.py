"""The Pairs page's view of circuits: a form for a new one, and one circuit's curve, graph, attention and claim."""

from typing import Any

import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.claims import show_only_claim
from dashboard.components.context import go_to, query
from dashboard.components.notices import warn
from dashboard.components.request_page import FormValues, show_form, show_result
from dashboard.components.table import show_table
from dashboard.components.task_input import choose_tasks, values_of_tasks
from dashboard.components.widgets import (
    conclude_figure,
    draw_clickable,
    introduce_figure,
    show_without_table,
)
from dashboard.experiments.circuits.figures.circuit import CURVE, DRAWN_EDGES, GRAPH, HEAD_ATTENTION
from dashboard.experiments.circuits.figures.graph import NODE, as_json, graph_chart, heads_in
from dashboard.figures.marks import escaped, shortened, visible_edges
from store.experiments.circuits import sentences as words
from store.experiments.circuits.request import N_MEASURED, Circuit
from store.query.reader import Reader

EXPLANATION = (
    "An edge is the direct path from a head or an MLP to a later one. Cutting it gives its reader what the writer "
    "wrote on the counterfactual. A circuit is a set of edges that gives the behaviour while all others are cut."
)
NAMES = "SELECT circuit FROM circuits ORDER BY circuit"

_EXAMPLE = (
    "prompt,counterfactual,target,foil\n"
    'The keys near the cabinet,The key near the cabinet," are"," is"\n'
    'The dogs by the gate,The dog by the gate," are"," is"'
)


def _draw_form() -> live.FormFields:
    tasks = choose_tasks(
        "Pairs: a table with the columns prompt, counterfactual and target, and optionally foil. Give twelve or more.",
        _EXAMPLE,
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        metric, steps = forms.choose_metric(), Circuit.model_fields["steps"]
        n_steps = controls.number("Steps", "steps", steps.default, 1, 100, help=steps.description)
        n_controls = forms.choose_controls(Circuit.model_fields["controls"].default, "Random circuits")
        settings = {"steps": n_steps, "controls": n_controls, "stop_early": forms.choose_stopping()}
    return lambda: {"name": "your pairs", "tasks": tasks(), "metric": metric, **settings}


def _values_of(request: Circuit) -> FormValues:
    """Return the values with which the form would make this request."""
    return values_of_tasks(request.tasks) | {
        "metric": str(request.metric),
        "steps": str(request.steps),
        "n_controls": str(request.controls),
        "stop_early": str(request.stop_early).lower(),
    }


def _show_graph(reader: Reader, name: str) -> None:
    """Draw the graph, and below it the attention of the head that is chosen in it."""
    above, middle = st.container(), st.container()
    with middle, st.container(horizontal=True, vertical_alignment="bottom"):
        n_drawn = controls.number("Edges drawn", "n_drawn", DRAWN_EDGES, 1, N_MEASURED, width=150)
        values = {"circuit": name, "n_drawn": n_drawn}
        with above:
            if (rows := introduce_figure(GRAPH, reader, values)).is_empty():
                return
        heads = heads_in(rows)
        strongest = next((writer for writer in rows["writer"] if writer in heads), None)
        head = controls.choose("Click a head, or choose it", heads, "head", default=strongest, width=190)
        pair = _choose_pair(reader, name) if head else None
        st.download_button(
            "Circuit as JSON",
            lambda: as_json(reader, name),
            "circuit.json",
            "application/json",
            on_click="ignore",
        )

    def clicked(point: dict[str, Any]) -> address.Changes:
        return {"head": point["node"]} if point.get("node") in heads else {}

    with above:
        draw_clickable(graph_chart(rows, head), GRAPH.title, NODE, clicked)
        conclude_figure(GRAPH, reader, values, rows)
    if pair:
        show_without_table(HEAD_ATTENTION, reader, circuit=name, pair=pair, head=head)
    show_table(rows, GRAPH.headings(rows), GRAPH.title, folded="The drawn edges")


def _choose_pair(reader: Reader, name: str) -> str | None:
    sql = """SELECT task, prompt FROM circuit_pairs SEMI JOIN circuit_attention USING (circuit, task)
             WHERE circuit = $circuit ORDER BY length(task), task"""
    prompts = dict(query(sql, reader, circuit=name).rows())
    return controls.choose(
        "and a pair",
        list(prompts),
        "pair",
        lambda task: f"{task}: {shortened(visible_edges(prompts[task]), 60)}",
    )


def _show_circuit(reader: Reader, name: str) -> None:
    warn(words.warnings, reader=reader)
    show_without_table(CURVE, reader, circuit=name)
    for row in query(f"FROM {words.CIRCUITS} WHERE circuit = $circuit", reader, circuit=name).to_dicts():
        st.markdown(escaped(words.behaviour_says(row)))
    _show_graph(reader, name)
    show_only_claim(reader, "circuit", name)


def show_circuits(row: Any) -> None:
    """Draw the whole view, with its choices in the title's row."""
    form = show_form(row, Circuit, "Find a circuit on pairs of your own", "Find", _draw_form, _values_of)
    names = query(NAMES)["circuit"].to_list()
    show_result(
        row, Circuit, form, "Circuit", names, "circuit_curves", _show_circuit, resets=["head", "pair"]
    )


def link_circuit(name: str) -> None:
    """Draw a link from one of the study's pair sets to the circuit of the same name, if there is one."""
    if name in query(NAMES)["circuit"]:
        go_to("pairs", "Its circuit: what feeds what", "arrow_forward", circuit=name)
