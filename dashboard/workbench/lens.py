"""The Workbench's lens: reading the prompt through one, editing what it shows, and fitting one that is absent."""

import math

import streamlit as st

from dashboard.components.context import current_run, query
from dashboard.components.lens_grid import show_read
from dashboard.figures.display import Display, Step
from dashboard.figures.lens_parts import LOGIT_LABEL
from dashboard.figures.live import LENS_EDIT
from dashboard.figures.marks import escaped, visible
from dashboard.workbench.choices import ask
from dashboard.workbench.experiments import button_row
from store.disk.weights import lens_entries, lens_file
from store.jobs.requests.lens import LensEdit, LensFit, LensRead, WithLens
from store.query.reader import Reader
from store.tables.lens import LOGIT_LENS


def offer_lens(prompt: str) -> None:
    entries = lens_entries(current_run())
    with button_row("Lens"):
        first = st.container(width="content")
        labels = {name: name for name in entries} | {LOGIT_LABEL: None}
        name = labels[
            st.selectbox("Lens", list(labels), key="read_with", label_visibility="collapsed", width=160)
        ]
        word = st.text_input(
            "Word", key="word", placeholder="A word to rank", label_visibility="collapsed", width=200
        )
        absent = (
            name is not None and "source" not in entries[name] and not lens_file(current_run(), entries[name])
        )
        given = {"lens": name, "word": word}
        first.button(
            "Read through the lens", on_click=ask, args=(LensRead, prompt), kwargs=given, disabled=absent
        )
    if name is not None and absent:
        _offer_fit(prompt, name, "fit" in entries[name])


def _offer_fit(prompt: str, name: str, can_fit: bool) -> None:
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
            f"about {math.ceil(seconds / 60)} minute(s) where the run was made, and other jobs wait for it."
        )
    )
    st.button("Fit the lens now", on_click=ask, args=(LensFit, prompt), kwargs={"lens": name})


def _edits_of_a_cell(reader: Reader, asked: LensRead) -> dict[str, Step]:
    cell = {"layer": st.session_state["block"], "position": st.session_state["cell_position"]}
    sql = """SELECT unnest(top_ids), unnest(top_tokens) FROM lens_grid
             WHERE lens = $lens AND layer = $layer AND position = $position"""
    tokens = dict(query(sql, reader, lens=asked.lens or LOGIT_LENS, **cell).rows())
    token = st.selectbox(
        "A token of the chosen cell",
        list(tokens),
        format_func=lambda i: f"{visible(tokens[i])} ({i})",
        width=240,
    )
    given = cell | {"lens": asked.lens, "token_id": token, "coefficient": None}
    return {f"{mode} its direction": (LensEdit, given | {"mode": mode}) for mode in ("ablate", "inject")}


def _read_again(_: Reader, asked: WithLens) -> dict[str, Step]:
    return {"read the prompt through the lens": (LensRead, {"lens": asked.lens})}


def _say_fitted(_: Reader) -> None:
    st.success("The lens is fitted. It is a new lens with its own hash; the run's rows keep theirs.")


READ = Display(request=LensRead, draw=show_read, next_steps=_edits_of_a_cell)
EDIT = Display(request=LensEdit, figures=(LENS_EDIT,), next_steps=_read_again)
FIT = Display(request=LensFit, draw=_say_fitted, next_steps=_read_again)
