"""Reading a `[[test]]` section's files, and checking them against the model. No weights are loaded."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compute.claims.edges import n_other_circuits
from compute.claims.keeping import n_other_sets
from compute.claims.positions import check_positions
from compute.experiments.tests.from_fit import SourceFit, fit_of, without_seen_prompts
from compute.inputs.columns import TEST_FIELDS
from compute.inputs.tasks import UserTask
from compute.model.edges.graph import EdgeGraph
from compute.model.language_model import LanguageModel
from compute.model.places import Place, all_heads, module_at, width_at
from compute.study.cases import Case
from compute.study.checks import check_concept, check_features
from compute.study.directions import read_direction, read_subspace
from compute.study.lens_choice import choose_lens, layers_of_lens, lens_or_default, one_token
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import Reference, read_cases, read_reference
from store.errors import TwinLensError
from store.experiments.tests.request import Hypothesis
from store.findings.words import counted
from store.grading.rules import WINNERS, Mode, controls_for, controls_needed, prompt_group
from store.tables.lenses import LOGIT_LENS

log = logging.getLogger(__name__)


class LensToken(NamedTuple):
    """A token whose direction under a lens is a test's subject."""

    id: int
    lens: str


@dataclass(frozen=True, eq=False)
class PreparedHypothesis:
    """A user's test with its tasks tokenised, its direction file read, and its mode and number of controls decided."""

    request: Hypothesis
    """The request, with `all` replaced by the heads or layers that it stands for."""
    mode: Mode
    """The mode of the edit. Unless the request names one, it is interchange if tasks have
    counterfactuals, else ablate.
    """
    cases: list[Case]
    direction: np.ndarray | None
    """The user's direction as unit vectors [layers, d_model] or as bases [layers, rank, d_model], in the order of
    the request's layers. It is None for a fit, and for any other subject.
    """
    token: LensToken | None
    edges: tuple[int, ...]
    """The numbers of the edges that are cut or kept, in rising order. There are none for any other subject."""
    fit: SourceFit | None
    seen_warning: str | None
    """The warning that some tasks are left out, because the fit has seen their prompts."""
    controls: int
    reference: Reference
    unused_columns: tuple[str, ...]

    @property
    def subject_in_words(self) -> str:
        if self.token:
            lens = "the logit lens" if self.token.lens == LOGIT_LENS else f"the lens {self.token.lens}"
            return f"the direction of {self.request.token!r} under {lens} at {self.request.place_in_words}"
        return f"{self.fit.in_words} at {self.request.place_in_words}" if self.fit else self.request.subject


def prepare_hypothesis(prepared: PreparedStudy, request: Hypothesis) -> PreparedHypothesis:
    """Read and check a test's files, and decide how many controls it gets.

    Tests of one family are corrected together for multiple comparisons, so more tests need more controls.
    """
    study_tests = prepared.study.requests_of(Hypothesis)
    is_live = not any(request is each for each in study_tests)
    fit = fit_of(prepared, request)
    request = _with_all_listed(prepared, request, fit)
    _check_subject(prepared, request)
    direction = None if fit else _read_direction(prepared, request)
    token = _lens_token(prepared, request)
    if request.mode == "inject" and (rank := fit.outline.rank if fit else request.rank or 1) > 1:
        raise TwinLensError(
            f"A subspace of rank {rank} has no one direction to add. Inject one vector of it, or choose another mode."
        )
    tasks = read_cases(prepared, request, TEST_FIELDS)
    mode, cases = _mode_and_cases(prepared, request, tasks)
    cases, seen_warning = without_seen_prompts(prepared, fit.outline, cases) if fit else (cases, None)
    reference = read_reference(prepared, request.reference, cases)
    if request.over:
        family_size = min(len(getattr(request, request.over)), WINNERS)
    else:
        family_size = (
            1 if is_live else sum(not each.over and each.family == request.family for each in study_tests)
        )
    controls = controls_for(family_size, request.controls)
    if request.keep and request.heads:
        n_heads = len(all_heads(LanguageModel.shell(prepared.source)))
        if len(request.heads) == n_heads:
            raise TwinLensError(f"All {n_heads} heads are kept, so nothing is edited. Keep fewer.")
        controls = min(controls, n_other_sets(n_heads, len(request.heads)))
    edges: tuple[int, ...] = ()
    if request.edges:
        graph = EdgeGraph(LanguageModel.shell(prepared.source))
        edges = _edge_numbers(graph, request)
        controls = n_other_circuits(graph, graph.mask(edges), controls) if request.keep else controls
    if not is_live and controls < (needed := controls_needed(family_size)):
        log.warning(
            "The test %r will be graded untested: with %s, a grade needs %d controls, and it has %d.",
            *(request.label, counted(family_size, "test"), needed, controls),
        )
    unused = next(iter(tasks)).unused
    return PreparedHypothesis(
        request, mode, cases, direction, token, edges, fit, seen_warning, controls, reference, unused
    )


