"""The stages that store a study's lens items, and read each of them through every lens and the logit lens."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import groupby

from compute.edits.site import Site
from compute.experiments.lens.inputs import GENERATED_SET, item_sets
from compute.experiments.lens.reading import (
    SpellingsByItem,
    read_prompt,
    read_variants,
    sought_spellings,
    variant_rows,
)
from compute.experiments.lens.rows import item_rows
from compute.experiments.lens.summary.flags import WORDS_VERSION
from compute.lens.head_key import read_key
from compute.lens.items.files import Item
from compute.lens.items.variants import Variant
from compute.lens.items.vocabulary import concept_ids
from compute.running.prompt_experiment import PromptExperiment
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.experiments.lens.request import LensRead
from store.tables.lenses import LOGIT_LENS
from store.tables.schema import Rows

_TOKENS_PER_UNIT = 1024
"""A unit of work reads at most this many tokens, since it holds a residual and a grid row for each at every layer."""


def _plan_items(prepared: PreparedStudy) -> list[PlannedUnit]:
    if (sets := item_sets(prepared)) is None:
        return []
    rows = item_rows(sets.items) | variant_rows(prepared.source, sets.variants)
    if drawn := sets.generated:
        facts = {"seed": str(drawn.seed), "rules": drawn.rules, "shortfall": drawn.shortfall}
        rows["lens_generated"] = [{"item_set": GENERATED_SET, **facts}]
    # Later stages' rows also depend on how answers are judged, and on the targets' tokens.
    targets = [target.ids for target in sets.targets.values()]
    return [PlannedUnit((rows, WORDS_VERSION, targets), lambda _: rows)]


def _show_items(prepared: PreparedStudy) -> Iterator[str]:
    sets = item_sets(prepared)
    assert sets is not None
    source, concepts = prepared.source, set()
    yield "Lens items"
    for variant in sets.variants:
        item = variant.item
        concepts |= {*item.intermediates, item.operation, item.target, item.decoy}
        yield (
            f"  {item.item_set}/{item.name} ({variant.name}): {source.spelled_out(variant.ids)}  ->  "
            f"{', '.join(item.intermediates)} at position {variant.position}"
        )
    yield "\nAccepted spellings"
    for concept in sorted({concept.strip() for concept in concepts if concept} - {""}):
        ids = concept_ids(source, concept)
        tokens = source.spelled_out(ids) or "no single token, so it counts as a miss"
        yield f"  {json.dumps(concept, ensure_ascii=False)}: {tokens}"


def _batches(variants: Sequence[Variant]) -> list[list[Variant]]:
    """Group prompts into units of work. None spans two item sets, so changing one set recomputes no other."""
    batches: list[list[Variant]] = []
    for variant in variants:
        last = batches[-1] if batches else []
        same_set = last and last[0].item.item_set == variant.item.item_set
        if same_set and sum(len(each.ids) for each in [*last, variant]) <= _TOKENS_PER_UNIT:
            last.append(variant)
        else:
            batches.append([variant])
    return batches


def _without_grid(items: Sequence[Item], grids: int | None) -> set[Item]:
    """Return the items of each set that come after its first `grids` by name. With None, every item has a grid."""
    ordered = sorted(items, key=lambda item: (item.item_set, item.name))
    sets = groupby(ordered, key=lambda item: item.item_set)
    return set() if grids is None else {item for _, members in sets for item in list(members)[grids:]}


def _read(
    context: UnitContext, variants: Sequence[Variant], sought: SpellingsByItem, without_grid: Collection[Item]
) -> Rows:
    return read_variants(context.lm, context.lenses, variants, sought, without_grid=without_grid)


def _plan_reads(prepared: PreparedStudy) -> list[PlannedUnit]:
    if (sets := item_sets(prepared)) is None or prepared.study.readout is None:
        return []
    sought = sought_spellings(item_rows(sets.items)["lens_concepts"])
    without_grid = _without_grid(sets.items, prepared.study.readout.grids)

    def hashed_inputs(variant: Variant) -> tuple[object, ...]:
        item_set, name = variant.item.item_set, variant.item.name
        has_grid = variant.item not in without_grid
        return item_set, name, variant.name, variant.ids, variant.position, sought[item_set, name], has_grid

    return [
        PlannedUnit(
            [*map(hashed_inputs, batch), read_key(prepared.source)],
            partial(_read, variants=batch, sought=sought, without_grid=without_grid),
            len(batch),
        )
        for batch in _batches(sets.variants)
    ]


LENS_ITEMS = Stage(
    name="lens_items",
    summary="Store the lens items and what is looked for in each",
    version=1,
    plan=_plan_items,
    preview=_show_items,
    uses_model=False,
    priority=70,
)


def _read_live_prompt(context: UnitContext, site: Site, request: LensRead) -> Rows:
    name = request.lens or LOGIT_LENS
    lenses = {name: lens} if (lens := context.lens_named(name)) else {}
    case, generate = site.case, request.generate or 0
    return read_prompt(
        context.lm, lenses, case.prompt, case.ids, site.position, [request.word], generate=generate
    )


LENS_READ = PromptExperiment(LensRead, rows=_read_live_prompt)
LENS_READS = LENS_READ.stage(
    "lens_reads",
    summary="Read the items through each lens and the logit lens",
    needs=("lenses",),
    goes_with=("lens_items",),
    plan=_plan_reads,
    priority=71,
)
