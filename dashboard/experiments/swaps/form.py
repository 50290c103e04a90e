"""The form of the Swaps page, and its values for a request that was asked before."""

import streamlit as st

from dashboard.components import controls, forms, live
from dashboard.components.request_page import FormValues
from dashboard.components.task_input import choose_tasks, values_of_tasks
from store.experiments.swaps.request import CONTROLS, Swap, middle_third

_LABEL = "Items: a table with the columns prompt, intermediate, answer, swap_to and swap_answer"
_EXAMPLE = (
    "prompt,intermediate,answer,swap_to,swap_answer\n"
    "The capital of the land of pizza is,Italy,Rome,France,Paris\n"
    "The language of the land of sushi is,Japan,Japanese,Spain,Spanish"
)
_SWEEP_MEANS = "That is exploratory: the best of many bands flatters the lens."


def draw_form() -> live.FormFields:
    items, (first, last), top = (
        choose_tasks(_LABEL, _EXAMPLE),
        middle_third(forms.n_layers()),
        forms.n_layers() - 1,
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        settings = {
            "lens": forms.choose_lens(),
            "layers": (
                controls.number("From layer", "first", first, 0, top),
                controls.number("To layer", "last", last, 0, top),
            ),
            "controls": forms.choose_controls(CONTROLS, "Other words"),
            "sweep": controls.toggle("Try other bands too", "sweep", help=_SWEEP_MEANS),
        }
    forms.say_if_fitted_first(settings["lens"])
    return lambda: {"name": "your swaps", "items": items(), **settings}


def values_of(request: Swap) -> FormValues:
    """Return the values with which the form would make this request."""
    first, last = request.layers or middle_third(forms.n_layers())
    return {
        **values_of_tasks(request.items),
        **forms.values_of_lens(request.lens),
        "first": str(first),
        "last": str(last),
        "n_controls": str(request.controls),
        "sweep": str(request.sweep).lower(),
    }
