"""Testing causally whether the model uses each concept's selected SAE feature, on the tasks of that concept.

As a baseline, the concept's difference-of-means direction is tested in the same way.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import normalize

from compute.claims.claim import Claim
from compute.claims.measuring import shared_inputs
from compute.claims.subjects import Direction, Features
from compute.running.by_task import by_concept
from compute.running.claim_units import PlannedClaim, claim_units
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import read_reference
from store.disk.methods import CLAIM_VERSION
from store.experiments.concepts.tables.baselines import DIFFERENCE_OF_MEANS
from store.grading.rules import controls_for
from store.jobs.task_request import features_in_words

Subjects = Callable[[UnitContext, str, int, int], dict[str, Any]]
"""This kind of function says what a concept's claim edits.

It takes the context, the concept, and the layer and index of the concept's selected feature, and returns the `Claim`
fields that describe the edited subject.
"""


def _selected_feature(context: UnitContext, _: str, layer: int, feature: int) -> dict[str, Any]:
    placed = [(layer, feature)]
    return {"subject": Features(context, placed), "subject_in_words": features_in_words(placed)}


def _difference_of_means(context: UnitContext, concept: str, layer: int, _: int) -> dict[str, Any]:
    """Make a concept's difference-of-means direction the subject of a claim, at the place where
    its selected feature writes.
    """
    sql = "SELECT difference FROM baseline_directions WHERE concept = ? AND layer = ?"
    [(difference,)] = context.reader.query(sql, [concept, layer]).rows()
    return {
        "subject": Direction(
            context, {context.placement(layer).writes: normalize(torch.tensor(difference), dim=0)}
        ),
        "subject_in_words": f"the difference of means for {concept} at layer {layer}",
        "label": DIFFERENCE_OF_MEANS,
    }


def _plan(source: str, subjects: Subjects, prepared: PreparedStudy) -> list[PlannedUnit]:
    if not (prepared.cases and (causal := prepared.study.causal)):
        return []
    cases_of = by_concept(prepared.cases)
    n_controls, shared = controls_for(len(cases_of), causal.controls), shared_inputs(prepared)

    def claim_of(concept: str, context: UnitContext) -> Claim | None:
        """Build a concept's claim, or return None if no feature fires in enough of its prompts to be selected."""
        sql = "SELECT layer, feature FROM selected_features WHERE concept = ?"
        for layer, feature in context.reader.query(sql, [concept]).rows():
            return Claim(
                source=source,
                family=f"{source}s",
                name=concept,
                cases=cases_of[concept],
                reference=read_reference(prepared, None, cases_of[concept]),
                controls=n_controls,
                stop_early=causal.stop_early,
                **subjects(context, concept, layer, feature),
            )
        return None

    claims = [
        PlannedClaim(
            partial(claim_of, concept), ([case.key for case in cases], prepared.sae_key, shared), len(cases)
        )
        for concept, cases in cases_of.items()
    ]
    return claim_units(claims, n_controls=n_controls, stop_early=causal.stop_early)


CONCEPTS = Stage(
    name="concepts",
    summary="Test each concept's selected feature on its tasks",
    version=CLAIM_VERSION,
    needs=("selection",),
    reads=("selected_features",),
    plan=partial(_plan, "concept", _selected_feature),
    priority=20,
)
BASELINES = Stage(
    name="baselines",
    summary="Test each concept's difference of means on its tasks",
    version=CLAIM_VERSION,
    needs=("selection", "baseline_reads"),
    reads=("selected_features",),
    plan=partial(_plan, "baseline", _difference_of_means),
    priority=30,
)
