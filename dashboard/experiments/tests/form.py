"""The form of the Tests page, and its values for a request that was asked before."""

import re
from typing import Any, get_args

import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.context import dictionary_widths
from dashboard.components.request_page import FormValues
from dashboard.components.task_input import (
    choose_direction,
    choose_reference,
    choose_tasks,
    values_of_file,
    values_of_tasks,
)
from store.errors import TwinLensError
from store.experiments.tests.request import Hypothesis, Positions
from store.grading.rules import WINNERS, Mode, controls_needed

_CONTROLS = 39
"""The form's default number of random controls. It allows a p-value of 0.025, in a fifth of the time of a study's
default.
"""
_FEATURES, _HEADS, _NEURONS, _DIRECTION = "Features", "Heads", "Neurons", "A direction"
_TOKEN, _EDGES = "A token", "Edges"
_SWEPT = {_FEATURES: "features", _HEADS: "heads", _NEURONS: "neurons", _DIRECTION: "layer", _TOKEN: "layer"}
"""For each kind of subject but edges, the request's field whose list can be swept."""
_NO_SWEEP = "none"
_SWEEP_MEANS = (
    "A sweep tests each member of a list by itself, and corrects them as one family. It gets the fewest controls that "
    "can grade it."
)
_DEFAULT_MODE = "default"
_DEFAULT_MODE_MEANS = (
    "By default `interchange` if the tasks have the column `counterfactual`, and else `ablate`."
)
_WITH_COEFFICIENT = ("scale", "inject")
_REFERENCE_MEANS = (
    "Mean activations, the controls' covariance and the edit's damage are measured on ordinary text. By default that "
    "is the study's corpus, or else a text that ships with TwinLens."
)
_EXAMPLE = 'prompt,target,foil\nThe keys near the cabinet," are"," is"\nThe dogs by the gate," bark"," barks"'
_INDICES = r"-?[0-9]{1,9}(, -?[0-9]{1,9})*"


def draw_form() -> live.FormFields:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kinds = [kind for kind in (*_SWEPT, _EDGES) if kind != _FEATURES or dictionary_widths()]
        kind = str(controls.choose("Subject", kinds, "subject", resets=["over", "members", "keep"]))
        subject = _choose_subject(kind)
        mode, over = (_DEFAULT_MODE, _NO_SWEEP) if kind == _EDGES else _choose_edit(kind)
    if kind == _TOKEN:
        forms.say_if_fitted_first(address.get("through"))
    direction = choose_direction() if kind == _DIRECTION else dict
    with st.container(horizontal=True, vertical_alignment="bottom"):
        amounts = (
            controls.text("Coefficients", "coefficients", "0.5, 2, 4") if over == "coefficient" else None
        )
        takes_amount = mode in _WITH_COEFFICIENT and amounts is None
        amount = controls.number("Coefficient", "coefficient", 2.0) if takes_amount else None
        settings = {"positions": _choose_positions(), "metric": forms.choose_metric()}
        n_controls = forms.choose_controls(_CONTROLS) if over == _NO_SWEEP else None
        min_effect, stop_early = forms.choose_min_effect(), forms.choose_stopping()
        has_reference = controls.toggle("Own reference text", "own_reference", help=_REFERENCE_MEANS)
    reference = choose_reference() if has_reference else None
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
            **settings,
            "controls": n_controls if over == _NO_SWEEP else _controls_of_sweep(given[over]),
            **min_effect(),
            "stop_early": stop_early,
            "reference": reference() if reference else None,
        }

    return fields


