"""The Lens explorer page, which shows what the lenses read in one prompt at each layer and position."""

from html import escape
from typing import Any

import streamlit as st

from dashboard.components import address, live
from dashboard.components.context import current_reader, go_to, query
from dashboard.components.controls import choose
from dashboard.components.layout import title_row
from dashboard.components.markup import show_markup
from dashboard.components.notices import warn
from dashboard.components.widgets import say_why_empty, show
from dashboard.experiments.lens import slots
from dashboard.experiments.lens.continuation import offer_continuation
from dashboard.experiments.lens.figures.item import CONTINUATIONS
from dashboard.experiments.lens.figures.parts import VARIANT_WORDS
from dashboard.experiments.lens.grid import CELL_KEYS, show_read
from dashboard.figures.marks import visible_edges
from store.findings import conflicts

SELECTORS = {"item_set": "Items", "item": "Item", "variant": "Prompt"}
# It opens on an item with a whole grid: if it can, one that the model answers, in the set that it answers best. No
# lens's rank enters that choice.
PROMPTS = """
SELECT item_set, item, variant, p.prompt, intermediates, target, correct, has_grid IS NOT NULL AS has_grid,
       avg(correct::INTEGER) OVER (PARTITION BY item_set) AS answered
FROM lens_prompts p JOIN lens_items USING (item_set, item) LEFT JOIN lens_gate USING (item_set, item)
LEFT JOIN (SELECT DISTINCT item_set, item, true AS has_grid FROM lens_grid WHERE layer = 0 AND position = 0)
    USING (item_set, item)
ORDER BY item_set, item, variant DESC"""


def show_item(row: Any) -> None:
    prompts, place = query(PROMPTS), {}
    for n, name in enumerate(SELECTORS):
        options = prompts[name].unique(maintain_order=True).to_list()
        best = prompts.sort(
            "has_grid", "correct", "answered", descending=True, nulls_last=True, maintain_order=True
        )
        words = VARIANT_WORDS.__getitem__ if name == "variant" else str
        with row:
            resets = (*list(SELECTORS)[n + 1 :], *CELL_KEYS, *live.job_keys())
            place[name] = str(
                choose(
                    SELECTORS[name],
                    options,
                    name,
                    words,
                    default=best[name][0],
                    resets=resets,
                    label_visibility="collapsed",
                    width=220,
                )
            )
        prompts = prompts.filter(prompts[name] == place[name])
    item = prompts.row(0, named=True)
    answered = {True: ", which the model gives", False: ", which the model does not give", None: ""}[
        item["correct"]
    ]
    answer = f" Target: {item['target']}{answered}." if item["target"] else ""
    facts = f"Intermediate: {', '.join(item['intermediates'])}.{answer}"
    show_markup(
        f'<div class="said"><b>{escape(visible_edges(item["prompt"]))}</b>\n{escape(facts)}</div>', "item"
    )
    above_grid, reading = st.container(gap="xsmall"), st.container(gap="xsmall")
    reader = offer_continuation(place, item["intermediates"][0], above_grid)
    read_place = {} if reader else place
    with reading:
        show_read(reader or current_reader(), lambda word: slots.WORD_ACTIONS(word, place), **read_place)
    if item["target"]:
        show(CONTINUATIONS, **place)


row = title_row("Lens explorer")
warn(conflicts.of_lenses)
has_items = not query(PROMPTS).is_empty()
# A job that was asked for below an item has that item in its address. Any other may be of any prompt.
if not (has_items and address.has("item")) and any(slots.INSTEAD_OF_AN_ITEM()):
    if has_items:
        go_to("lens_explorer", "The study's items", "arrow_back")
elif has_items:
    with st.container(gap="xsmall"):
        show_item(row)
else:
    say_why_empty("The study's sets have no item.", ["lens_reads"])
