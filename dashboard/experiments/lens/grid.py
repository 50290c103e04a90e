"""The grid of a lens's top token at each layer and position of one prompt, which is a stored item or a live job's."""

from collections.abc import Callable
from html import escape
from typing import Any, NamedTuple

import polars as pl
import streamlit as st

from dashboard.components.context import query, with_template_marks
from dashboard.components.controls import choose
from dashboard.components.downloads import offer
from dashboard.components.markup import changing, chips, show_markup
from dashboard.components.widgets import say_why_empty, show
from dashboard.experiments.lens.figures.item import GRID, TRACE, grid_chart
from dashboard.experiments.lens.figures.parts import ROLE_WORDS, lens_in_words
from dashboard.figures.figure import written_out
from dashboard.figures.marks import escaped, truncated, visible, visible_edges
from dashboard.figures.palette import BLUE
from store.findings.words import counted
from store.jobs.request import LIVE_TASK
from store.query.reader import Reader

CELL_KEYS = ("block", "cell_position", "cell_word", "lens_concept")
"""The URL keys that choose a cell, a word and a concept in one prompt's grid. They are removed when the
prompt changes.
"""

_ALONE = "No other lens"
_WRITTEN = "»"
"""The mark before a token that the model generated."""
_ITEM = "item_set = $item_set AND item = $item"
_CELL_CHARACTERS, _DEEPEST = 10, 0.7
_CAVEAT = (
    "The deeper a cell's shade, the likelier its top token. A red frame: the intermediate is among the cell's eight. ∗ "
    "marks a layer read without transport; the last layer is the model's own output. ␣ is a space, ↵ a line break, and "
    "⟨ ⟩ marks a chat template's token."
)


class ChosenToken(NamedTuple):
    """The token that the user has chosen among a grid cell's top tokens, with the prompt, lens, layer and position of
    that cell.
    """

    prompt: str
    lens: str
    layer: int
    position: int
    text: str
    token_id: int | None
    """The token's id in the vocabulary. It is None for a read from a hosted API, which gives only texts."""
    is_generated: bool
    """Whether the cell is at a token that the model wrote, after the prompt."""


def show_read(
    reader: Reader,
    act_on: Callable[[ChosenToken], object],
    item_set: str = LIVE_TASK,
    item: str = LIVE_TASK,
    variant: str = "as_given",
) -> None:
    """Draw one prompt's reading: the grid, the chosen cell's top tokens, and a concept's rank at each layer.

    `act_on` is called with the chosen token, and may draw buttons for it below the grid.
    """
    place = {"item_set": item_set, "item": item, "variant": variant}
    if (cells := query(GRID, reader, **place)).is_empty():
        say_why_empty("This run holds no top tokens for this prompt.", ["lens_reads"])
        return
    _show_cells(reader, cells, place, act_on)
    sql = f"SELECT DISTINCT role, concept FROM lens_concepts WHERE {_ITEM} AND role <> 'baseline' ORDER BY concept"
    concepts = query(sql, reader, item_set=item_set, item=item).rows()
    concepts.sort(key=lambda pair: list(ROLE_WORDS).index(pair[0]))
    if chosen := choose(
        "Concept", concepts, "lens_concept", lambda pair: f"{ROLE_WORDS[pair[0]]}: {pair[1]}"
    ):
        show(TRACE, reader, role=chosen[0], concept=chosen[1], **place)


def prompt_as_read(reader: Reader, place: dict[str, str]) -> tuple[str, list[str], int]:
    """Return the text that the model was given, its tokens and the scored position.

    The text lacks the prompt's trailing space if that was stripped before tokenising.
    """
    sql = f"SELECT prompt, token_ids, tokens, position FROM lens_prompts WHERE {_ITEM} AND variant = $variant"
    prompt, ids, tokens, scored = query(sql, reader, **place).row(0)
    n_prompt, _ = _continuation(reader, place) or (len(ids), "")
    if tokens and prompt.endswith(" ") and "".join(tokens[:n_prompt]).endswith(prompt.rstrip(" ")[-1:]):
        prompt = prompt.rstrip(" ")
    return (
        prompt,
        with_template_marks(tokens or [None] * len(ids), "lens", "/".join(place.values()), reader),
        scored,
    )


def _continuation(reader: Reader, place: dict[str, str]) -> tuple[int, str] | None:
    """Return the position of a read's first generated token and the generated text, or None if there is none."""
    sql = f"SELECT first_written, text FROM lens_written WHERE {_ITEM} AND variant = $variant"
    return next(iter(query(sql, reader, **place).rows()), None)


