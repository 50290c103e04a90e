"""Generating the model's continuation of each lens item: one greedy text and, for an arithmetic item, ten samples.

The samples decide the item's gate: whether the model answers reliably without writing the intermediate first.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from compute.chunks import chunks
from compute.experiments.lens.inputs import SAMPLE_TOKENS, greedy_tokens, item_sets
from compute.lens.items.variants import Variant
from compute.model.generate import generate, greedy, require_finite, sampler
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows

SEEDS = range(10)
TEMPERATURE, TOP_P = 0.8, 0.95

_ROWS_PER_UNIT = 80

Draw = tuple[Variant, int | None]
"""This is one text to generate: a prompt and its sampling seed. The seed is None for greedy decoding."""


def _write(context: UnitContext, draws: Sequence[Draw], new_tokens: int) -> Rows:
    seeds = [seed for _, seed in draws if seed is not None]
    choose = sampler(seeds, TEMPERATURE, TOP_P) if seeds else greedy
    prompts = [variant.ids for variant, _ in draws]
    written = require_finite(generate(context.lm, prompts, new_tokens, choose, share=context.engine.fast))
    source = context.prepared.source
    rows = [
        {
            "item_set": variant.item.item_set,
            "item": variant.item.name,
            "variant": variant.name,
            "kind": "greedy" if seed is None else "sample",
            "seed": seed,
            "text": source.decode([i for i in ids if i not in source.stop_ids]),
            "token_ids": ids,
        }
        for (variant, seed), ids in zip(draws, written, strict=True)
    ]
    return {"lens_continuations": rows}


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    if (sets := item_sets(prepared)) is None or prepared.study.readout is None:
        return []
    draws_by_shape: dict[tuple[str, bool, int, int], list[Draw]] = defaultdict(list)  # a batch has no padding
    for variant in sets.variants:
        item, length = variant.item, len(variant.ids)
        if item.target:
            draws_by_shape[item.item_set, False, length, greedy_tokens(prepared.source, item)].append(
                (variant, None)
            )
        if variant.name == "space" and prepared.study.readout.gate:
            draws_by_shape[item.item_set, True, length, SAMPLE_TOKENS] += [(variant, seed) for seed in SEEDS]
    work = [
        PlannedUnit(
            ([(v.item.item_set, v.item.name, v.name, v.ids, seed) for v, seed in batch], new_tokens),
            partial(_write, draws=batch, new_tokens=new_tokens),
            len(batch),
        )
        for (*_, new_tokens), draws in draws_by_shape.items()
        for batch in chunks(draws, _ROWS_PER_UNIT)
    ]
    return work or [PlannedUnit(None, lambda _: {})]  # items without targets are scored too


LENS_CONTINUATIONS = Stage(
    name="lens_continuations",
    summary="Continue the items, greedily and by sampling",
    version=1,
    goes_with=("lens_items",),
    plan=_plan,
    priority=72,
)