def _choose_subject(kind: str) -> live.FormFields:
    if kind == _FEATURES:
        features = forms.choose_features()
        return lambda: forms.feature_fields(features())
    if kind in (_DIRECTION, _TOKEN):
        layers = controls.text("Layers, or all", "block", str(forms.n_layers() // 2), placeholder="2, 3")
        if kind == _TOKEN:
            token = controls.text("Token, with its leading space", "token", placeholder=" Paris")
            lens = forms.choose_lens()
            return lambda: {"layer": forms.layers_of(layers), "token": token, "lens": lens}
        site = controls.choose("Site", get_args(Hypothesis.model_fields["site"].annotation), "site")
        rank = controls.number(
            "Rank", "rank", 1, 1, help="The number of dimensions, if the file holds a subspace."
        )
        return lambda: {"layer": forms.layers_of(layers), "site": site, "rank": rank if rank > 1 else None}
    if kind == _EDGES:
        typed = controls.text(
            "Edges, as writer > reader", "members", placeholder="5.5 > 8.6.v, mlp3 > logits"
        )
        keep = controls.toggle("Keep them, and cut all others", "keep")
        return lambda: {"edges": _edges(typed), "keep": keep}
    typed = controls.text(f"{kind}, as layer.index", "members", placeholder="9.9, 10.0")
    keep = kind == _HEADS and controls.toggle("Keep them, and edit all others", "keep")
    is_all = typed.strip().lower() == "all"
    return lambda: {_SWEPT[kind]: "all" if is_all else forms.dotted_pairs(typed), "keep": keep}


def _choose_edit(kind: str) -> tuple[str, str]:
    """Draw the choices of the mode and of the list that is swept, and return both."""
    modes = [_DEFAULT_MODE, *get_args(Mode)]
    mode = str(controls.choose("Edit", modes, "mode", resets=["over"], help=_DEFAULT_MODE_MEANS))
    sweeps = [_NO_SWEEP, _SWEPT[kind], *(["coefficient"] if mode in _WITH_COEFFICIENT else [])]
    return mode, str(controls.choose("Sweep over", sweeps, "over", help=_SWEEP_MEANS))


def _choose_positions() -> str | list[int]:
    """Draw the choice of a position rule. A list of indices is offered if the URL has one, as a claim's may."""
    given = address.get("positions") or ""
    has_indices = re.fullmatch(_INDICES, given)
    chosen = str(
        controls.choose("Tokens", [*get_args(Positions), *([given] if has_indices else [])], "positions")
    )
    return [int(index) for index in given.split(",")] if has_indices else chosen


def _edges(typed: str) -> list[list[str]]:
    edges = [[end.strip() for end in re.split("->|>|→", part)] for part in typed.split(",") if part.strip()]
    if not edges or any(len(edge) != 2 for edge in edges):
        raise TwinLensError(
            f"The edges are {typed!r:.60}. Give each as its writer and its reader, such as 5.5 > 8.6.v, with commas "
            "between them."
        )
    return edges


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
    amounts = {"coefficient": str(request.coefficient)} if request.coefficients else {}
    if request.over == "coefficient":
        amounts = {"coefficients": forms.listed(request.coefficients)}
    edit = {"mode": request.mode or _DEFAULT_MODE, "over": request.over or _NO_SWEEP}
    return {
        **_values_of_subject(request),
        **({} if request.edges else edit),
        **amounts,
        "positions": request.positions
        if isinstance(request.positions, str)
        else forms.listed(request.positions),
        "metric": str(request.metric),
        **({} if request.over else {"n_controls": str(request.controls)}),
        "min_effect": "" if request.min_effect is None else str(request.min_effect),
        "stop_early": str(request.stop_early).lower(),
        "own_reference": str(request.reference is not None).lower(),
        **values_of_file("reference", request.reference),
        **values_of_tasks(request.tasks),
    }


def _values_of_subject(request: Hypothesis) -> FormValues:
    keep, layers = {"keep": str(request.keep).lower()}, {"block": forms.listed(request.layers) or "all"}
    if request.heads:
        return {"subject": _HEADS, "members": forms.dotted(request.listed_heads) or "all", **keep}
    if request.edges:
        return {"subject": _EDGES, "members": ", ".join(map(" > ".join, request.edges)), **keep}
    if request.neurons:
        return {"subject": _NEURONS, "members": forms.dotted(request.neurons)}
    if request.token:
        return {"subject": _TOKEN, **layers, "token": request.token, **forms.values_of_lens(request.lens)}
    if request.features:
        placed = [(request.layers[0], each) if isinstance(each, int) else each for each in request.features]
        return {"subject": _FEATURES, **forms.values_of_features(placed)}
    place = {**layers, "site": request.site, "rank": str(request.rank or 1)}
    return {"subject": _DIRECTION, **place, **values_of_file("vectors", request.direction)}
