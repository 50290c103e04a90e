"""Choosing a token of the prompt, and features that fire there."""

import polars as pl
import streamlit as st

from dashboard.components.context import marked, query
from dashboard.components.widgets import show
from dashboard.figures.live import ACTIVE_FEATURES
from dashboard.figures.marks import escaped, visible
from dashboard.workbench.choices import pick, picked, widths
from store.jobs.request import LIVE_TASK
from store.query.reader import Reader

_OFFERED = 10
"""The strongest features of each layer get a button; any other is added by its number."""
_PEAK = f"""SELECT position FROM profiles
            WHERE source = 'task' AND text_id = '{LIVE_TASK}' AND layer = $layer AND feature = $feature"""


def choose_token(read: Reader) -> int:
    tokens = marked(query("SELECT tokens FROM tasks", read).item().to_list(), "task", LIVE_TASK, read)
    if st.session_state["token"] not in range(len(tokens)):
        layer, features = picked()
        peaks = query(_PEAK, read, layer=layer, feature=features[0])["position"].to_list() if features else []
        st.session_state["token"] = peaks[0] if peaks else len(tokens) - 1
    position = st.pills(
        "Token",
        range(len(tokens)),
        format_func=lambda position: f":gray[{position}] {escaped(visible(tokens[position]))}",
        required=True,
        key="token",
    )
    return int(position or 0)


def choose_features(read: Reader, position: int) -> None:
    active = query(ACTIVE_FEATURES.sql, read, position=position)
    for layer in widths():
        _choose_at(layer, active.filter(layer=layer))
    with st.container(horizontal=True):
        with st.popover("Add a feature by its number"):
            st.selectbox("Layer", list(widths()), key="added_layer")
            st.number_input("Feature", min_value=0, key="added_feature")
            st.button("Add", on_click=_add)
        with st.popover("All active features", key="all_active", on_change="rerun") as listing:
            if listing.open:
                show(ACTIVE_FEATURES, read, position=position)


def _choose_at(layer: int, active: pl.DataFrame) -> None:
    found = {row["feature"]: row for row in active.to_dicts()}
    key = f"features_at_{layer}"
    st.session_state[key] = chosen = picked()[1] if picked()[0] == layer else []

    def label(feature: int) -> str:
        row = found.get(feature)
        facts = "inactive" if row is None else f"{row['activation']:.3g} {row['hint'] or ''}".strip()
        return f"{feature} :gray[({escaped(facts)})]"

    if options := list(dict.fromkeys([*list(found)[:_OFFERED], *chosen])):
        st.pills(
            f"Features of layer {layer}, with activation and hint",
            options,
            format_func=label,
            selection_mode="multi",
            key=key,
            on_change=lambda: pick(layer, st.session_state[key]),
        )
    else:
        st.caption(
            f"No feature of layer {layer} fires at this token, or it is an attention sink or a chat template's."
        )


def _add() -> None:
    layer, feature = st.session_state["added_layer"], st.session_state["added_feature"]
    others = picked()[1] if picked()[0] == layer else []
    pick(layer, list(dict.fromkeys([*others, feature])))
