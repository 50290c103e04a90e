"""Two runs side by side: their results, and how they were made."""

import polars as pl
import streamlit as st

from dashboard.components.context import current_run, store_root
from dashboard.components.widgets import choose, show, show_table
from dashboard.figures.comparison import PASSES, RATIOS, SELECTIONS
from store.disk.provenance import provenance
from store.disk.runs import Run, list_runs
from store.query.reader import Reader

st.title("Compare runs")
run = current_run()
other = choose("Compare with", [each.name for each in list_runs(store_root()) if each != run], "other")
if other is None:
    st.info("The store holds only this run. Run or import another to compare with it.")
    st.stop()
for figure in (RATIOS, SELECTIONS, PASSES):
    show(figure, Reader(store_root(), run.name, beside=other), run=run.name)

first, second = provenance(run), provenance(Run(store_root(), other))
rows = [
    (name, first.get(name), second.get(name))
    for name in first | second
    if first.get(name) != second.get(name)
]
st.subheader("How they were made", anchor=False)
st.markdown(f"{len(rows)} of the {len(first | second)} recorded facts and settings differ.")
schema = dict.fromkeys(("name", "first", "second"), pl.String)
show_table(pl.DataFrame(rows, schema, orient="row"), {"name": "Name", "first": run.name, "second": other})
