"""The ways to the form of the Tests page: from a feature's page, from the Workbench, and from a claim's page."""

from dashboard.components.context import go_to
from dashboard.components.repeating import stored_direction
from dashboard.experiments.concepts import slots as concept_slots
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.tests.repeating import way_to_repeat
from dashboard.slots import STORED_DIRECTIONS, WAYS_TO_REPEAT, Addition
from dashboard.workbench import slots as workbench_slots
from dashboard.workbench.choices import WorkbenchForm


def _link_feature(feature: FeatureId) -> None:
    go_to("tests", "Test on my tasks", "science", layer=feature["layer"], features=feature["feature"])


def _link_workbench(form: WorkbenchForm) -> None:
    go_to("tests", "Test on my tasks", "science", **form.feature_parameters)


ON_A_FEATURES_PAGE = Addition(concept_slots.FEATURE_LINKS, _link_feature, order=10)
ON_WORKBENCH = Addition(workbench_slots.FEATURE_LINKS, _link_workbench, order=10)
ON_A_CLAIMS_PAGE = Addition(WAYS_TO_REPEAT, way_to_repeat)
DIRECTIONS_OF_CLAIMS = Addition(STORED_DIRECTIONS, stored_direction)
