"""Measurements on ordinary reference text: mean activations for mean ablation, and the damage that an edit does."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compute.chunks import chunks
from compute.model.capture import Values, capture_at, sink_mask
from compute.model.metrics import Metric
from compute.model.places import Place
from compute.model.source import Ids
from compute.model.writes import Write
from compute.study.context import UnitContext
from compute.study.user_tasks import shipped_reference

DAMAGED_TOKENS = 500
"""An edit's damage is measured on more reference texts until at least this many tokens have been edited."""
_TOKENS_PER_TEXT, _TEXTS_AT_ONCE = 64, 4
"""For measuring damage, each text is cut to `_TOKENS_PER_TEXT` tokens, and `_TEXTS_AT_ONCE` are added at a time."""


class OrdinaryText(NamedTuple):
    """One of the reference texts on which an edit's damage to the model's predictions is measured."""

    number: int
    positions: tuple[int, ...]
    """The positions to edit, which are all that are not attention sinks."""
    clean: Values
    """The text's unedited activations at each place that the edit reads, and at the outputs of those layers."""


def mean_values(
    context: UnitContext, passages: tuple[Ids, ...], places: Sequence[Place]
) -> dict[Place, Tensor]:
    """Return the mean activation [width] at each place, over all tokens of the passages that are
    not attention sinks.
    """
    return context.remembered(
        ("values", passages, tuple(places)),
        lambda: _means(context, passages, places, lambda _, value: value.sum(0)),
    )


def mean_codes(
    context: UnitContext, passages: tuple[Ids, ...], places: Sequence[Place]
) -> dict[Place, Tensor]:
    """Return every SAE feature's mean activation at each place, over the passages' tokens that are not attention sinks.

    A token at which a feature does not fire counts as zero.
    """

    def total(place: Place, h: Tensor) -> Tensor:
        dictionary = context.dictionaries[place.layer]
        codes = dictionary.encode(h)
        return torch.bincount(codes.feature.cpu(), codes.value.cpu(), minlength=dictionary.width)

    return context.remembered(
        ("codes", passages, tuple(places)), lambda: _means(context, passages, places, total)
    )


def _means(
    context: UnitContext,
    passages: Sequence[Ids],
    places: Sequence[Place],
    total: Callable[[Place, Tensor], Tensor],
) -> dict[Place, Tensor]:
    """Average a quantity over the passages' non-sink tokens. `total` sums it over one passage's
    activations at a place.
    """
    sums: dict[Place, Tensor] = dict.fromkeys(places, torch.zeros((), dtype=torch.float64))
    counts = dict.fromkeys(places, 0)
    captured = capture_at(context.lm, passages, with_layer_outputs(places))
    for ids, values in zip(passages, captured, strict=True):
        for place in places:
            not_sink = ~sink_mask(ids, values[Place(place.layer)], context.prepared.source.special_ids)
            if not_sink.any():
                sums[place] = sums[place] + total(place, values[place][not_sink]).cpu().double()
                counts[place] += int(not_sink.sum())
    return {place: (sums[place] / counts[place]).float() for place in places}


def with_layer_outputs(places: Sequence[Place]) -> list[Place]:
    """Add to these places the outputs of their layers, whose norms are needed to detect attention sinks."""
    return list(dict.fromkeys([*places, *(Place(place.layer) for place in places)]))


def sinks(context: UnitContext, ids: Ids, clean: Mapping[Place, Tensor]) -> list[bool]:
    """Return, for each token, whether it is an attention sink at the output of any of the captured layers."""
    special = context.prepared.source.special_ids
    masks = [sink_mask(ids, value, special) for place, value in clean.items() if place.site == "resid"]
    return torch.stack(masks).any(0).tolist()


def damage(
    context: UnitContext,
    passages: Sequence[Ids],
    places: Sequence[Place],
    writes: Callable[[OrdinaryText], Sequence[Write]],
) -> float | None:
    """Measure how much an edit disturbs ordinary text: the mean KL(clean ‖ edited) of next-token predictions, in nats.

    Every token but the attention sinks is edited, by writes that read these places. If the passages have too few
    tokens, the text that ships with TwinLens is added. The result is None if the edit adds nothing to any of them.
    """
    texts = dict.fromkeys(ids[:_TOKENS_PER_TEXT] for ids in (*passages, *shipped_reference(context.prepared)))
    waiting, ordinary = list(chunks(list(texts), _TEXTS_AT_ONCE)), list[tuple[Ids, OrdinaryText]]()
    while waiting and (missing := DAMAGED_TOKENS - sum(len(text.positions) for _, text in ordinary)) > 0:
        part: list[Ids] = []
        while waiting and sum(len(ids) - 1 for ids in part) < missing:  # the first token is always a sink
            part += waiting.pop(0)
        cleans = context.engine.clean_values(
            [(ids, Metric(((),))) for ids in part], with_layer_outputs(places)
        )
        for ids, clean in zip(part, cleans, strict=True):
            positions = tuple(p for p, is_sink in enumerate(sinks(context, ids, clean)) if not is_sink)
            ordinary.append((ids, OrdinaryText(len(ordinary), positions, clean)))
    edits = [(ids, text, writes(text)) for ids, text in ordinary if text.positions]
    # The unedited values decide, since the first write that adds anything is given those.
    active = [
        (ids, text, own)
        for ids, text, own in edits
        if any(w.added(text.clean[w.input_place][None, list(w.positions)]).any() for w in own)
    ]
    by_text = context.engine.divergences([(ids, own) for ids, _, own in active])
    total = sum(each[list(text.positions)].sum() for (_, text, _), each in zip(active, by_text, strict=True))
    return float(total / sum(len(text.positions) for _, text in ordinary)) if active else None
