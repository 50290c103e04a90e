"""The workbench's settings, and a button for each experiment."""

from typing import Any

import streamlit as st

from dashboard.components.context import query
from dashboard.figures.display import Display, displays
from dashboard.figures.marks import visible, visible_edges
from dashboard.workbench.choices import ask, pick, picked, widths
from dashboard.workbench.settings import choose_own_settings
from store.jobs.limits import MAX_CONTROLS


def choose_settings(prompt: str) -> None:
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    target = left.text_input("Target", key="target", placeholder="What should follow, with its leading space")
    with right.popover("More settings", width="stretch"):
        st.text_area(
            "Alternative targets, one a line", key="alternatives", help="For preference and profiles."
        )
        st.text_area("Another wording of the prompt", key="other_prompt")
        st.slider("Random controls", 0, MAX_CONTROLS, key="n_controls")
        st.number_input("Factor to scale by", key="factor")
        st.number_input("Amount to inject", key="amount")
        st.toggle("Greedy text before and after an edit", key="greedy_text")
        choose_own_settings()
    if target:
        st.text(f"Scored as: {visible_edges(prompt[-60:])} → {visible(target)}")


def offer_experiments(prompt: str) -> None:
    layer, features = picked()
    searching = next((each.row for each in displays() if "concept" in each.request.model_fields), None)
    for heading in dict.fromkeys(display.row for display in displays()):
        in_row = [display for display in displays() if display.row == heading]
        with button_row(heading):
            for display in in_row:
                _offer(display, prompt, features)
            if heading == searching:
                _choose_search(layer)


def _offer(display: Display[Any], prompt: str, features: list[int]) -> None:
    counts = display.request.n_features
    unfit = counts[-1] > 0 and len(features) not in counts
    wanted = "one feature" if counts[-1] == 1 else f"{counts[0]} to {counts[-1]} features"
    for label, given in display.buttons.items():
        note = f"Pick {wanted}." if unfit else None
        st.button(
            label, on_click=ask, args=(display.request, prompt), kwargs=dict(given), disabled=unfit, help=note
        )


def _choose_search(layer: int | None) -> None:
    concepts = query("SELECT DISTINCT concept FROM contrast_prompts ORDER BY concept")["concept"].to_list()
    st.selectbox(
        "Concept",
        concepts,
        format_func="for {}".format,
        key="for_concept",
        label_visibility="collapsed",
        width=190,
    )
    st.session_state["at_layer"] = layer
    st.selectbox(
        "Layer",
        list(widths()),
        format_func="at layer {}".format,
        key="at_layer",
        on_change=lambda: pick(st.session_state["at_layer"], []),
        label_visibility="collapsed",
        width=140,
    )


def button_row(heading: str) -> Any:
    row = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    row.markdown(f"**{heading}**", width=115)
    return row
