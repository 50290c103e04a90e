"""What the reader has chosen on the workbench, held in the session and restored from the job in the URL."""

from typing import Any

import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_run
from dashboard.components.feature_choice import feature_in_url
from store.jobs.job import FEATURE_COUNTS, TARGET_COUNTS, Job, Kind, default_controls

_WITH_CONTROLS = ("edit", "sets", "preference", "screen", "lens_edit")
_WITH_CONCEPT = ("discovery", "triage", "screen")
_AT_NO_TOKEN = ("read", "trace", "contrast", "cues", "compare", "lens_fit")


def widths() -> dict[int, int]:
    """The number of features at each layer that has a dictionary."""
    return {
        entry["layer"]: entry["width"]
        for entry in current_run().manifest().provenance.get("dictionaries", [])
    }


def restore(job: Job | None) -> None:
    """Fill in what the session lacks. Streamlit forgets a widget that a run of the page did not draw."""
    state, run, layers = st.session_state, current_run(), list(widths())
    asked = job.request if job else None
    targets = asked.targets if asked else ()
    initial = {
        "prompt": asked.prompt if asked else "",
        "token": asked.position if asked else None,
        "target": targets[0] if targets else "",
        "alternatives": "\n".join(targets[1:]),
        "other_prompt": asked.other_prompt if asked else "",
        "n_controls": asked.controls if asked and asked.controls else default_controls(run.manifest()),
        "factor": asked.coefficient
        if asked and asked.mode == "scale" and asked.coefficient is not None
        else 2.0,
        "amount": asked.coefficient
        if asked and asked.mode == "inject" and asked.coefficient is not None
        else 5.0,
        "greedy_text": asked.greedy_text if asked and asked.kind == "edit" else True,
        "word": asked.word if asked else "",
    }
    if asked and asked.concept:
        initial["for_concept"] = asked.concept
    is_new = state.get("workbench_run") != run.name or "prompt" not in state
    for name, value in initial.items():
        state[name] = value if is_new else state.get(name, value)
    if is_new:
        state["workbench_run"] = run.name
        if asked and asked.layer in layers and not asked.kind.startswith("lens"):
            pick(asked.layer, list(asked.features))
        elif named := feature_in_url():
            pick(named["layer"], [named["feature"]])
        else:
            pick(layers[len(layers) // 2] if layers else None, [])


def pick(layer: int | None, features: list[int]) -> None:
    """An edit acts at one layer, so picking there drops the picks at the others."""
    st.session_state["picked"] = layer, features


def picked() -> tuple[int | None, list[int]]:
    layer, features = st.session_state["picked"]
    return layer, features


def targets() -> list[str]:
    return [st.session_state["target"], *filter(None, st.session_state["alternatives"].splitlines())]


def ask(kind: Kind, prompt: str, **given: Any) -> None:
    """For a callback. A job holds only the choices that affect it, so that asking again finds it."""
    state, (layer, features) = st.session_state, picked()
    fields: dict[str, Any] = {}
    if kind not in _AT_NO_TOKEN:
        fields["position"] = state["token"]
    if kind in FEATURE_COUNTS:
        fields |= {"layer": layer, "features": features if FEATURE_COUNTS[kind][-1] else []}
    if kind in TARGET_COUNTS:
        fields["targets"] = targets() if TARGET_COUNTS[kind][-1] > 1 else targets()[:1]
    if kind in _WITH_CONTROLS:
        fields["controls"] = state["n_controls"]
    if kind in _WITH_CONCEPT:
        fields["concept"] = state.get("for_concept")
    if kind == "compare":
        fields["other_prompt"] = state["other_prompt"]
    if kind == "edit":
        amounts = {"scale": state["factor"], "inject": state["amount"]}
        fields |= {"greedy_text": state["greedy_text"], "coefficient": amounts.get(given.get("mode", ""))}
    if "features" in given:
        pick(given["layer"], list(given["features"]) or features * (given["layer"] == layer))
    if "position" in given:
        state["token"] = given["position"]
    live.ask(kind=kind, prompt=prompt, **fields | given)
