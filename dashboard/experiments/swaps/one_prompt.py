"""Swapping one word of a lens grid for another in a live job, and showing the next token and the grid
before and after.
"""

from collections.abc import Mapping
from dataclasses import replace
from html import escape
from typing import Any

import polars as pl
import streamlit as st

from dashboard.components import address, controls, live
from dashboard.components.context import current_reader, current_run, query
from dashboard.components.markup import show_markup
from dashboard.experiments.lens.figures.item import GRID
from dashboard.experiments.lens.grid import ChosenToken, grid, prompt_as_read, top_tokens
from dashboard.figures.marks import escaped, visible, visible_edges
from store.disk.weights import is_lacking
from store.experiments.swaps.request import SWAPPED, LensSwap, middle_third
from store.jobs.request import LIVE_TASK
from store.query.reader import Reader
from store.tables.lenses import LOGIT_LENS

_KEY = LensSwap.in_address_as
_WORDS = {"as_given": "Before", SWAPPED: "After"}


def offer_swap(word: ChosenToken, place: Mapping[str, str]) -> None:
    """Draw the form that swaps a word of a lens grid, and the result of the swap that the URL names.

    `place` holds the URL parameters that name the grid's item. They are written to the URL when a swap is asked for.
    """
    _show_swap(_draw_form(word.prompt, word.lens, word.token_id, visible(word.text), place))


def show_swap_alone() -> bool:
    """Draw the swap that the URL names, below a form filled from its request, and return whether there was one."""
    if (job := live.job_in_address(LensSwap, key=_KEY)) is None:
        address.forget(_KEY)
        return False
    request, word = job.request, "its word"
    assert isinstance(request, LensSwap)
    if job.state == "done":
        word = visible(_words(replace(current_reader(), job=job.id))[0])
    first, last = request.layers or middle_third(_n_layers())
    address.fill({"swap_to": request.swap_to, "swap_first": str(first), "swap_last": str(last)})
    st.header("Live: a swap", anchor=False)
    show_markup(f'<div class="said"><b>{escape(visible_edges(request.prompt))}</b></div>', "item")
    _show_swap(_draw_form(request.prompt, request.lens or LOGIT_LENS, request.token_id, word, {}))
    return True


def _n_layers() -> int:
    return current_run().manifest().provenance.get("model", {}).get("n_layers") or 1


def _words(reader: Reader) -> list[str]:
    """Return the word that a swap job took out, and the word that it put in."""
    return query("SELECT unnest(intermediates) FROM lens_items", reader).to_series().to_list()


def _draw_form(
    prompt: str, lens: str, token_id: int | None, word: str, place: Mapping[str, str]
) -> dict[str, Any]:
    """Draw the swap's form, queue a job on a click, and return the form's fields.

    If no swap can be run, say why, and return only the prompt, the lens and the token.
    """
    run, last = current_run(), _n_layers() - 1
    fields: dict[str, Any] = {
        "prompt": prompt,
        "lens": None if lens == LOGIT_LENS else lens,
        "token_id": token_id,
    }
    if not (reason := live.obstacle()) and is_lacking(run, lens):
        reason = f"The lens {lens} is not in this store. Fit it in the Workbench, or use the logit lens."
    if reason:
        st.caption(escaped(f"No word can be swapped here. {reason}"))
        return fields
    low, high = middle_third(last + 1)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        fields["swap_to"] = controls.text(escaped(f"Swap {word} for"), "swap_to", placeholder="Another word")
        fields["layers"] = (
            controls.number("From layer", "swap_first", low, 0, last),
            controls.number("To layer", "swap_last", high, 0, last),
        )
        clicked = controls.button("Swap", type="primary")
    if clicked:
        live.ask(LensSwap.kind, lambda: fields, _KEY, place)
    return fields


def _show_swap(fields: Mapping[str, Any]) -> None:
    if (job := live.job_in_address(LensSwap, key=_KEY)) is None:
        return
    assert isinstance(job.request, LensSwap)
    with st.container(border=True):
        reader = live.rows_of(job)
        live.state_inputs(job, live.differences(job.request, lambda: fields))
        if reader:
            _show_outcome(reader, job.request.lens or LOGIT_LENS)


def _show_outcome(reader: Reader, lens: str) -> None:
    places = {variant: {"item_set": LIVE_TASK, "item": LIVE_TASK, "variant": variant} for variant in _WORDS}
    grids = {
        _WORDS[variant]: query(GRID, reader, **place).filter(lens=lens) for variant, place in places.items()
    }
    outputs = {name: cells.sort("layer", "position").row(-1, named=True) for name, cells in grids.items()}
    before, after = (f"{visible(row['top_token'])} ({row['probability']:.2f})" for row in outputs.values())
    words = " and ".join(_words(reader))
    through = "the logit lens" if lens == LOGIT_LENS else f"the lens {lens}"
    st.subheader("The next token, before and after", anchor=False)
    st.markdown(
        escaped(
            f"With {words} exchanged through {through}, the likeliest next token is {after}. Before, it was {before}."
        )
    )
    show_markup(top_tokens(outputs), "next")
    st.caption(
        "One prompt without controls is a demonstration: a swap can write the answer directly. The Swaps page has "
        "rates with controls. In the grid, a red frame marks each top token that the swap has changed."
    )
    shown = grids[controls.tabs("Grid", list(grids)[::-1], "swap_grid")]
    changed = grids["Before"]["top_token"] != grids["After"]["top_token"]
    show_markup(
        grid(shown.with_columns(hit=pl.Series(changed)), prompt_as_read(reader, places["as_given"])[1]),
        "swapped",
    )
