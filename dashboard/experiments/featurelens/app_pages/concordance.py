"""The Concordance page, which asks whether the features that best match a concept are those whose
ablation does most.
"""

import streamlit as st

from dashboard.components.context import layer_names, query
from dashboard.components.controls import choose
from dashboard.components.layout import choose_section, title_row
from dashboard.components.notices import warn
from dashboard.components.widgets import say_why_empty, show
from dashboard.experiments.featurelens.figures.association import ASSOCIATION, CORRELATIONS
from dashboard.experiments.featurelens.figures.concordance import (
    AGREEMENT,
    CONTROLLED_SCREEN,
    PATTERNS,
    RANK_SHIFT,
)
from dashboard.experiments.featurelens.figures.shortlists import (
    CONCEPT_SHORTLIST,
    MODES,
    SELECTION_STABILITY,
    TASK_SHORTLIST,
)
from dashboard.experiments.featurelens.task_choice import choose_searched_task
from dashboard.slots import Section
from store.findings import conflicts


def whole_study() -> None:
    parts = [(AGREEMENT, PATTERNS), (ASSOCIATION, CORRELATIONS)]
    for figure, detail in sorted(parts, key=lambda part: query(part[0].sql).is_empty()):
        if not show(figure).is_empty():
            show(detail)


def one_task() -> None:
    if (task := choose_searched_task()) is None:
        return
    if not show(RANK_SHIFT, task=task).is_empty():
        show(CONTROLLED_SCREEN, task=task)
    show(TASK_SHORTLIST, task=task, mode=choose("Shortlist by", list(MODES), "score", MODES.__getitem__))


def one_concept() -> None:
    lists = query(
        "SELECT concept, layer FROM shortlists UNION SELECT concept, layer FROM selection_stability"
    )
    if lists.is_empty():
        say_why_empty("No concept has a shortlist.", ["discovery", "selection_stability"])
        return
    left, middle, right = st.columns(3)
    with left:
        concept = choose("Concept", sorted(set(lists["concept"])), "concept")
    with middle:
        layer = choose("Layer", sorted(set(lists["layer"])), "layer", layer_names())
    with right:
        mode = choose("Shortlist by", ["balanced", "raw"], "concept_score", MODES.__getitem__)
    show(CONCEPT_SHORTLIST, concept=concept, layer=layer, mode=mode)
    show(SELECTION_STABILITY, concept=concept, layer=layer)


with title_row(
    "Concordance", "Are the features that best match a concept also those whose ablation does most?"
):
    section = choose_section(
        [
            Section("Whole study", whole_study),
            Section("One task", one_task),
            Section("One concept", one_concept),
        ]
    )
warn(conflicts.of_dictionaries)
section.draw()
