"""Edits by full batched passes with a hook. Serves any architecture, and is the fast path's oracle."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.source import Ids

LOGITS_PER_TOKEN = 2**15
"""A pass of n tokens may hold n times as many logits."""


@dataclass(frozen=True)
class Branch:
    """One token sequence, run once for each row of `deltas` [rows, d_model] added at (layer, position)."""

    ids: Ids
    n_scored: int
    """How many of the last positions' logits are wanted."""
    layer: int
    position: int
    deltas: Tensor


def edited(lm: LanguageModel, layer: int, position: int, deltas: Tensor) -> AbstractContextManager[None]:
    """Add row i of `deltas` to the residual of batch row i at one token."""

    def add(residual: Tensor) -> Tensor:
        residual = residual.clone()
        residual[:, position] += deltas.to(residual.device)
        return residual

    return lm.tap(layer, add)


def max_rows(lm: LanguageModel, branch: Branch, tokens: int) -> int:
    return min(tokens, tokens * LOGITS_PER_TOKEN // lm.vocab_size) // len(branch.ids)


def logits(lm: LanguageModel, branches: Sequence[Branch], tokens: int) -> Iterator[tuple[int, Tensor]]:
    """Yield each branch's index and its fp32 logits [rows, n_scored, vocab]."""
    for index, branch in enumerate(branches):
        ids = lm.send(torch.tensor([branch.ids] * len(branch.deltas)))
        with lm.as_made(), edited(lm, branch.layer, branch.position, branch.deltas):
            output = lm.hf(input_ids=ids, use_cache=False).logits
        yield index, output[:, -branch.n_scored :].float()
