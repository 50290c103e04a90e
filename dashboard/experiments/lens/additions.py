"""What the lens adds to the Overview, to a feature's page and to the Workbench."""

from html import escape

import streamlit as st

from dashboard.components.context import current_reader, go_to, query
from dashboard.components.markup import chips, show_markup
from dashboard.components.notices import cached_finding, show_list
from dashboard.components.widgets import conclude_figure, say_why_empty
from dashboard.experiments.concepts import slots as concept_slots
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.lens.feature_words import show_job_words, show_words
from dashboard.experiments.lens.figures.edit import LENS_EDIT
from dashboard.experiments.lens.figures.two_lenses import FEATURE_READ
from dashboard.experiments.lens.grid import CELL_KEYS
from dashboard.experiments.lens.workbench import (
    LENS,
    form_values,
    offer_lens,
    read_again,
    say_fitted,
    show_lens_read,
)
from dashboard.figures.display import Display
from dashboard.figures.marks import visible
from dashboard.slots import OVERVIEW_BELOW_CLAIMS, Addition
from dashboard.workbench import slots as workbench_slots
from store.experiments.lens import sentences
from store.experiments.lens.request import FeatureWords, LensEdit, LensFit, LensRead


def _show_readings() -> None:
    if readings := cached_finding(sentences.sentences):
        st.subheader("What the lens reads", anchor=False)
        st.caption("These are readings and no claims: they do not show that the model uses what is read.")
        show_list(readings)
        go_to("lens_results", "Lens results", "arrow_forward")


def _show_tokens(chosen: FeatureId) -> None:
    st.subheader(FEATURE_READ.title, anchor=False)
    if (rows := query(FEATURE_READ.sql, **chosen)).is_empty():
        say_why_empty(FEATURE_READ.empty, FEATURE_READ.stages, FEATURE_READ.sql)
        return
    lines = (
        f'<tr><td class="faint">{escape(row["label"])}</td>'
        + "".join(
            f"<td>{chips(list(map(visible, row[side][:5])))}</td>" for side in ("promoted", "suppressed")
        )
        + "</tr>"
        for row in rows.to_dicts()
    )
    show_markup(
        f"<table><tr><th></th><th>Promotes</th><th>Suppresses</th></tr>{''.join(lines)}</table>", "tokens"
    )
    conclude_figure(FEATURE_READ, current_reader(), dict(chosen), rows)


ON_OVERVIEW = Addition(OVERVIEW_BELOW_CLAIMS, _show_readings)
TOKENS_OF_A_FEATURE = Addition(concept_slots.FEATURE_BELOW_CONTEXTS, _show_tokens)
WORDS_OF_A_FEATURE = Addition(concept_slots.FEATURE_BELOW_CONTEXTS, show_words, order=110)
ON_WORKBENCH = Addition(workbench_slots.BUTTON_ROWS, offer_lens)

READ = Display(
    request=LensRead,
    draw=show_lens_read,
    result_keys=(*CELL_KEYS, "lens", "beside"),
    row=LENS,
    form_values=form_values,
)
EDIT = Display(
    request=LensEdit, figures=(LENS_EDIT,), next_steps=read_again, row=LENS, form_values=form_values
)
FIT = Display(request=LensFit, draw=say_fitted, next_steps=read_again, row=LENS, form_values=form_values)
WORDS = Display(request=FeatureWords, draw=show_job_words, row=LENS, form_values=form_values)
