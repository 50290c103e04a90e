"""A study's lens items: read or generated, tokenised, and with the tokens that spell their concepts."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from compute.inputs.arithmetic import GeneratedItems, generate_items
from compute.inputs.items import Item, read_items
from compute.inputs.spellings import normalised, spellings
from compute.inputs.variants import Variant, variants
from compute.model.source import ModelSource
from compute.study.file import ReadoutSection
from store.errors import TwinLensError

if TYPE_CHECKING:
    from compute.study.prepared import Setup

log = logging.getLogger(__name__)

GENERATED_SET = "arithmetic"
GREEDY_TOKENS = 6
SAMPLE_TOKENS = 32


@dataclass(frozen=True)
class ItemSets:
    items: list[Item]
    variants: list[Variant]
    generated: GeneratedItems | None


@cache
def _vocabulary(source: ModelSource) -> dict[str, list[int]]:
    found = defaultdict(list)
    for token_id, text in enumerate(
        source.tokens(range(min(len(source.tokenizer), source.config.vocab_size)))
    ):
        found[normalised(text)].append(token_id)
    return dict(found)


def spelling_ids(source: ModelSource, spelling: str) -> list[int]:
    """Every token whose text, stripped and lower-cased, is this spelling."""
    return _vocabulary(source).get(spelling, [])


def greedy_tokens(source: ModelSource, item: Item) -> int:
    """Six, or enough for a long target of an item that is not arithmetic and for the token that ends it."""
    needed = 0 if item.arithmetic else len(source.encode_target(item.target or "")) + 2
    return max(GREEDY_TOKENS, needed)


def read_item_sets(setup: "Setup", readout: ReadoutSection) -> ItemSets:
    sets: dict[str, list[Item]] = {}
    for given in readout.items:
        path = setup.input_file(given.source, given.sha256)
        name = given.name or path.stem
        if name in sets or (readout.generate and name == GENERATED_SET):
            raise TwinLensError(
                f"Two sets of items are named {name!r}. Rename {given.source}, or name its set: "
                f'{{ source = "{given.source}", name = "..." }}.'
            )
        sets[name] = read_items(path, name)
    items = [item for members in sets.values() for item in members]
    setup.warn_of_missing_spaces(item for item in items if not item.arithmetic)
    generated = _generate(setup.source, readout.generate_seed, items) if readout.generate else None
    items += generated.items if generated else []
    return ItemSets(items, [each for item in items for each in _variants(setup, item, readout)], generated)


def _generate(source: ModelSource, seed: int, given: list[Item]) -> GeneratedItems:
    def has_one_token(number: str) -> bool:
        return any(spelling_ids(source, spelling.text) for spelling in spellings(number))

    generated = generate_items(has_one_token, seed, GENERATED_SET, [i.prompt for i in given if i.arithmetic])
    if generated.shortfall:
        log.warning("%s", generated.shortfall)
    return generated


def _variants(setup: "Setup", item: Item, readout: ReadoutSection) -> list[Variant]:
    source = setup.source
    written = SAMPLE_TOKENS if item.arithmetic and readout.gate else greedy_tokens(source, item)
    found = variants(item, partial(source.encode, bos=setup.study.model.bos), source.decode)
    for variant in found:
        setup.encode(variant.prompt, item.where, written if item.target else 0)
    return found
