"""The values of the Workbench's form, and the conversions between them, requests and the URL."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from dashboard.components import live
from dashboard.figures.display import all_displays, display_of
from dashboard.workbench.settings import folded_field_at_fault, key_of, specific_settings
from store.jobs.request import PromptRequest

_KEYS = {"position": "token", "controls": "n_controls", "concept": "for_concept"}
"""The URL key of each request field whose key is not the field's own name."""
_AMOUNTS = {"scale": "factor", "inject": "amount"}
USUAL_AMOUNTS = {"scale": 2.0, "inject": 5.0}
"""The coefficient that each mode of editing features uses when the request gives none."""


@dataclass
class WorkbenchForm:
    """The values of the Workbench's form. Its fields are filled in one by one as the page draws the controls."""

    prompt: str
    position: int = 0
    same_positions: tuple[int | None, ...] = ()
    """The other values of a request's `position` that mean the chosen token: its index from the end, and None if it
    is the default.
    """
    layer: int | None = None
    features: list[int] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    shared: dict[str, Any] = field(default_factory=dict)
    """The settings that several experiments take, by the name of the request's field."""
    specific: dict[str, Any] = field(default_factory=dict)
    """The settings that only one experiment takes, by their URL key, and the coefficients for scaling and injecting."""
    extras: dict[str, bool] = field(default_factory=dict)
    """Slow settings, such as greedy text. A second job runs with them after the first, so that the first result comes
    sooner.
    """

    @property
    def feature_parameters(self) -> dict[str, Any]:
        """The URL parameters that take the chosen layer and features to another page's form."""
        return {"layer": self.layer, "features": ",".join(map(str, self.features))}

    def fields(self, kind: type[PromptRequest], mode: str | None) -> dict[str, Any]:
        """Return the fields of a request of this kind. Choices that do not affect it are left out, so that asking
        again finds the same job.
        """
        values = {name: value for name, value in self.shared.items() if name in kind.model_fields}
        values |= {
            name: self.specific[key_of(kind, name)] for owner, name, _ in specific_settings() if owner is kind
        }
        if kind.on_features and mode in _AMOUNTS:
            values["coefficient"] = self.specific[_AMOUNTS[mode]]
        if kind.at_token:
            values["position"] = self.position
        if kind.at_layer:
            values |= {"layer": self.layer, "features": self.features if kind.n_features[-1] else []}
        n_targets = kind.n_targets[-1]
        return values | {
            "prompt": self.prompt,
            "targets": self.targets if n_targets > 1 else self.targets[:n_targets],
        }

    def fields_beside(self, request: PromptRequest) -> dict[str, Any]:
        """Return the form's fields for comparing with a request.

        A field is left out where the request says the same in another way, as one from Python does by leaving a
        default open.
        """
        mode = getattr(request, "mode", None)
        fields = self.fields(type(request), mode)
        if request.position in self.same_positions:
            fields.pop("position", None)
        is_usual = fields.get("coefficient") == USUAL_AMOUNTS.get(str(mode))
        if is_usual and getattr(request, "coefficient", None) is None:
            fields.pop("coefficient", None)
        return fields

    def ask(self, kind: type[PromptRequest], given: Mapping[str, Any]) -> bool:
        """Queue a request made of the form's fields and `given`, and return whether it was accepted. The form takes
        on the given values.
        """
        fields = self.fields(kind, given.get("mode")) | dict(given)
        moved = in_address(kind, given)
        if not given.get("features") and given.get("layer", self.layer) == self.layer:
            moved.pop("features", None)
        also = {**dict.fromkeys(_keys_of_results()), "token": str(self.position), **moved}
        is_accepted = live.ask(kind.kind, lambda: fields, also=also)
        if not is_accepted and (label := folded_field_at_fault(kind, fields)):
            st.info(f"“{label}” is under “More settings”, beside the target.")
        return is_accepted


def in_address(kind: type[PromptRequest], fields: Mapping[str, Any]) -> dict[str, str]:
    """Return the URL parameters with which the form would make a request with these fields."""
    setting_keys = {name: key_of(kind, name) for owner, name, _ in specific_settings() if owner is kind}
    values = dict(display_of(kind).form_values(fields))
    for name, value in fields.items():
        if name == "targets" and value:
            values |= {"target": value[0], "alternatives": "\n".join(value[1:]) or None}
        elif name in ("layer", "features") and kind.at_layer:
            values[name] = value if name == "layer" else ",".join(map(str, value))
        elif name == "coefficient" and kind.on_features and fields.get("mode") in _AMOUNTS:
            values[_AMOUNTS[fields["mode"]]] = value
        elif name in setting_keys or name in (*_KEYS, "prompt", "other_prompt"):
            values[setting_keys.get(name) or _KEYS.get(name, name)] = value
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in values.items()
        if value is not None
    }


def _keys_of_results() -> list[str]:
    """Return the URL parameters that belong to the result that is shown, and that asking for a new job removes."""
    return [*live.job_keys(), *(key for display in all_displays() for key in display.result_keys)]
