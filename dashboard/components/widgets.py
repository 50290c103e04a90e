"""Drawing a figure on a page: its sentence, chart, caveat and table, or the true reason why it has no rows."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import polars as pl
import streamlit as st

from dashboard.components import address, controls
from dashboard.components.context import current_reader, current_run, go_to, query, store_root
from dashboard.components.downloads import LABEL, offer
from dashboard.components.markup import show_markup
from dashboard.components.table import show_table
from dashboard.figures.figure import Figure, with_visible_spaces, written_out
from dashboard.figures.marks import escaped
from store.disk.runs import list_runs
from store.errors import TwinLensError
from store.findings.absence import NOT_IN_SOURCE, why_not_run
from store.findings.glossary import terms_in
from store.query.catalog import names_in
from store.query.reader import Reader

_COMPACT = {
    "axis": {"labelPadding": 5, "titlePadding": 6, "titleFontSize": 13},
    "axisBand": {"labelPadding": 8},
    "legend": {
        "padding": 0,
        "offset": 8,
        "rowPadding": 1,
        "labelFontSize": 13,
        "titleFontSize": 13,
        "symbolSize": 80,
    },
}
"""Vega-Lite settings that replace the wide gaps of Streamlit's theme, which take a third of a small chart's height."""


def show(figure: Figure, reader: Reader | None = None, /, **parameters: Any) -> pl.DataFrame:
    """Draw a figure for the chosen run, or for `reader`, and return its rows. Below a chart, the table is folded."""
    rows = show_without_table(figure, reader, **parameters)
    if len(rows):
        show_table(rows, figure.headings(rows), figure.title, folded="Table" if figure.chart else None)
    return rows


def show_without_table(figure: Figure, reader: Reader | None = None, /, **parameters: Any) -> pl.DataFrame:
    """Draw a figure's title, sentence, chart and caveat, and return its rows."""
    rows = introduce_figure(figure, reader, parameters)
    if len(rows):
        if chart := _chart_of(figure, rows):
            draw(chart, figure.title)
        conclude_figure(figure, reader, parameters, rows, chart is not None)
    return rows


def show_panel(
    figure: Figure,
    reader: Reader | None = None,
    /,
    *,
    html_of: Callable[[pl.DataFrame], str] | None = None,
    sentence: bool = True,
    **parameters: Any,
) -> pl.DataFrame:
    """Draw a figure in little room, and return its rows: the picture, and then its sentence.

    The caveat is behind the title's question mark. `html_of` gives the picture of a figure that has no chart.
    """
    rows = query(figure.sql, reader, **parameters)
    chart = _chart_of(figure, rows) if len(rows) else None
    with st.container(horizontal=True, wrap=False, vertical_alignment="center", key=address.unique("panel")):
        explanation = "\n\n".join(filter(None, (escaped(figure.caveat), _explained(figure, rows))))
        st.subheader(figure.title, anchor=False, help=explanation)
        if len(rows):
            _offer_downloads(figure, reader, parameters, rows, chart is not None, "Data")
    if chart:
        draw(chart, figure.title)
    if html_of and len(rows):
        show_markup(html_of(rows), figure.title)
    if sentence and len(rows):
        show_markup(escape(figure.says(with_visible_spaces(rows))), "sentence")
    _say_what_is_missing(figure, reader, parameters, rows)
    return rows


def _chart_of(figure: Figure, rows: pl.DataFrame) -> Any:
    return _charted((id(figure.chart), id(rows)), figure.chart, rows)[0] if figure.chart else None


@st.cache_resource(max_entries=128, show_spinner=False)
def _charted(
    ids: tuple[int, int], _make: Callable[[pl.DataFrame], Any], _rows: pl.DataFrame
) -> tuple[Any, ...]:
    """Build a chart once for each chart function and frame of rows, since building charts is half of a page's time.

    The cache is keyed by the two objects' ids. Both are returned after the chart, which keeps them alive, so that no
    other object can come to have the same id.
    """
    return _make(with_visible_spaces(_rows)), _make, _rows


def introduce_figure(figure: Figure, reader: Reader | None, parameters: dict[str, Any]) -> pl.DataFrame:
    """Draw a figure's title and its sentence, or the reason why it has no rows, and return the rows."""
    rows = query(figure.sql, reader, **parameters)
    st.subheader(figure.title, anchor=False, help=_explained(figure, rows))
    if len(rows):
        st.markdown(escaped(figure.says(with_visible_spaces(rows))))
    _say_what_is_missing(figure, reader, parameters, rows)
    return rows


