"""Texts as HTML, with each token shaded by a feature's activation on it."""

from collections.abc import Iterator
from html import escape
from typing import Any

import polars as pl

from dashboard.figures.marks import visible
from dashboard.figures.palette import BLUE, GREY

TEXTS_PER_SOURCE = 8
_FAINTEST, _DEEPEST = 0.12, 0.6
"""The opacity of the shade at the weakest and at the strongest activation. Text stays legible on a light and a dark
page.
"""


def highlighted(rows: pl.DataFrame) -> str:
    """Return escaped HTML for the rows' texts, with the tokens of all rows shaded on one scale.

    The rows need the columns `source`, `heading`, `peak`, `pieces` and `activations`.
    """
    rows = rows.filter(pl.int_range(pl.len()).over("source") < TEXTS_PER_SOURCE)
    top, cells = max(rows["peak"]), []
    for row in rows.to_dicts():
        template = row.get("template") or ()
        text = "".join(
            _piece(piece, z, top, position in template) for position, piece, z in _whole_characters(row)
        )
        cells += [
            f'<span class="faint">{escape(row["heading"])}</span>',
            f'<span title="Peak activation">{row["peak"]:.3g}</span>',
            f'<span class="text">{text}</span>',
        ]
    return f'<div class="texts">{"".join(cells)}</div>'


def _whole_characters(row: dict[str, Any]) -> Iterator[tuple[int, str, float | None]]:
    """Yield the position, text and activation of each token that has text.

    A token that holds only part of a character has none, so its activation goes to the token that completes the
    character.
    """
    carried = 0.0
    for position, (piece, z) in enumerate(zip(row["pieces"], row["activations"], strict=True)):
        carried = max(carried, z or 0)
        if piece:
            yield position, piece, carried or z
            carried = 0.0


def _piece(text: str, activation: float | None, top: float, is_template: bool) -> str:
    shown = escape(" ".join(part and visible(part) for part in text.split(" ")))
    if is_template:
        return f'<span title="Chat template" style="color:{GREY};font-style:italic">{shown}</span>'
    if activation is None:
        return f'<span title="Masked attention sink" style="text-decoration:underline dotted">{shown}</span>'
    if activation == 0:
        return shown
    opacity = round(255 * (_FAINTEST + (_DEEPEST - _FAINTEST) * activation / top))
    style = f"background:{BLUE}{opacity:02x}"
    return f'<mark title="{escape(visible(text))}: {activation:.3g}" style="{style}">{shown}</mark>'
