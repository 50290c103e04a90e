"""The page of one feature. Its top has its contexts, words, dose curve and claims; tabs have the rest."""

from html import escape

import streamlit as st

from dashboard.components import recompute
from dashboard.components.claims import show_claims, show_headline
from dashboard.components.context import go_to, layer_names, query, site_of
from dashboard.components.layout import choose_section, title_row
from dashboard.components.markup import show_markup
from dashboard.components.notices import warn
from dashboard.components.table import show_table
from dashboard.components.widgets import show, show_panel, show_without_table
from dashboard.experiments.concepts import slots
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.concepts.figures.doses import DOSE_CURVES
from dashboard.experiments.concepts.figures.feature_effects import EVERY_EFFECT, with_table_texts
from dashboard.experiments.concepts.figures.features import LIVE_EFFECTS, ONE_TOKEN_EDITS
from dashboard.experiments.concepts.figures.firing import (
    CONCEPT_CONTRAST,
    CONTEXTS,
    HISTOGRAM,
    THIS_FEATURE,
    TOKEN_TRACE,
)
from dashboard.experiments.concepts.highlight import highlighted
from dashboard.experiments.concepts.labels import neuronpedia_link, offer_writing, show_labels
from dashboard.figures.forest import ALL_COLUMNS
from dashboard.figures.marks import escaped
from dashboard.slots import Section
from store.findings import claims, conclusions, conflicts, sites
from store.findings.claim_kinds import Row
from store.findings.words import N_HELD_OUT, counted

_NO_CLAIM = "No claim is about it, so none of its effects is graded. Test it on tasks of your own."


def show_feature(chosen: FeatureId) -> None:
    _introduce(chosen)
    if graded := _claims_about(chosen):
        show_headline(conclusions.of_one_feature(graded))
    else:
        show_markup(f'<p class="lead">{_NO_CLAIM}</p>', "headline")
    warn(conflicts.of_dictionaries, conflicts.of_lenses)
    has_contexts = bool(len(query(CONTEXTS.sql, **chosen)))
    left, right = st.columns([3, 2], gap="medium")
    with left.container(gap="xsmall"):
        show_panel(
            CONTEXTS if has_contexts else TOKEN_TRACE,
            html_of=highlighted,
            sentence=not has_contexts,
            **chosen,
        )
        slots.FEATURE_BELOW_CONTEXTS(chosen)
    with right.container(gap="xsmall"):
        has_curve = _show_curve(chosen)
        if not has_curve:
            show_panel(HISTOGRAM, **chosen)
    if graded:
        is_alone = all(row["feature"] is not None for row in graded)
        show_claims(
            graded,
            columns=[column for column in ALL_COLUMNS if column != "subject" or not is_alone],
            pages_of=1,
        )
    sections = [
        Section("Every effect", lambda: _show_effects(chosen), 10),
        Section("Where it fires", lambda: _show_firing(chosen, has_contexts, has_curve), 20),
        *slots.FEATURE_SECTIONS(chosen),
    ]
    with st.container(key="details"):
        section = choose_section(sections)
    section.draw()


def _show_curve(chosen: FeatureId) -> bool:
    """Draw the feature's dose curve, and return whether it has one."""
    if query(DOSE_CURVES.sql, **chosen).is_empty():
        return any(slots.FEATURE_CURVE(chosen))
    show_panel(DOSE_CURVES, **chosen)
    return True


def _show_effects(chosen: FeatureId) -> None:
    if len(summary := show_without_table(EVERY_EFFECT, **chosen)):
        table = with_table_texts(summary)
        show_table(table, EVERY_EFFECT.columns, EVERY_EFFECT.title, pages_of=2, sorts=False, folded="Table")
    if len(query(ONE_TOKEN_EDITS.sql, **chosen)):
        recompute.show_recomputable(ONE_TOKEN_EDITS, **chosen)
        slots.FEATURE_BELOW_ONE_TOKEN_EDITS(chosen)
    if len(query(LIVE_EFFECTS.sql, **chosen)):
        show(LIVE_EFFECTS, **chosen)


def _show_firing(chosen: FeatureId, with_trace: bool, with_histogram: bool) -> None:
    """Draw where the feature fires, with whichever of two figures the top of the page had no room for."""
    if with_histogram:
        show_panel(HISTOGRAM, **chosen)
    if with_trace:
        show_panel(TOKEN_TRACE, html_of=highlighted, **chosen)
    if len(query(f"FROM firing_features WHERE {THIS_FEATURE}", **chosen)):
        show(CONCEPT_CONTRAST, **chosen)
        slots.FEATURE_BELOW_CONTRAST(chosen)


def _introduce(chosen: FeatureId) -> None:
    with title_row(f"Feature {chosen['feature']} of layer {layer_names()(chosen['layer'])}"):
        offer_writing(chosen)
        if link := neuronpedia_link(chosen):
            st.link_button("Neuronpedia", link, icon=":material/open_in_new:", type="tertiary")
    with st.container(horizontal=True, vertical_alignment="center"):
        go_to("features", "All features", "arrow_back")
        slots.FEATURE_LINKS(chosen)
        go_to("workbench", "Try a prompt", "tune", layer=chosen["layer"], features=chosen["feature"])
    if sites.site(record := site_of(chosen["layer"])) != "resid":
        st.caption(escaped(sites.described(record)))
    show_labels(chosen)
    selected = query(f"FROM selected_features WHERE {THIS_FEATURE} ORDER BY concept", **chosen)["concept"]
    for row in query(f"SELECT *, {N_HELD_OUT} FROM feature_hints WHERE {THIS_FEATURE}", **chosen).to_dicts():
        size = f" on {counted(row['n_held_out'], 'prompt')}" if row["n_held_out"] else ""
        held_out = "" if row["test_auroc"] is None else f", held-out {row['test_auroc']:.2f}{size}"
        text = f"Its hint is “{row['hint']}” (training AUROC {row['train_auroc']:.2f}{held_out}): "
        text += "a correlation, not a meaning."
        if len(selected):
            text += f" It is the selected feature of {', '.join(selected)}."
        show_markup(escape(text), "hint")


def _claims_about(chosen: FeatureId) -> list[Row]:
    """Return the claims that edit this feature, alone or together with others."""
    sql = f"""FROM charted_claims WHERE list_contains(list_zip(layers, features), ($layer::INTEGER, $feature::INTEGER))
              {claims.BEST_FIRST}"""
    return query(sql, **chosen).to_dicts()
