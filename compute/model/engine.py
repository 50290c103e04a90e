"""The engine that scores edits. Every causal experiment gives it batches of edits, each with a prompt and a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compute.model import measures, plain
from compute.model.language_model import LanguageModel
from compute.model.measures import Scored, js_divergence
from compute.model.memory import TensorCache
from compute.model.metrics import Metric, in_cached_parts
from compute.model.pass_runner import Measure, PassRunner
from compute.model.passes import Branch
from compute.model.places import Place
from compute.model.saved_passes import saved_passes
from compute.model.source import Ids
from compute.model.writes import Write, footprint

DRIFT_SAMPLE = 4
"""Numerical drift is measured on this many of the sequences that are scored together, spread over their lengths."""


@dataclass(frozen=True)
class Batch:
    """Several variants (rows) of an edit to one prompt, such as its controls, and the metric that scores each."""

    prompt: Ids
    writes: tuple[Write, ...]
    changes: Sequence[bool]
    """For each row, False if it is known to add nothing. Such a row is not run, and its effect is exactly zero."""
    metric: Metric

    @classmethod
    def at_token(
        cls, prompt: Ids, where: int | Place, position: int, deltas: Tensor, metric: Metric
    ) -> "Batch":
        """Build a batch in which row i adds `deltas[i]` to one token's activation, at a place or at
        a layer's output.
        """
        return cls(prompt, (Write.adding(where, position, deltas),), deltas.any(-1).tolist(), metric)

    @classmethod
    def unedited(cls, lm: LanguageModel, prompt: Ids, metric: Metric) -> "Batch":
        """Build a batch with no edited rows, which gives only the prompt's unedited score."""
        return cls.at_token(prompt, lm.n_layers - 1, len(prompt) - 1, torch.zeros(0, lm.d_model), metric)


class Effects(NamedTuple):
    """The scores of one batch of edits under its metric, and how far each edit moves the score."""

    unedited: float
    """The prompt's score without any edit."""
    scores: list[float]
    """The score under each row of the edit."""
    effects: list[float]
    """Each row's score minus that of an unedited row in the same forward pass, since batching
    shifts scores slightly.
    """


class Scores(NamedTuple):
    """Detailed measures of one target under a batch of edits. Each is an array [1 + rows], whose
    entry 0 is unedited.
    """

    logprob: np.ndarray
    """The mean log probability of the target's tokens, teacher-forced, in nats."""
    effect: np.ndarray
    """The target's mean log probability minus that in the unedited row of the same forward pass."""
    first_logprob: np.ndarray
    first_effect: np.ndarray
    first_rank: np.ndarray
    """The rank of the target's first token, which is 1 + the number of larger logits."""
    js: np.ndarray
    """The Jensen-Shannon divergence from the unedited next-token distribution at the prompt's last token, in nats."""
    top1_changed: np.ndarray
    drift: np.ndarray
    """Numerical noise: the unedited row's mean log probability minus that from an unbatched pass without hooks.

    Both kinds of drift are NaN for a sequence outside the sample on which they are measured.
    """
    drift_js: np.ndarray
    """Numerical noise: the Jensen-Shannon divergence between the unedited row and an unbatched pass without hooks."""


class _Sequence(NamedTuple):
    """A prompt with one continuation, as a branch, with the indices of its batch and of the targets that it scores."""

    branch: Branch
    batch: int
    targets: list[int]


