"""The part of a feature's page that shows the lens words that rebuild it, and finds them in a live job."""

from html import escape
from io import BytesIO
from typing import Any

import numpy as np
import streamlit as st

from dashboard.components import address, controls, live
from dashboard.components.context import current_reader, query
from dashboard.components.markup import chips, show_markup
from dashboard.components.widgets import conclude_figure
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.lens.figures.words import FEATURE_WORDS
from dashboard.experiments.lens.lens_choice import choose_lens
from dashboard.figures.marks import escaped, visible
from dashboard.workbench.choices import WorkbenchForm
from store.experiments.lens.request import FeatureWords
from store.query.reader import Reader

_JOB_KEY = "words_job"
_HOW_TO_TEST = "Give a file as `direction` to `[[test]]` or `session.test`, with this feature's layer."


def show_words(chosen: FeatureId) -> None:
    """Draw a feature's stored words, and the form and result of a live job for any lens."""
    st.subheader(FEATURE_WORDS.title, anchor=False)
    if not _show_rows(current_reader(), chosen):
        st.markdown("The run has not stored this feature's words.")
    reason = live.obstacle()
    with st.container(horizontal=True, vertical_alignment="center"):
        fields = {**chosen, "lens": choose_lens("Words of", "words_of")}
        clicked = controls.button("Find its words", disabled=bool(reason), help=reason and escaped(reason))
    if clicked:
        live.ask(FeatureWords.kind, lambda: fields, _JOB_KEY)
    if job := live.job_in_address(FeatureWords, key=_JOB_KEY):
        reader = live.rows_of(job)
        live.state_inputs(job, live.differences(job.request, lambda: fields))
        if reader:
            show_job_words(reader)


def show_job_words(reader: Reader, _: WorkbenchForm | None = None) -> None:
    """Draw the words that a live job has found."""
    layer, feature = query("SELECT layer, feature FROM feature_words", reader).row(0)
    _show_rows(reader, FeatureId(layer=layer, feature=feature))


def _show_rows(reader: Reader, chosen: FeatureId) -> bool:
    """Draw each lens's words with their weights, and return whether there were any rows."""
    if (rows := query(FEATURE_WORDS.sql, reader, **chosen)).is_empty():
        return False
    lines = (
        f'<tr><td class="faint">{escape(row["label"])}</td>'
        f"<td>{chips(map(visible, row['tokens']), (f'{weight:.2f}' for weight in row['weights']))}</td></tr>"
        for row in rows.to_dicts()
    )
    show_markup(f"<table>{''.join(lines)}</table>", "words")
    st.markdown(escaped(FEATURE_WORDS.says(rows)))
    conclude_figure(FEATURE_WORDS, reader, dict(chosen), rows)
    key = address.unique("parts")
    with st.popover("The parts, as directions to test", icon=":material/download:", type="tertiary", key=key):
        st.markdown(_HOW_TO_TEST)
        for row in rows.to_dicts():
            _offer_parts(chosen, row, key)
    return True


def _offer_parts(chosen: FeatureId, row: dict[str, Any], key: str) -> None:
    with st.container(horizontal=True):
        for part in ("inside", "outside"):
            np.save(file := BytesIO(), np.array(row[part], np.float32))
            name = f"layer-{chosen['layer']}-feature-{chosen['feature']}-{row['lens']}-{part}.npy"
            label = escaped(f"{row['label']}: {part} the words")
            st.download_button(label, file.getvalue(), name, key=key + name, on_click="ignore")
