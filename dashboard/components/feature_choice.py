"""Which feature the URL names, the search for one, and what is known of it at a glance."""

import re
from typing import TypedDict

import streamlit as st

from dashboard.components.context import current_run, query
from dashboard.components.widgets import choose, say_why_empty, show
from dashboard.figures.features import FEATURE_LIST
from dashboard.figures.firing import THIS_FEATURE
from dashboard.figures.marks import escaped
from store.findings.words import GRADED_VERDICTS, with_grade

_ALL_LAYERS = "All"
_TESTED = """SELECT test, verdict, grade FROM test_verdicts JOIN test_settings USING (test)
             WHERE layers = [$layer] AND features = [$feature] ORDER BY test"""


class Feature(TypedDict):
    layer: int
    feature: int


def feature_in_url() -> Feature | None:
    """None if the URL names no feature, or, with a warning, one that this run cannot have."""
    if "feature" not in st.query_params:
        return None
    layer, feature = st.query_params.get("layer", ""), st.query_params["feature"]
    if fault := _fault(layer, feature):
        st.warning(escaped(f"{fault} Choose a feature from the list."))
        return None
    return Feature(layer=int(layer), feature=int(feature))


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
             UNION SELECT layer FROM effects WHERE len(features) > 0 ORDER BY layer"""
    return query(sql)["layer"].to_list()


def search_features() -> None:
    if not (layers := _layers()):
        say_why_empty("This run has no features: its study needs [sae] and [concepts] sections.")
        return
    left, right = st.columns([3, 1])
    search = left.text_input("Search by number, hint or token", key="search", bind="query-params")
    with right:
        layer = choose("Layer", [_ALL_LAYERS, *layers], "in_layer")
    show(FEATURE_LIST, search=search, layer=None if layer == _ALL_LAYERS else layer)


def introduce(chosen: Feature) -> None:
    st.page_link("app_pages/features.py", label="All features", icon=":material/arrow_back:")
    st.title(f"Feature {chosen['feature']} of layer {chosen['layer']}")
    hints = query(f"FROM feature_hints WHERE {THIS_FEATURE}", **chosen).to_dicts()
    selected = query(f"FROM selected_features WHERE {THIS_FEATURE} ORDER BY concept", **chosen)["concept"]
    text = "Unlabelled: it is not among this layer's best predictors of any concept."
    if hints:
        (row,) = hints
        held_out = "" if row["test_auroc"] is None else f", held-out {row['test_auroc']:.2f}"
        text = f"Its hint is {row['hint']} (training AUROC {row['train_auroc']:.2f}{held_out})."
    if len(selected):
        text += f" It is the selected feature of {', '.join(selected)}."
    for row in query(
        f"FROM {GRADED_VERDICTS} WHERE {THIS_FEATURE} ORDER BY experiment, concept", **chosen
    ).to_dicts():
        text += (
            f" Verdict on {row['concept']}{', as a winner of the screen' * (row['experiment'] != 'causal')}: "
            f"{with_grade(row)} (active in {row['n_active']} of {row['n_tasks']} tasks)."
        )
    for row in query(_TESTED, **chosen).to_dicts():
        text += f" Test {row['test']}: {with_grade(row)}."
    st.markdown(escaped(text))
    st.caption("A hint is a correlation, not a meaning. A feature's number holds within one dictionary only.")
    place = {"run": current_run().name, "layer": str(chosen["layer"]), "feature": str(chosen["feature"])}
    st.page_link("app_pages/workbench.py", label="Try it on a prompt of your own →", query_params=place)
    offer_test(chosen["layer"], [chosen["feature"]])


def offer_test(layer: int, features: list[int]) -> None:
    given = {"run": current_run().name, "layer": str(layer), "features": ",".join(map(str, features))}
    st.page_link("app_pages/tests.py", label="Test on my tasks →", query_params=given)


def fires(chosen: Feature) -> bool:
    """Whether the run holds any activation of the feature. If it does not, say why."""
    if not query(f"FROM firing_features WHERE {THIS_FEATURE}", **chosen).is_empty():
        return True
    st.subheader("Where it fires", anchor=False)
    say_why_empty("The feature fires at no token that this run has read, in prompts, tasks, cues or corpus.")
    return False
