"""Running text in which each token is shaded by a feature's activation."""

from html import escape
from typing import Any

import polars as pl
import streamlit as st

from dashboard.components.widgets import conclude_figure, introduce_figure, show_table
from dashboard.figures.figure import Figure, with_visible_spaces
from dashboard.figures.marks import visible
from dashboard.figures.palette import BLUE, GREY
from store.query.reader import Reader

TEXTS_PER_SOURCE = 8
_FAINTEST, _DEEPEST = 0.12, 0.6
"""The shade's opacity. The text stays legible on a light and on a dark page."""


def show_highlighted(figure: Figure, reader: Reader | None = None, /, **parameters: Any) -> pl.DataFrame:
    """As `show`, with shaded text for a chart. Rows need `source`, `heading`, `peak`, `pieces` and `activations`."""
    rows = introduce_figure(figure, reader, parameters)
    if len(rows):
        st.html(highlighted(rows.filter(pl.int_range(pl.len()).over("source") < TEXTS_PER_SOURCE)))
        conclude_figure(figure, reader, parameters, rows)
        if figure.columns:
            show_table(with_visible_spaces(rows), figure.columns)
    return rows


def highlighted(rows: pl.DataFrame) -> str:
    """HTML for the rows, on one scale of shades. Every text in it is escaped."""
    top = max(rows["peak"])
    cells = [f'<span style="color:{GREY}">{heading}</span>' for heading in ("From", "Peak", "Text")]
    for row in rows.to_dicts():
        heading, peak, template = row["heading"], row["peak"], row.get("template") or ()
        pairs = enumerate(zip(row["pieces"], row["activations"], strict=True))
        text = "".join(_piece(piece, z, top, position in template) for position, (piece, z) in pairs)
        cells += [
            f"<span>{escape(heading)}</span>",
            f"<span>{peak:.3g}</span>",
            f'<span style="white-space:pre-wrap">{text}</span>',
        ]
    layout = "display:grid;grid-template-columns:fit-content(25%) auto 1fr;gap:0.3rem 1.2rem;overflow-wrap:anywhere"
    return f'<div style="{layout}">{"".join(cells)}</div>'


def _piece(text: str, activation: float | None, top: float, is_template: bool) -> str:
    shown = escape(" ".join(part and visible(part) for part in text.split(" ")))
    if is_template:
        return f'<span title="Chat template" style="color:{GREY};font-style:italic">{shown}</span>'
    if activation is None:
        return f'<span title="Masked attention sink" style="text-decoration:underline dotted">{shown}</span>'
    if activation == 0:
        return shown
    opacity = round(255 * (_FAINTEST + (_DEEPEST - _FAINTEST) * activation / top))
    style = f"background:{BLUE}{opacity:02x};color:inherit;border-radius:3px"
    return f'<mark title="{escape(visible(text))}: {activation:.3g}" style="{style}">{shown}</mark>'
