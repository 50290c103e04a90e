"""The workbench's settings, and a button for each experiment."""

import math
from typing import Any

import streamlit as st

from dashboard.components.context import current_run, query
from dashboard.figures.lens_parts import LOGIT_LABEL
from dashboard.figures.marks import escaped, visible, visible_edges
from dashboard.workbench.choices import ask, pick, picked, widths
from store.disk.weights import lens_entries, lens_file
from store.jobs.job import FEATURE_COUNTS, MAX_CONTROLS, Kind

_GROUPS: dict[str, dict[str, tuple[Kind, dict[str, Any]]]] = {
    "Where it fires": {
        "Trace": ("trace", {}),
        "Contrast": ("contrast", {}),
        "Cues": ("cues", {}),
        "Compare wordings": ("compare", {}),
    },
    "What edits do": {
        "Ablate": ("edit", {"mode": "ablate"}),
        "Scale": ("edit", {"mode": "scale"}),
        "Inject": ("edit", {"mode": "inject"}),
        "Dose": ("dose", {}),
        "Sets": ("sets", {}),
        "Non-additivity": ("additivity", {}),
        "Geometry": ("geometry", {}),
        "Preference": ("preference", {}),
    },
    "Candidates": {
        "Discovery": ("discovery", {}),
        "Triage": ("triage", {}),
        "Screen": ("screen", {}),
        "Cross-target profile": ("profile", {}),
    },
}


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
    if target:
        st.text(f"Scored as: {visible_edges(prompt[-60:])} → {visible(target)}")


def offer_experiments(prompt: str) -> None:
    layer, features = picked()
    for group, buttons in _GROUPS.items():
        with _row(group):
            for label, (kind, given) in buttons.items():
                counts = FEATURE_COUNTS.get(kind, range(1))
                unfit = counts[-1] > 0 and len(features) not in counts
                wanted = "one feature" if len(counts) == 1 else f"{counts[0]} to {counts[-1]} features"
                note = f"Pick {wanted}." if unfit else None
                st.button(label, on_click=ask, args=(kind, prompt), kwargs=given, disabled=unfit, help=note)
            if group == "Candidates":
                _choose_search(layer)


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


def offer_lens(prompt: str) -> None:
    entries = lens_entries(current_run())
    with _row("Lens"):
        first = st.container(width="content")
        labels = {name: name for name in entries} | {LOGIT_LABEL: None}
        name = labels[
            st.selectbox("Lens", list(labels), key="read_with", label_visibility="collapsed", width=160)
        ]
        word = st.text_input(
            "Word", key="word", placeholder="A word to rank", label_visibility="collapsed", width=200
        )
        absent = (
            name is not None and "source" not in entries[name] and not lens_file(current_run(), entries[name])
        )
        given = {"lens": name, "word": word}
        first.button(
            "Read through the lens", on_click=ask, args=("lens_read", prompt), kwargs=given, disabled=absent
        )
    if name is not None and absent:
        _offer_fit(prompt, name, "fit" in entries[name])


def _offer_fit(prompt: str, name: str, can_fit: bool) -> None:
    seconds = query("SELECT max(fit_seconds) FROM lenses WHERE lens = $lens", lens=name).item()
    if not (can_fit and seconds):
        st.info(
            escaped(
                f"The lens {name} is not in this store. Run the study, or import a bundle with its weights."
            )
        )
        return
    st.info(
        escaped(
            f"The lens {name} is not in this store, and must be fitted again from its stored prompts. That took "
            f"about {math.ceil(seconds / 60)} minute(s) where the run was made, and other jobs wait for it."
        )
    )
    st.button("Fit the lens now", on_click=ask, args=("lens_fit", prompt), kwargs={"lens": name})


def _row(heading: str) -> Any:
    row = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    row.markdown(f"**{heading}**", width=115)
    return row
