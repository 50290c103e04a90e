"""Repeating a stored edit live: a Recompute button beside each effect in a table, and the new value beside the old."""

from typing import Any

import polars as pl
import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_run, query
from dashboard.components.table import show_table
from dashboard.components.widgets import show_without_table
from dashboard.figures.figure import Figure
from dashboard.figures.marks import escaped
from store.disk.job_records import ended_jobs
from store.jobs.edit_request import EditFeatures
from store.jobs.job import Job
from store.jobs.request import default_controls

_STORED = "FROM effects WHERE edit_id = $edit_id AND target = $target AND condition = 'edit'"
_LIVE = "SELECT job, effect FROM live_effects WHERE condition = 'edit' AND NOT stale"
_KEY = {"edit_id": pl.String, "target": pl.String}


def show_recomputable(figure: Figure, /, **parameters: Any) -> pl.DataFrame:
    """Draw a `recomputable` figure with a Recompute button in each row of its table, and return its rows."""
    rows = show_without_table(figure, **parameters)
    if rows.is_empty():
        return rows
    place, reason = st.container(), live.obstacle()
    if reason:
        st.caption(escaped(f"Nothing can be recomputed here. {reason}"))
    _report(rows)
    table = rows.join(_recomputed(), on=list(_KEY), how="left", maintain_order="left").with_columns(
        difference=pl.col("recomputed") - pl.col("effect")
    )
    columns = {}
    for name, heading in figure.columns.items():
        columns[name] = heading
        if name == "effect" and table["recomputed"].is_not_null().any():
            columns |= {"recomputed": "Recomputed", "difference": "Difference"}
    with place:
        button = ("Recompute", lambda row: None if row["effect"] is None else [row[name] for name in _KEY])
        clicked = show_table(table, columns, figure.title, button=None if reason else button)
        if clicked and _ask(*map(str, clicked)):
            st.rerun()
    return rows


def _ask(edit_id: str, target: str) -> bool:
    """Queue a live job that repeats a stored edit on one target, and return whether it was accepted."""
    stored = query(_STORED, edit_id=edit_id, target=target).row(0, named=True)
    fields = {
        name: stored[name] for name in ("prompt", "layer", "position", "features", "mode", "coefficient")
    }
    fields |= {
        "recomputes": edit_id,
        "targets": [target],
        "controls": default_controls(current_run().manifest()),
    }
    return live.ask("edit", lambda: fields)


def _report(rows: pl.DataFrame) -> None:
    """Draw the recomputed effect beside the stored one, if the job in the URL repeats an edit among these rows."""
    if (job := live.job_in_address(EditFeatures)) is None or (repeated := _repeated(job)) is None:
        return
    if repeated in rows[list(_KEY)].rows() and (reader := live.rows_of(job)):
        stored = query(_STORED, **dict(zip(_KEY, repeated, strict=True)))
        old, new = stored["effect"][0], query("FROM effects WHERE condition = 'edit'", reader)["effect"][0]
        st.success(
            escaped(
                f"Recomputed task {stored['task'][0]}: {new:+.6f} nats a token, against the stored {old:+.6f}. "
                f"The difference is {new - old:+.1e}."
            )
        )
        live.state_inputs(job, None)


def _repeated(job: Job) -> tuple[str, str] | None:
    """Return the edit id and the target that a job recomputes, or None if it is another kind of job."""
    request = job.request
    return (
        (request.recomputes, request.targets[0])
        if isinstance(request, EditFeatures) and request.recomputes
        else None
    )


def _recomputed() -> pl.DataFrame:
    """Return the most recently recomputed effect for each edit id and target."""
    jobs = sorted(ended_jobs(current_run(), Job), key=lambda job: job.submitted)
    repeats = [(key, job.id) for job in jobs if (key := _repeated(job))]
    effects = dict(query(_LIVE).rows()) if repeats else {}
    latest = {key: effects[job] for key, job in repeats if job in effects}
    rows = [(*key, effect) for key, effect in latest.items()]
    return pl.DataFrame(rows, schema=_KEY | {"recomputed": pl.Float64}, orient="row")
