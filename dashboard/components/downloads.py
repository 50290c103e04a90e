"""The downloads below a figure: its rows, its SQL and its image. A file is made only when its button is clicked."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import polars as pl
import streamlit as st

from dashboard.components import address
from dashboard.figures.images import MEDIA_TYPES, image
from store.query.formats import as_parquet, as_spreadsheet_csv
from store.query.reader import Reader

LABEL = "Data, SQL and image"
MakesChart = Callable[[], Any] | None
"""A function that gives a figure's chart, which is called only when an image is asked for. None if it has no chart."""

_CSV_HELP = "For a spreadsheet: a text that it would run, trim or convert gets an apostrophe in front."


def offer(
    title: str,
    rows: pl.DataFrame,
    chart: MakesChart,
    sql: str | None,
    reader: Reader,
    parameters: Mapping[str, Any],
    label: str = LABEL,
) -> None:
    """Draw the pop-up with a figure's downloads. The files' names and the image's heading name the run and the
    parameters.
    """
    chosen = {
        mark: str(value) for mark, value in parameters.items() if value not in (None, "") and mark != "run"
    }
    parts = [
        *filter(None, (reader.run, reader.beside, reader.job and reader.job[:8])),
        title,
        *chosen.values(),
    ]
    name = re.sub(r"[\W_]+", "-", " ".join(part[:40] for part in parts).lower()).strip("-")[:150]
    subtitle = ", ".join([f"Of {reader.scope}", *(f"{mark} {value:.60}" for mark, value in chosen.items())])
    key = address.unique("offer")
    with st.popover(label, icon=":material/download:", type="tertiary", key=key):
        with st.container(horizontal=True):
            offer_rows(name, lambda: rows, key)
            for kind, media_type in MEDIA_TYPES.items() if chart else ():
                _button(
                    kind.upper(), partial(_image, chart, kind, title, subtitle), name, key, mime=media_type
                )
        if sql:
            st.code(sql, language="sql", wrap_lines=True)


def _image(chart: MakesChart, kind: str, title: str, subtitle: str) -> bytes:
    assert chart is not None
    return image(chart(), kind, title, subtitle)


def offer_rows(name: str, rows: Callable[[], pl.DataFrame], key: str = "") -> None:
    """Draw the buttons that download rows as CSV and as Parquet."""
    _button("CSV", lambda: as_spreadsheet_csv(rows()), name, key, mime="text/csv", help=_CSV_HELP)
    _button("Parquet", lambda: as_parquet(rows()), name, key, mime="application/vnd.apache.parquet")


def _button(kind: str, content: Callable[[], bytes], name: str, key: str, **options: Any) -> None:
    st.download_button(kind, content, f"{name}.{kind.lower()}", key=kind + key, on_click="ignore", **options)
