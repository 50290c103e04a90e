"""The part of a feature's page that shows the lens words that rebuild it, and finds them in a live job."""

from collections.abc import Sequence
from html import escape
from typing import Any

import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.context import current_reader, go_to, query, site_of
from dashboard.components.markup import chips, show_markup
from dashboard.components.widgets import conclude_figure
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.lens.figures.words import FEATURE_WORDS
from dashboard.experiments.lens.lens_choice import choose_lens
from dashboard.figures.marks import escaped, visible
from dashboard.workbench.choices import WorkbenchForm
from store.experiments.lens.request import FeatureWords
from store.jobs.files import Attached
from store.query.reader import Reader

_JOB_KEY = "words_job"
_PARTS = ("inside", "outside")
_STORED = """SELECT inside, outside FROM (FROM feature_words UNION ALL BY NAME FROM live_feature_words)
             WHERE concat_ws(':', 'words', layer, feature, lens) = $name ORDER BY stale NULLS FIRST LIMIT 1"""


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
    for row in rows.to_dicts():
        _offer_parts(chosen, row)
    return True


def _offer_parts(chosen: FeatureId, row: dict[str, Any]) -> None:
    """Draw, for the parts inside and outside one lens's words, a link that tests it and a button for its file."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(escaped(f"{row['label']}:"), width="content")
        for part in _PARTS:
            key = f"words:{chosen['layer']}:{chosen['feature']}:{row['lens']}:{part}"
            file, site = _file_of(key, row[part]), site_of(chosen["layer"]).get("writes", "resid")
            form = {
                "form": "true",
                "subject": "A direction",
                "block": chosen["layer"],
                "site": site,
                "stored": key,
            }
            go_to("tests", f"Test the part {part} the words", "science", **form)
            looks: dict[str, Any] = {"icon": ":material/download:", "type": "tertiary", "on_click": "ignore"}
            st.download_button("Its file", file.data, file.name, key=address.unique("part"), **looks)


def stored_part(key: str) -> Attached | None:
    """Return the part of a feature inside or outside its lens words that a key names, if the store holds it."""
    name, _, part = key.rpartition(":")
    vectors = query(_STORED, name=name)[part] if part in _PARTS else ()
    return next((_file_of(key, vector) for vector in vectors), None)


def _file_of(key: str, vector: Sequence[float]) -> Attached:
    _, layer, feature, lens_and_part = key.split(":", 3)
    return forms.attached_vector(f"layer-{layer}-feature-{feature}-{lens_and_part}", vector)
