"""A pair set, in order: the model's behaviour, where, which features, how many, how they connect."""

import json
from typing import get_args

import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_reader, current_run, query
from dashboard.components.notices import warn
from dashboard.components.widgets import (
    choose,
    conclude_figure,
    draw,
    introduce_figure,
    show,
    show_table,
    show_without_table,
)
from dashboard.figures import pairs as figures
from dashboard.figures.figure import Figure, with_visible_spaces
from dashboard.figures.marks import escaped
from store.findings import conflicts
from store.findings import pairs as words
from store.jobs.on_tasks import Attached
from store.jobs.requests.pairs import Pairs, Patch, Site
from store.query.reader import Reader

_TYPED = {
    "prompt": ("Prompt", "The keys near the cabinet"),
    "counterfactual": ("Counterfactual", "The key near the cabinet"),
    "target": ("Target, with its leading space", " are"),
    "foil": ("Foil (optional)", " is"),
}
_MOST_LISTED = 20


def ask() -> None:
    state = st.session_state
    pair = json.dumps([{name: state[f"pair_{name}"] for name in _TYPED}]).encode()
    name = f"{state['pair_prompt'][:60]} | {state['pair_counterfactual'][:60]}"
    settings = {"sites": state["pair_sites"] or ["resid"], "patch": state["pair_patch"]}
    live.ask(kind="pairs", name=name, tasks=Attached.of("typed.json", pair), **settings)


def offer_form(expanded: bool) -> None:
    with st.expander("Patch a pair of your own", expanded=expanded):
        if obstacle := live.obstacle():
            st.info(escaped(obstacle))
        with st.form("own_pair", border=False):
            for (name, (label, example)), box in zip(
                _TYPED.items(), [*st.columns(2), *st.columns(2)], strict=True
            ):
                box.text_input(label, key=f"pair_{name}", placeholder=example)
            left, right = st.columns(2)
            left.multiselect("Sites", get_args(Site), ["resid"], key="pair_sites")
            right.selectbox("Direction", get_args(Patch), key="pair_patch")
            st.form_submit_button("Patch", on_click=ask, disabled=bool(obstacle), type="primary")
    live.show_fault()


def with_folded_table(figure: Figure, reader: Reader, name: str) -> None:
    if len(rows := show_without_table(figure, reader, pairs=name)):
        with st.expander("Table"):
            show_table(with_visible_spaces(rows), figure.columns)


def take_click() -> None:
    for cell in st.session_state["pair_map"]["selection"].get(figures.CELL, []):
        st.session_state["cell_block"], st.session_state["cell_part"] = cell["layer"], cell["part"]


def show_map(reader: Reader, name: str) -> None:
    held = query("SELECT DISTINCT site FROM patch_shares WHERE pairs = $pairs", reader, pairs=name)["site"]
    site = choose(
        "Patch", [each for each in figures.SITES if each in held], "site", figures.SITES.__getitem__
    )
    values = {"pairs": name, "site": site}
    if (rows := introduce_figure(figures.MAP, reader, values)).is_empty():
        return
    assert figures.MAP.chart is not None
    draw(chart := figures.MAP.chart(rows), figures.MAP.title, key="pair_map", on_select=take_click)
    conclude_figure(figures.MAP, reader, values, rows, chart)
    left, right = st.columns(2)
    with left:
        layer = choose("Click a cell, or choose its block", sorted(set(rows["layer"])), "cell_block")
    with right:
        parts = sorted(
            set(rows["part"]), key=lambda p: int(p) if p.isdigit() else list(figures.TOKEN_GROUPS).index(p)
        )
        part = choose("and its head" if site == "head" else "and its tokens", parts, "cell_part")
    show(figures.CELL_PAIRS, reader, layer=layer, part=part, **values)


def show_set(reader: Reader, name: str) -> None:
    for text in words.warnings(reader):
        st.warning(escaped(text))
    with_folded_table(figures.BEHAVIOUR, reader, name)
    show_map(reader, name)
    show(figures.ATTRIBUTIONS, reader, pairs=name)
    with_folded_table(figures.CURVE, reader, name)
    with_folded_table(figures.GRAPH, reader, name)


st.title("Pairs")
st.markdown(
    "Each prompt has a counterfactual that changes the answer. A patch runs one with some of the other's values, and "
    "its share is how much of the whole change in score it gives."
)
warn(conflicts.of_dictionaries)
asked = [job for job in live.queue().jobs_of(current_run()) if isinstance(job.request, Pairs)]
names = query("SELECT pairs FROM patch_sets ORDER BY pairs")["pairs"].to_list()
offer_form(expanded=not (names or asked))
named = [job for job in asked if job.id == st.query_params.get("job")]
if "job" in st.query_params and not named:
    st.warning("This run has no live pairs with the id in the address.")
if job := next(iter(named or ([] if names else asked)), None):
    assert isinstance(job.request, Pairs)
    st.header(escaped(job.request.label), anchor=False)
    if names:
        st.page_link("app_pages/pairs.py", label="← The study's pair sets", query_params={"run": job.run})
    if answer := live.rows_of(job):
        show_set(answer, job.request.label)
elif chosen := choose("Pair set", names, "pairs"):
    show_set(current_reader(), chosen)
else:
    st.info(
        "This run has no pairs yet. Add [[pairs]] to its study, or call patch on a session from twinlens.load."
    )
if asked:
    st.header("Live pairs", anchor=False)
for each in asked[:_MOST_LISTED]:
    label = escaped(f"{each.request.title.removeprefix('pairs: ')}: {each.state}")
    st.page_link("app_pages/pairs.py", label=label, query_params={"run": each.run, "job": each.id})
