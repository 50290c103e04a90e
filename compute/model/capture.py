"""Reading the residual stream, and telling which tokens are attention sinks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import torch
from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.memory import halving
from compute.model.products import quick_linears
from compute.model.source import Ids

SINK_NORM_RATIO = 10.0
BATCH_TOKENS = 2048

Residuals = dict[int, Tensor]
"""Layer -> fp32 [tokens, d_model], on the model's device."""


class _Captured(Exception):
    """Ends a pass once the deepest wanted layer has been read."""


def capture(
    lm: LanguageModel, sequences: Sequence[Ids], layers: Sequence[int], batch_tokens: int = BATCH_TOKENS
) -> Iterator[Residuals]:
    """The residuals of each sequence, in order, one batch in memory at a time."""
    batch: list[Ids] = []
    for ids in sequences:
        if batch and (len(batch) + 1) * max(map(len, [*batch, ids])) > batch_tokens:
            yield from _in_halves(lm, batch, layers)
            batch = []
        batch.append(ids)
    if batch:
        yield from _in_halves(lm, batch, layers)


def _in_halves(lm: LanguageModel, batch: list[Ids], layers: Sequence[int]) -> list[Residuals]:
    def by(size: int) -> list[Residuals]:
        parts = (batch[start : start + size] for start in range(0, len(batch), size))
        return [residuals for part in parts for residuals in _capture_batch(lm, part, layers)]

    return halving(by, len(batch))[0]


@torch.no_grad()
def _capture_batch(lm: LanguageModel, batch: list[Ids], layers: Sequence[int]) -> list[Residuals]:
    # Padding on the right needs no mask and shifts no position: no token attends to a later one.
    width = max(map(len, batch))
    ids = torch.tensor([row + (0,) * (width - len(row)) for row in batch], device=lm.device)
    seen: Residuals = {}

    def keep(layer: int, residual: Tensor) -> None:
        seen[layer] = residual.to(lm.device, torch.float32, copy=True)
        if layer == max(layers):
            raise _Captured

    with quick_linears(lm), ExitStack() as hooks, suppress(_Captured):
        for layer in layers:
            hooks.enter_context(lm.tap(layer, partial(keep, layer)))
        lm.backbone(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
    return [{layer: seen[layer][i, : len(row)] for layer in layers} for i, row in enumerate(batch)]


def sink_mask(ids: Ids, residual: Tensor, special_ids: frozenset[int]) -> Tensor:
    """True at position 0, at special tokens and above ten times the prompt's median norm: [tokens].

    A sink's residual can be a hundred times the others', and pooling it makes all prompts look alike.
    """
    norms = residual.norm(dim=-1)
    named = torch.tensor([p == 0 or i in special_ids for p, i in enumerate(ids)], device=residual.device)
    return named | (norms > SINK_NORM_RATIO * norms.quantile(0.5))