class Engine(PassRunner):
    """Scores batches of edits to a model. It says what is measured, and `PassRunner` how the passes are run."""

    def __init__(self, lm: LanguageModel, fast: bool = True) -> None:
        super().__init__(lm, fast)
        self.unbatched = TensorCache(self._run_unbatched, lambda logprobs: [logprobs])
        self._clean_logits = TensorCache(partial(plain.next_token_logits, lm), lambda logits: [logits])

    def forget(self) -> None:
        """Drop the cached results of unedited forward passes, so that later calls run them again."""
        self.unbatched.clear()
        self._clean_logits.clear()
        self.clean_passes.cache.clear()

    def effects(self, batches: Sequence[Batch]) -> list[Effects]:
        """Score every row of every batch by that batch's metric, and return one `Effects` for each batch."""
        sequences = self._sequences(batches)
        target_tokens = _target_tokens(batches, sequences)
        only_targets = self.fast and all(batch.metric.compares_next_tokens for batch in batches)

        # A batch that runs its metric's clean prompt compares with its own unedited row, so rounding is no divergence.
        others = (each.metric.clean_prompt for each in batches if each.metric.clean_prompt != each.prompt)
        clean_logits = {prompt: self._clean_logits(prompt) for prompt in others if prompt}

        def of_targets(pieces: list[Scored], normed: Tensor) -> Tensor:
            ids, columns = np.unique(target_tokens(pieces), return_inverse=True)
            logits = self.head.of_tokens(normed, self.lm.send(ids))
            return logits.gather(1, self.lm.send(columns.reshape(len(normed), -1)))

        def of_vocabulary(pieces: list[Scored], logits: Tensor) -> Tensor:
            measured = measures.picked_logprobs(logits, target_tokens(pieces))
            for piece in pieces:
                if (batch := batches[sequences[piece.branch].batch]).metric.of_logits:
                    own = logits[piece.tokens, None]
                    clean = (
                        own[0, 0]
                        if batch.metric.clean_prompt == batch.prompt
                        else clean_logits[batch.metric.clean_prompt or ()]
                    )
                    measured[piece.tokens, 0] = batch.metric.measure(self.lm, own, [0], clean)[0]
            return measured

        sums = [np.zeros((len(batch.metric.targets), 2, 1 + len(batch.changes))) for batch in batches]
        tables = self._run(
            batches, sequences, of_targets if only_targets else of_vocabulary, not only_targets
        )
        for (_, index, targets), table in zip(sequences, tables, strict=True):
            for column, target in enumerate(targets):
                n_steps = len(batches[index].metric.targets[target]) or 1
                sums[index][target] = table[:, :, :n_steps, column].sum(-1)
        results = []
        for batch, both in zip(batches, sums, strict=True):
            scores, unedited = (batch.metric.combine(each) for each in torch.from_numpy(both).unbind(1))
            results.append(Effects(float(scores[0]), scores[1:].tolist(), (scores - unedited)[1:].tolist()))
        return results

    def score(self, batches: Sequence[Batch], drift_sample: int = DRIFT_SAMPLE) -> list[list[Scores]]:
        """Return detailed measures, such as ranks and divergences, for each target of each batch.

        Measuring numerical drift takes one more, unbatched, forward pass for each sequence of the sample.
        """
        sequences = self._sequences(batches)
        target_tokens = _target_tokens(batches, sequences)
        sampled = {key: self.unbatched(*key) for key in _spread(sequences, drift_sample)}

        def measure(pieces: list[Scored], logits: Tensor) -> Tensor:
            """Give each target's log probability, its rank and its unbatched log probability, and then the
            divergence, the likeliest token and the divergence from the unbatched pass.
            """
            tokens, send = target_tokens(pieces), self.lm.send
            logprobs = measures.picked_logprobs(logits, tokens)
            ranks, unbatched, rest = (
                torch.zeros_like(logprobs),
                torch.zeros_like(logprobs),
                logits.new_zeros(len(logits), 3),
            )
            firsts = np.concatenate([piece.first_steps for piece in pieces])
            n_targets = np.concatenate([[len(sequences[p.branch].targets)] * p.n_rows for p in pieces])
            rows, columns = np.nonzero(np.arange(tokens.shape[1]) < n_targets[:, None])
            rows = firsts[rows]
            ranks[send(rows), send(columns)] = measures.ranks(logits, rows, tokens[rows, columns])
            rest[send(firsts), :2] = measures.divergences_and_tops(logits, pieces)
            for piece in pieces:
                if (alone := sampled.get((sequences[piece.branch].branch.ids, piece.n_steps))) is not None:
                    steps = slice(piece.first, piece.first + piece.n_steps)
                    unbatched[steps] = alone.gather(1, send(tokens[steps]))
                    rest[piece.first, 2] = js_divergence(logits[piece.first].softmax(-1), alone[0].exp())
            return torch.cat([logprobs, ranks, unbatched, rest], dim=1)

        by_target: list[dict[int, Scores]] = [{} for _ in batches]
        for (branch, index, targets), table in zip(
            sequences, self._run(batches, sequences, measure), strict=True
        ):
            for column, target in enumerate(targets):
                n_steps = len(batches[index].metric.targets[target])
                by_target[index][target] = _scores(
                    table[:, :, :n_steps], column, (branch.ids, branch.n_scored) in sampled
                )
        return [[scores[target] for target in sorted(scores)] for scores in by_target]

    def likeliest(self, batches: Sequence[Batch]) -> list[np.ndarray]:
        """Return the likeliest token at each step of a teacher-forced target, as [1 + rows, steps] for each batch.

        Each batch must have one target. Row 0 is unedited.
        """
        tables = self._run(
            batches, self._sequences(batches), lambda _, logits: logits.max(-1, keepdim=True).indices.float()
        )
        return [table[0, ..., 0].astype(int) for table in tables]

    def divergences(self, edited: Sequence[tuple[Ids, Sequence[Write]]]) -> list[np.ndarray]:
        """Return, for each text and its edit, KL(unedited ‖ edited) of the next token's distribution at every token."""
        batches = [Batch(ids, tuple(writes), [True], Metric(())) for ids, writes in edited]
        sequences = [
            _Sequence(Branch(batch.prompt, len(batch.prompt), batch.writes, [0], needs_twin=False), index, [])
            for index, batch in enumerate(batches)
        ]

        def measure(pieces: list[Scored], logits: Tensor) -> Tensor:
            measured = logits.new_zeros(len(logits), 1)
            for piece in (piece for piece in pieces if piece.n_rows == 2):
                before, after = map(in_cached_parts, logits[piece.tokens].chunk(2))
                measured[piece.tokens][piece.n_steps :, 0] = torch.cat(
                    list(map(measures.rough_kl, before, after))
                )
            return measured

        return [table[0, 1, :, 0] for table in self._run(batches, sequences, measure)]

    def _sequences(self, batches: Sequence[Batch]) -> list[_Sequence]:
        sequences = []
        for index, batch in enumerate(batches):
            rows = [row for row, changes in enumerate(batch.changes) if changes]
            for continuation, targets in batch.metric.continuations().items():
                branch = Branch(batch.prompt + continuation, len(continuation) + 1, batch.writes, rows)
                sequences.append(
                    _Sequence(replace(branch, rows=branch.reaching_rows(self.lm)), index, targets)
                )
        return sequences

    def _run(
        self, batches: Sequence[Batch], sequences: Sequence[_Sequence], measure: Measure, unembed: bool = True
    ) -> list[np.ndarray]:
        """Run the batches' sequences, and return each one's table of measures, as `run_branches` does."""
        shapes = [(b.prompt, b.metric.targets, len(b.changes), footprint(b.writes)) for b in batches]
        call = saved_passes().name("score", shapes, measure.__qualname__, is_edited=True)
        n_rows = [len(batches[each.batch].changes) for each in sequences]
        return self.run_branches([each.branch for each in sequences], n_rows, measure, unembed, call)

    @torch.no_grad()
    def _run_unbatched(self, ids: Ids, n_scored: int) -> Tensor:
        """Return the log probabilities at a sequence's last `n_scored` positions, from an ordinary pass of it alone."""
        logits = plain.last_logits(self.lm, self.lm.send(torch.tensor([ids])), n_scored)
        return logits[0].to(self.lm.device, torch.float32).log_softmax(-1)


