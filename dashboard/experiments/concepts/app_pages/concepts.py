"""The Concepts page: whether the model uses what predicts each concept, and how well each can be read.

Other experiments add tabs to it.
"""

from dashboard.components.claims import show_graded
from dashboard.components.context import query
from dashboard.components.controls import choose
from dashboard.components.layout import choose_section, title_row
from dashboard.components.notices import warn
from dashboard.components.widgets import show
from dashboard.experiments.concepts import slots
from dashboard.experiments.concepts.figures.baselines import DETECTION
from dashboard.experiments.concepts.figures.claims import BASELINE_CLAIMS, CONCEPT_CLAIMS
from dashboard.experiments.concepts.figures.prediction import (
    CATALOGUE,
    PARAPHRASES,
    PREDICTION,
    RECONSTRUCTION,
)
from dashboard.slots import Section
from store.experiments.concepts.sentences import poor_dictionaries
from store.findings import conflicts

POOLINGS = {"profile": "Maximum over tokens", "final_token": "Final token"}
_EXPLANATION = (
    "For each concept, the feature that best tells its prompts from the others' is selected on training prompts, "
    "scored on held-out ones, and ablated on the concept's tasks."
)


def show_claims() -> None:
    figures = CONCEPT_CLAIMS, BASELINE_CLAIMS
    all_claims = [row for figure in figures for row in query(figure.sql).to_dicts()]
    for figure in figures:
        show_graded(figure, beside=all_claims)


def show_detection() -> None:
    if len(query(DETECTION.sql)):
        show(DETECTION)
    selected = show(PREDICTION)
    if concept := choose("Concept", selected["concept"].to_list(), "concept"):
        show(CATALOGUE, concept=concept)
        show(RECONSTRUCTION)
        show(
            PARAPHRASES,
            pooling=choose("Compare prompts' codes by", list(POOLINGS), "pooling", POOLINGS.__getitem__),
        )


sections = [
    Section("Claims", show_claims, 10, lambda: bool(len(query(CONCEPT_CLAIMS.sql)))),
    Section("Detection", show_detection, 50, lambda: bool(len(query("FROM selected_features")))),
    *slots.CONCEPT_SECTIONS(),
]
with title_row("Concepts", _EXPLANATION):
    section = choose_section(sections)
warn(conflicts.of_dictionaries, poor_dictionaries)
section.draw()
