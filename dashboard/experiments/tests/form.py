"""The form of the Tests page, and its values for a request that was asked before."""

import re
from collections.abc import Iterable
from typing import Any, get_args

import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.context import dictionary_widths
from dashboard.components.request_page import FormValues
from dashboard.components.task_input import choose_direction, choose_tasks, file_mark, values_of_tasks
from store.errors import TwinLensError
from store.experiments.tests.request import Hypothesis, Positions
from store.grading.rules import WINNERS, Mode, controls_needed
from store.jobs import limits
from store.jobs.files import Attached

_CONTROLS = 39
"""The form's default number of random controls. It allows a p-value of 0.025, in a fifth of the time of a study's
default.
"""
_FEATURES, _HEADS, _NEURONS, _DIRECTION = "Features", "Heads", "Neurons", "A direction"
_SWEPT = {_FEATURES: "features", _HEADS: "heads", _NEURONS: "neurons", _DIRECTION: "layer"}
"""For each kind of subject, the request's field whose list can be swept."""
_NO_SWEEP = "none"
_SWEEP_MEANS = (
    "A sweep tests each member of a list by itself, and corrects them as one family. It gets the fewest controls that "
    "can grade it."
)
_DEFAULT_MODE = "default"
_DEFAULT_MODE_MEANS = (
    "By default `interchange` if the tasks have the column `counterfactual`, and else `ablate`."
)
_EXAMPLE = 'prompt,target,foil\nThe keys near the cabinet," are"," is"\nThe dogs by the gate," bark"," barks"'
_INDICES = r"-?[0-9]{1,9}(, -?[0-9]{1,9})*"


def draw_form() -> live.FormFields:
    with st.container(horizontal=True):
        kinds = [kind for kind in _SWEPT if kind != _FEATURES or dictionary_widths()]
        kind = str(controls.choose("Subject", kinds, "subject", resets=["over"]))
        subject = _choose_subject(kind)
        mode = controls.choose(
            "Edit", [_DEFAULT_MODE, *get_args(Mode)], "mode", resets=["over"], help=_DEFAULT_MODE_MEANS
        )
        takes_amount = mode in ("scale", "inject")
        sweeps = [_NO_SWEEP, _SWEPT[kind], *(["coefficient"] if takes_amount else [])]
        over = controls.choose("Sweep over", sweeps, "over", help=_SWEEP_MEANS)
    direction = choose_direction() if kind == _DIRECTION else dict
    with st.container(horizontal=True):
        amounts = (
            controls.text("Coefficients", "coefficients", "0.5, 2, 4") if over == "coefficient" else None
        )
        amount = (
            controls.number("Coefficient", "coefficient", 2.0) if takes_amount and amounts is None else None
        )
        positions = _choose_positions()
        metric = forms.choose_metric()
        if over == _NO_SWEEP:
            n_controls = controls.number("Controls", "n_controls", _CONTROLS, 0, limits.MAX_CONTROLS)
    label = (
        "Tasks: a table with the columns prompt and target, and optionally foil and counterfactual. Keep a target's "
        "leading space."
    )
    tasks = choose_tasks(label, _EXAMPLE)

    def fields() -> dict[str, Any]:
        given = {
            **subject(),
            **direction(),
            "coefficient": amount if amounts is None else _coefficients(amounts),
        }
        return given | {
            "tasks": tasks(),
            "mode": None if mode == _DEFAULT_MODE else mode,
            "over": None if over == _NO_SWEEP else over,
            "positions": positions,
            "metric": metric,
            "controls": n_controls if over == _NO_SWEEP else _controls_of_sweep(given[str(over)]),
        }

    return fields


def _choose_subject(kind: str) -> live.FormFields:
    if kind == _FEATURES:
        layer, features = forms.choose_layer(), controls.text("Features", "features", placeholder="12, 345")
        return lambda: {"layer": layer, "features": forms.feature_numbers(features)}
    if kind == _DIRECTION:
        layers = controls.text("Layers, or all", "block", str(forms.n_layers() // 2), placeholder="2, 3")
        site = controls.choose("Site", get_args(Hypothesis.model_fields["site"].annotation), "site")
        return lambda: {"layer": forms.layers_of(layers), "site": site}
    typed = controls.text(f"{kind}, as layer.index", "members", placeholder="9.9, 10.0")
    keep = kind == _HEADS and controls.toggle("Keep them, and edit all others", "keep")
    return lambda: {_SWEPT[kind]: _members(typed), "keep": keep}


def _choose_positions() -> str | list[int]:
    """Draw the choice of a position rule. A list of indices is offered if the URL has one, as a claim's may."""
    given = address.get("positions") or ""
    has_indices = re.fullmatch(_INDICES, given)
    chosen = str(
        controls.choose("Tokens", [*get_args(Positions), *([given] if has_indices else [])], "positions")
    )
    return [int(index) for index in given.split(",")] if has_indices else chosen


def _members(typed: str) -> list[tuple[int, ...]] | str:
    if typed.strip().lower() == "all":
        return "all"
    parts = typed.replace(",", " ").split()
    if not parts or not all(re.fullmatch(r"[0-9]{1,9}\.[0-9]{1,9}", part) for part in parts):
        raise TwinLensError(
            f"The list is {typed!r:.60}. Give each member as its layer and its index, such as 9.9."
        )
    return [tuple(map(int, part.split("."))) for part in parts]


def _coefficients(text: str) -> list[float]:
    try:
        return [float(each) for each in text.split(",")]
    except ValueError:
        raise TwinLensError(
            f"The coefficients are {text!r:.60}. Give numbers, with commas between them."
        ) from None


def _controls_of_sweep(members: object) -> int:
    return controls_needed(min(len(members), WINNERS) if isinstance(members, list) else WINNERS)


def values_of(request: Hypothesis) -> FormValues:
    """Return the values with which the form would make this request."""
    assert isinstance(request.tasks, Attached)
    amounts = {"coefficient": str(request.coefficient)} if request.coefficients else {}
    if request.over == "coefficient":
        amounts = {"coefficients": forms.listed(request.coefficients)}
    return {
        **_values_of_subject(request),
        "mode": request.mode or _DEFAULT_MODE,
        "over": request.over or _NO_SWEEP,
        **amounts,
        "positions": request.positions
        if isinstance(request.positions, str)
        else forms.listed(request.positions),
        "metric": str(request.metric),
        **({} if request.over else {"n_controls": str(request.controls)}),
        **values_of_tasks(request.tasks),
    }


def _values_of_subject(request: Hypothesis) -> FormValues:
    def dotted(members: Iterable[tuple[int, int]]) -> str:
        return ", ".join(f"{layer}.{index}" for layer, index in members)

    if request.heads:
        return {
            "subject": _HEADS,
            "members": dotted(request.listed_heads) or "all",
            "keep": str(request.keep).lower(),
        }
    if request.neurons:
        return {"subject": _NEURONS, "members": dotted(request.neurons)}
    if request.direction is None:
        features = ", ".join(map(str, request.features or ()))
        return {"subject": _FEATURES, "layer": str(request.layer), "features": features}
    file = {"vectors": file_mark(request.direction.data)} if isinstance(request.direction, Attached) else {}
    return {
        "subject": _DIRECTION,
        "block": forms.listed(request.layers) or "all",
        "site": request.site,
        **file,
    }
