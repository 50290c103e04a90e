"""What edits do: one experiment at a time, on one task and then on all."""

import streamlit as st

from dashboard.components.context import query
from dashboard.components.recompute import show_recomputable
from dashboard.components.widgets import choose, show
from dashboard.figures.additivity import ADDITIVITY, ALL_ADDITIVITY
from dashboard.figures.dose import ALL_DOSE_CURVES, DOSE_CURVE
from dashboard.figures.edit_parts import BY_TASK
from dashboard.figures.edits import ALL_EDITS, EDITS, GREEDY_TEXT
from dashboard.figures.figure import with_visible_spaces
from dashboard.figures.geometry import ALL_GEOMETRY, GEOMETRY
from dashboard.figures.preference import ALL_PREFERENCES, PREFERENCE
from dashboard.figures.sets import ACTIVE_SETS, SET_MEMBERS, TOP_SETS

EXPERIMENTS = {
    "Dose": ([DOSE_CURVE], ALL_DOSE_CURVES),
    "Edits": ([EDITS, GREEDY_TEXT], ALL_EDITS),
    "Sets": ([ACTIVE_SETS, SET_MEMBERS], TOP_SETS),
    "Non-additivity": ([ADDITIVITY], ALL_ADDITIVITY),
    "Geometry": ([GEOMETRY], ALL_GEOMETRY),
    "Preference": ([PREFERENCE], ALL_PREFERENCES),
}
TASKS = f"""
SELECT task, concept, prompt, target FROM effects
WHERE experiment IN ('dose', 'edit', 'active_set', 'additivity', 'preference') AND own_target
GROUP BY task, concept, prompt, target
ORDER BY {BY_TASK}"""

st.title("Interventions")
tasks = with_visible_spaces(query(TASKS))
experiment = st.radio(
    "Experiment",
    # A run with top-ranked sets alone, as an import is, opens on what it has.
    sorted(EXPERIMENTS, key=lambda name: tasks.is_empty() and name != "Sets"),
    horizontal=True,
    key="experiment",
    bind="query-params",
)
of_one_task, of_all_tasks = EXPERIMENTS[experiment]
if (task := choose("Task", tasks["task"].to_list(), "task")) is not None:
    chosen = tasks.filter(task=task).row(0, named=True)
    st.text(f"{chosen['prompt']} → {chosen['target']}")
    st.caption(
        "Edits are made where the concept's selected feature peaks, or at the final token if it never fires."
    )
    for figure in of_one_task:
        (show_recomputable if figure in (EDITS, DOSE_CURVE, ACTIVE_SETS) else show)(figure, task=task)
show(of_all_tasks)
