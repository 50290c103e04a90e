"""The Interventions page, which has a tab for each kind of edit and shows its effect on one task and
then on all tasks.
"""

from dashboard.components import controls
from dashboard.components.context import query
from dashboard.components.layout import title_row
from dashboard.components.notices import warn
from dashboard.components.recompute import show_recomputable
from dashboard.components.widgets import show
from dashboard.experiments.featurelens.figures.sets import TOP_SETS
from dashboard.experiments.featurelens.task_choice import choose_task
from dashboard.figures.display import displays
from dashboard.figures.edit_parts import BY_TASK
from store.findings import conflicts

TASKS = f"""
SELECT task, concept, prompt, target FROM edit_stats
WHERE list_contains($experiments, experiment) AND own_target
GROUP BY task, concept, prompt, target
ORDER BY {BY_TASK}"""

row = title_row(
    "Interventions",
    "Ungraded edits of each concept's selected feature, where it peaks or, if it never fires, at the final token.",
)
warn(conflicts.of_dictionaries)
tabs = {display.tab.label: (display.tab, display) for display in displays() if display.tab}
experiments = [tab.experiment or display.request.kind for tab, display in tabs.values()]
tasks = query(TASKS, experiments=experiments)
# A run with top-ranked sets alone, as an import is, opens on what it has.
places = {
    label: (tasks.is_empty() and tab.overall is not TOP_SETS, tab.order) for label, (tab, _) in tabs.items()
}
labels = sorted(places, key=places.__getitem__)
with row:
    tab, display = tabs[controls.tabs("Experiment", labels, "experiment")]
if (task := choose_task(tasks)) is not None:
    for figure in (*display.figures, *display.if_asked.values()):
        (show_recomputable if figure.recomputable else show)(figure, task=task)
if tab.preferred and len(query(tab.preferred.sql)):
    show(tab.preferred)
show(tab.overall)
