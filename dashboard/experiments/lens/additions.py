"""What the lens adds to a feature's page, to the Workbench and to the forms."""

from html import escape

import polars as pl

from dashboard.components.markup import chips
from dashboard.components.widgets import show_panel
from dashboard.experiments.concepts import slots as concept_slots
from dashboard.experiments.concepts.feature_choice import FeatureId
from dashboard.experiments.lens.feature_words import show_job_words, show_words, stored_part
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
from dashboard.slots import STORED_DIRECTIONS, Addition, Section
from dashboard.workbench import slots as workbench_slots
from store.experiments.lens.request import FeatureWords, LensEdit, LensFit, LensRead


def _tokens(rows: pl.DataFrame) -> str:
    lines = (
        f'<tr><td class="faint short">{escape(row["label"])}</td>'
        + "".join(
            f"<td>{chips(map(visible, row[side][:n]))}</td>"
            for side, n in (("promoted", 5), ("suppressed", 2))
        )
        + "</tr>"
        for row in rows.to_dicts()
    )
    return (
        f'<table class="chips"><tr><th></th><th>Promotes</th><th>Suppresses</th></tr>{"".join(lines)}</table>'
    )


def _show_tokens(chosen: FeatureId) -> None:
    show_panel(FEATURE_READ, html_of=_tokens, sentence=False, **chosen)


TOKENS_OF_A_FEATURE = Addition(concept_slots.FEATURE_BELOW_CONTEXTS, _show_tokens)
WORDS_OF_A_FEATURE = Addition(
    concept_slots.FEATURE_SECTIONS, lambda chosen: Section("Lens words", lambda: show_words(chosen), 30)
)
PARTS_OF_FEATURES = Addition(STORED_DIRECTIONS, stored_part)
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
