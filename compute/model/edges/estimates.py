"""Estimating the effect of cutting each edge alone, for all edges at once, by edge attribution patching.

An edge's estimate is (its writer's output on the counterfactual − its output on the prompt) · the metric's gradient at
its reader's input, summed over the prompt's tokens. The gradient is the mean over passes whose embeddings lie k/steps
of the way to the counterfactual's, for k = 0 … steps − 1 (EAP-IG: Hanna, Pezzelle and Belinkov, 2024).

The model runs with its ordinary, shared residual stream. Each head's own gradient is worked out afterwards, from the
gradient at its projection's result, and one matrix product for each projection then gives all its edges.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from compute.model.capture import Values, padded
from compute.model.edges.cutting import outputs_of, weights_of
from compute.model.edges.graph import EdgeGraph, Readers
from compute.model.language_model import LanguageModel
from compute.model.memory import retry_halving
from compute.model.metrics import Metric
from compute.model.places import Place, module_at, tap
from compute.model.products import quick_linears
from compute.model.quantised import check_differentiable
from compute.model.saved_passes import saved_passes
from compute.model.source import Ids

_EMBEDDINGS = Place(-1)


class ScoredPair(NamedTuple):
    """A prompt, a different one with as many tokens, and the metric that scores the first."""

    prompt: Ids
    counterfactual: Ids
    metric: Metric


def summed_estimates(lm: LanguageModel, graph: EdgeGraph, pairs: Sequence[ScoredPair], steps: int) -> Tensor:
    """Return each edge's estimated effect, summed over these pairs: fp32 [n_edges] on the CPU.

    Memory holds one batch of pairs at a time.
    """
    check_differentiable(lm.source)
    saved = saved_passes()

    def in_passes(tokens: int) -> Tensor:
        total = torch.zeros(graph.n_edges, device=lm.device)
        for batch in _batches(pairs, tokens):
            name = saved.name(
                "edges", [(a, b, metric.targets) for a, b, metric in batch], steps, is_edited=True
            )
            total += lm.send(saved.once(name, partial(_Batch(lm, graph, batch).estimates, steps))["sums"])
        return total

    planned = max(1, lm.gradient_tokens())
    total, held = retry_halving(in_passes, planned)
    if held < planned:  # memory ran out, so the next call begins with the size that held
        lm.most_gradient_tokens = held
    return total.cpu()


def _batches(pairs: Sequence[ScoredPair], tokens: int) -> Iterator[list[ScoredPair]]:
    """Group pairs of like length, so that each group's padded sequences have at most this many tokens."""
    batch: list[ScoredPair] = []
    n_rows = width = 0
    for pair in sorted(pairs, key=lambda pair: len(pair.prompt)):
        lengths = [len(pair.prompt + rest) for rest in pair.metric.continuations()]
        if batch and (n_rows + len(lengths)) * max(width, *lengths) > tokens:
            yield batch
            batch, n_rows, width = [], 0, 0
        batch.append(pair)
        n_rows, width = n_rows + len(lengths), max(width, *lengths)
    yield batch


