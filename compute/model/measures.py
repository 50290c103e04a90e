"""Measuring the scored tokens of a forward pass on the device, with the same few operations for any number of tasks.

Each function takes the logits [tokens, vocab] of many pieces together, and gives fp32 [tokens] or [tokens, columns].
What to pick from them is worked out in NumPy, and so is everything that follows.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compute.model.memory import sent
from compute.model.metrics import in_cached_parts, rows_in_cache
from compute.model.source import Ids

_LOG_FLOOR = 1e-12


class Scored(NamedTuple):
    """The scored tokens of one piece within a tensor of logits, where they lie row after row."""

    branch: int
    first: int
    """The index of the first, which belongs to the unedited row."""
    n_rows: int
    n_steps: int
    """The number of scored tokens in each row."""

    @property
    def tokens(self) -> slice:
        return slice(self.first, self.first + self.n_rows * self.n_steps)

    @property
    def first_steps(self) -> np.ndarray:
        """The index of each row's first scored token, which is the last of the prompt."""
        return self.first + self.n_steps * np.arange(self.n_rows)


def target_table(targets: Sequence[Ids], n_steps: int, n_columns: int) -> np.ndarray:
    """Lay targets out as the token that each is scored on at each step: [steps, columns], filled up with zeros."""
    table = np.zeros((n_steps, n_columns), dtype=np.int64)
    for column, target in enumerate(targets):
        table[: len(target), column] = target
    return table


def picked_logprobs(logits: Tensor, tokens: np.ndarray) -> Tensor:
    """Return the log probabilities of some token ids [tokens, columns] under each row of logits."""
    parts = zip(
        in_cached_parts(logits), sent(tokens, logits.device).split(rows_in_cache(logits)), strict=True
    )
    return torch.cat([part.log_softmax(-1).gather(1, ids) for part, ids in parts])


def ranks(logits: Tensor, rows: np.ndarray, tokens: np.ndarray) -> Tensor:
    """Return the rank of `tokens[i]` in the logits `rows[i]`, which is 1 + the number of larger logits."""
    # Several times as quick as summing booleans, and exact below 2²⁴ tokens.
    return 1 + torch.cat(
        [
            part.sub_(part.gather(1, ids[:, None])).sign_().clamp_min_(0).sum(-1)
            for part, ids in _copied_parts(logits, rows, tokens)
        ]
    )


def divergences_and_tops(logits: Tensor, pieces: Sequence[Scored]) -> Tensor:
    """Return, for the first step of each row, its Jensen-Shannon divergence from the piece's unedited row and its
    likeliest token: [rows, 2].
    """
    references = logits.index_select(
        0, sent(np.array([each.first for each in pieces]), logits.device)
    ).softmax(-1)
    rows = np.concatenate([each.first_steps for each in pieces])
    owners = np.repeat(np.arange(len(pieces)), [each.n_rows for each in pieces])
    return torch.cat(
        [
            torch.stack(
                [js_divergence(part.softmax(-1), references[owner]), part.max(-1).indices.float()], dim=1
            )
            for part, owner in _copied_parts(logits, rows, owners)
        ]
    )


def _copied_parts(logits: Tensor, rows: np.ndarray, beside: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield copies of these rows of the logits, a few at a time, each time with their entries of `beside`."""
    for some, others in sent(np.stack([rows, beside]), logits.device).split(rows_in_cache(logits), dim=1):
        yield logits.index_select(0, some), others


def rough_kl(clean: Tensor, logits: Tensor) -> Tensor:
    """Return KL(clean ‖ edited) from logits [..., vocab], to about 1e-6 nats. `metrics.kl_divergence` is exact."""
    logprobs = clean.log_softmax(-1)
    return logits.log_softmax(-1).neg_().add_(logprobs).mul_(logprobs.exp_()).sum(-1).clamp_min_(0)


def js_divergence(p: Tensor, q: Tensor) -> Tensor:
    """Return the Jensen-Shannon divergence, in nats, of two probability distributions: [..., vocab] -> [...].

    It is ½KL(p‖m) + ½KL(q‖m), with m = (p + q)/2.
    """
    floored = p + _LOG_FLOOR, q + _LOG_FLOOR
    m = torch.lerp(*floored, 0.5)
    from_p, from_q = ((above / m).log_().mul_(x).sum(-1) for above, x in zip(floored, (p, q), strict=True))
    return (0.5 * (from_p + from_q)).clamp_min(0)
