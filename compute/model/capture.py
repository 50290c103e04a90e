"""Capturing a model's activations on some prompts, and detecting which of their tokens are attention sinks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compute.chunks import chunks
from compute.model.chat import template_positions
from compute.model.language_model import LanguageModel
from compute.model.memory import retry_halving
from compute.model.places import Place, tap
from compute.model.products import quick_linears
from compute.model.saved_passes import saved_passes
from compute.model.source import Ids
from compute.model.writes import Edit, applied_to_batch, footprint

SINK_NORM_RATIO = 10.0
"""A token is an attention sink if its residual's norm is more than this many times the prompt's median norm."""
BATCH_TOKENS = 2048

Residuals = dict[int, Tensor]
"""One prompt's residual stream by layer, each as fp32 [tokens, d_model] on the model's device."""
Values = dict[Place, Tensor]
"""One prompt's activations by their place in the model, each as fp32 [tokens, width]."""


_Row = tuple[Ids, Edit]


class _Captured(Exception):
    """Raised by a hook to end a forward pass early, once the last wanted activation has been read."""


def capture(
    lm: LanguageModel, sequences: Sequence[Ids], layers: Sequence[int], batch_tokens: int = BATCH_TOKENS
) -> Iterator[Residuals]:
    """Yield each token sequence's residual stream at these layers, in order. One batch is in memory at a time."""
    for values in capture_at(lm, sequences, [Place(layer) for layer in layers], None, batch_tokens):
        yield {place.layer: value for place, value in values.items()}


def capture_at(
    lm: LanguageModel,
    sequences: Sequence[Ids],
    places: Sequence[Place],
    edits: Sequence[Edit] | None = None,
    batch_tokens: int = BATCH_TOKENS,
) -> Iterator[Values]:
    """Yield each token sequence's activations at these places in the model, optionally under one
    edit for each sequence.

    At a place that the edit writes to, the captured activation is the one from before that write.
    """
    batch: list[_Row] = []
    width = 0
    for row in zip(sequences, edits or [Edit()] * len(sequences), strict=True):
        if batch and (len(batch) + 1) * max(width, len(row[0])) > batch_tokens:
            yield from _capture_batch(lm, batch, places)
            batch, width = [], 0
        batch.append(row)
        width = max(width, len(row[0]))
    if batch:
        yield from _capture_batch(lm, batch, places)


def padded(lm: LanguageModel, sequences: Sequence[Ids]) -> dict[str, Any]:
    """Return the model's keyword inputs for a batch of token sequences, padded on the right.

    Such padding needs no mask and shifts no position, because no token attends to a later one.
    """
    width = max(map(len, sequences))
    ids = lm.send(torch.tensor([row + (0,) * (width - len(row)) for row in sequences]))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}


def _capture_batch(lm: LanguageModel, batch: list[_Row], places: Sequence[Place]) -> list[Values]:
    """Capture a batch's activations in one forward pass, or in several if memory runs out, unless they are saved."""

    def in_parts(size: int) -> dict[str, Tensor]:
        parts = [values for part in chunks(batch, size) for values in _one_pass(lm, part, places)]
        return {str(n): torch.cat([values[place] for values in parts]) for n, place in enumerate(places)}

    sequences, saved = [ids for ids, _ in batch], saved_passes()
    edited_at = [footprint(edit.writes) for _, edit in batch]
    name = saved.name("capture", sequences, places, edited_at, is_edited=any(edited_at))
    return split_by_sequence(
        lm, saved.once(name, lambda: retry_halving(in_parts, len(batch))[0]), sequences, places
    )


def split_by_sequence(
    lm: LanguageModel, joined: dict[str, Tensor], sequences: Sequence[Ids], places: Sequence[Place]
) -> list[Values]:
    """Split concatenated activations into one dictionary for each sequence.

    `joined[str(n)]` holds the activations at `places[n]` of all sequences, end to end.
    """
    lengths = [len(ids) for ids in sequences]
    by_place = [joined[str(n)].to(lm.device).split(lengths) for n in range(len(places))]
    return [
        {place: values[row] for place, values in zip(places, by_place, strict=True)}
        for row in range(len(lengths))
    ]


@torch.no_grad()
def _one_pass(lm: LanguageModel, batch: Sequence[_Row], places: Sequence[Place]) -> list[Values]:
    sequences, edits = zip(*batch, strict=True)
    activations: Values = {}

    def keep(place: Place, value: Tensor) -> None:
        activations[place] = value.to(lm.device, torch.float32, copy=True)
        if len(activations) == len(set(places)):
            raise _Captured

    with quick_linears(lm), ExitStack() as hooks, suppress(_Captured):
        for place in set(places):
            hooks.enter_context(tap(lm, place, partial(keep, place)))
        hooks.enter_context(applied_to_batch(lm, edits))
        lm.backbone(**padded(lm, sequences))
    return [{place: activations[place][i, : len(ids)] for place in places} for i, ids in enumerate(sequences)]


def sink_mask(ids: Ids, residual: Tensor, special_ids: frozenset[int]) -> Tensor:
    """Mark a prompt's attention sinks: position 0, special tokens, and residuals above ten times the median norm.

    A sink's residual can be a hundred times the others', and pooling it makes all prompts look alike. A chat
    template's special tokens carry the turn to the assistant, so they are sinks only by their norm.
    """
    template = template_positions(ids)
    norms = residual.norm(dim=-1)
    is_first_or_special = [
        p == 0 or (token in special_ids and p not in template) for p, token in enumerate(ids)
    ]
    return torch.tensor(is_first_or_special, device=residual.device) | (
        norms > SINK_NORM_RATIO * norms.quantile(0.5)
    )
