"""The class `Figure`, and the formatting of a figure's rows. It needs no Streamlit, so pages and the
report share it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import duckdb
import polars as pl

from dashboard.figures.marks import each_visible, visible_edges
from store.declared import declared_by_experiments, declared_in
from store.findings.metrics import unit_of_rows
from store.query.reader import Reader
from store.views.view import without_private_views

T = TypeVar("T")


@dataclass(frozen=True)
class InReport:
    """A figure's place in the report. Sections come in the order of their first figures."""

    section: str
    order: int = 1000
    parameters: Mapping[str, Any] = field(default_factory=dict)
    each: str | None = None
    """A query whose rows are further parameters. The figure is drawn once for each row, under a heading with the
    row's first value.
    """
    lists_live_results: bool = False
    """Whether `each` has the results of live jobs too. Otherwise the report asks it again for each job."""


@dataclass(frozen=True)
class OnOverview:
    """A figure's place on the Overview, and with it at the start of the report. It takes no parameters."""

    order: int
    page: str
    """The page that has more on it, which opens with `values` in its URL."""
    values: Mapping[str, str] = field(default_factory=dict)
    beside_claims: bool = True
    """Whether it stands in the narrow column beside a run's claims. Otherwise only a run without claims shows it."""


@dataclass(frozen=True)
class InComparison:
    """A figure's place on the Compare runs page. Tabs come in the order of their first figures."""

    tab: str
    order: int


@dataclass(frozen=True, kw_only=True)
class Figure:
    """A query, with all that is needed to show its rows: a title, a sentence, a chart, a caveat and a table."""

    title: str
    sql: str
    """The query, over one run's tables and views. The page that draws the figure gives the values of its
    `$name` marks.
    """
    says: Callable[[pl.DataFrame], str]
    """Turns the query's rows into a sentence on what they show. The sentence is plain text, never Markdown."""
    chart: Callable[[pl.DataFrame], Any] | None = None
    caveat: str
    empty: str = "The stage has run, and found nothing of this kind."
    """The text that is shown if the query has no rows although the figure's stages have run."""
    stages: tuple[str, ...] = ()
    """The stages that write the figure's rows. With them a page tells an empty result from a stage that is off or not
    yet run.
    """
    columns: Mapping[str, str]
    """The columns that the table shows, with their headings. `{unit}` in a heading stands for the unit of the rows'
    column `metric`.
    """
    recomputable: bool = False
    """Whether each row is one edit of features that can be repeated live. The rows then need `edit_id`, `target` and
    `effect`.
    """
    report: InReport | None = None
    """Where the report shows the figure. With None, the report leaves it out."""
    overview: OnOverview | None = None
    comparison: InComparison | None = None
    """The figure's place on the Compare runs page, if it is a figure of two runs. `$run` is then the first of them."""

    def headings(self, rows: pl.DataFrame) -> dict[str, str]:
        """Return `columns` with the unit of these rows filled in. Rows of several metrics also show their metric."""
        if not any("{unit}" in heading for heading in self.columns.values()):
            return dict(self.columns)
        unit = unit_of_rows(rows)
        headings = {name: heading.replace("{unit}", unit) for name, heading in self.columns.items()}
        return headings | ({"metric": "Metric"} if rows["metric"].n_unique() > 1 else {})

    @property
    def marks(self) -> set[str]:
        """The names of the parameters that the query takes."""
        return set(re.findall(r"\$(\w+)", self.sql))


def declared_with_figures(kind: type[T]) -> list[T]:
    """Return the top-level instances of `kind` in this folder and in every experiment's `figures`, each once."""
    declared = [
        *declared_in("dashboard.figures", kind),
        *declared_by_experiments("dashboard", "figures", kind),
    ]
    return list({id(value): value for value in declared}.values())


def overview_figures(has_claims: bool) -> list[Figure]:
    """Return the figures that the Overview shows if they have rows, in order."""
    placed = [(figure.overview, figure) for figure in declared_with_figures(Figure) if figure.overview]
    placed.sort(key=lambda pair: pair[0].order)
    return [figure for place, figure in placed if place.beside_claims or not has_claims]


def written_out(sql: str, parameters: Mapping[str, Any], reader: Reader) -> str:
    """Return a query with its parameters' values written in, so that a user can read it and run it."""
    marks = "|".join(parameters) or "(?!)"
    text = re.sub(
        rf"\$({marks})\b",
        lambda mark: str(duckdb.ConstantExpression(parameters[mark[1]])),
        without_private_views(sql),
    )
    return f"-- Over {reader.scope}.\n{text.strip()}"


def with_visible_spaces(rows: pl.DataFrame) -> pl.DataFrame:
    """Mark the white space in columns named `prompt`, and in those whose names end in `token`, `target` or `foil`."""
    texts = [name for name, kind in rows.schema.items() if kind == pl.String]
    return rows.with_columns(
        *(each_visible(name) for name in texts if name.endswith(("token", "target", "foil"))),
        *(
            pl.col(name).map_elements(visible_edges, pl.String)
            for name in texts
            if name in ("prompt", "counterfactual")
        ),
    )


def without_closed_intervals(rows: pl.DataFrame) -> pl.DataFrame:
    """Blank `ci_low` and `ci_high` in the rows where a table would round both to the same number."""
    ends = ("ci_low", "ci_high")
    if not all(name in rows.columns and rows.schema[name].is_float() for name in ends):
        return rows
    low_style, high_style = (number_style(rows[name]) for name in ends)
    closed = [
        None not in (low, high) and float(low_style % low) == float(high_style % high)
        for low, high in rows.select(ends).rows()
    ]
    return rows.with_columns(pl.when(~pl.Series(closed, dtype=pl.Boolean)).then(name) for name in ends)


def evenly_spread(rows: pl.DataFrame, most: int) -> pl.DataFrame:
    """Return at most `most` rows at even steps, with the first and the last, for a chart that gives each a line."""
    return rows if len(rows) <= most else rows[[round(n * (len(rows) - 1) / (most - 1)) for n in range(most)]]


def span(values: pl.Series, style: str) -> str:
    """Word the range of a column, such as "0.71 to 0.84". `style` is a format specification such as ".2f"."""
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"


def number_style(values: pl.Series) -> str:
    """Return a printf format with enough digits for a column's values, so that a small effect is not shown as zero."""
    if (values == values.round()).all() and (values.abs() < 1e15).all():
        return "%.0f"
    sizes = values.abs().filter(values != 0)
    typical, least = sizes.median(), sizes.min()
    if (sizes >= 1e6).any():
        return "%.4g"
    if not (isinstance(typical, float) and isinstance(least, float)) or (typical >= 0.1 and least >= 0.01):
        return "%.3f"
    return "%.4f" if least >= 0.001 else "%.3g"


def in_words(column: str, words: dict[str, str]) -> str:
    """Return a SQL expression that replaces each value of a column with its entry in `words`."""
    cases = " ".join(
        f"WHEN '{name}' THEN '{text.replace(chr(39), chr(39) * 2)}'" for name, text in words.items()
    )
    return f"CASE {column} {cases} END"