def _target_tokens(
    batches: Sequence[Batch], sequences: Sequence[_Sequence]
) -> Callable[[list[Scored]], np.ndarray]:
    """Return a function that gives each target's next id at each scored token of some pieces: [tokens, targets]."""
    n_columns = max((len(each.targets) for each in sequences), default=0)
    tables = [
        measures.target_table([batches[index].metric.targets[t] for t in targets], branch.n_scored, n_columns)
        for branch, index, targets in sequences
    ]
    return lambda pieces: np.concatenate([np.tile(tables[each.branch], (each.n_rows, 1)) for each in pieces])


def _spread(sequences: Sequence[_Sequence], n: int) -> set[tuple[Ids, int]]:
    """Choose at most n sequences, evenly from the longest to the shortest, each as its ids and its scored tokens.

    Those in which an edit is run are preferred, since the others do not go through an edited pass.
    """
    edited = [each for each in sequences if each.branch.rows] or sequences
    by_length = sorted(
        {(each.branch.ids, each.branch.n_scored) for each in edited}, key=lambda key: (-len(key[0]), key)
    )
    return {by_length[round(i)] for i in np.linspace(0, len(by_length) - 1, min(n, len(by_length)))}


def _scores(table: np.ndarray, column: int, has_drift: bool) -> Scores:
    """Read one target's `Scores` from what `Engine.score` has measured at its steps: [2, 1 + rows, steps, columns]."""
    logprobs, ranks, unbatched = (each[..., column] for each in np.split(table[..., :-3], 3, axis=-1))
    js, top, drift_js = np.moveaxis(table[:, :, 0, -3:], -1, 0)
    means, firsts, unmeasured = logprobs.mean(-1), logprobs[..., 0], np.full(table.shape[1], np.nan)
    return Scores(
        logprob=means[0],
        effect=means[0] - means[1],
        first_logprob=firsts[0],
        first_effect=firsts[0] - firsts[1],
        first_rank=ranks[0, :, 0],
        js=js[0],
        top1_changed=top[0] != top[1],
        drift=means[1] - unbatched[1].mean(-1) if has_drift else unmeasured,
        drift_js=drift_js[1] if has_drift else unmeasured,
    )
