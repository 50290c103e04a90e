"""Planning a user's test: turning the request into one claim, and cutting that claim's measurement into units."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from compute.claims.claim import Claim
from compute.claims.edges import Edges
from compute.claims.measuring import shared_inputs
from compute.claims.subjects import Direction, Features, Heads, KeptHeads, Neurons, Subject, Subspace
from compute.experiments.concepts.selected import selected_feature
from compute.experiments.tests.inputs import PreparedHypothesis, prepare_hypothesis
from compute.lens.directions import token_direction
from compute.model.chat import template_rows
from compute.model.places import Place
from compute.running import given_directions, input_warnings
from compute.running.claim_units import PlannedClaim, claim_units
from compute.running.metric_units import metric_units
from compute.running.stages import PlannedUnit
from compute.running.task_experiment import TaskExperiment
from compute.study.cases import Case
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.disk.methods import LENS_FIT_VERSION
from store.experiments.tests.request import UNNAMED_FAMILY, Hypothesis
from store.hashing import stable_hash
from store.jobs.task_request import features_in_words
from store.tables.lenses import LOGIT_LENS
from store.tables.schema import Rows


def subject_of(context: UnitContext, test: PreparedHypothesis) -> Subject:
    """Build what a test edits, unless it is edges: heads, neurons, a direction, a subspace, or features."""
    request, mode = test.request, test.mode
    [coefficient] = request.coefficients or [None]
    if request.heads:
        return (KeptHeads if request.keep else Heads)(context, request.listed_heads, mode=mode)
    if request.neurons:
        return Neurons(context, request.neurons, mode=mode, coefficient=coefficient)
    if (vectors := _vectors(context, test)) is not None:
        places = [Place(layer, request.site) for layer in request.layers]
        unit_vectors = dict(zip(places, torch.from_numpy(vectors), strict=True))
        kind = Direction if vectors.ndim == 2 else Subspace
        return kind(context, unit_vectors, mode=mode, coefficient=coefficient)
    layer_features = request.placed_features or selected_feature(context, str(request.concept))
    return Features(context, layer_features, mode=mode, coefficient=coefficient)


def _vectors(context: UnitContext, test: PreparedHypothesis) -> np.ndarray | None:
    """Return the unit vectors [layers, d_model] or the bases [layers, rank, d_model] that a test edits, if any."""
    layers = test.request.layers
    if test.token:
        lens = context.lens_named(test.token.lens)
        return torch.stack(
            [token_direction(context.lm, lens, layer, test.token.id) for layer in layers]
        ).numpy()
    if test.fit:
        bases = test.fit.results(context).bases
        vectors = np.stack([bases[layer] for layer in layers])
        return vectors[:, 0] if test.fit.outline.rank == 1 else vectors
    return test.direction


def claim_of(context: UnitContext, test: PreparedHypothesis) -> Claim:
    """Build the claim that a test makes, with the reference text's means filled in if it is a mean ablation."""
    request = test.request
    subject = (
        Edges(context, test.edges, request.keep)
        if test.edges
        else subject_of(context, test).with_means(test.reference.passages)
    )
    return Claim(
        source="test",
        family=request.family or UNNAMED_FAMILY,
        name=request.label,
        subject=subject,
        subject_in_words=features_in_words(list(subject.layer_features))
        if isinstance(subject, Features)
        else test.subject_in_words,
        cases=test.cases,
        reference=test.reference,
        controls=test.controls,
        stop_early=request.stop_early,
        positions=request.positions,
        min_effect=request.smallest_effect,
    )


def inputs_hash(prepared: PreparedStudy, test: PreparedHypothesis) -> str:
    """Hash all that a test's rows depend on, apart from the model and earlier stages."""
    request = test.request
    left_out = {
        *request.files,
        "columns",
        "screen",
        "metric",
        "keep",
        "rank",
        "neurons",
        "edges",
        "token",
        "lens",
    }
    left_out |= {name for name in ("over", "family") if getattr(request, name) is None}
    return stable_hash(
        request.label,
        request.subject,
        request.model_dump(mode="json", exclude=left_out) | {"min_effect": request.smallest_effect},
        _subject_key(test),
        prepared.sae_key if request.features or request.concept else None,
        [case.whole_key for case in test.cases],
        test.reference,
        shared_inputs(prepared),
    )


def stages_needed(test: PreparedHypothesis) -> tuple[str, ...]:
    """Return the stages whose rows are read to build a test's subject."""
    if test.token:
        return ("lenses",) if test.token.lens != LOGIT_LENS else ()
    return ("selection",) if test.request.concept else test.fit.needs if test.fit else ()


