"""Screens have no page of their own. This adds their results to Concepts and to Tests."""

from dashboard.components.claims import show_graded
from dashboard.components.context import query
from dashboard.components.controls import choose
from dashboard.components.widgets import say_why_empty, show
from dashboard.experiments.concepts import slots as concept_slots
from dashboard.experiments.screens.figures.association import ASSOCIATION_AND_CAUSE, AUROC_AGAINST_EFFECT
from dashboard.experiments.screens.figures.strongest import (
    EACH_STRONGEST,
    FOR_A_CONCEPT,
    FOR_A_TEST,
    SCREEN_CLAIMS,
)
from dashboard.experiments.tests import slots as test_slots
from dashboard.slots import Addition, Section
from store.query.reader import Reader


def _has_screen() -> bool:
    return bool(len(query(ASSOCIATION_AND_CAUSE.sql)))


def _show_association() -> None:
    if len(show(AUROC_AGAINST_EFFECT)):
        show(ASSOCIATION_AND_CAUSE)


def _show_screens_of_concepts() -> None:
    strongest_first = query(EACH_STRONGEST.sql)["concept"].drop_nulls().to_list()
    if concept := choose(
        "Concept",
        sorted(strongest_first),
        "concept",
        default=next(iter(strongest_first), None),
        label_visibility="collapsed",
        width=240,
    ):
        show(FOR_A_CONCEPT, concept=concept)
        show_graded(SCREEN_CLAIMS, name=concept, job=None)
        show(EACH_STRONGEST)
    else:
        say_why_empty(FOR_A_CONCEPT.empty, FOR_A_CONCEPT.stages)


def _show_screen_of_test(reader: Reader, name: str) -> None:
    if len(query(FOR_A_TEST.sql, reader, test=name)):
        show(FOR_A_TEST, reader, test=name)
        show_graded(SCREEN_CLAIMS, name=name, job=reader.job)


ASSOCIATION_ON_CONCEPTS = Addition(
    concept_slots.CONCEPT_SECTIONS,
    lambda: Section("Reading against cause", _show_association, 20, _has_screen),
)
STRONGEST_ON_CONCEPTS = Addition(
    concept_slots.CONCEPT_SECTIONS,
    lambda: Section("Strongest features", _show_screens_of_concepts, 30, _has_screen),
)
ON_TESTS = Addition(test_slots.BELOW_A_TEST, _show_screen_of_test)
