"""The Runs page: every run's status, the chosen run's times and provenance, and the checks of an imported source."""

from typing import Any

import altair as alt
import polars as pl
import streamlit as st

from dashboard.components import address
from dashboard.components.context import current_reader, current_run, query, store_root
from dashboard.components.downloads import offer
from dashboard.components.layout import show_tabbed_page
from dashboard.components.notices import show_list
from dashboard.components.table import show_table
from dashboard.components.widgets import draw, show
from dashboard.figures.marks import escaped
from dashboard.figures.palette import BLUE, row_axis
from dashboard.figures.source_checks import DETAILS, TALLY
from dashboard.slots import Section
from store.disk.provenance import provenance
from store.disk.runs import Run, list_runs
from store.errors import TwinLensError
from store.query.catalog import summary

_MOST_STAGES_DRAWN = 15


def facts(run: Run) -> dict[str, Any]:
    """Return a run's line in the table of runs. If the run cannot be read, its state says why."""
    try:
        manifest, state = run.manifest(), run.state()
    except TwinLensError as error:
        return {"run": run.name, "model": None, "origin": None, "created": None, "state": str(error)}
    named = {"model": manifest.model_name, "origin": manifest.origin, "created": manifest.created}
    return {"run": run.name, **named, "state": state}


def show_times(run: Run) -> None:
    stages = pl.DataFrame([status.model_dump() for status in run.status()])
    if stages.is_empty():
        return
    stages = stages.with_columns(pl.col("stage").str.replace_all("_", " "))
    slowest = stages.sort("seconds", descending=True).head(_MOST_STAGES_DRAWN)
    st.subheader("Time by stage", anchor=False)
    st.markdown(
        f"Its stages took {stages['seconds'].sum() / 60:.1f} minutes. The longest is “{slowest['stage'][0]}”."
    )
    bars = (
        alt.Chart(slowest)
        .mark_bar(color=BLUE)
        .encode(x=alt.X("seconds:Q", title="Seconds"), y=row_axis("stage"))
    )
    chart = bars.properties(height=alt.Step(20))
    draw(chart, "Time by stage")
    st.caption(
        "From the run's ledger, over all resumes and without start-up. The shortest stages are not drawn."
    )
    offer("Time by stage", stages, lambda: chart, None, current_reader(), {})
    show_table(
        stages,
        {"stage": "Stage", "done": "Units done", "planned": "Planned", "seconds": "Seconds"},
        "stages",
        folded="Table",
    )


def show_runs() -> None:
    show_table(
        pl.DataFrame([facts(run) for run in list_runs(store_root())]),
        {"run": "Run", "model": "Model", "origin": "Origin", "created": "Created", "state": "State"},
        "runs",
        links={"run": lambda row: address.link("runs", run=row["run"])},
    )
    show_times(current_run())


def show_provenance() -> None:
    run = current_run()
    recorded = pl.DataFrame(list(provenance(run).items()), schema=["name", "value"], orient="row")
    show_table(recorded, {"name": "Name", "value": "Value"}, "provenance", pages_of=2)
    if left_out := run.manifest().left_out:
        st.subheader("Left out", anchor=False)
        show_list(left_out)


def show_source_checks() -> None:
    """Say what an imported run's source lacks, and where it disagrees with our recomputation."""
    if show(TALLY).is_empty():
        return
    manifest = current_run().manifest()
    if manifest.left_out:
        st.subheader("What the source lacks", anchor=False)
        show_list(manifest.left_out)
    if manifest.as_published:
        st.subheader("Taken as published", anchor=False)
        st.markdown("The source has no raw rows for these tables, so they could not be recomputed.")
        st.markdown("\n".join(f"- `{name}`: {escaped(summary(name))}" for name in manifest.as_published))
    topics = query("SELECT DISTINCT topic FROM source_checks")["topic"]
    for topic, figure in DETAILS.items():
        if topic in topics:
            show(figure)


show_tabbed_page(
    "Runs",
    [
        Section("Status", show_runs),
        Section("Provenance", show_provenance),
        Section("Source checks", show_source_checks),
    ],
)
