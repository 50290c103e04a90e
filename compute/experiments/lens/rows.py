"""Building the stored rows of lens reads, which are the same for local, hosted and imported reads. It needs no torch.

Whoever writes a run writes these four stages, each as at least one unit, even an empty one. The views and
`compute.running.batch.summaries.rebuild` derive all the rest.

`lens_items`          `item_rows`, and a `prompt_row` in `lens_prompts` for each variant
`lenses`              a row of `lenses` for each (lens, source); `n_layers` is required
`lens_reads`          `top_rows` and, where the source has them, `grid_rows` and `exact_rows`
`lens_continuations`  rows of `lens_continuations`: texts, with an import's own flags as `recorded_*`
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from compute.lens.items.files import Item
from compute.lens.items.numbers import numbers_in
from compute.lens.items.spellings import normalised, spellings
from store.hashing import stable_hash, stable_seed

Row = dict[str, Any]

LISTED = 8
"""The hosted API lists this many top tokens. A rank of the kind `top8` is a position in such a list."""
CHANCE_CONCEPTS = 24
"""To estimate the chance level, at most this many of other items' intermediates are looked for in each item."""
_RANKED_UP_TO, _DRAWN = 256, 4 * CHANCE_CONCEPTS
"""If a set has more intermediates than this, an item's chance concepts come from a random draw of `_DRAWN` of them,
so that the work for one item does not grow with the size of its set.
"""


class Read(NamedTuple):
    """The key of one lens read: which lens was applied, locally or through the API, to which variant of which item."""

    lens: str
    source: str
    item_set: str
    item: str
    variant: str


class Top(NamedTuple):
    """A lens's likeliest tokens at one layer and position, in descending order of probability."""

    tokens: Sequence[str]
    probs: Sequence[float]
    ids: Sequence[int] | None = None


def item_rows(items: Sequence[Item]) -> dict[str, list[Row]]:
    """Build the rows of `lens_items` and `lens_concepts`.

    Pass whole sets, as an item's chance level uses the other items.
    """
    pools: dict[tuple[str, int | None], Counter[str]] = defaultdict(Counter)
    for item in items:
        pools[item.item_set, _digits(item)].update(set(map(normalised, item.intermediates)))
    sorted_pools = {key: sorted(pool) for key, pool in pools.items()}
    concepts: list[Row] = []
    for item in items:
        key = item.item_set, _digits(item)
        concepts += _concept_rows(item, pools[key], _candidates(item, sorted_pools[key]))
    return {"lens_items": [_item_row(item) for item in items], "lens_concepts": concepts}


def prompt_row(
    item: Item,
    variant: str,
    prompt: str,
    ids: Sequence[int],
    tokens: Sequence[str | None] | None,
    position: int,
) -> Row:
    """Build the row of `lens_prompts` for one variant of an item: its text, its tokens and the
    position that is scored.
    """
    return {
        "item_set": item.item_set,
        "item": item.name,
        "variant": variant,
        "prompt": prompt,
        "token_ids": list(ids),
        "tokens": tokens,
        "position": position,
    }


def top_rows(read: Read, by_layer: Iterable[Top]) -> list[Row]:
    """Build the rows of `lens_reads`: the top tokens at the scored position, for each layer from 0."""
    return [
        _cell(read, layer, top) | {"top_spellings": [normalised(token) for token in top.tokens[:LISTED]]}
        for layer, top in enumerate(by_layer)
    ]


def grid_rows(read: Read, position: int, by_layer: Iterable[Top]) -> list[Row]:
    """Build the rows of `lens_grid` for one position: the top eight tokens at each layer from 0."""
    return [_cell(read, layer, top, LISTED) | {"position": position} for layer, top in enumerate(by_layer)]


def exact_rows(read: Read, sought: Iterable[str], ranked: Iterable[tuple[str, Sequence[int]]]) -> list[Row]:
    """Build the rows of `lens_exact`, which give each sought spelling's best rank at each layer.

    `ranked` holds the text of each matching token with its ranks by layer. A sought spelling with no token gets null
    ranks, meaning that no lens can output it. A spelling that was not sought gets no row, so its rank is unknown.
    """
    ranks_by_spelling = defaultdict(list)
    for token, ranks in ranked:
        ranks_by_spelling[normalised(token)].append(ranks)
    return [
        read._asdict()
        | {"spelling": text, "ranks": list(map(min, zip(*ranks_by_spelling[text], strict=True))) or None}
        for text in sorted(set(map(normalised, sought)))
    ]


def _cell(read: Read, layer: int, top: Top, length: int | None = None) -> Row:
    return read._asdict() | {
        "layer": layer,
        "top_tokens": top.tokens[:length],
        "top_probs": top.probs[:length],
        "top_ids": None if top.ids is None else top.ids[:length],
    }


def _digits(item: Item) -> int | None:
    return len(item.intermediates[0].lstrip("-")) if item.arithmetic else None


def _item_row(item: Item) -> Row:
    fields = (
        "item_set",
        "prompt",
        "target",
        "operation",
        "decoy",
        "decoy_source",
        "arithmetic",
        "position_rule",
    )
    row = {name: getattr(item, name) for name in fields}
    return row | {"item": item.name, "intermediates": list(item.intermediates), "digits": _digits(item)}


def _candidates(item: Item, pool: Sequence[str]) -> list[str]:
    """Order a set's intermediates pseudo-randomly, seeded by this item's name, as candidates
    for its chance concepts.
    """
    if len(pool) > _RANKED_UP_TO:
        return random.Random(stable_seed(item.name)).sample(pool, _DRAWN)
    return sorted(pool, key=lambda concept: stable_hash(item.name, concept))


def _concept_rows(item: Item, pool: Mapping[str, int], candidates: Iterable[str]) -> Iterator[Row]:
    for role, concept in _concepts(item, candidates):
        for spelling in spellings(concept):
            if role != "baseline" or spelling.kind == "digits":
                yield {
                    "item_set": item.item_set,
                    "item": item.name,
                    "role": role,
                    "concept": concept,
                    "spelling": spelling.text,
                    "spelling_kind": spelling.kind,
                    "weight": pool[concept] if role == "chance" else 1,
                }


def _concepts(item: Item, candidates: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield (role, concept) for everything that is looked for in an item, including its controls.

    `candidates` are the intermediates of the set's items, for arithmetic only those with as many digits.
    """
    yield from (("intermediate", concept) for concept in item.intermediates)
    named = {"operation": item.operation, "target": item.target, "decoy": item.decoy}
    yield from ((role, concept.strip()) for role, concept in named.items() if concept and concept.strip())
    written = " \n ".join([item.prompt, item.target or "", *item.intermediates]).lower()
    numbers = {str(abs(number)) for number in numbers_in(written)}
    for digit in "0123456789" if item.arithmetic else "":
        if digit not in written:
            yield "baseline", digit
            if digit not in numbers:  # the published baseline keeps a digit that the prompt has as a word
                yield "matched_baseline", digit
    others = (
        concept
        for concept in candidates
        if concept not in numbers
        and not (concept in written and re.search(rf"(?<!\w){re.escape(concept)}(?!\w)", written))
    )
    yield from (("chance", concept) for concept, _ in zip(others, range(CHANCE_CONCEPTS), strict=False))
