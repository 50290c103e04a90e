"""Drawing figures, tables and selectors on a page."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import polars as pl
import streamlit as st

from dashboard.context import current_run, query
from dashboard.figure import Figure, with_visible_spaces
from dashboard.marks import escaped
from store.reader import Reader

T = TypeVar("T")


def show(figure: Figure, reader: Reader | None = None, /, **parameters: Any) -> pl.DataFrame:
    """Draw a figure for the chosen run, or for `reader`, and return its rows."""
    rows = query(figure.sql, reader, **parameters)
    st.subheader(figure.title, anchor=False)
    if rows.is_empty():
        say_why_empty(figure.empty)
        return rows
    marked = with_visible_spaces(rows)
    sentence = figure.says(marked)
    st.markdown(escaped(sentence))
    if figure.chart:
        # Drawn as SVG, its labels can be selected, searched and read aloud.
        chart = figure.chart(marked).properties(
            usermeta={"embedOptions": {"renderer": "svg", "actions": False}}
        )
        st.altair_chart(chart, alt=f"{figure.title}. {sentence}")
    st.caption(escaped(figure.caveat))
    show_table(marked, figure.columns)
    return rows


def say_why_empty(reason: str) -> None:
    run = current_run()
    if run.manifest().origin == "import":
        reason = "This run was imported, and its source does not hold these rows."
    elif run.unfinished():
        reason += " The run is unfinished, so the rows may be still to come."
    st.info(escaped(reason))


def show_table(rows: pl.DataFrame, columns: Mapping[str, str]) -> None:
    """The named columns under their headings. Where rows have a `layer`, each `feature` links to its page."""
    config: dict[str, Any] = dict(columns)
    for name, heading in columns.items():
        if rows.schema[name].is_float():
            config[name] = st.column_config.NumberColumn(heading, format=_format(rows[name]))
    if "feature" in columns and "layer" in rows.columns:
        links = [
            None if feature is None else feature_url(layer, feature)
            for layer, feature in rows["layer", "feature"].rows()
        ]
        rows = rows.with_columns(feature=pl.Series(links, dtype=pl.String))
        config["feature"] = st.column_config.LinkColumn(columns["feature"], display_text=r"feature=(\d+)")
    st.dataframe(rows.select(list(columns)), column_config=config, hide_index=True, placeholder="–")


def _format(values: pl.Series) -> str:
    """Enough decimals for the column's typical size, so that a small effect does not read as zero."""
    typical = values.abs().filter(values != 0).median()
    if not isinstance(typical, float) or typical >= 0.1:
        return "%.3f"
    return "%.4f" if typical >= 0.003 else "%.2e"


def feature_url(layer: int, feature: int) -> str:
    return "features?" + urlencode({"run": current_run().name, "layer": layer, "feature": feature})


def choose(label: str, options: Sequence[T], key: str, words: Callable[[T], str] = str) -> T | None:
    """A selector whose choice the URL holds. Its options stay text. None if there are none."""
    if not options:
        return None
    return st.selectbox(label, options, format_func=words, key=key, bind="query-params")
