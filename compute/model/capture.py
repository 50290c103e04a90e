"""Reading the residual stream, and telling which tokens are attention sinks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.memory import halving
from compute.model.places import Place, tap
from compute.model.products import quick_linears
from compute.model.source import Ids
from compute.model.writes import Write, places_of

SINK_NORM_RATIO = 10.0
BATCH_TOKENS = 2048

Residuals = dict[int, Tensor]
"""Layer -> fp32 [tokens, d_model], on the model's device."""
Values = dict[Place, Tensor]
"""The same for any places."""
_Row = tuple[Ids, Sequence[Write]]


class _Captured(Exception):
    """Ends a pass once the last wanted place has been read."""


def capture(
    lm: LanguageModel, sequences: Sequence[Ids], layers: Sequence[int], batch_tokens: int = BATCH_TOKENS
) -> Iterator[Residuals]:
    """The residuals of each sequence, in order, one batch in memory at a time."""
    for values in capture_at(lm, sequences, [Place(layer) for layer in layers], None, batch_tokens):
        yield {place.layer: value for place, value in values.items()}


def capture_at(
    lm: LanguageModel,
    sequences: Sequence[Ids],
    places: Sequence[Place],
    edits: Sequence[Sequence[Write]] | None = None,
    batch_tokens: int = BATCH_TOKENS,
) -> Iterator[Values]:
    """As `capture`, at any places. With an edit for each sequence, what arrives there before it is written to."""
    batch: list[_Row] = []
    width = 0
    for row in zip(sequences, edits or [()] * len(sequences), strict=True):
        if batch and (len(batch) + 1) * max(width, len(row[0])) > batch_tokens:
            yield from _in_halves(lm, batch, places)
            batch, width = [], 0
        batch.append(row)
        width = max(width, len(row[0]))
    if batch:
        yield from _in_halves(lm, batch, places)


def padded(lm: LanguageModel, sequences: Sequence[Ids]) -> dict[str, Any]:
    """A pass's inputs. Padding on the right needs no mask and shifts no position: no token attends to a later one."""
    width = max(map(len, sequences))
    ids = torch.tensor([row + (0,) * (width - len(row)) for row in sequences], device=lm.device)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}


@contextmanager
def each_edited(lm: LanguageModel, edits: Sequence[Sequence[Write]]) -> Iterator[None]:
    """Within this, sequence i of a pass gets row 0 of edit i."""

    def change(place: Place, value: Tensor) -> Tensor:
        value = value.clone()
        for own, writes in zip(value[:, None], edits, strict=True):
            for write in (write for write in writes if write.place == place):
                own[:, write.index()] += write.added(own[:, write.index()])
        return value

    with ExitStack() as hooks:
        for place in places_of(write for writes in edits for write in writes):
            hooks.enter_context(tap(lm, place, partial(change, place)))
        yield


def _in_halves(lm: LanguageModel, batch: list[_Row], places: Sequence[Place]) -> list[Values]:
    def by(size: int) -> list[Values]:
        parts = (batch[start : start + size] for start in range(0, len(batch), size))
        return [values for part in parts for values in _capture_batch(lm, part, places)]

    return halving(by, len(batch))[0]


@torch.no_grad()
def _capture_batch(lm: LanguageModel, batch: list[_Row], places: Sequence[Place]) -> list[Values]:
    sequences, edits = zip(*batch, strict=True)
    seen: Values = {}

    def keep(place: Place, value: Tensor) -> None:
        seen[place] = value.to(lm.device, torch.float32, copy=True)
        if len(seen) == len(set(places)):
            raise _Captured

    with quick_linears(lm), ExitStack() as hooks, suppress(_Captured):
        for place in set(places):
            hooks.enter_context(tap(lm, place, partial(keep, place)))
        hooks.enter_context(each_edited(lm, edits))
        lm.backbone(**padded(lm, sequences))
    return [{place: seen[place][i, : len(ids)] for place in places} for i, ids in enumerate(sequences)]


def sink_mask(ids: Ids, residual: Tensor, special_ids: frozenset[int]) -> Tensor:
    """True at position 0, at special tokens and above ten times the prompt's median norm: [tokens].

    A sink's residual can be a hundred times the others', and pooling it makes all prompts look alike.
    """
    norms = residual.norm(dim=-1)
    named = torch.tensor([p == 0 or i in special_ids for p, i in enumerate(ids)], device=residual.device)
    return named | (norms > SINK_NORM_RATIO * norms.quantile(0.5))
