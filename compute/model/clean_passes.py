"""The unedited forward passes from which edited rows resume: which sequences share one, and what is kept of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.layout import Layout
from compute.model.memory import TensorCache
from compute.model.mixers import MixerInputs, Packing, run_packed
from compute.model.places import Place, tap
from compute.model.products import quick_linears
from compute.model.source import Ids

_SHORT = 32


class SequenceGroup(NamedTuple):
    """Token sequences that share one unedited forward pass, and the places whose activations are kept from it."""

    sequences: tuple[Ids, ...]
    places: tuple[Place, ...]


class Clean(NamedTuple):
    """What is kept of one unedited forward pass. Each tensor has the tokens of all its sequences, end to end."""

    origins: dict[Ids, int]
    """The index of each sequence's first token."""
    values: dict[Place, Tensor]
    """The activations [tokens, width] at each place that was asked for."""
    mixer_inputs: MixerInputs
    normed: Tensor
    """The output of the final norm: [tokens, d_model]."""

    def tensors(self) -> Iterator[Tensor]:
        yield from (*self.values.values(), *chain.from_iterable(self.mixer_inputs.values()), self.normed)


class CleanPasses:
    """A cache of unedited forward passes, from which edited rows resume. It holds as many as memory allows.

    Rounding depends on which sequences share a pass. So a sequence that was dropped from memory is run again with the
    same others, and a unit's digits never depend on what ran before the unit.
    """

    def __init__(self, lm: LanguageModel) -> None:
        self.cache = TensorCache(partial(_run_clean, lm), Clean.tensors, roomy=True)
        """Called with a group of sequences, this returns their unedited pass, and runs it if it is not cached."""
        self.planned: dict[Ids, SequenceGroup] = {}
        """For each token sequence, the group that it has been put in during the current unit."""

    def groups_for(self, needs: Sequence[tuple[Ids, Iterable[Place]]], tokens: int) -> list[SequenceGroup]:
        """Return, for each sequence and the places that are needed of it, the unedited pass that has them.

        A sequence keeps its group if that has the places. The others are grouped anew, with all the places that any
        of them needs.
        """
        lacking, places = dict[Ids, None](), set[Place]()
        for ids, needed in needs:
            kept = self.planned[ids].places if ids in self.planned else ()
            if ids not in self.planned or not set(kept).issuperset(needed):
                lacking[ids] = None
                places.update(kept, needed)
        for members in _similar_lengths(lacking, tokens):
            self.planned |= dict.fromkeys(members, SequenceGroup(tuple(members), tuple(sorted(places))))
        return [self.planned[ids] for ids, _ in needs]


def is_similar_length(shortest: int, length: int) -> bool:
    """Whether a sequence may join a batch, in which shorter ones are then padded to its length."""
    return length <= 2 * shortest + _SHORT


def _similar_lengths(sequences: Iterable[Ids], tokens: int) -> Iterator[list[Ids]]:
    """Group sequences of similar lengths, with at most so many tokens in a group. A longer sequence stands alone."""
    group, total = list[Ids](), 0
    for ids in sorted(sequences, key=len):
        if group and (total + len(ids) > tokens or not is_similar_length(len(group[0]), len(ids))):
            yield group
            group, total = [], 0
        group.append(ids)
        total += len(ids)
    if group:
        yield group


@torch.no_grad()
def _run_clean(lm: LanguageModel, group: SequenceGroup) -> Clean:
    """Run a group of sequences unedited in one packed pass, and keep what edited rows need to resume from it."""
    lengths, values = np.array([len(ids) for ids in group.sequences]), dict[Place, Tensor]()
    layout = Layout(np.cumsum(lengths) - lengths, np.zeros_like(lengths), lengths)
    first_resumed = 1 + min(place.resume_layer for place in group.places)
    packing = Packing(layout, {}, {each for block in lm.blocks[first_resumed:] for each in block.modules()})

    def keep(place: Place, value: Tensor) -> None:
        # Within a block, a later step may change a value in place.
        values[place] = value[0] if place.site == "resid" else value[0].clone()

    with quick_linears(lm), ExitStack() as stack:
        for place in group.places:
            stack.enter_context(tap(lm, place, partial(keep, place)))
        normed = run_packed(lm, packing, input_ids=lm.send(np.concatenate(group.sequences))[None])
    origins = dict(zip(group.sequences, accumulate(map(len, group.sequences), initial=0), strict=False))
    return Clean(origins, values, packing.clean_inputs, normed)
