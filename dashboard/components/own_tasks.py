"""The form that tests features on tasks which the reader pastes or uploads."""

import re
from pathlib import PurePath
from typing import Any, get_args

import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_run
from dashboard.figures.marks import escaped
from store.errors import TwinLensError
from store.jobs import limits
from store.jobs.on_tasks import Attached
from store.jobs.requests.hypothesis import Mode, Positions

_CONTROLS = 39
"""Enough for a p of 0.025, in a fifth of the time that a study's default takes."""
_EXAMPLE = 'prompt,target,foil\nThe keys near the cabinet," are"," is"\nThe dogs by the gate," bark"," barks"'
_ENDINGS = ["csv", "tsv", "txt", "json", "jsonl", "xlsx"]


def offer_form(expanded: bool) -> None:
    """The address may name `layer` and `features`, as a feature's page and the Workbench do."""
    layers = [entry["layer"] for entry in current_run().manifest().provenance.get("dictionaries", [])]
    if not layers:
        return
    given = {name: st.query_params.get(name, "") for name in ("layer", "features")}
    keys = {name: f"own_{name}_{current_run().name}_{'_'.join(given.values())}" for name in given}
    with st.expander("Test on my tasks", expanded=expanded):
        if obstacle := live.obstacle():
            st.info(escaped(obstacle))
        with st.form("own_tasks", border=False):
            layer, features, mode, amount, positions, controls = st.columns([2, 3, 3, 3, 3, 3])
            start = next((place for place, each in enumerate(layers) if str(each) == given["layer"]), 0)
            layer.selectbox("Layer", layers, start, key=keys["layer"])
            features.text_input("Features", given["features"], key=keys["features"], placeholder="12, 345")
            mode.selectbox("Edit", get_args(Mode), key="own_mode")
            amount.number_input("Coefficient", value=2.0, key="own_amount", help="For scale and inject.")
            positions.selectbox("Tokens", get_args(Positions), key="own_positions")
            controls.number_input("Controls", 0, limits.MAX_CONTROLS, _CONTROLS, key="own_controls")
            st.text_area(
                "Tasks: a table with the columns prompt, target and optionally foil. Keep a target's leading space.",
                key="own_pasted",
                placeholder=_EXAMPLE,
            )
            st.file_uploader("Or a file of them", _ENDINGS, key="own_file", max_upload_size=1)
            st.form_submit_button("Test", on_click=_ask, args=[keys], disabled=bool(obstacle), type="primary")
    live.show_fault()


def _ask(keys: dict[str, str]) -> None:
    try:
        fields = _fields(st.session_state, keys)
    except TwinLensError as error:
        live.refuse(error)
    else:
        live.ask(kind="test", **fields)


def _fields(state: Any, keys: dict[str, str]) -> dict[str, Any]:
    if not re.fullmatch(r"\s*[0-9]{1,9}([\s,]+[0-9]{1,9})*[\s,]*", typed := state[keys["features"]]):
        raise TwinLensError(f"The features are {typed!r:.60}. Give their numbers, with commas between them.")
    return {
        "layer": state[keys["layer"]],
        "features": [int(number) for number in re.findall("[0-9]+", typed)],
        "tasks": _tasks(state["own_pasted"], state["own_file"]),
        "mode": state["own_mode"],
        "coefficient": state["own_amount"] if state["own_mode"] in ("scale", "inject") else None,
        "positions": state["own_positions"],
        "controls": state["own_controls"],
    }


def _tasks(pasted: str, file: Any) -> Attached:
    if bool(pasted.strip()) == (file is not None):
        raise TwinLensError("Paste tasks or upload a file of them, and not both.")
    if file is not None:
        name = PurePath(file.name.replace("\\", "/"))
        return Attached.of(name.stem[:100] + name.suffix, file.getvalue())
    return Attached.of(
        "pasted.json" if pasted.lstrip().startswith(("[", "{")) else "pasted.csv", pasted.encode()
    )