def _show_cells(
    reader: Reader, cells: pl.DataFrame, place: dict[str, str], act_on: Callable[[ChosenToken], object]
) -> None:
    prompt, tokens, scored = prompt_as_read(reader, place)
    n_prompt, written = _continuation(reader, place) or (len(tokens), "")
    tokens = [*tokens[:n_prompt], *(f"{_WRITTEN}{token}" for token in tokens[n_prompt:])]
    if len(tokens) > n_prompt:
        note = f"From position {n_prompt} on, marked {_WRITTEN}, the model wrote:"
        show_markup(f'<div class="said">{note} <b>{escape(visible_edges(written))}</b></div>', "written")
    labels = cells["label"].unique(maintain_order=True).to_list()
    picture = st.container(gap="xsmall")
    with st.container(horizontal=True):
        first = str(choose("Lens", labels, "lens", resets=["cell_word"]))
        second = choose("Beside it", [*(label for label in labels[::-1] if label != first), _ALONE], "beside")
        lens_cells = cells.filter(label=first)
        layers, positions = (lens_cells[name].unique().sort().to_list() for name in ("layer", "position"))
        layer = choose("Layer", layers, "block", default=layers[-2:][0], resets=["cell_word"])
        position = choose("Position", positions, "cell_position", default=scored, resets=["cell_word"])
        tops = cells.filter(pl.col("label").is_in([first, second]), layer=layer, position=position)
        word = _choose_word(prompt, tops.filter(label=first), n_prompt)
    assert layer is not None and position is not None
    with picture:
        st.markdown(
            escaped(_says(cells, [first] if second == _ALONE else [first, str(second)], scored, len(tokens)))
        )
        show_markup(grid(lens_cells, tokens, (layer, position)), "grid")
    heading = f"<b>Layer {layer} at position {position}, {escape(visible(tokens[position]))}</b>"
    show_markup(heading + top_tokens({row["label"]: row for row in tops.to_dicts()}), "cell")
    with st.container(horizontal=True, wrap=False):
        st.caption(f"Click a cell for its tokens. {_CAVEAT}")
        offer(
            "Lens grid",
            lens_cells,
            grid_chart(lens_cells, tokens),
            written_out(GRID, place, reader),
            reader,
            place | {"lens": first},
        )
    if word:
        act_on(word)


def _choose_word(prompt: str, cell: pl.DataFrame, n_prompt: int) -> ChosenToken | None:
    if cell.is_empty():
        return None
    row = cell.row(0, named=True)
    texts, ids = row["top_tokens"], row["top_ids"] or [None] * len(row["top_tokens"])
    place = choose("Word", range(len(texts)), "cell_word", lambda n: f"{n + 1}. {visible(texts[n])}") or 0
    layer, position = row["layer"], row["position"]
    return ChosenToken(prompt, row["lens"], layer, position, texts[place], ids[place], position >= n_prompt)


def top_tokens(cells: dict[str, dict[str, Any]]) -> str:
    """Return an HTML table with a line for each labelled cell, which lists its eight top tokens and
    their probabilities.
    """
    lines = (
        f'<tr><td class="faint short">{escape(label)}</td><td>'
        + chips(map(visible, row["top_tokens"]), (f"{p:.2g}" for p in row["top_probs"]))
        + "</td></tr>"
        for label, row in cells.items()
    )
    return f"<table>{''.join(lines)}</table>"


def grid(cells: pl.DataFrame, tokens: list[str], chosen: tuple[int, int] | None = None) -> str:
    """Return the HTML grid of one lens's top tokens, with the last layer on top.

    If a (layer, position) is `chosen`, that cell is framed, and a click on any cell chooses it.
    """
    by_place = {(row["layer"], row["position"]): row for row in cells.to_dicts()}
    layers, positions = (sorted({place[axis] for place in by_place}) for axis in (0, 1))
    head = "".join(
        f'<th><span class="faint">{p}</span>\n{escape(truncated(visible(tokens[p]), 14))}</th>'
        for p in positions
    )
    lines = []
    for layer in reversed(layers):
        layer_cells = [by_place.get((layer, position)) for position in positions]
        is_untransported = any(row and row["transported"] is False for row in layer_cells)
        heading = f"{layer} ∗" if is_untransported else layer
        lines.append(f"<tr><th>{heading}</th>{''.join(_cell(row, chosen) for row in layer_cells)}</tr>")
    return f'<div class="scrolls"><table class="grid"><tr><th>Layer</th>{head}</tr>{"".join(lines)}</table></div>'


def _cell(row: dict[str, Any] | None, chosen: tuple[int, int] | None) -> str:
    if row is None:
        return "<td></td>"
    layer, position, token = row["layer"], row["position"], visible(row["top_token"])
    kinds = ("hit " if row["hit"] else "") + ("chosen" if (layer, position) == chosen else "")
    shade = f"background:{BLUE}{round(255 * (0.05 + (_DEEPEST - 0.05) * row['probability'])):02x}"
    title = escape(f"Layer {layer}, position {position}: {token} {row['probability']:.3f}")
    click = changing(block=layer, cell_position=position, cell_word=None) if chosen else ""
    return (
        f'<td class="{kinds}" style="{shade}"><button title="{title}" {click}>'
        f"{escape(truncated(token, _CELL_CHARACTERS))}</button></td>"
    )


def _says(cells: pl.DataFrame, labels: list[str], scored: int, length: int) -> str:
    at_scored = cells.filter(pl.col("position") == scored, pl.col("layer") < pl.col("layer").max())
    counts = [
        f"{counted(int(at_scored.filter(label=label)['hit'].sum()), 'layer')} of {lens_in_words(label)}"
        for label in labels
    ]
    text = f"Each cell has the top token of {lens_in_words(labels[0])}."
    if cells["hit"].any():
        text += (
            f" At position {scored}, the intermediate is among the top eight (red frames) in {' and '.join(counts)}, "
            "before the output."
        )
    is_partial = cells["position"].n_unique() < length
    return f"{text} The run holds no other position of this prompt." if is_partial else text
