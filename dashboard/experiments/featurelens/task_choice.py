"""The selector of the task whose exploratory edits a page shows."""

import polars as pl
import streamlit as st

from dashboard.components.context import query
from dashboard.components.controls import choose
from dashboard.components.notices import cached_finding
from dashboard.components.widgets import say_why_empty
from dashboard.figures.edit_parts import BY_TASK
from dashboard.figures.marks import visible, visible_edges
from store.experiments.featurelens.sentences import tasks_within_drift

_STRONGEST_FIRST = """SELECT task FROM edit_stats WHERE experiment = 'causal' AND own_target AND active
                      GROUP BY task ORDER BY max(abs(effect)) DESC, task LIMIT 100"""


def choose_task(tasks: pl.DataFrame) -> str | None:
    """Draw a selector of these tasks with the chosen one's prompt beside it, and return its id.

    The default is the task on which the selected feature has its largest effect.
    """
    names, noisy = tasks["task"].to_list(), cached_finding(tasks_within_drift)
    default = next((name for name in query(_STRONGEST_FIRST)["task"] if name in names), None)
    row = st.container(horizontal=True, vertical_alignment="center")
    with row:
        task = choose("Task", names, "task", default=default, label_visibility="collapsed", width=220)
    if task is None:
        return None
    prompt, target = tasks.filter(task=task)["prompt", "target"].row(0)
    row.text(f"{visible_edges(prompt)} → {visible(target)}")
    if task in noisy:
        st.warning(
            "On this task, an edit of the selected feature does no more than numerical noise. Effects so small have "
            "no ratio to their controls, and their signs and order mean nothing."
        )
    return task


def choose_searched_task() -> str | None:
    """Draw a selector of the tasks that were searched for candidate features. If there are none, say why and return
    None.
    """
    tasks = query(
        f"SELECT task, prompt, target FROM tasks SEMI JOIN shortlists USING (task) ORDER BY {BY_TASK}"
    )
    if tasks.is_empty():
        say_why_empty("No task was searched for candidates.", ["task_discovery"])
    return choose_task(tasks)
