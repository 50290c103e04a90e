"""The block by position grid of one prompt, for a stored item or for a live job's reader."""

from functools import partial
from typing import Any

import polars as pl
import streamlit as st

from dashboard.components.context import marked, query
from dashboard.components.downloads import offer
from dashboard.components.widgets import choose, draw, show, show_table
from dashboard.figures.figure import with_visible_spaces, written_out
from dashboard.figures.lens_item import CELL, CELL_TOKENS, GRID, TRACE, grid_chart
from dashboard.figures.lens_parts import ROLE_WORDS
from dashboard.figures.marks import escaped, visible
from store.jobs.request import LIVE_TASK
from store.query.reader import Reader

_COLUMNS = 16
"""Positions that fit across a page, over all the lenses shown."""
_ALONE = "No other lens"
_ITEM = "item_set = $item_set AND item = $item"


def show_read(
    reader: Reader, item_set: str = LIVE_TASK, item: str = LIVE_TASK, variant: str = "as_given"
) -> None:
    """The grid, the chosen cell's tokens and a concept's ranks. By default, of a live job's prompt."""
    place = {"item_set": item_set, "item": item, "variant": variant}
    cells = query(GRID, reader, **place)
    if cells.is_empty():
        st.info("This run holds no top tokens for this prompt.")
    else:
        _show_grids(reader, cells, place)
    sql = f"SELECT DISTINCT role, concept FROM lens_concepts WHERE {_ITEM} AND role <> 'baseline' ORDER BY concept"
    concepts = query(sql, reader, item_set=item_set, item=item).rows()
    concepts.sort(key=lambda pair: list(ROLE_WORDS).index(pair[0]))
    if chosen := choose(
        "Concept", concepts, "lens_concept", lambda pair: f"{ROLE_WORDS[pair[0]]}: {pair[1]}"
    ):
        show(TRACE, reader, role=chosen[0], concept=chosen[1], **place)


def _show_grids(reader: Reader, cells: pl.DataFrame, place: dict[str, str]) -> None:
    sql = f"SELECT token_ids, tokens, position FROM lens_prompts WHERE {_ITEM} AND variant = $variant"
    ids, tokens, scored = query(sql, reader, **place).row(0)
    tokens = marked(tokens or [None] * len(ids), "lens", "/".join(place.values()), reader)
    labels, layer, position = _choose_cell(cells, scored)
    width, last = _COLUMNS // len(labels), len(ids) - 1
    end = last - (last - position) // width * width
    shown = cells.filter(pl.col("position").is_between(end - width + 1, end))
    st.subheader("The top token at each block and position", anchor=False)
    st.markdown(escaped(_says(cells, shown, labels, scored, len(ids))))
    for n, (label, column) in enumerate(zip(labels, st.columns(len(labels)), strict=True)):
        with column:
            own = shown.filter(pl.col("label") == label)
            _show_grid(
                f"lens_grid_{n}", label, own, tokens, (layer, position), written_out(GRID, place, reader)
            )
    st.caption(
        "Click a cell for its tokens. A red frame: the intermediate is among the cell's eight. ∗ marks a block "
        "read without transport; the last block is the model's own output. ␣ is a space, ↵ a line break, and "
        "⟨ ⟩ marks a chat template's token."
    )
    st.subheader(escaped(f"Block {layer} at position {position}, {visible(tokens[position])}"), anchor=False)
    for label, column in zip(labels, st.columns(len(labels)), strict=True):
        with column:
            top = query(CELL_TOKENS, reader, label=label, layer=layer, position=position, **place)
            st.markdown(escaped(label) if len(top) else escaped(f"{label}: this cell is not stored."))
            show_table(
                with_visible_spaces(top), {"place": "Place", "token": "Token", "probability": "Probability"}
            )


def _choose_cell(cells: pl.DataFrame, scored: int) -> tuple[list[str], int, int]:
    labels = cells["label"].unique(maintain_order=True).to_list()
    layers, positions = (cells[name].unique().sort().to_list() for name in ("layer", "position"))
    boxes = st.columns(4)
    with boxes[0]:
        first = str(choose("Lens", labels, "lens"))
    with boxes[1]:
        second = str(
            choose("Beside it", [*(each for each in labels[::-1] if each != first), _ALONE], "beside")
        )
    bound: dict[str, Any] = {"bind": "query-params"}
    layer = boxes[2].selectbox("Block", layers, max(0, len(layers) - 2), key="block", **bound)
    start = positions.index(scored) if scored in positions else 0
    position = boxes[3].selectbox("Position", positions, start, key="cell_position", **bound)
    return [first] if second == _ALONE else [first, second], layer, position


def _says(cells: pl.DataFrame, shown: pl.DataFrame, labels: list[str], scored: int, length: int) -> str:
    at_scored = cells.filter(pl.col("position") == scored, pl.col("layer") < pl.col("layer").max())
    counts = [
        f"{at_scored.filter(pl.col('label') == label)['hit'].sum()} blocks of {label}" for label in labels
    ]
    text = f"Position {scored} is scored."
    if cells["hit"].any():
        text += f" Before the output, the intermediate is among its top eight in {' and '.join(counts)}."
    if cells["position"].n_unique() < length:
        return f"{text} The run holds no other position of this prompt."
    if shown["position"].n_unique() < length:
        return f"{text} {shown['position'].n_unique()} of {length} positions fit here; choose another to move along."
    return text


def _show_grid(
    key: str, label: str, cells: pl.DataFrame, tokens: list[str], chosen: tuple[int, int], sql: str
) -> None:
    st.markdown(f"**{escaped(label)}**")
    if cells.is_empty():
        st.info("These positions are not stored for this lens.")
        return
    chart = grid_chart(cells, tokens, chosen)
    draw(chart, f"Top tokens of {label} by block", key=key, on_select=partial(_take_click, key))
    offer("Lens grid", cells, chart, sql, key)


def _take_click(key: str) -> None:
    for cell in st.session_state[key]["selection"].get(CELL, []):
        st.session_state["block"], st.session_state["cell_position"] = cell["layer"], cell["position"]