def with_notes(
    prepared: PreparedStudy,
    test: PreparedHypothesis,
    members: Sequence[PreparedHypothesis],
    make_claim: Callable[[UnitContext, PreparedHypothesis], Claim],
    measuring: list[PlannedUnit],
) -> list[PlannedUnit]:
    """Add to the units that measure a test those that store its metric, fit, direction, warnings and template tokens.

    `members` has the test itself or, for a sweep, the test of each member.
    """
    request = test.request
    return [
        *metric_units("test", request.label, request.metric, test.cases, needs_gradient=False),
        *measuring,
        *_fit_units(test, members, make_claim, inputs_hash(prepared, test)),
        *_direction_units(test, members, make_claim, inputs_hash(prepared, test)),
        *input_warnings.units(prepared, "test", request.label, test.cases, test.unused_columns),
        *_template_units("sweep" if request.over else "test", request.label, test.cases),
    ]


def _units(prepared: PreparedStudy, test: PreparedHypothesis) -> list[PlannedUnit]:
    """Plan the units of a test. A sweep has none here, since it has stages of its own."""
    if test.request.over:
        return []
    measuring = claim_units(
        [PlannedClaim(partial(claim_of, test=test), inputs_hash(prepared, test), len(test.cases))],
        n_controls=test.controls,
        stop_early=test.request.stop_early,
        needs=stages_needed(test),
    )
    return with_notes(prepared, test, [test], claim_of, measuring)


def _subject_key(test: PreparedHypothesis) -> object:
    """Return what a unit's name needs of a subject besides its words: its vectors, token, fit, neurons or edges."""
    if test.token:
        return test.token, LENS_FIT_VERSION
    if test.fit:
        finished = test.fit.finished
        return test.fit.outline.id, finished and [
            finished.bases[layer].tolist() for layer in test.request.layers
        ]
    return test.edges or test.request.neurons if test.direction is None else test.direction.tolist()


def _fit_units(
    test: PreparedHypothesis,
    members: Sequence[PreparedHypothesis],
    make_claim: Callable[[UnitContext, PreparedHypothesis], Claim],
    inputs: str,
) -> list[PlannedUnit]:
    """Plan the unit that stores the held-out scores of a test's fit, and which tasks are left out because of it."""
    if not (fit := test.fit):
        return []
    request, texts = test.request, [test.seen_warning] if test.seen_warning else []

    def rows(context: UnitContext) -> Rows:
        layers_by_claim = {make_claim(context, member).id: member.request.layers for member in members}
        scores = {
            "test_fits": [row for each in layers_by_claim.items() for row in fit.score_rows(context, *each)]
        }
        warnings = [{"source": "test", "name": request.label, "warning": text} for text in texts]
        return scores | ({"input_warnings": warnings} if warnings else {})

    return [PlannedUnit((inputs, "fit", texts), rows, needs=fit.needs)]


def _direction_units(
    test: PreparedHypothesis,
    members: Sequence[PreparedHypothesis],
    make_claim: Callable[[UnitContext, PreparedHypothesis], Claim],
    inputs: str,
) -> list[PlannedUnit]:
    """Plan the unit that stores a direction that came from a file or from Python. A study's fit is stored already."""
    if test.direction is None and not (test.fit and test.fit.finished):
        return []

    def rows(context: UnitContext) -> Rows:
        return given_directions.rows(
            (make_claim(context, member).id, member.request.layers, _vectors(context, member))
            for member in members
        )

    return [PlannedUnit((inputs, "direction"), rows)]


def _template_units(source: str, name: str, cases: Sequence[Case]) -> list[PlannedUnit]:
    """Plan the unit that stores which tokens of each task belong to the chat template. Without a
    template there is none.
    """
    rows = template_rows(source, ((f"{name}/{case.task}", case.ids) for case in cases))
    return [PlannedUnit(rows, lambda _: rows)] if rows else []


def describe(prepared: PreparedStudy, test: PreparedHypothesis) -> Iterator[str]:
    """Yield the lines that `twinlens check` prints for one test: its edit, and each task's tokens and answers."""
    request, spelled = test.request, prepared.source.spelled_out
    swept = f", swept over {request.over}" if request.over else ""
    yield (
        f"Test {request.label}: {test.mode} {test.subject_in_words}{swept}, with {test.controls} controls for each null"
    )
    if test.seen_warning:
        yield f"  {test.seen_warning}"
    for case in test.cases:
        other = f"  |  {spelled(case.other_ids)}" if test.mode == "interchange" else ""
        answers = case.scored_in_words(spelled)
        yield f"  {case.task}: {spelled(case.ids)}{other}  ->  {answers}"


MAY_NEED = ("selection", "fits", "fit_scores", "lenses")
"""The stages that `stages_needed` can name."""
TESTS = TaskExperiment(Hypothesis, prepare_hypothesis)
STAGE = TESTS.stage(
    _units,
    lambda prepared, test: () if test.request.over else describe(prepared, test),
    name="tests",
    summary="Make each test's edit on its tasks, beside controls",
    may_need=MAY_NEED,
    reads=Hypothesis.reads,
    priority=5,
)
