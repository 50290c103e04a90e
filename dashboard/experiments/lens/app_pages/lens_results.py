"""The Lens results page: how often each lens reads the intermediates, its report card, and whether the model uses
what it shows.
"""

from typing import Any

import polars as pl
import streamlit as st

from dashboard.components import address
from dashboard.components.claims import show_graded
from dashboard.components.context import query
from dashboard.components.controls import choose
from dashboard.components.layout import choose_section, title_row
from dashboard.components.notices import warn
from dashboard.components.table import show_table
from dashboard.components.widgets import show
from dashboard.experiments.lens.figures.card import AGREEMENT_OF_LENSES, REPORT_CARD
from dashboard.experiments.lens.figures.checks import BLOCKS, FUNNEL
from dashboard.experiments.lens.figures.parts import VARIANT_WORDS
from dashboard.experiments.lens.figures.scores import (
    AGAINST_RIVALS,
    BREAKDOWN,
    BY_K,
    BY_SET,
    BY_SPELLING,
    ITEM_RANKS,
    SCOPE_WORDS,
)
from dashboard.experiments.lens.figures.two_lenses import (
    LENS_AGREEMENT,
    LENS_CLAIMS,
    PREDICTED_AGAINST_MEASURED,
)
from dashboard.slots import Section
from store.experiments.lens.sentences import warnings
from store.findings import conflicts, lens_cards
from store.query.reader import Reader

POOLED = "All arithmetic sets"
SELECTORS = {
    "variant": ("Prompt", VARIANT_WORDS),
    "rank_kind": ("Rank", {"exact": "Exact", "top8": "Place in the top 8"}),
    "subset": ("Subset", {"all": "All items", "correct": "Answered correctly", "gated": "Past the gate"}),
    "scope": ("Counted", SCOPE_WORDS),
}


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
                label, [value for value in words if value in groups[column]], column, words.__getitem__
            )
    return group


def show_items(group: dict[str, Any]) -> None:
    st.subheader("Each item", anchor=False)
    if (rows := query(ITEM_RANKS, **group)).is_empty():
        st.info("No item of this set falls in the chosen group.")
        return
    st.markdown(
        "The best rank of an intermediate under each lens, counted as chosen above. Click an item for its grid. A "
        "dash: no single token spells the intermediate, or it is beyond the list of eight."
    )
    wide = rows.with_columns(label="Rank: " + pl.col("label")).pivot("label", values="rank")
    columns = {"item": "Item", "prompt": "Prompt", "intermediates": "Intermediate"}
    columns |= {
        name: name.capitalize() for name in ("correct", "gated") if wide[name].null_count() < len(wide)
    }
    columns |= {name: name for name in wide.columns if name.startswith("Rank: ")}

    def grid(row: dict[str, Any]) -> str:
        variant = VARIANT_WORDS[group["variant"]]
        return address.link("lens_explorer", item_set=row["item_set"], item=row["item"], variant=variant)

    show_table(wide, columns, "items", links={"item": grid})


def card_warnings(reader: Reader) -> list[str]:
    return lens_cards.warnings_about(reader.query(REPORT_CARD.sql))


def show_readings() -> None:
    by_set = show(BY_SET)
    warn(warnings)
    if by_set.is_empty():
        return
    st.divider()
    group = choose_group()
    show(BY_K, **group)
    show(AGAINST_RIVALS, **group)
    show(BREAKDOWN, **{name: group[name] for name in ("item_set", "rank_kind", "subset")})
    if group["variant"] != "as_given":
        show(BY_SPELLING, **group)
    show(FUNNEL, item_set=group["item_set"])
    show_items(group)


def show_card() -> None:
    show(REPORT_CARD)
    show(AGREEMENT_OF_LENSES)
    show(BLOCKS)


def show_predictions() -> None:
    warn(conflicts.of_dictionaries)
    if len(agreement := show(LENS_AGREEMENT)):
        left, right = st.columns(2)
        with left:
            lens = choose("Lens", agreement["lens"].unique(maintain_order=True).to_list(), "lens")
        with right:
            layer = choose("Layer", agreement.filter(lens=lens)["layer"].to_list()[::-1], "layer")
        show(PREDICTED_AGAINST_MEASURED, lens=lens, layer=layer)


with title_row("Lens results"):
    section = choose_section(
        [
            Section("What it reads", show_readings, has_rows=lambda: bool(len(query(BY_SET.sql)))),
            Section("Report card", show_card, has_rows=lambda: bool(len(query(REPORT_CARD.sql)))),
            Section(
                "Is it used?",
                lambda: show_graded(LENS_CLAIMS, more={"cosine": "Cosine"}),
                has_rows=lambda: False,
            ),
            Section("Does it predict ablations?", show_predictions, has_rows=lambda: False),
        ]
    )
warn(conflicts.of_lenses, card_warnings)
section.draw()
