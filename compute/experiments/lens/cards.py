"""The stage that stores the report card of each of a study's lenses."""

from compute.lens.card import card_items, card_rows
from compute.lens.head_key import read_key
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows


def _rows(context: UnitContext) -> Rows:
    return card_rows(context.lm, context.lenses, context.prepared.bos)


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    if not prepared.lenses:
        return []
    items = [
        (variant.item.item_set, variant.item.name, variant.ids, sought)
        for variant, sought in card_items(prepared.source, prepared.bos)
    ]
    return [PlannedUnit((items, read_key(prepared.source)), _rows, len(items))]


LENS_CARDS = Stage(
    name="lens_cards",
    summary="Score each lens on the items that ship with TwinLens",
    version=1,
    needs=("lenses",),
    plan=_plan,
    priority=70,
)
