"""The Pairs page, which shows for one set of pairs where a behaviour is carried, by which features, and how those
connect.
"""

from functools import partial
from typing import Any, get_args

import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.claims import show_graded
from dashboard.components.context import current_reader, query
from dashboard.components.controls import choose
from dashboard.components.layout import title_row
from dashboard.components.notices import warn
from dashboard.components.request_page import FormValues, show_form, show_result
from dashboard.components.widgets import conclude_figure, draw, introduce_figure, show
from dashboard.experiments.pairs.figures import (
    ATTRIBUTIONS,
    BEHAVIOUR,
    CELL,
    CELL_PAIRS,
    CURVE,
    GRAPH,
    MAP,
    PAIR_CLAIMS,
    SITES,
    TOKEN_GROUPS,
    marked_map,
)
from dashboard.figures.marks import escaped
from store.experiments.pairs import sentences as words
from store.experiments.pairs.request import Pairs, Patch, Site
from store.findings import conflicts, sites
from store.query.reader import Reader

_TYPED = {
    "prompt": ("Prompt", "The keys near the cabinet"),
    "counterfactual": ("Counterfactual", "The key near the cabinet"),
    "target": ("Target, with its leading space", " are"),
    "foil": ("Foil (optional)", " is"),
}


def draw_form() -> live.FormFields:
    pair = {}
    for (name, (label, example)), box in zip(_TYPED.items(), [*st.columns(2), *st.columns(2)], strict=True):
        with box:
            pair[name] = controls.text(label, name, placeholder=example)
    left, middle, right = st.columns([2, 1, 1])
    with left:
        sites = controls.several("Sites", get_args(Site), "sites", ["resid"])
    with middle:
        patch = choose("Direction", get_args(Patch), "patch")
    with right:
        metric = forms.choose_metric()
    return lambda: {
        "name": "your pair",
        "tasks": forms.attached_rows(pair),
        "sites": sites,
        "patch": patch,
        "metric": metric,
    }


def values_of(request: Pairs) -> FormValues:
    """Return the values with which the form would make this request."""
    return forms.rows_of_attached(request.tasks)[0] | {
        "sites": ",".join(request.sites),
        "patch": request.patch,
        "metric": str(request.metric),
    }


def clicked_cell(state: Any) -> address.Changes:
    cells = state["selection"].get(CELL)
    return {"cell_block": str(cells[0]["layer"]), "cell_part": str(cells[0]["part"])} if cells else {}


def draw_clickable(chart: Any) -> None:
    """Draw the patching map so that a click chooses a cell. A chart ignores a repeat of its last click, so a clicked
    one is replaced.
    """
    tie = controls.tied("map", {"selection": {CELL: {}}}, clicked_cell)
    draw(chart, MAP.title, key=tie["key"], on_select=tie["on_change"])


def show_map(reader: Reader, name: str) -> None:
    patched_sites = query("SELECT DISTINCT site FROM patch_shares WHERE pairs = $pairs", reader, pairs=name)[
        "site"
    ]
    site = choose(
        "Patch",
        [option for option in SITES if option in patched_sites],
        "site",
        SITES.__getitem__,
        resets=["cell_part"],
    )
    values = {"pairs": name, "site": site}
    if (rows := introduce_figure(MAP, reader, values)).is_empty():
        return
    above = st.container()
    left, right = st.columns(2)
    with left:
        layer = choose("Click a cell, or choose its layer", sorted(set(rows["layer"])), "cell_block")
    with right:
        parts = sorted(
            set(rows["part"]), key=lambda p: int(p) if p.isdigit() else list(TOKEN_GROUPS).index(p)
        )
        part = choose("and its head" if site == "head" else "and its tokens", parts, "cell_part")
    assert MAP.chart is not None
    with above:
        draw_clickable(marked_map(rows, layer, part))
        conclude_figure(MAP, reader, values, rows, partial(MAP.chart, rows))
    show(CELL_PAIRS, reader, layer=layer, part=part, **values)


def show_set(reader: Reader, name: str) -> None:
    warn(words.warnings, reader=reader)
    show(BEHAVIOUR, reader, pairs=name)
    show_map(reader, name)
    show(ATTRIBUTIONS, reader, pairs=name)
    show_graded(PAIR_CLAIMS, pairs=name, job=reader.job)
    curves = show(CURVE, reader, pairs=name)
    if ceilings := words.ceilings_say(curves, sites.of_run(current_reader())):
        st.info(escaped(ceilings))
    show(GRAPH, reader, pairs=name)


row = title_row(
    "Pairs",
    "Each prompt has a counterfactual that changes the answer. A patch runs one with some of the other's values, and "
    "its share is how much of the whole change in score it gives.",
)
warn(conflicts.of_dictionaries)
form = show_form(row, Pairs, "Patch a pair of your own", "Patch", draw_form, values_of)
names = query("SELECT pairs FROM patch_sets ORDER BY pairs")["pairs"].to_list()
show_result(row, Pairs, form, "Pair set", names, "pair_shares", show_set, resets=["cell_block", "cell_part"])
