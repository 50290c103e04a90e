"""The Pairs page, which shows for one set of pairs where a behaviour is carried, by which features, and how those
connect. Other experiments on pairs add views of their own.
"""

from html import escape
from itertools import chain
from typing import Any, get_args

import polars as pl
import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.claims import show_graded
from dashboard.components.context import current_reader, query
from dashboard.components.controls import choose
from dashboard.components.layout import title_row
from dashboard.components.markup import show_markup
from dashboard.components.notices import warn
from dashboard.components.request_page import FormValues, show_form, show_result
from dashboard.components.table import show_table
from dashboard.components.widgets import (
    conclude_figure,
    draw_clickable,
    introduce_figure,
    show,
    show_without_table,
)
from dashboard.experiments.pairs import slots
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
from dashboard.figures.marks import escaped, shortened, visible, visible_edges
from store.errors import TwinLensError
from store.experiments.pairs import sentences as words
from store.experiments.pairs.request import Pairs, Patch, Site
from store.findings import conflicts, sites
from store.query.reader import Reader

_NAMES = "SELECT pairs FROM patch_sets ORDER BY pairs"
_EXPLANATION = (
    "Each prompt has a counterfactual that changes the answer. A patch runs one with some of the other's values, and "
    "its share is how much of the whole change in score it gives."
)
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

    def fields() -> dict[str, Any]:
        needed = ("prompt", "counterfactual") if metric == "kl" else ("prompt", "counterfactual", "target")
        if empty := [name for name in needed if not pair[name]]:
            raise TwinLensError(f"The {empty[0]} is empty. The grey text in its box is only an example.")
        return {
            "name": "your pair",
            "tasks": forms.attached_rows(pair),
            "sites": sites,
            "patch": patch,
            "metric": metric,
        }

    return fields


def values_of(request: Pairs) -> FormValues:
    """Return the values with which the form would make this request."""
    return forms.rows_of_attached(request.tasks)[0] | {
        "sites": ",".join(request.sites),
        "patch": request.patch,
        "metric": str(request.metric),
    }


def clicked_cell(cell: dict[str, Any]) -> address.Changes:
    return {"cell_block": str(cell["layer"]), "cell_part": str(cell["part"])}


def show_map(reader: Reader, name: str) -> None:
    """Draw the map, the claims about its features, and the pairs behind the cell that is chosen in it."""
    patched_sites = query("SELECT DISTINCT site FROM patch_shares WHERE pairs = $pairs", reader, pairs=name)[
        "site"
    ]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("Patch", width="content")
        options = [option for option in SITES if option in patched_sites]
        site = choose(
            "Patch",
            options,
            "site",
            SITES.__getitem__,
            label_visibility="collapsed",
            resets=["cell_part"],
            width=220,
        )
        if not reader.job:
            slots.PAIR_SET_LINKS(name)
    values = {"pairs": name, "site": site}
    rows, above = introduce_figure(MAP, reader, values), st.container(gap="xsmall")
    show_graded(PAIR_CLAIMS, pairs=name, job=reader.job)
    if rows.is_empty():
        return
    with st.container(horizontal=True):
        layer = choose(
            "Click a cell, or choose its layer", sorted(set(rows["layer"])), "cell_block", width=220
        )
        parts = sorted(
            set(rows["part"]), key=lambda p: int(p) if p.isdigit() else list(TOKEN_GROUPS).index(p)
        )
        part = choose("and its head" if site == "head" else "and its tokens", parts, "cell_part", width=220)
    with above:
        draw_clickable(marked_map(rows, layer, part), MAP.title, CELL, clicked_cell)
        conclude_figure(MAP, reader, values, rows)
    if len(pairs := show_without_table(CELL_PAIRS, reader, layer=layer, part=part, **values)):
        show_table(pairs, CELL_PAIRS.headings(pairs), CELL_PAIRS.title, folded="Table")


def show_example(reader: Reader, name: str) -> None:
    """Draw one of the set's pairs, which shows a reader what the behaviour is."""
    for pair in (
        query(BEHAVIOUR.sql, reader, pairs=name).filter(pl.col("left_out").is_null()).head(1).to_dicts()
    ):
        prompt, other = (
            escape(shortened(visible_edges(pair[key]), 60)) for key in ("prompt", "counterfactual")
        )
        answer = f" → <b>{escape(visible(pair['target']))}</b>" if pair["target"] else ""
        show_markup(
            f'<p class="lead">A pair: <b>{prompt}</b>{answer}, with the counterfactual <b>{other}</b></p>',
            "pair",
        )


def show_set(reader: Reader, name: str) -> None:
    warn(words.warnings, reader=reader)
    show_example(reader, name)
    show_map(reader, name)
    show(BEHAVIOUR, reader, pairs=name)
    show(ATTRIBUTIONS, reader, pairs=name)
    curves = show(CURVE, reader, pairs=name)
    if partial := words.ceilings_say(curves, sites.of_run(current_reader())):
        st.info(escaped(partial))
    show(GRAPH, reader, pairs=name)


def show_patches(row: Any) -> None:
    warn(conflicts.of_dictionaries)
    form = show_form(row, Pairs, "Patch a pair of your own", "Patch", draw_form, values_of)
    names = query(_NAMES)["pairs"].to_list()
    show_result(
        row, Pairs, form, "Pair set", names, "pair_shares", show_set, resets=["cell_block", "cell_part"]
    )


def choose_view(views: list[slots.View]) -> slots.View:
    """Draw the choice among the page's views. By default it is the one that the URL names a result of, or else the
    first that has any.
    """
    named = [view for view in views if address.has(view.request.kind) or live.named_job(view.request)]
    usual = next(chain(named, (view for view in views if len(query(view.names))), views))
    if len(views) == 1:
        return usual
    if usual is not views[0]:  # what made it the default can leave the URL
        address.fill({"view": usual.label})
    looks: dict[str, Any] = {"widget": st.radio, "horizontal": True, "label_visibility": "collapsed"}
    resets = ["job", "form", "like", *(view.request.kind for view in views)]
    labels = [view.label for view in views]
    return views[labels.index(str(choose("View", labels, "view", resets=resets, **looks)))]


views = [slots.View("Patches", Pairs, _NAMES, _EXPLANATION, show_patches), *slots.VIEWS()]
with (row := title_row("Pairs", "\n\n".join(view.explanation for view in views))):
    view = choose_view(views)
view.draw(row)
