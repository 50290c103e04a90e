"""The lens's part of the Workbench: reading the prompt through a lens, editing a token's direction, and refitting a
missing lens.
"""

import math
from collections.abc import Mapping
from typing import Any

import streamlit as st

from dashboard.components import controls
from dashboard.components.context import current_run, query
from dashboard.experiments.lens import slots
from dashboard.experiments.lens.figures.parts import LOGIT_LABEL
from dashboard.experiments.lens.grid import ChosenToken, show_read
from dashboard.figures.display import NextRequest
from dashboard.figures.marks import escaped, visible
from dashboard.workbench.choices import WorkbenchForm
from dashboard.workbench.experiments import button_row
from store.disk.weights import is_lacking, lens_entries, usable_lenses
from store.experiments.lens.request import MAX_GENERATED, LensEdit, LensFit, LensRead, WithLens
from store.findings.words import counted
from store.query.reader import Reader
from store.tables.lenses import LOGIT_LENS

LENS = "Lens"
"""The heading of the Workbench's row of lens buttons."""


def offer_lens(form: WorkbenchForm) -> dict[str, Any]:
    """Draw the Workbench's row of lens controls, and return its heading with the container in which its jobs are
    waited for.
    """
    entries, names = lens_entries(current_run()), usable_lenses(current_run())
    with button_row(LENS):
        first = st.container(width="content")
        chosen = controls.choose(
            "Read with", [*names, LOGIT_LABEL], "read_with", label_visibility="collapsed", width=160
        )
        word = controls.text(
            "Word to rank", "word", placeholder="A word to rank", label_visibility="collapsed", width=200
        )
        st.markdown("and generate", width="content")
        n_tokens = controls.number(
            "Tokens to generate", "generate", 0, 0, MAX_GENERATED, label_visibility="collapsed", width=130
        )
    name = chosen if chosen in names else None
    form.shared |= {"lens": name, "word": word, "generate": n_tokens or None}
    absent = name is not None and is_lacking(current_run(), name)
    with first:
        clicked = controls.button("Read through the lens", disabled=absent)
    with (place := st.container()):
        if clicked:
            form.ask(LensRead, {})
        if name is not None and absent:
            _offer_fit(form, name, "fit" in entries[name])
    return {LENS: place}


def _offer_fit(form: WorkbenchForm, name: str, can_fit: bool) -> None:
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
            f"about {counted(math.ceil(seconds / 60), 'minute')} where the run was made, and other jobs wait for it."
        )
    )
    if controls.button("Fit the lens now"):
        form.ask(LensFit, {})


def show_lens_read(reader: Reader, form: WorkbenchForm | None) -> None:
    """Draw a live job's lens grid, with buttons that ablate or inject the direction of the chosen token."""

    def offer_edits(word: ChosenToken) -> None:
        """Draw the buttons that edit the chosen token's direction, at the layer and position and through the lens
        that are shown.
        """
        given = {
            "layer": word.layer,
            "position": word.position,
            "token_id": word.token_id,
            "prompt": word.prompt,
        }
        given["lens"] = None if word.lens == LOGIT_LENS else word.lens
        with st.container(horizontal=True):
            modes = [
                mode
                for mode in ("ablate", "inject")
                if controls.button(
                    escaped(f"{mode.capitalize()} the direction of {visible(word.text)}"),
                    key=mode,
                    disabled=not form or word.is_generated,
                    help="An edit acts on a token of the prompt." if word.is_generated else None,
                )
            ]
        if form and modes and form.ask(LensEdit, given | {"mode": modes[0]}):
            st.rerun()
        slots.WORD_ACTIONS(word, {})

    show_read(reader, offer_edits)


def read_again(_: Reader, request: WithLens) -> dict[str, NextRequest]:
    return {"read the prompt through the lens": (LensRead, {"lens": request.lens})}


def say_fitted(_: Reader, __: WorkbenchForm | None) -> None:
    st.success("The lens is fitted. It is a new lens with its own hash; the run's rows keep theirs.")


def form_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the URL parameters of the lens's row that stand for a request's `lens`, `word` and `generate`."""
    lens = {"read_with": fields["lens"] or LOGIT_LABEL} if "lens" in fields else {}
    return lens | {name: fields.get(name) for name in ("word", "generate")}
