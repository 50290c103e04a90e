"""A feature's labels and notes on its page, and the pop-up in which a user writes their own."""

from collections.abc import Callable
from html import escape

import polars as pl
import streamlit as st

from dashboard.components.context import current_run, query, why_read_only
from dashboard.components.markup import show_markup
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.concepts.figures.firing import THIS_FEATURE
from dashboard.figures.marks import escaped
from store.disk import labels
from store.errors import TwinLensError
from store.hashing import stable_hash

_SAID = f"FROM feature_labels WHERE {THIS_FEATURE} ORDER BY source NULLS FIRST, written, text"
_REFUSAL, _SEEN = "label refusal", "label seen"
_MOST_SHOWN = 4


def show_labels(chosen: FeatureId) -> None:
    entries = query(_SAID, **chosen)
    lines = [
        f"<div><b>{escape(text)}</b> {_faint(f'from {source}' if source else 'your label')}</div>"
        for text, source in entries.filter(kind="label")["text", "source"].rows()
    ]
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [_faint(f"{len(lines) - _MOST_SHOWN} more are in feature_labels.")]
    lines += [
        f"<div>{_faint(f'Note, {written!s:.10}:')} {escape(text)}</div>"
        for text, written in entries.filter(kind="note")["text", "written"].rows()
    ]
    if lines:
        show_markup(f'<div class="said">{"".join(lines)}</div>', "labels")


def _faint(text: str) -> str:
    return f'<span class="faint">{escape(text)}</span>'


def neuronpedia_link(chosen: FeatureId) -> str | None:
    """Return the URL of the feature's page on Neuronpedia, if the dictionary's files or imported labels say that it
    is hosted there.
    """
    if hosted_as := labels.dictionaries_of(current_run()).get(chosen["layer"], {}).get("neuronpedia"):
        return labels.neuronpedia_page(hosted_as, chosen["feature"])
    link = query("SELECT min(link) FROM feature_labels WHERE layer = $layer", layer=chosen["layer"]).item()
    return link and f"{link.rpartition('/')[0]}/{chosen['feature']}"


def offer_writing(chosen: FeatureId) -> None:
    run, entries = current_run(), query(_SAID, **chosen)
    saved_label = next(iter(entries.filter(pl.col("source").is_null(), kind="label")["text"]), "")
    unknown = chosen["layer"] not in labels.dictionaries_of(run)
    reason = why_read_only() or ("This run does not say which dictionary it used." if unknown else None)
    name = f"{run.name} {chosen['layer']} {chosen['feature']}"
    with st.popover("Label or note", icon=":material/edit:", type="tertiary"):
        if reason:
            st.info(f"{reason} So no label or note can be written.")
            return
        if refusal := st.session_state.pop(_REFUSAL, None):
            st.error(escaped(refusal))
        with st.form(f"label {name}", border=False):
            # The label that the box began with. One that another tab has saved since is not replaced unasked.
            if f"typed label {name}" not in st.session_state:
                st.session_state[f"typed label {name}"] = st.session_state[_SEEN] = saved_label
            elif refusal or st.session_state[f"typed label {name}"].strip() == saved_label:
                st.session_state[_SEEN] = saved_label
            seen = st.session_state[_SEEN]
            st.text_input("Label", key=f"typed label {name}", help="Save an empty one to remove it.")
            save = (f"typed label {name}", lambda text: labels.set_label(run, **chosen, text=text, seen=seen))
            st.form_submit_button("Save the label", on_click=_write, args=save)
        with st.form(f"note {name}", border=False):
            st.text_area("Note", key=f"typed note {name}")
            add = (f"typed note {name}", lambda text: labels.add_note(run, **chosen, text=text))
            st.form_submit_button("Add the note", on_click=_write, args=add)
        for place, note in enumerate(entries.filter(kind="note")["text"]):
            st.button(
                escaped(f"Delete the note “{note[:40]}”"),
                key=f"delete {name} {stable_hash(note)[:8]} {place}",
                on_click=_delete_note,
                args=(chosen, note, f"deleted {name}"),
                type="tertiary",
            )
        if deleted := st.session_state.get(f"deleted {name}"):
            restore = (chosen, f"deleted {name}")
            st.button(
                escaped(f"Bring back “{deleted[-1][:40]}”"),
                on_click=_restore_note,
                args=restore,
                icon=":material/undo:",
            )
        st.caption("Both belong to the dictionary, and show in every run that uses it.")


def _delete_note(chosen: FeatureId, note: str, key: str) -> None:
    """Delete a note, and keep its text in the tab's list under `key`, so that it can be brought back."""
    labels.remove_note(current_run(), chosen["layer"], chosen["feature"], note)
    st.session_state.setdefault(key, []).append(note)


def _restore_note(chosen: FeatureId, key: str) -> None:
    labels.add_note(current_run(), **chosen, text=st.session_state[key].pop())


def _write(key: str, write: Callable[[str], None]) -> None:
    """Save the text in the box with this key. If that is refused, keep the text in the box and the error for the next
    drawing.
    """
    try:
        write(st.session_state[key])
    except TwinLensError as error:
        st.session_state[_REFUSAL] = str(error)
    else:
        st.session_state[key] = "" if key.startswith("typed note") else st.session_state[key]
