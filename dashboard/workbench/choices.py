"""What the reader has chosen on the workbench, held in the session and restored from the job in the URL."""

from typing import Any

import streamlit as st

from dashboard.components import live
from dashboard.components.context import current_run
from dashboard.components.feature_choice import feature_in_url
from dashboard.workbench.settings import key_of, own_settings
from store.jobs.request import Request, default_controls


def widths() -> dict[int, int]:
    """The number of features at each layer that has a dictionary."""
    return {
        entry["layer"]: entry["width"]
        for entry in current_run().manifest().provenance.get("dictionaries", [])
    }


def restore(asked: Request) -> None:
    """Fill in what the session lacks. Streamlit forgets a widget that a run of the page did not draw."""
    state, run, layers = st.session_state, current_run(), list(widths())
    had = asked.model_dump()

    def amount(mode: str, default: float) -> float:
        return had["coefficient"] if had.get("mode") == mode and had["coefficient"] is not None else default

    initial = {
        "prompt": asked.prompt,
        "token": asked.position,
        "target": asked.targets[0] if asked.targets else "",
        "alternatives": "\n".join(asked.targets[1:]),
        "other_prompt": had.get("other_prompt", ""),
        "n_controls": had.get("controls") or default_controls(run.manifest()),
        "factor": amount("scale", 2.0),
        "amount": amount("inject", 5.0),
        "greedy_text": had.get("greedy_text", True),
        "word": had.get("word", ""),
    }
    if had.get("concept"):
        initial["for_concept"] = had["concept"]
    for kind, name, schema in own_settings():
        initial[key_of(kind, name)] = had[name] if type(asked) is kind else schema.get("default")
    is_new = state.get("workbench_run") != run.name or "prompt" not in state
    for name, value in initial.items():
        state[name] = value if is_new else state.get(name, value)
    if is_new:
        state["workbench_run"] = run.name
        if asked.on_features and asked.layer in layers:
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


def ask(kind: type[Request], prompt: str, **given: Any) -> None:
    """For a callback. A job holds only the choices that affect it, so that asking again finds it."""
    state, (layer, features) = st.session_state, picked()
    shared = {
        "controls": state["n_controls"],
        "concept": state.get("for_concept"),
        "other_prompt": state["other_prompt"],
        "greedy_text": state["greedy_text"],
        "coefficient": {"scale": state["factor"], "inject": state["amount"]}.get(given.get("mode", "")),
    }
    fields = {name: value for name, value in shared.items() if name in kind.model_fields}
    fields |= {name: state[key_of(kind, name)] for owner, name, _ in own_settings() if owner is kind}
    if kind.at_token:
        fields["position"] = state["token"]
    if kind.at_layer:
        fields |= {"layer": layer, "features": features if kind.n_features[-1] else []}
    fields["targets"] = targets() if kind.n_targets[-1] > 1 else targets()[: kind.n_targets[-1]]
    if "features" in given:
        pick(given["layer"], list(given["features"]) or features * (given["layer"] == layer))
    if "position" in given:
        state["token"] = given["position"]
    live.ask(kind=kind.kind, prompt=prompt, **fields | given)
