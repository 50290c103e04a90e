"""What swaps add to other pages: a form that swaps a word of a lens grid, and the way to repeat a claim."""

from dataclasses import replace

from dashboard.components.context import current_reader, query
from dashboard.components.repeating import own_keywords, request_of
from dashboard.experiments.lens import slots as lens_slots
from dashboard.experiments.swaps.one_prompt import offer_swap, show_swap_alone
from dashboard.slots import WAYS_TO_REPEAT, Addition, Repeat
from store.experiments.swaps.request import Swap
from store.findings.claim_kinds import Row

_ITEMS = """SELECT item AS name, prompt, intermediate, answer, swap_to, swap_answer FROM swap_items WHERE swap = $swap
            ORDER BY length(item), item"""


def _way_to_repeat(claim: Row) -> Repeat | None:
    if claim["source"] != Swap.kind or (request := request_of(claim, Swap)) is None:
        return None
    reader = replace(current_reader(), job=claim["job"])
    return Repeat(Swap, query(_ITEMS, reader, swap=claim["name"]).to_dicts(), own_keywords(request))


ON_A_CLAIMS_PAGE = Addition(WAYS_TO_REPEAT, _way_to_repeat)
BELOW_A_GRIDS_WORD = Addition(lens_slots.WORD_ACTIONS, offer_swap)
IN_LENS_EXPLORER = Addition(lens_slots.INSTEAD_OF_AN_ITEM, show_swap_alone)
