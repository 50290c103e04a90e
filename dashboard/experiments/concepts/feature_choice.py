"""Choosing a feature: reading one from the URL, or searching the run's list of features."""

import re
from typing import TypedDict

import streamlit as st

from dashboard.components import address, controls
from dashboard.components.context import current_run, layer_names, query
from dashboard.components.table import show_table
from dashboard.components.widgets import conclude_figure, say_why_empty
from dashboard.experiments.concepts.figures.features import FEATURE_LIST
from dashboard.figures.marks import escaped, unmarked

_ALL_LAYERS = "All"


class FeatureId(TypedDict):
    """The layer and the number that identify one SAE feature within a run."""

    layer: int
    feature: int


def feature_in_address() -> FeatureId | None:
    """Return the feature that the URL names. Return None if it names none, and warn if it names one that this run
    cannot have.
    """
    if (feature := address.get("feature")) is None:
        return None
    layer = address.get("layer") or ""
    if fault := _fault(layer, feature):
        st.warning(escaped(f"{fault} Choose another."))
        address.forget("layer", "feature")
        return None
    return FeatureId(layer=int(layer), feature=int(feature))


def _fault(layer: str, feature: str) -> str | None:
    if not (re.fullmatch("-?[0-9]{1,9}", layer) and re.fullmatch("[0-9]{1,9}", feature)):
        return f"The address names layer {layer!r:.40} and feature {feature!r:.40}, but both must be whole numbers."
    dictionaries = current_run().manifest().provenance.get("dictionaries", [])
    if int(layer) not in [*(entry["layer"] for entry in dictionaries), *_layers()]:
        return f"This run has no features at layer {layer}."
    width = next((entry.get("width") for entry in dictionaries if entry["layer"] == int(layer)), None)
    if width and int(feature) >= width:
        return (
            f"There is no feature {feature} at layer {layer}: its dictionary has features 0 to {width - 1}."
        )
    return None


def _layers() -> list[int]:
    sql = """SELECT DISTINCT layer FROM firing_features UNION SELECT layer FROM feature_scores
             UNION SELECT layer FROM feature_labels
             UNION SELECT layer FROM edit_stats WHERE len(features) > 0 ORDER BY 1"""
    return query(sql)["layer"].to_list()


def search_features() -> None:
    if not (layers := _layers()):
        say_why_empty("No feature fires on this run's texts.", ["activations", "corpus"])
        return
    left, right = st.columns([3, 1])
    with left:
        search = controls.text("Search by number, label, note, claim, hint or token", "search")
    with right:
        layer = controls.choose("Layer", [_ALL_LAYERS, *layers], "in_layer", layer_names())
    values = {"search": unmarked(search), "layer": None if layer == _ALL_LAYERS else layer}
    if (rows := query(FEATURE_LIST.sql, **values)).is_empty():
        st.info(FEATURE_LIST.empty)
        return
    st.markdown(FEATURE_LIST.says(rows))
    known = {
        name: words for name, words in FEATURE_LIST.columns.items() if rows[name].null_count() < len(rows)
    }
    show_table(rows, known, "list", pages_of=3)
    conclude_figure(FEATURE_LIST, None, values, rows)