def _with_all_listed(prepared: PreparedStudy, request: Hypothesis, fit: SourceFit | None) -> Hypothesis:
    """Return the request with its heads or layers listed if it says `all`. It keeps its label."""
    if request.heads == "all":
        heads = tuple(all_heads(LanguageModel.shell(prepared.source)))
        return request.model_copy(update={"heads": heads, "name": request.label})
    if request.layer == "all":
        layers = fit.outline.layers if fit else tuple(range(prepared.source.n_layers))
        if request.token:
            layers = tuple(layers_of_lens(prepared, lens_or_default(prepared, request.lens)))
        return request.model_copy(update={"layer": layers, "name": request.label})
    return request


def _lens_token(prepared: PreparedStudy, request: Hypothesis) -> LensToken | None:
    """Find a test's token and check that its lens has each of the layers. Return None if it has another subject."""
    if request.token is None:
        return None
    [lens] = {choose_lens(prepared, request.lens, (layer, layer)) for layer in request.layers}
    return LensToken(one_token(prepared.source, request.token), lens)


def _edge_numbers(graph: EdgeGraph, request: Hypothesis) -> tuple[int, ...]:
    """Return the numbers of a test's edges. Names of heads that share a key or a value can give one edge twice."""
    numbers = tuple(sorted({graph.number(*edge) for edge in request.edges or ()}))
    if request.keep and len(numbers) == graph.n_edges:
        raise TwinLensError(f"All {graph.n_edges:,} edges are kept, so nothing is cut. Keep fewer.")
    return numbers


def _read_direction(prepared: PreparedStudy, request: Hypothesis) -> np.ndarray | None:
    """Read the direction or the subspace in a test's file, or return None if it has another subject."""
    if request.direction is None:
        return None
    d_model, n_layers, rank = prepared.source.d_model, prepared.source.n_layers, request.rank or 1
    if rank >= d_model:
        raise TwinLensError(
            f"rank is {rank}, and the model's width is {d_model}. A subspace has fewer dimensions than that."
        )
    with prepared.opened(request.direction) as path:
        if rank == 1:
            return read_direction(path, request.layers, d_model, n_layers)
        return read_subspace(path, request.layers, rank, d_model, n_layers)


def _check_subject(prepared: PreparedStudy, request: Hypothesis) -> None:
    """Raise an error if the study or the model lacks the features, concept, layers, heads or neurons of a test."""
    source = prepared.source
    if request.features or request.concept or request.screen:
        check_features(
            prepared, request.placed_features, "A screen needs" if request.screen else "Features need"
        )
    if len({prepared.dictionaries[layer].d_model for layer, _ in request.placed_features}) > 1:
        raise TwinLensError(
            "These features' dictionaries write values of different widths, so no control can be one direction in "
            "all. Test those of attention's heads by themselves."
        )
    check_concept(prepared, request.concept)
    places = [Place(layer, request.site) for layer in request.layers]
    places += [Place(block, "head") for block, _ in request.listed_heads]
    places += [Place(block, "neuron") for block, _ in request.neurons or ()]
    for place in places:
        source.check_layer(place.layer)
    if inner_places := [place for place in places if place.site != "resid"]:
        shell = LanguageModel.shell(source)
        for place in inner_places:
            module_at(shell, place)
        for block, head in request.listed_heads:
            if (block, head) not in all_heads(shell):
                raise TwinLensError(
                    f"Layer {block} has no head {head}. Choose from 0 to {source.config.num_attention_heads - 1}."
                )
        for block, index in request.neurons or ():
            if index not in range(n_neurons := width_at(shell, Place(block, "neuron"))):
                raise TwinLensError(f"Layer {block} has no neuron {index}. Choose from 0 to {n_neurons - 1}.")


def _mode_and_cases(
    prepared: PreparedStudy, request: Hypothesis, cases: dict[UserTask, Case]
) -> tuple[Mode, list[Case]]:
    """Decide a test's mode, check its tasks against that mode and its positions, and return the mode with the tasks."""
    for task, case in cases.items():
        if request.positions in ("all", "content", "peak") and not request.edges:
            prepared.encode_for_features(task.prompt, task.where)
        check_positions(request.positions, case.ids, task.prompt, task.where)
    unpaired = [task for task in cases if not task.counterfactual]
    if request.edges and unpaired:
        raise TwinLensError(
            f"{unpaired[0].where} has no counterfactual, and a cut edge takes its writer's output from one. Fill the "
            "column counterfactual."
        )
    mode = request.mode or ("ablate" if len(unpaired) == len(cases) else "interchange")
    if mode != "interchange":
        return mode, [replace(case, counterfactual=None) for case in cases.values()]
    if unpaired:
        raise TwinLensError(
            f"{unpaired[0].where} has no counterfactual, and an interchange needs one for each task. Fill the column "
            'counterfactual, or choose another mode, such as mode = "ablate".'
        )
    return mode, with_mirror_images_as_one(list(cases.values()))


def with_mirror_images_as_one(cases: list[Case]) -> list[Case]:
    """Put a prompt pair and the pair with its two prompts exchanged into one group, since they are
    one piece of evidence.
    """
    pairs = {(case.ids, case.other_ids) for case in cases}
    first = {ids: min(ids, other) for ids, other in sorted(pairs, reverse=True) if (other, ids) in pairs}
    return [replace(case, group=prompt_group(first.get(case.ids, case.ids))) for case in cases]
