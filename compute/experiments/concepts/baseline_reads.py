"""Fitting the baselines that detect concepts without an SAE: the difference of means, and a dense linear probe.

They use the same train/test split, layers and pooling (the maximum over a prompt's tokens) as SAE features do.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from compute.experiments.concepts.summary.probes import logistic
from compute.inputs.prompts import Prompt, held_out
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.experiments.concepts.tables.baselines import DENSE_PROBE, DIFFERENCE_OF_MEANS
from store.tables.schema import Rows

PROBE_TOKENS = 16_384
"""The dense probe is fitted on at most about this many tokens, with the same limit for each prompt."""


def _unmasked(
    context: UnitContext, prompts: Sequence[Prompt], layer: int, written: bool = False
) -> Iterator[np.ndarray]:
    """Yield each prompt's activations [tokens, d_model] where the layer's SAE reads, without the masked tokens.

    With `written`, they are taken where it writes, which differs only for a transcoder.
    """
    for readings in context.readings([context.prepared.prompts[prompt] for prompt in prompts], [layer]):
        reading = readings[layer]
        yield (reading.output if written else reading.residual)[~reading.masked].cpu().double().numpy()


def _differences(concept_of_each: Sequence[str], totals: Iterable[tuple[np.ndarray, int]]) -> np.ndarray:
    """Compute each concept's mean activation minus the mean over all other concepts: [concepts, d_model].

    `totals` gives for each prompt the sum of its tokens' activations, and its number of tokens.
    """
    concepts = sorted(set(concept_of_each))
    by_concept: dict[str, Any] = dict.fromkeys(concepts, 0.0)
    counts = np.zeros((len(concepts), 1))
    for concept, (total, count) in zip(concept_of_each, totals, strict=True):
        by_concept[concept] += total
        counts[concepts.index(concept)] += count
    sums = np.stack(list(by_concept.values()))
    return sums / counts - (sums.sum(0) - sums) / (counts.sum() - counts)


def fit_on_tokens(
    concept_of_each: Sequence[str], residuals: Iterable[np.ndarray], seed: int
) -> tuple[np.ndarray, Pipeline]:
    """Fit both baselines on token activations, with each token labelled by its prompt's concept.

    It returns the differences of means [concepts, d_model] and the logistic-regression probe.
    """
    draw, totals, tokens, labels = np.random.default_rng(seed), [], [], []
    for concept, h in zip(concept_of_each, residuals, strict=True):
        totals.append((h.sum(0), len(h)))
        tokens.append(h[draw.permutation(len(h))[: max(1, PROBE_TOKENS // len(concept_of_each))]])
        labels += [concept] * len(tokens[-1])
    probe = make_pipeline(StandardScaler(), logistic()).fit(np.concatenate(tokens), labels)
    return _differences(concept_of_each, totals), probe


def _run(context: UnitContext, train: Sequence[Prompt], test: Sequence[Prompt], layer: int) -> Rows:
    """Fit one layer's baselines on the training prompts, and score the held-out prompts with them.

    The scores come from the activations that the SAE reads. The stored direction, for ablation, is where the SAE
    writes.
    """
    concepts = [prompt.concept for prompt in train]
    differences, probe = fit_on_tokens(concepts, _unmasked(context, train, layer), context.study.seed)
    written = differences
    if context.placement(layer).transcodes:
        written = _differences(concepts, ((h.sum(0), len(h)) for h in _unmasked(context, train, layer, True)))
    reads: list[dict[str, Any]] = []
    for prompt, h in zip(test, _unmasked(context, test, layer), strict=True):
        if not len(h):  # every token is a sink
            continue
        logits = probe.decision_function(h)
        logits = np.c_[np.zeros(len(h)), logits] if logits.ndim == 1 else logits  # two concepts give log odds
        logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        for method, scores in {DIFFERENCE_OF_MEANS: h @ differences.T, DENSE_PROBE: logprobs}.items():
            reads += [
                {"method": method, "layer": layer, "concept": concept, "prompt_id": prompt.id, "score": score}
                for concept, score in zip(probe.classes_, scores.max(0), strict=True)
            ]
    directions = [
        {"layer": layer, "concept": concept, "difference": difference}
        for concept, difference in zip(probe.classes_, written.astype(np.float32), strict=True)
    ]
    return {"baseline_directions": directions, "baseline_reads": reads}


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    test_ids = held_out(list(prepared.prompts), prepared.study.seed)
    train = [prompt for prompt in prepared.prompts if prompt.id not in test_ids]
    test = [prompt for prompt in prepared.prompts if prompt.id in test_ids]
    return [
        PlannedUnit(
            (layer, prepared.study.model.mask_sinks, prepared.study.seed, file.placement),
            partial(_run, train=train, test=test, layer=layer),
            len(prepared.prompts),
        )
        for layer, file in prepared.dictionaries.items()
    ]


BASELINE_READS = Stage(
    name="baseline_reads",
    summary="Fit the difference of means and a dense probe on tokens",
    version=1,
    needs=("prompts",),
    plan=_plan,
    priority=30,
)