def _say_what_is_missing(
    figure: Figure, reader: Reader | None, parameters: dict[str, Any], rows: pl.DataFrame
) -> None:
    """Say why a figure has no rows, or that more may come."""
    of_the_run = reader in (None, current_reader()) and not parameters.get("job")
    if len(rows):
        if of_the_run and (waiting := set(figure.stages) & set(current_run().unfinished())):
            st.warning(escaped(f"More rows may come: the stage {min(waiting)} has not finished."))
    elif of_the_run:
        say_why_empty(figure.empty, figure.stages, figure.sql)
    else:
        st.info(escaped(figure.empty))


def _explained(figure: Figure, rows: pl.DataFrame) -> str | None:
    terms = terms_in(" ".join([figure.title, figure.caveat, *figure.headings(rows).values()]))
    return "\n".join(f"- **{term}**: {meaning}" for term, meaning in terms.items()) or None


def conclude_figure(
    figure: Figure,
    reader: Reader | None,
    parameters: dict[str, Any],
    rows: pl.DataFrame,
    has_chart: bool = True,
) -> None:
    """Draw a figure's caveat and its downloads. `has_chart` is false where its chart has nothing to draw."""
    with st.container(horizontal=True, wrap=False):
        st.caption(escaped(figure.caveat))
        _offer_downloads(figure, reader, parameters, rows, has_chart, LABEL)


def _offer_downloads(
    figure: Figure,
    reader: Reader | None,
    parameters: dict[str, Any],
    rows: pl.DataFrame,
    has_chart: bool,
    label: str,
) -> None:
    reader, make = reader or current_reader(), figure.chart
    chart = (lambda: make(with_visible_spaces(rows))) if make and has_chart else None
    offer(figure.title, rows, chart, written_out(figure.sql, parameters, reader), reader, parameters, label)


def draw(chart: Any, alt: str, **options: Any) -> None:
    # As SVG, its labels can be selected, searched and read aloud.
    embedding = {"embedOptions": {"renderer": "svg", "actions": False, "loader": {"target": "_self"}}}
    margins = {"left": 6, "right": 12}  # a label at an axis's end can be wider than the layout allowed for
    st.altair_chart(
        chart.properties(usermeta=embedding, padding=margins, config=_COMPACT), alt=alt, **options
    )


def draw_clickable(
    chart: Any, alt: str, selection: str, clicked: Callable[[dict[str, Any]], address.Changes]
) -> None:
    """Draw a chart whose point `selection` changes the URL. `clicked` gives the changes for the clicked mark's fields.

    A chart ignores a repeat of its last click, so a clicked one is replaced.
    """

    def changes(state: Any) -> address.Changes:
        return clicked(points[0]) if (points := state["selection"].get(selection)) else {}

    tie = controls.tied(f"{selection} chart", {"selection": {selection: {}}}, changes)
    draw(chart, alt, key=tie["key"], on_select=tie["on_change"])


def say_why_empty(zero: str, stages: Sequence[str], sql: str | None = None) -> None:
    """Say why there are no rows: the stages are switched off, have not run yet, or are missing from an import.

    If the stages have run, the text `zero` is shown. An import can have a stage and still lack the table that `sql`
    reads.
    """
    run = current_run()
    reason = why_not_run(run, stages)
    if reason is None and stages and sql and run.manifest().origin == "import":
        reason = NOT_IN_SOURCE if query(f"FROM {names_in(sql)[0]} LIMIT 1").is_empty() else None
    st.info(escaped(reason or zero))
    if reason and address.unique("link to another run") == "link to another run":
        _link_to_a_run_with(stages)


def _link_to_a_run_with(stages: Sequence[str]) -> None:
    """Draw a link to this page of the first other run that has finished one of these stages, if there is one."""
    for run in list_runs(store_root()):
        try:
            has_rows = run != current_run() and why_not_run(run, stages) is None
        except TwinLensError:  # the page Runs says why a run cannot be read
            continue
        if has_rows:
            tab = {key: value for key in ("view", "experiment") if (value := address.get(key))}
            go_to(
                address.page(),
                escaped(f"See this page for the run {run.name}"),
                "arrow_forward",
                run=run.name,
                **tab,
            )
            return
