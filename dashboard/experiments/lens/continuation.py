"""Reading an item in the Lens explorer together with the model's own continuation, in a live job."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from dashboard.components import address, controls, live
from dashboard.components.context import current_reader
from dashboard.experiments.lens.grid import CELL_KEYS, prompt_as_read
from dashboard.experiments.lens.lens_choice import choose_lens
from dashboard.figures.marks import escaped
from store.experiments.lens.request import MAX_GENERATED, LensRead
from store.query.reader import Reader

_USUAL_TOKENS = 16
_OF_THE_GRID = dict.fromkeys((*CELL_KEYS, "lens", "beside"))


def offer_continuation(place: Mapping[str, str], word: str, above_grid: Any) -> Reader | None:
    """Draw the form that continues an item, and return a reader of the job that the URL names, once it has finished.

    `place` holds the URL parameters that name the item, and `word` is the one to look for in the grid. The job's
    inputs are drawn in the container `above_grid`.
    """
    prompt, _, scored = prompt_as_read(current_reader(), dict(place))
    reason = live.obstacle()
    with st.container(horizontal=True, vertical_alignment="center"):
        note = escaped(reason or "The model continues the prompt greedily, and the lens reads every token.")
        clicked = controls.button("Read what the model writes", disabled=bool(reason), help=note)
        looks = {"label_visibility": "collapsed", "width": 130}
        n_tokens = controls.number("Tokens to generate", "generate", _USUAL_TOKENS, 1, MAX_GENERATED, **looks)
        st.markdown("tokens, through", width="content")
        lens = choose_lens("Read with", "read_with")
    fields = {"prompt": prompt, "position": scored, "word": word, "lens": lens, "generate": n_tokens}
    if clicked:
        live.ask(LensRead.kind, lambda: fields, also={**place, **_OF_THE_GRID})
    if (job := live.job_in_address(LensRead)) is None:
        return None
    reader = live.rows_of(job)
    back = address.callback(lambda: address.change({"job": None, **_OF_THE_GRID}))
    with above_grid:
        live.state_inputs(job, live.differences(job.request, lambda: fields))
        st.button("The stored read", icon=":material/arrow_back:", type="tertiary", on_click=back)
    return reader
