"""Estimating the effect of cutting each edge alone, for all edges at once, by edge attribution patching.

An edge's estimate is (its writer's output on the counterfactual − its output on the prompt) · the metric's gradient at
its reader's input, summed over the prompt's tokens. The gradient is the mean over passes whose embeddings lie k/steps
of the way to the counterfactual's, for k = 0 … steps − 1 (EAP-IG: Hanna, Pezzelle and Belinkov, 2024).

The model runs with its ordinary, shared residual stream. Each head's own gradient is worked out afterwards, from the
gradient at its projection's result, and one matrix product for each projection then gives all its edges.
On the engine's fast path the prompts are packed, and only their tokens from the first difference on are run.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compute.model.capture import Values, padded
from compute.model.edges.cutting import outputs_of, weights_of
from compute.model.edges.graph import EdgeGraph, Readers
from compute.model.engine import Engine
from compute.model.language_model import LanguageModel
from compute.model.layout import Layout
from compute.model.memory import retry_halving
from compute.model.metrics import Metric
from compute.model.mixers import Packing, run_packed
from compute.model.places import Place, module_at, tap
from compute.model.products import linear, quick_linears
from compute.model.quantised import check_differentiable
from compute.model.saved_passes import saved_passes
from compute.model.source import Ids

_EMBEDDINGS = Place(-1)
_PREFIX_SHARE = 0.25
"""A token before the first difference needs no gradient, and takes about this share of the memory of one that does."""


class ScoredPair(NamedTuple):
    """A prompt, a different one with as many tokens, and the metric that scores the first."""

    prompt: Ids
    counterfactual: Ids
    metric: Metric

    @property
    def first_difference(self) -> int:
        return next(
            p for p, (a, b) in enumerate(zip(self.prompt, self.counterfactual, strict=True)) if a != b
        )


def summed_estimates(engine: Engine, graph: EdgeGraph, pairs: Sequence[ScoredPair], steps: int) -> Tensor:
    """Return each edge's estimated effect, summed over these pairs: fp32 [n_edges] on the CPU.

    Memory holds one batch of pairs at a time.
    """
    lm, saved = engine.lm, saved_passes()
    check_differentiable(lm.source)

    def in_passes(tokens: int) -> Tensor:
        total = torch.zeros(graph.n_edges, device=lm.device)
        for batch in _batches(pairs, tokens, engine.fast):
            name = saved.name(
                "edges", [(a, b, metric.targets) for a, b, metric in batch], steps, is_edited=True
            )
            total += lm.send(saved.once(name, partial(_Batch(engine, graph, batch).estimates, steps))["sums"])
        return total

    planned = max(1, lm.gradient_tokens())
    total, held = retry_halving(in_passes, planned)
    if held < planned:  # memory ran out, so the next call begins with the size that held
        lm.most_gradient_tokens = held
    return total.cpu()


def _batches(pairs: Sequence[ScoredPair], tokens: int, skips_prefix: bool) -> Iterator[list[ScoredPair]]:
    """Group pairs of like size, so that each group's passes take the memory of at most this many tokens' gradients."""

    def size(pair: ScoredPair) -> float:
        length = len(pair.prompt) + max(map(len, pair.metric.continuations()))
        return max(length - pair.first_difference, length * _PREFIX_SHARE) if skips_prefix else length

    batch, n_rows = list[ScoredPair](), 0
    for pair in sorted(pairs, key=size):
        own_rows = len(pair.metric.continuations())
        if batch and (n_rows + own_rows) * size(pair) > tokens:
            yield batch
            batch, n_rows = [], 0
        batch.append(pair)
        n_rows += own_rows
    yield batch


class _Pass(NamedTuple):
    """A way to run some sequences, whose tokens are counted as one list."""

    run: Callable[[], Tensor]
    """A function that makes the forward pass, and gives the final norm's output [tokens, d_model]."""
    zeros: np.ndarray
    """For each sequence, the index that its position 0 has in that list, or would have if it were run."""

    def indices(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the indices of each sequence's tokens from its start to its end."""
        return np.concatenate(list(map(np.arange, self.zeros + starts, self.zeros + ends)))


def _plain_pass(lm: LanguageModel, sequences: Sequence[Ids]) -> _Pass:
    inputs, width = padded(lm, sequences), max(map(len, sequences))
    return _Pass(
        lambda: lm.backbone(**inputs).last_hidden_state.flatten(0, 1), width * np.arange(len(sequences))
    )


def _packed_passes(
    lm: LanguageModel, counterfactuals: Sequence[Ids], prompts: Sequence[Ids], starts: np.ndarray
) -> tuple[_Pass, _Pass]:
    """Plan a pass of the whole counterfactuals, and one of the prompts from `starts` on. The second takes the earlier
    tokens' keys and values from the first, which must therefore run before it.
    """
    ends = np.array([len(ids) for ids in prompts])
    origins = np.cumsum(ends) - ends
    whole = Packing(Layout(origins, np.zeros_like(ends), ends), {}, set(lm.blocks.modules()))
    rest = Packing(Layout(origins, starts, ends), whole.clean_inputs)
    other_ids, ids = np.concatenate(counterfactuals), np.concatenate(prompts)[rest.layout.in_clean_pass]
    return (
        _Pass(partial(run_packed, lm, whole, input_ids=lm.send(other_ids)[None]), origins),
        _Pass(partial(run_packed, lm, rest, input_ids=lm.send(ids)[None]), rest.layout.offsets - starts),
    )


class _Batch:
    """Pairs that share their forward passes. Each pair has one sequence for each continuation that its metric needs.

    Edges are cut at each prompt's tokens from its first difference on, since no writer differs before that.
    """

    def __init__(self, engine: Engine, graph: EdgeGraph, pairs: Sequence[ScoredPair]) -> None:
        self._lm, self._graph, self._pairs = (lm := engine.lm), graph, pairs
        rows = [(pair, rest) for pair in pairs for rest in pair.metric.continuations()]
        prompts = [pair.prompt + rest for pair, rest in rows]
        others = [pair.counterfactual + rest for pair, rest in rows]
        starts, ends, n_more = np.array(
            [(pair.first_difference, len(pair.prompt), len(rest)) for pair, rest in rows]
        ).T
        self._counterfactuals, self._prompts = (
            _packed_passes(lm, others, prompts, starts)
            if engine.fast
            else (_plain_pass(lm, others), _plain_pass(lm, prompts))
        )
        self._cut = lm.send(self._prompts.indices(starts, ends))
        self._cut_in_counterfactuals = lm.send(self._counterfactuals.indices(starts, ends))
        self._scored, self._n_scored = (
            lm.send(self._prompts.indices(ends - 1, ends + n_more)),
            (1 + n_more).tolist(),
        )
        self._clean_logits: list[Tensor] = []

    def estimates(self, steps: int) -> dict[str, Tensor]:
        """Return the sum over the pairs of each edge's estimate, [n_edges], as the entry `sums`."""
        lm, graph = self._lm, self._graph
        written = [writers.place for writers in graph.writers]
        with torch.no_grad(), quick_linears(lm), _watching(lm, written) as values:
            self._counterfactuals.run()
            other = {place: _at(values.pop(place), self._cut_in_counterfactuals) for place in written}
        clean, gradients = self._gradients(written, None)
        differences = torch.cat(
            [
                outputs_of(lm, each, other[each.place] - clean[each.place]).to(lm.device)
                for each in graph.writers
            ]
        )
        sums = torch.zeros(graph.n_edges, device=lm.device)
        for step in range(steps):
            if step:
                gradients = self._gradients([], differences[0] * (step / steps))[1]
            for readers, gradient in gradients:
                sums[readers.edges] += linear(
                    gradient.flatten(1), differences[: readers.n_writers].flatten(1)
                ).flatten()
        return {"sums": sums / steps}

    @torch.enable_grad()
    def _gradients(
        self, places: Sequence[Place], shift: Tensor | None
    ) -> tuple[Values, Iterator[tuple[Readers, Tensor]]]:
        """Run the prompts forwards and backwards, with any `shift` [cut tokens, d_model] added to their embeddings.

        Return their activations [cut tokens, width] at these places and, one group at a time, the gradient at each
        reader's input: [readers, cut tokens, d_model].
        """
        lm, groups = self._lm, self._graph.readers

        def start(embeddings: Tensor) -> Tensor:
            flat = embeddings.flatten(0, 1)
            shifted = flat if shift is None else flat.index_add(0, self._cut, shift.to(flat.dtype))
            return shifted.view_as(embeddings).detach().requires_grad_()

        read = [place for each in groups for place in (each.stream, each.place)]
        with tap(lm, _EMBEDDINGS, start), _watching(lm, [*places, *read]) as values:
            normed = self._prompts.run()
        score = self._summed_score(lm.logits(normed.index_select(0, self._scored.to(normed.device))))
        at_places = torch.autograd.grad(score, [values[each.place] for each in groups])
        at_cuts = partial(_at, tokens=self._cut)
        return {place: at_cuts(values[place]) for place in places}, (
            (each, self._at_inputs(each, at_cuts(values[each.stream]), at_cuts(gradient)))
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


@contextmanager
def _watching(lm: LanguageModel, places: Sequence[Place]) -> Iterator[Values]:
    """Yield a dictionary that a forward pass within the block fills with its activations at these places."""
    values: Values = {}

    def keep(place: Place, value: Tensor) -> Tensor:
        # A view is a node of its own, whose gradient leaves out what passes by along the residual stream.
        values[place] = value.view_as(value)
        return values[place]

    with ExitStack() as hooks:
        for place in dict.fromkeys(places):
            hooks.enter_context(tap(lm, place, partial(keep, place)))
        yield values


def _at(value: Tensor, tokens: Tensor) -> Tensor:
    """Pick some of a pass's tokens: [sequences, tokens, width] -> fp32 [picked, width]."""
    return value.detach().flatten(0, 1).index_select(0, tokens.to(value.device)).float()
