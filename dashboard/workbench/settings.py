"""A widget for each setting that only one experiment has, made from its request's field."""

from functools import cache
from typing import Any

import streamlit as st

from dashboard.figures.display import displays
from store.jobs.request import Request

_SHARED = {"controls", "concept", "other_prompt", "greedy_text", "mode", "coefficient"}
"""The Workbench has one widget for each of these, whichever experiment takes it."""


def key_of(kind: type[Request], name: str) -> str:
    return f"{kind.kind}.{name}"


@cache
def own_settings() -> list[tuple[type[Request], str, dict[str, Any]]]:
    """Each one's request, name and JSON schema."""
    return [
        (display.request, name, schema)
        for display in displays()
        for name, schema in display.request.model_json_schema()["properties"].items()
        if name not in _SHARED.union(*display.buttons.values())
    ]


def choose_own_settings() -> None:
    for kind, name, schema in own_settings():
        label = f"{kind.kind.capitalize()}: {name}".replace("_", " ")
        options: dict[str, Any] = {"key": key_of(kind, name), "help": schema.get("description")}
        types = {each.get("type") for each in schema.get("anyOf", [schema])}
        if "enum" in schema:
            st.selectbox(label, schema["enum"], **options)
        elif "boolean" in types:
            st.toggle(label, **options)
        elif types & {"integer", "number"}:
            st.number_input(label, step=1 if "integer" in types else None, **options)
        else:
            st.text_input(label, **options)
