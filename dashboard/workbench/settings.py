"""The Workbench's fields under "More settings". A setting that only one experiment has gets a widget that is made
from the field of its request.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from dashboard.components import controls
from dashboard.figures.display import displays
from store.errors import TwinLensError
from store.jobs.request import PromptRequest, request

_SHARED = {"controls", "concept", "other_prompt", "greedy_text", "mode", "coefficient"}
"""The request fields for which the Workbench has one widget, whichever experiment takes them."""
LABELS = {
    "targets": "Alternative targets, one a line",
    "other_prompt": "Another wording of the prompt",
    "controls": "Random controls",
    "scale": "Factor to scale by",
    "inject": "Amount to inject",
}
"""The labels of the shared fields, by the request's field or, for its coefficient, by the mode."""


def key_of(kind: type[PromptRequest], name: str) -> str:
    """Return the URL key of a setting that only this kind of request has."""
    return f"{kind.kind}.{name}"


def _label_of(kind: type[PromptRequest], name: str) -> str:
    return f"{kind.kind.capitalize()}: {name}".replace("_", " ")


@cache
def specific_settings() -> list[tuple[type[PromptRequest], str, dict[str, Any]]]:
    """Return each setting that only one experiment has, as its request's class, its field's name and its
    JSON schema.
    """
    return [
        (display.request, name, schema)
        for display in displays()
        for name, schema in display.request.model_json_schema()["properties"].items()
        if name not in _SHARED.union(*display.buttons.values())
    ]


def choose_specific_settings() -> dict[str, Any]:
    """Draw a widget for each setting that only one experiment has, and return their values by URL key."""
    values: dict[str, Any] = {}
    for kind, name, schema in specific_settings():
        label, key = _label_of(kind, name), key_of(kind, name)
        default, note = schema.get("default"), schema.get("description")
        types = {variant.get("type") for variant in schema.get("anyOf", [schema])}
        if "enum" in schema:
            values[key] = controls.choose(label, schema["enum"], key, default=default, help=note)
        elif "boolean" in types:
            values[key] = controls.toggle(label, key, bool(default), help=note)
        elif types & {"integer", "number"} and default is not None:
            values[key] = controls.number(
                label, key, default if "integer" in types else float(default), help=note
            )
        else:
            values[key] = controls.text(label, key, default or "", help=note) or default
    return values


def folded_field_at_fault(kind: type[PromptRequest], fields: Mapping[str, Any]) -> str | None:
    """Return the label of the field under "More settings" for which a request is refused, if there is one.

    That is a field with another value of which the request would be accepted.
    """
    ordinary = [
        (LABELS["controls"], "controls", 1),
        (LABELS["targets"], "targets", [*fields["targets"][:1], "another target"]),
        (LABELS["other_prompt"], "other_prompt", "another wording"),
        (LABELS.get(fields.get("mode", "")), "coefficient", 1.0),
        *((_label_of(kind, name), name, each.get("default")) for _, name, each in specific_settings()),
    ]
    changes = ((label, {**fields, name: value}) for label, name, value in ordinary if name in fields)
    mending = (label for label, changed in changes if _is_accepted(kind, changed))
    return None if _is_accepted(kind, fields) else next(mending, None)


def _is_accepted(kind: type[PromptRequest], fields: Mapping[str, Any]) -> bool:
    try:
        request(kind.kind, **fields)
    except TwinLensError:
        return False
    return True
