"""The Compare runs page, which shows two runs' results side by side and the settings in which they differ."""

from collections import defaultdict
from functools import partial

import polars as pl
import streamlit as st

from dashboard.components.context import current_run, query, store_root
from dashboard.components.controls import choose
from dashboard.components.layout import choose_section, title_row
from dashboard.components.table import show_table
from dashboard.components.widgets import show
from dashboard.figures.figure import Figure, declared_with_figures
from dashboard.figures.marks import escaped
from dashboard.slots import Section
from store.disk.provenance import provenance
from store.disk.runs import Run, list_runs
from store.query.reader import Reader


def show_making(run: Run, other: Run) -> None:
    """Draw a table of the recorded facts and settings in which two runs differ."""
    first, second = provenance(run), provenance(other)
    rows = [
        (name, first.get(name), second.get(name))
        for name in first | second
        if first.get(name) != second.get(name)
    ]
    st.subheader("How they were made", anchor=False)
    st.markdown(f"{len(rows)} of the {len(first | second)} recorded facts and settings differ.")
    columns = {"name": "Name", "first": run.name, "second": other.name}
    show_table(
        pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row"), columns, "making", pages_of=2
    )


def show_figures(figures: list[Figure], both: Reader) -> None:
    """Draw figures of two runs, those with rows first."""
    for figure in sorted(figures, key=lambda figure: query(figure.sql, both, run=both.run).is_empty()):
        show(figure, both, run=both.run)


def sections(both: Reader) -> list[Section]:
    placed = [(figure.comparison, figure) for figure in declared_with_figures(Figure) if figure.comparison]
    by_tab = defaultdict(list)
    for place, figure in sorted(placed, key=lambda pair: pair[0].order):
        by_tab[place.tab].append(figure)
    return [
        *(Section(tab, partial(show_figures, figures, both)) for tab, figures in by_tab.items()),
        Section("Settings", lambda: show_making(*both.runs())),
    ]


run = current_run()
with title_row("Compare runs"):
    st.markdown(escaped(f"{run.name} with"), width="content")
    others = [stored.name for stored in list_runs(store_root()) if stored != run]
    other = choose("Compare with", others, "other", label_visibility="collapsed", width=200)
    both = Reader(store_root(), run.name, beside=other)
    section = choose_section(sections(both)) if other else None
if section:
    for stored in both.runs():
        if stored.unfinished():
            st.warning(f"The run `{stored.name}` is unfinished, so it may lack rows that it will have.")
    section.draw()
else:
    st.info("The store holds only this run. Run or import another to compare with it.")