class _Batch:
    """Pairs that share their forward passes. Each pair has one sequence for each continuation that its metric needs."""

    def __init__(self, lm: LanguageModel, graph: EdgeGraph, pairs: Sequence[ScoredPair]) -> None:
        self._lm, self._graph, self._pairs = lm, graph, pairs
        rows = [(pair, rest) for pair in pairs for rest in pair.metric.continuations()]
        self._prompts = [pair.prompt + rest for pair, rest in rows]
        self._counterfactuals = [pair.counterfactual + rest for pair, rest in rows]
        width = max(map(len, self._prompts))
        cut, scored = list[int](), list[int]()
        for row, (pair, rest) in enumerate(rows):
            first = next(p for p, (a, b) in enumerate(zip(*pair[:2], strict=True)) if a != b)
            start, end = row * width, row * width + len(pair.prompt)
            cut += range(start + first, end)
            scored += range(end - 1, end + len(rest))
        self._cut, self._scored = lm.send(torch.tensor(cut)), lm.send(torch.tensor(scored))
        self._n_scored = [1 + len(rest) for _, rest in rows]
        self._clean_logits: list[Tensor] = []

    def estimates(self, steps: int) -> dict[str, Tensor]:
        """Return the sum over the pairs of each edge's estimate, [n_edges], as the entry `sums`."""
        lm, graph = self._lm, self._graph
        written = [writers.place for writers in graph.writers]
        with torch.no_grad(), quick_linears(lm):
            other = self._run(self._counterfactuals, written)[0]
        sums = torch.zeros(graph.n_edges, device=lm.device)
        clean, gradients = self._gradients(written, None)
        differences = torch.cat(
            [
                outputs_of(lm, each, self._at_cuts(other[each.place]) - self._at_cuts(clean[each.place])).to(
                    lm.device
                )
                for each in graph.writers
            ]
        ).flatten(1)
        for step in range(steps):
            if step:
                gradients = self._gradients([], clean[_EMBEDDINGS].lerp(other[_EMBEDDINGS], step / steps))[1]
            for readers, gradient in gradients:
                sums[readers.edges] += (gradient.flatten(1) @ differences[: readers.n_writers].T).flatten()
        return {"sums": sums / steps}

    def _run(
        self, sequences: Sequence[Ids], places: Sequence[Place], embeddings: Tensor | None = None
    ) -> tuple[Values, Tensor]:
        """Run the sequences, from other embeddings if given. Return their activations [rows, tokens, width] at these
        places, and the final norm's output.
        """
        values: Values = {}

        def keep(place: Place, value: Tensor) -> Tensor:
            # A view is a node of its own, whose gradient leaves out what passes by along the residual stream.
            values[place] = value.view_as(value)
            return values[place]

        def start(value: Tensor) -> Tensor:
            return (
                (value if embeddings is None else embeddings).detach().requires_grad_(torch.is_grad_enabled())
            )

        with ExitStack() as hooks:
            hooks.enter_context(tap(self._lm, _EMBEDDINGS, start))
            for place in dict.fromkeys(places):
                hooks.enter_context(tap(self._lm, place, partial(keep, place)))
            return values, self._lm.backbone(**padded(self._lm, sequences)).last_hidden_state

    @torch.enable_grad()
    def _gradients(
        self, places: Sequence[Place], embeddings: Tensor | None
    ) -> tuple[Values, Iterator[tuple[Readers, Tensor]]]:
        """Run the prompts forwards and backwards. Return their activations at these places and, one group at a time,
        the gradient at each reader's input: [readers, cut tokens, d_model].
        """
        groups = self._graph.readers
        read = [place for each in groups for place in (each.stream, each.place)]
        values, normed = self._run(self._prompts, [*places, *read], embeddings)
        score = self._summed_score(self._lm.logits(normed.flatten(0, 1)[self._scored.to(normed.device)]))
        at_places = torch.autograd.grad(score, [values[each.place] for each in groups])
        values = {place: value.detach() for place, value in values.items()}
        return {place: values[place] for place in places}, (
            (each, self._at_inputs(each, self._at_cuts(values[each.stream]), self._at_cuts(gradient)))
            for each, gradient in zip(groups, at_places, strict=True)
        )

    def _summed_score(self, logits: Tensor) -> Tensor:
        """Sum the pairs' scores, from the logits [scored tokens, vocab] of all sequences."""
        by_row, scores = logits.split(self._n_scored), []
        # The first pass is the unedited one, which a metric may compare with.
        self._clean_logits = self._clean_logits or [each[0].detach() for each in by_row]
        rows = zip(by_row, self._clean_logits, strict=True)
        for _, _, metric in self._pairs:
            measured: dict[int, Tensor] = {}
            for targets, (of_row, clean) in zip(metric.continuations().values(), rows, strict=False):
                measured.update(
                    zip(targets, metric.measure(self._lm, of_row[None], targets, clean), strict=True)
                )
            scores.append(metric.combine(torch.stack([measured[index] for index in sorted(measured)])))
        return torch.cat(scores).sum()

    def _at_cuts(self, value: Tensor) -> Tensor:
        """Pick the prompts' tokens from each pair's first difference on: [rows, tokens, width] -> fp32 [cut, width]."""
        return value.flatten(0, 1)[self._cut.to(value.device)].float()

    @torch.enable_grad()
    def _at_inputs(self, readers: Readers, stream: Tensor, gradient: Tensor) -> Tensor:
        """Take a gradient [tokens, width] at some readers' place back to the input of each, through its norm."""
        lm = self._lm
        if readers.place == readers.stream:
            return gradient[None].to(lm.device)
        weights = weights_of(lm, readers)
        after_norm = gradient.to(weights).unflatten(1, (len(weights), -1)).transpose(0, 1) @ weights.mT
        copies = stream.to(weights).repeat(len(weights), 1, 1).requires_grad_()
        [before_norm] = torch.autograd.grad(module_at(lm, readers.stream)(copies), copies, after_norm)
        return before_norm.to(lm.device, torch.float32)
