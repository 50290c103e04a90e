"""One item through the lenses, block by block and position by position."""

import streamlit as st

from dashboard.components.context import current_reader, query
from dashboard.components.lens_grid import show_read
from dashboard.components.notices import warn
from dashboard.components.widgets import choose, say_why_empty, show
from dashboard.figures.lens_item import CONTINUATIONS
from dashboard.figures.lens_parts import NO_READS, VARIANT_WORDS
from dashboard.figures.marks import escaped, visible_edges
from store.findings import conflicts

st.title("Lens explorer")
warn(conflicts.of_lenses)
prompts = query(
    """SELECT item_set, item, variant, p.prompt, intermediates, target
       FROM lens_prompts p JOIN lens_items USING (item_set, item)
       ORDER BY item_set, item, variant DESC"""
)
if prompts.is_empty():
    say_why_empty(NO_READS)
    st.stop()

place = {}
selectors = {"item_set": "Items", "item": "Item", "variant": "Prompt"}
for (name, label), column in zip(selectors.items(), st.columns(3), strict=True):
    with column:
        options = prompts[name].unique(maintain_order=True).to_list()
        place[name] = str(
            choose(label, options, name, VARIANT_WORDS.__getitem__ if name == "variant" else str)
        )
    prompts = prompts.filter(prompts[name] == place[name])

item = prompts.row(0, named=True)
st.code(visible_edges(item["prompt"]), language=None, wrap_lines=True)
answer = f" Target: {item['target']}." if item["target"] else ""
st.markdown(escaped(f"Intermediate: {', '.join(item['intermediates'])}.{answer}"))
show_read(current_reader(), **place)
if item["target"]:
    show(CONTINUATIONS, **place)
