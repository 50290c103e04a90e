"""What FeatureLens's protocol and edits add to Concepts, a feature's page and the Workbench."""

import streamlit as st

from dashboard.components.context import query
from dashboard.components.controls import choose
from dashboard.components.notices import warn
from dashboard.components.recompute import show_recomputable
from dashboard.components.widgets import show, show_without_table
from dashboard.experiments.concepts import slots as concept_slots
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.featurelens.figures.causal import ALL_COMPARISONS, BY_CONCEPT, EACH_EDIT, HEADLINE
from dashboard.experiments.featurelens.figures.cues import CUES
from dashboard.experiments.featurelens.figures.dose import FEATURE_DOSE
from dashboard.experiments.featurelens.figures.signs import ROBUSTNESS, SIGNS
from dashboard.figures.display import NextRequest, at_same_site
from dashboard.figures.edits import STEPS_AFTER_AN_EDIT
from dashboard.slots import Addition, Section
from store.experiments.featurelens import sentences
from store.experiments.featurelens.request import Additivity, Dose, Preference
from store.findings.words import POLICY_WORDS
from store.jobs.edit_request import EditFeatures

_MODES = {"ablate": "Ablate", "scale": "Double"}


def _show_protocol() -> None:
    show(HEADLINE)
    warn(sentences.unlikely_targets, sentences.effects_within_drift)
    left, right = st.columns(2)
    with left:
        mode = choose("Edit", list(_MODES), "mode", _MODES.__getitem__)
    with right:
        policy = choose("Token", list(POLICY_WORDS), "policy", lambda name: POLICY_WORDS[name].capitalize())
    if not show_recomputable(EACH_EDIT, mode=mode, policy=policy).is_empty():
        show(ALL_COMPARISONS, policy=policy)
        show(BY_CONCEPT, policy=policy)
    if len(show(SIGNS)):
        show(ROBUSTNESS)


def _show_doses(feature: FeatureId) -> None:
    if len(query(FEATURE_DOSE.sql, **feature)):
        show_without_table(FEATURE_DOSE, **feature)


def _show_cues(feature: FeatureId) -> None:
    show_without_table(CUES, **feature)


def _steps_after_edit(edit: EditFeatures) -> dict[str, NextRequest]:
    label, following = ("dose response", Dose) if len(edit.features) == 1 else ("non-additivity", Additivity)
    return {
        label: at_same_site(edit, following),
        "preference over other targets": at_same_site(edit, Preference),
    }


ON_CONCEPTS = Addition(
    concept_slots.CONCEPT_SECTIONS,
    lambda: Section("FeatureLens's protocol", _show_protocol, 40, lambda: bool(len(query(HEADLINE.sql)))),
)
DOSES_OF_A_FEATURE = Addition(concept_slots.FEATURE_BELOW_ONE_TOKEN_EDITS, _show_doses)
CUES_OF_A_FEATURE = Addition(concept_slots.FEATURE_BELOW_CONTRAST, _show_cues)
ON_WORKBENCH = Addition(STEPS_AFTER_AN_EDIT, _steps_after_edit)
