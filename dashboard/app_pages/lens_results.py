"""How often the lenses read the intermediates, against their controls, with a way into each item."""

from typing import Any
from urllib.parse import urlencode

import polars as pl
import streamlit as st

from dashboard.components.context import current_run, query
from dashboard.components.notices import warn
from dashboard.components.widgets import choose, show
from dashboard.figures.figure import with_visible_spaces
from dashboard.figures.lens_checks import BLOCKS, FUNNEL
from dashboard.figures.lens_parts import LENS_LABEL, LENS_ORDER, VARIANT_WORDS
from dashboard.figures.lens_scores import AGAINST_RIVALS, BREAKDOWN, BY_K, BY_SET, BY_SPELLING, SCOPE_WORDS
from store.findings.lens import warnings

POOLED = "All arithmetic sets"
SELECTORS = {
    "variant": ("Prompt", VARIANT_WORDS),
    "rank_kind": ("Rank", {"exact": "Exact", "top8": "Place in the top 8"}),
    "subset": ("Subset", {"all": "All items", "correct": "Answered correctly", "gated": "Past the gate"}),
    "scope": ("Counted", SCOPE_WORDS),
}
ITEMS = f"""
SELECT item_set, item, prompt, array_to_string(intermediates, ', ') AS intermediates, correct, gated,
       {LENS_LABEL} AS label, min(rank) AS rank
FROM (FROM lens_ranks WHERE role = 'intermediate' AND variant = $variant AND rank_kind = $rank_kind)
JOIN lens_items USING (item_set, item) LEFT JOIN lens_gate USING (item_set, item)
WHERE coalesce(item_set = $item_set, arithmetic)
GROUP BY item_set, item, prompt, lens_items.intermediates, correct, gated, lens, source
ORDER BY item_set, item, {LENS_ORDER}"""


def choose_group() -> dict[str, Any]:
    groups = query(
        "SELECT DISTINCT item_set, variant, rank_kind, subset, scope FROM lens_scores ORDER BY item_set"
    )
    first, *boxes = st.columns(3) + st.columns(3)[:2]
    with first:
        names = groups["item_set"].fill_null(POOLED).unique(maintain_order=True).to_list()
        name = choose("Items", names, "item_set")
    groups = groups.filter(pl.col("item_set").fill_null(POOLED) == name)
    group = {"item_set": groups["item_set"][0]}
    for (column, (label, words)), box in zip(SELECTORS.items(), boxes, strict=True):
        with box:
            group[column] = choose(
                label, [each for each in words if each in groups[column]], column, words.__getitem__
            )
    return group


def show_items(item_set: str | None, variant: str, rank_kind: str) -> None:
    rows = query(ITEMS, item_set=item_set, variant=variant, rank_kind=rank_kind)
    st.subheader("Each item", anchor=False)
    st.markdown(
        "The best rank of an intermediate under each lens. Open an item for its grid and continuations."
    )
    wide = (
        with_visible_spaces(rows).with_columns(label="Rank: " + pl.col("label")).pivot("label", values="rank")
    )
    shared = {"run": current_run().name, "variant": VARIANT_WORDS[variant]}
    links = [f"lens_explorer?{urlencode(shared | place)}" for place in wide["item_set", "item"].to_dicts()]
    headings = {
        "item": "Item",
        "prompt": "Prompt",
        "intermediates": "Intermediate",
        "correct": "Correct",
        "gated": "Gated",
    }
    unknown = [name for name in ("correct", "gated") if wide[name].null_count() == len(wide)]
    st.dataframe(
        wide.drop("item_set", *unknown).insert_column(0, pl.Series("link", links, pl.String)),
        column_config={"link": st.column_config.LinkColumn("", display_text="Open"), **headings},
        hide_index=True,
        placeholder="–",
    )
    st.caption("A dash: no single token spells the intermediate, or it is beyond the list of eight.")


st.title("Lens results")
by_set = show(BY_SET)
warn(warnings)
if not by_set.is_empty():
    st.divider()
    group = choose_group()
    show(BY_K, **group)
    show(AGAINST_RIVALS, **group)
    show(BREAKDOWN, **{name: group[name] for name in ("item_set", "rank_kind", "subset")})
    if group["variant"] != "as_given":
        show(BY_SPELLING, **{name: value for name, value in group.items() if name != "scope"})
    show(FUNNEL, item_set=group["item_set"])
    show_items(group["item_set"], group["variant"], group["rank_kind"])
show(BLOCKS)
