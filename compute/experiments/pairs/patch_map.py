"""The activation patching map: one prompt of a pair is run with the other's activations at one token or one head."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compute.chunks import chunks
from compute.claims.in_step import measured
from compute.claims.measuring import unedited_scores
from compute.experiments.pairs.inputs import Pair
from compute.model.engine import Batch, Engine
from compute.model.places import Place
from compute.model.writes import Write, rows_of

_TOKENS_TOGETHER = 256
"""The patches of this many tokens form one batch, whose description grows with the square of that number."""
_MOST_VALUES = 2**27
"""Pairs are patched together while their activations at all places are at most this many numbers."""

Cell = dict[str, Any]


def unpatched_scores(engine: Engine, pairs: Sequence[Pair]) -> list[tuple[float, float]]:
    """Return the unpatched scores of each pair's prompt and of its counterfactual, both on the
    prompt's target and foil.
    """
    prompts = [(pair.case, ids) for pair in pairs for ids in (pair.case.ids, pair.counterfactual_ids)]
    unpatched = measured(engine, unedited_scores(engine.lm, prompts))
    return list(zip(unpatched[::2], unpatched[1::2], strict=True))


def patch_map(engine: Engine, pairs: Sequence[Pair], places: Sequence[Place]) -> Iterator[tuple[Pair, Cell]]:
    """Patch each pair at each place, and yield the pair with each cell's location and effect.

    A cell is one token of one place or, for attention heads, one head at all tokens together.
    """
    n_values = max(len(pair.patched_ids) for pair in pairs) * len(places) * engine.lm.d_model
    for some in chunks(pairs, max(1, _MOST_VALUES // n_values)):
        yield from _patched(engine, some, places)


def _patched(engine: Engine, pairs: Sequence[Pair], places: Sequence[Place]) -> Iterator[tuple[Pair, Cell]]:
    n_heads = engine.lm.source.config.num_attention_heads if any(p.site == "head" for p in places) else 0
    prompts = [(ids, pair.case.metric) for pair in pairs for ids in (pair.source_ids, pair.patched_ids)]
    cleans, patches = engine.clean_values(prompts, places), []
    for pair, source, patched in zip(pairs, cleans[::2], cleans[1::2], strict=True):
        for place in places:
            difference = source[place] - patched[place]
            writes = (
                _by_head(pair, place, difference, n_heads)
                if place.site == "head"
                else _by_token(pair, place, difference.cpu())
            )
            for write, cells in writes:
                patches.append(
                    (
                        pair,
                        place,
                        Batch(pair.patched_ids, (write,), [True] * len(cells), pair.case.metric),
                        cells,
                    )
                )
    results = engine.effects([batch for _, _, batch, _ in patches])
    for (pair, place, _, cells), result in zip(patches, results, strict=True):
        for cell, effect in zip(cells, result.effects, strict=True):
            yield pair, {**place._asdict(), **cell, "effect": effect}


def _by_token(pair: Pair, place: Place, difference: Tensor) -> Iterator[tuple[Write, list[Cell]]]:
    for positions in chunks(pair.positions, _TOKENS_TOGETHER):
        yield (
            Write.one_token_each(place, positions, difference[list(positions)]),
            [{"position": p} for p in positions],
        )


def _by_head(pair: Pair, place: Place, difference: Tensor, n: int) -> Iterator[tuple[Write, list[Cell]]]:
    masks = torch.eye(n).repeat_interleave(difference.shape[-1] // n, dim=1)[:, None]
    operation = partial(_masked, rows_of(difference, pair.positions, difference.device), masks)
    yield Write(place, pair.positions, operation), [{"head": head} for head in range(n)]


def _masked(difference: Tensor, masks: Tensor, value: Tensor, rows: Sequence[int]) -> Tensor:
    return difference.to(value.device) * rows_of(masks, rows, value.device)
