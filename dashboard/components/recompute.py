"""A figure whose table has a Recompute button beside each stored effect, and then the new value."""

from functools import partial
from typing import Any

import polars as pl
import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_run, query
from dashboard.components.widgets import show_table, show_without_table
from dashboard.figures.figure import Figure, with_visible_spaces
from dashboard.figures.marks import escaped
from store.disk.job_records import ended_jobs
from store.jobs.job import Job
from store.jobs.request import default_controls
from store.jobs.requests.edit import EditFeatures

_STORED = "FROM effects WHERE edit_id = $edit_id AND target = $target AND condition = 'edit'"
_LIVE = "SELECT job, effect FROM live_effects WHERE condition = 'edit' AND NOT stale"
_KEY = {"edit_id": pl.String, "target": pl.String}


def show_recomputable(figure: Figure, /, **parameters: Any) -> pl.DataFrame:
    """As `show`, for a figure that is `recomputable`."""
    rows = show_without_table(figure, **parameters)
    if rows.is_empty():
        return rows
    live.show_fault()
    job = live.job_in_url()
    if job and _repeated(job) in rows["edit_id"]:
        _report(job)
    table = rows.join(_recomputed(), on=list(_KEY), how="left", maintain_order="left").with_columns(
        difference=pl.col("recomputed") - pl.col("effect"),
        recompute=pl.when(pl.col("effect").is_not_null()).then(pl.lit("Recompute")),
    )
    columns: dict[str, Any] = {}
    if reason := live.obstacle():
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Recompute", key=figure.title, disabled=True)
            st.caption(escaped(reason))
    else:
        clicked = partial(_ask, figure.title, rows)
        columns["recompute"] = st.column_config.ButtonColumn("Live", on_click=clicked, key=figure.title)
    for name, heading in figure.columns.items():
        columns[name] = heading
        if name == "effect" and table["recomputed"].is_not_null().any():
            columns |= {"recomputed": "Recomputed", "difference": "Difference"}
    show_table(with_visible_spaces(table), columns)
    return rows


def _repeated(job: Job) -> str | None:
    return job.request.recomputes if isinstance(job.request, EditFeatures) else None


def _targets(job: Job) -> tuple[str, ...]:
    return job.request.targets if isinstance(job.request, EditFeatures) else ()


def _ask(key: str, rows: pl.DataFrame) -> None:
    edit_id, target = rows[list(_KEY)].row(st.session_state[key].row)
    stored = query(_STORED, edit_id=edit_id, target=target).row(0, named=True)
    live.ask(
        kind="edit",
        recomputes=edit_id,
        targets=[target],
        controls=default_controls(current_run().manifest()),
        **{name: stored[name] for name in ("prompt", "layer", "position", "features", "mode", "coefficient")},
    )


def _report(job: Job) -> None:
    stored = query(_STORED, edit_id=_repeated(job), target=_targets(job)[0])
    if len(stored) and (reader := live.rows_of(job)):
        old, new = stored["effect"][0], query("FROM effects WHERE condition = 'edit'", reader)["effect"][0]
        st.success(
            escaped(
                f"Recomputed task {stored['task'][0]}: {new:+.6f} nats a token, against the stored {old:+.6f}. "
                f"The difference is {new - old:+.1e}."
            )
        )


def _recomputed() -> pl.DataFrame:
    """The latest value for each edit and target."""
    jobs = sorted(
        (job for job in ended_jobs(current_run(), Job) if _repeated(job)), key=lambda job: job.submitted
    )
    effects = dict(query(_LIVE).rows()) if jobs else {}
    latest = {(_repeated(job), *_targets(job)): effects[job.id] for job in jobs if job.id in effects}
    rows = [(*key, effect) for key, effect in latest.items()]
    return pl.DataFrame(rows, schema=_KEY | {"recomputed": pl.Float64}, orient="row")
