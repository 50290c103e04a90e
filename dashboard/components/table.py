"""An HTML table whose sort order and page are kept in the URL."""

import re
from collections.abc import Callable, Mapping
from html import escape
from typing import Any, NamedTuple

import polars as pl

from dashboard.components import address
from dashboard.components.markup import acting, changing, show_markup
from dashboard.figures.figure import number_style, with_visible_spaces, without_closed_intervals
from store.findings.words import counted

ROWS_PER_PAGE = 10
_SHORT, _LONG = 14, 40
"""A cell's text of up to `_SHORT` characters stays on one line, and one of more than `_LONG` gets a wider column."""
_MANY_COLUMNS = 8
"""A table with more columns than this gets less padding, so that its numbers fit a window of 1280 px."""

Row = dict[str, Any]


class TablePage(NamedTuple):
    """The part of a table that the URL chooses."""

    key: str
    """The table's name in the URL."""
    rows: slice
    buttons: str
    """The HTML that turns to other pages. A table of one page has none."""


def one_page(name: str, n_rows: int, pages_of: int) -> TablePage:
    """Return the page of a table that the URL chooses. It holds `pages_of` times the usual number of rows."""
    key, size = address.unique(re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")), ROWS_PER_PAGE * pages_of
    last, given = max(1, -(-n_rows // size)), address.get(f"{key}_page") or ""
    page = min(max(int(given), 1), last) if re.fullmatch("[0-9]{1,9}", given) else 1
    return TablePage(key, slice((page - 1) * size, page * size), _pages(key, page, last, size, n_rows))


def show_table(
    rows: pl.DataFrame,
    columns: Mapping[str, str],
    name: str,
    *,
    pages_of: int = 1,
    links: Mapping[str, Callable[[Row], str | None]] | None = None,
    button: tuple[str, Callable[[Row], object]] | None = None,
    marked: bool = True,
    sorts: bool = True,
    digits: int | None = None,
    folded: str | None = None,
) -> Any:
    """Draw the `columns` of some rows under their headings. If the rows have a `layer`, each `feature` links to its
    page.

    A page holds `pages_of` times the usual number of rows. `links` maps a column to a function that gives each row's
    URL. `button` is a label and a function of a row: each row for which that is not None gets a button, and the value
    of a clicked one is returned. Set `marked` to False for a user's own query, whose column names mean nothing to us:
    then no token's spaces are made visible, and no feature is linked. With `folded`, the table opens at a click on
    those words.
    """
    rows = without_closed_intervals(rows) if marked else rows
    key, on_page, buttons = one_page(name, len(rows), pages_of)
    order = (address.get(f"{key}_sort") or "") if sorts else None
    if order and (by := order.removeprefix("-")) in columns:
        rows = rows.sort(
            _in_natural_order(rows, by), descending=order != by, nulls_last=True, maintain_order=True
        )
    styles = {
        column: f"%.{digits}g" if digits else number_style(rows[column])
        for column in columns
        if rows.schema[column].is_float()
    }
    kinds = {column: _kind(rows.schema[column]) for column in columns}
    links = ({"feature": feature_link} if marked and "layer" in rows.columns else {}) | dict(links or {})

    raw = rows[on_page]
    lines = []
    for row, shown in zip(
        raw.to_dicts(), (with_visible_spaces(raw) if marked else raw).to_dicts(), strict=True
    ):
        cells = (
            _cell(
                shown[column],
                kinds[column],
                styles.get(column),
                links[column](row) if column in links else None,
            )
            for column in columns
        )
        lines.append(f"<tr>{_button(row, *button) if button else ''}{''.join(cells)}</tr>")
    head = ("<th></th>" if button else "") + "".join(
        _heading(key, column, words, kinds[column], order) for column, words in columns.items()
    )
    looks, body = ' class="wide"' if len(columns) > _MANY_COLUMNS else "", "".join(lines)
    table = f'<div class="scrolls"><table{looks}><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    if not folded:
        return show_markup(table + buttons, key)
    is_open = " open" if order or on_page.start else ""
    summary = f'<summary>{escape(folded)} <span class="faint">{counted(len(rows), "row")}</span></summary>'
    return show_markup(f"<details{is_open}>{summary}{table}{buttons}</details>", key)


def _in_natural_order(rows: pl.DataFrame, column: str) -> list[pl.Expr]:
    """Return the keys that sort a column. Texts that end in numbers go by those, so task 2 comes before task 10."""
    values = pl.nth(rows.columns.index(column))
    if rows.schema[column] != pl.String:
        return [values]
    return [values.str.replace(r"\d+$", ""), values.str.len_chars(), values]


def feature_link(row: Row) -> str | None:
    """Return the URL of the page of a row's feature, or None if the row has no feature."""
    return (
        None
        if row["feature"] is None
        else address.link("features", layer=row["layer"], feature=row["feature"])
    )


def _kind(dtype: pl.DataType) -> str:
    if dtype.is_float():
        return "real"
    if dtype.is_numeric():
        return "whole"
    return "truth" if dtype == pl.Boolean else "text"


def _heading(key: str, column: str, words: str, kind: str, order: str | None) -> str:
    """Return a column's header cell. Clicks on it sort by the column: first descending, then ascending,
    then not at all.
    """
    if order is None:
        return f'<th class="{kind}" data-column="{escape(column)}">{escape(words)}</th>'
    following, arrow = {f"-{column}": (column, " ↓"), column: (None, " ↑")}.get(order, (f"-{column}", ""))
    sorts = changing(**{f"{key}_sort": following, f"{key}_page": None})
    return f'<th class="{kind}" data-column="{escape(column)}"><button {sorts}>{escape(words)}{arrow}</button></th>'


def _cell(value: Any, kind: str, style: str | None, link: str | None) -> str:
    if value is None:
        return f'<td class="{kind} faint">–</td>'
    if style:
        return f'<td class="real" title="{value!r}">{style % value}</td>'
    text = ("yes" if value else "no") if kind == "truth" else str(value)
    room = " short" if len(text) <= _SHORT else " long" if len(text) > _LONG else ""
    shown = f'<a href="{escape(link)}">{escape(text)}</a>' if link else escape(text)
    return f'<td class="{kind}{room}">{shown}</td>'


def _button(row: Row, label: str, value_of: Callable[[Row], object]) -> str:
    value = value_of(row)
    return (
        "<td></td>"
        if value is None
        else f'<td><button class="plain" {acting(value)}>{escape(label)}</button></td>'
    )


def _pages(key: str, page: int, last: int, size: int, total: int) -> str:
    def turning(label: str, to: int) -> str:
        state = changing(**{f"{key}_page": to}) if 1 <= to <= last and to != page else "disabled"
        return f'<button class="plain" {state}>{label}</button>'

    if last == 1:
        return ""
    span = f'<span class="faint">Rows {(page - 1) * size + 1:,} to {min(page * size, total):,} of {total:,}</span>'
    return f'<div class="pages">{turning("Previous", page - 1)}{turning("Next", page + 1)}{span}</div>'
