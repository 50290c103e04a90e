"""The places at which other experiments add to the concepts' pages and to a feature's page."""

from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.slots import Section, Slot

CONCEPT_SECTIONS: Slot[[], Section] = Slot()
"""The further tabs of Concepts."""

FEATURE_LINKS: Slot[[FeatureId], None] = Slot()
"""On a feature's page, in the line of links below its title."""
FEATURE_BELOW_CONTEXTS: Slot[[FeatureId], None] = Slot()
"""On a feature's page, below the texts in which it fires most."""
FEATURE_CURVE: Slot[[FeatureId], bool] = Slot()
"""Beside those texts, for a feature with no dose curve of a claim. An addition returns whether it has drawn a curve."""
FEATURE_SECTIONS: Slot[[FeatureId], Section] = Slot()
"""The further tabs at the end of a feature's page."""
FEATURE_BELOW_ONE_TOKEN_EDITS: Slot[[FeatureId], None] = Slot()
"""In the tab of a feature's effects, below those at one token."""
FEATURE_BELOW_CONTRAST: Slot[[FeatureId], None] = Slot()
"""At the end of the tab on where a feature fires, if it fires somewhere in the run."""
