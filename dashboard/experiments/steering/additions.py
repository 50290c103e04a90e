"""What steering adds to other pages: the ways to its form, and the curve of a feature that steers."""

from dataclasses import replace

from dashboard.components.context import current_reader, go_to, query
from dashboard.components.widgets import show_panel
from dashboard.experiments.concepts import slots as concept_slots
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.steering.figures import SMALL_CURVES
from dashboard.experiments.steering.form import way_to_repeat
from dashboard.slots import WAYS_TO_REPEAT, Addition
from dashboard.workbench import slots as workbench_slots
from dashboard.workbench.choices import WorkbenchForm
from store.findings.claims import BEST_FIRST


def _link_feature(feature: FeatureId) -> None:
    go_to("steering", "Steer with it", "explore", layer=feature["layer"], features=feature["feature"])


def _link_workbench(form: WorkbenchForm) -> None:
    go_to("steering", "Steer this prompt", "explore", prompt=form.prompt, **form.feature_parameters)


def _show_curve(feature: FeatureId) -> bool:
    sql = f"""SELECT name, job FROM claims WHERE source = 'steer' AND mode = 'inject' AND grade = 'robust'
              AND layer = $layer AND feature = $feature {BEST_FIRST} LIMIT 1"""
    for name, job in (steerings := query(sql, **feature)).rows():
        show_panel(SMALL_CURVES, replace(current_reader(), job=job), steer=name)
    return bool(len(steerings))


ON_A_CLAIMS_PAGE = Addition(WAYS_TO_REPEAT, way_to_repeat)
CURVE_OF_A_FEATURE = Addition(concept_slots.FEATURE_CURVE, _show_curve)
ON_A_FEATURES_PAGE = Addition(concept_slots.FEATURE_LINKS, _link_feature, order=20)
ON_WORKBENCH = Addition(workbench_slots.FEATURE_LINKS, _link_workbench, order=20)
