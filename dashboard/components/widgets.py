"""Drawing figures, tables and selectors on a page."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import polars as pl
import streamlit as st

from dashboard.components.context import current_reader, current_run, query
from dashboard.components.downloads import offer
from dashboard.figures.figure import Figure, number_style, with_visible_spaces, written_out
from dashboard.figures.marks import escaped
from store.query.reader import Reader

T = TypeVar("T")


def show(figure: Figure, reader: Reader | None = None, /, **parameters: Any) -> pl.DataFrame:
    """Draw a figure for the chosen run, or for `reader`, and return its rows."""
    rows = show_without_table(figure, reader, **parameters)
    if len(rows):
        show_table(with_visible_spaces(rows), figure.columns)
    return rows


def show_without_table(figure: Figure, reader: Reader | None = None, /, **parameters: Any) -> pl.DataFrame:
    rows = introduce_figure(figure, reader, parameters)
    if len(rows):
        chart = figure.chart(with_visible_spaces(rows)) if figure.chart else None
        if chart:
            draw(chart, figure.title)
        conclude_figure(figure, reader, parameters, rows, chart)
    return rows


def introduce_figure(figure: Figure, reader: Reader | None, parameters: dict[str, Any]) -> pl.DataFrame:
    """The title, then the sentence or why there are no rows."""
    rows = query(figure.sql, reader, **parameters)
    st.subheader(figure.title, anchor=False)
    if len(rows):
        st.markdown(escaped(figure.says(with_visible_spaces(rows))))
    elif reader and reader.job:
        st.info(escaped(figure.empty))
    else:
        say_why_empty(figure.empty)
    return rows


def conclude_figure(
    figure: Figure, reader: Reader | None, parameters: dict[str, Any], rows: pl.DataFrame, chart: Any = None
) -> None:
    st.caption(escaped(figure.caveat))
    offer(figure.title, rows, chart, written_out(figure.sql, parameters, reader or current_reader()))


def draw(chart: Any, alt: str, **options: Any) -> None:
    # As SVG, its labels can be selected, searched and read aloud.
    embedding = {"embedOptions": {"renderer": "svg", "actions": False}}
    st.altair_chart(chart.properties(usermeta=embedding), alt=alt, **options)


def say_why_empty(reason: str) -> None:
    run = current_run()
    if run.manifest().origin == "import":
        reason = "This run was imported, and its source does not hold these rows."
    elif run.unfinished():
        reason += " The run is unfinished, so the rows may be still to come."
    st.info(escaped(reason))


def show_table(rows: pl.DataFrame, columns: Mapping[str, Any]) -> None:
    """The named columns, each with a heading or a column config. Beside a `layer`, a `feature` links to its page."""
    config = dict(columns)
    for name, heading in columns.items():
        if rows.schema[name].is_float():
            config[name] = st.column_config.NumberColumn(heading, format=number_style(rows[name]))
    if "feature" in columns and "layer" in rows.columns:
        links = [
            None if feature is None else feature_url(layer, feature)
            for layer, feature in rows["layer", "feature"].rows()
        ]
        rows = rows.with_columns(feature=pl.Series(links, dtype=pl.String))
        config["feature"] = st.column_config.LinkColumn(columns["feature"], display_text=r"feature=(\d+)")
    st.dataframe(rows.select(list(columns)), column_config=config, hide_index=True, placeholder="–")


def feature_url(layer: int, feature: int) -> str:
    return "features?" + urlencode({"run": current_run().name, "layer": layer, "feature": feature})


def choose(label: str, options: Sequence[T], key: str, words: Callable[[T], str] = str) -> T | None:
    """A selector whose choice the URL holds. Its options stay text. None if there are none."""
    if not options:
        return None
    return st.selectbox(label, options, format_func=words, key=key, bind="query-params")
