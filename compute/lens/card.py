"""A lens's report card: how it reads the items that ship with TwinLens, beside the logit lens and other lenses.

On some models a fitted lens reads worse than no lens at all, so each is scored on its own model. The items are plain
text, as a lens's own prompts are, even in a chat.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from compute.builtin import DATA
from compute.lens import readout
from compute.lens.blocks import cosines
from compute.lens.items.arithmetic import DEFAULT_SEED, generate_items
from compute.lens.items.files import Item, read_items
from compute.lens.items.variants import Variant, variants
from compute.lens.items.vocabulary import concept_ids
from compute.lens.lens import Lens
from compute.model.capture import capture
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource
from compute.model.torch_state import own_torch_state
from store.tables.lenses import LOGIT_LENS

_ITEM_FILES = (DATA / "example" / "typo.json", DATA / "example" / "two_hop.json")


class CardItem(NamedTuple):
    """A tokenised item, with the ids of the tokens that spell its intermediate."""

    variant: Variant
    sought: list[int]


def shipped_items(source: ModelSource) -> list[Item]:
    """Return the typos and two-hop questions that ship, and the sums that are generated to suit this tokenizer."""
    sums = generate_items(lambda number: bool(concept_ids(source, number)), DEFAULT_SEED, "arithmetic", [])
    return [*(item for file in _ITEM_FILES for item in read_items(file)), *sums.items]


def card_items(source: ModelSource, bos: bool | None) -> list[CardItem]:
    """Tokenise the shipped items that this model can be scored on: those whose intermediate is a single token."""
    items = []
    for item in shipped_items(source):
        variant, *_ = variants(item, lambda text: source.encode(text, bos), source.decode)
        sought = [token for concept in item.intermediates for token in concept_ids(source, concept)]
        if sought and len(variant.ids) <= source.max_tokens:
            items.append(CardItem(variant, sought))
    return items


@own_torch_state()
def card_rows(
    lm: LanguageModel, lenses: Mapping[str, Lens], bos: bool | None
) -> dict[str, list[dict[str, Any]]]:
    """Read the shipped items through these lenses, as rows of `lens_card_ranks` and `lens_card_agreement`."""
    items = card_items(lm.source, bos)
    layers = sorted({layer for lens in lenses.values() for layer in lens.source_layers})
    queries = [
        readout.Query(
            {layer: residual[[item.variant.position]] for layer, residual in residuals.items()},
            0,
            item.sought,
        )
        for item, residuals in zip(
            items, capture(lm, [item.variant.ids for item in items], layers), strict=True
        )
    ]
    read = readout.read_all(lm, {**lenses, LOGIT_LENS: None}, queries)
    ranks = []
    for name, lens in lenses.items():
        transported = np.isin(layers, lens.source_layers)
        for (variant, _), own, plain in zip(items, read[name], read[LOGIT_LENS], strict=True):
            rank, logit_rank = (int(each.ranks[transported].min()) for each in (own, plain))
            item = {"item_set": variant.item.item_set, "item": variant.item.name}
            ranks.append({"lens": name, **item, "rank": rank, "logit_rank": logit_rank})
    agreement = []
    for (name, lens), (other, other_lens) in combinations(lenses.items(), 2):
        same = [a.top.ids[:, 0] == b.top.ids[:, 0] for a, b in zip(read[name], read[other], strict=True)]
        for layer in sorted(lens.stored.keys() & other_lens.stored.keys()):
            same_top = float(np.mean(same, axis=0)[layers.index(layer)]) if same else None
            pair = {"lens": name, "other": other, "layer": layer}
            agreement.append(pair | cosines(lens, other_lens, layer) | {"same_top": same_top})
    return {"lens_card_ranks": ranks, "lens_card_agreement": agreement}
