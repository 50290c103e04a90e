"""Fields and conversions that the forms of several pages share."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from io import BytesIO, StringIO
from typing import Any, get_args

import numpy as np
import streamlit as st
from numpy.typing import ArrayLike

from dashboard.components import controls
from dashboard.components.context import current_run, dictionary_widths, layer_names, query
from dashboard.figures.marks import escaped
from store.disk.weights import can_be_fitted_again, is_lacking, lens_entries, usable_lenses
from store.errors import TwinLensError
from store.findings.lens_cards import MADE_ON_FIRST_USE
from store.findings.words import counted
from store.grading.metrics import BuiltInMetric
from store.jobs import limits
from store.jobs.files import TYPED, Attached, File
from store.tables.lenses import LOGIT_LENS

_SEVERAL = "several"


def choose_metric() -> str | None:
    meanings = (
        "`logprob` is log p(target) − log p(foil), and `prob` is p(target) − p(foil). `kl` is how far the next "
        "token's whole distribution moves, and needs no target."
    )
    return controls.choose("Metric", get_args(BuiltInMetric), "metric", help=meanings)


def choose_features() -> Callable[[], list[tuple[int, int]]]:
    """Draw the fields for features of one layer or of several. Return a function that gives (layer, feature) pairs."""
    layers: list[int | str] = [*dictionary_widths()]
    layer = controls.choose(
        "Layer", [*layers, _SEVERAL] if len(layers) > 1 else layers, "layer", layer_names()
    )
    if not isinstance(layer, int):
        placed = controls.text("Features, as layer.number", "features", placeholder="4.12, 15.345")
        return lambda: dotted_pairs(placed)
    typed = controls.text("Features", "features", placeholder="12, 345")
    return lambda: [(layer, number) for number in feature_numbers(typed)]


def feature_fields(placed: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """Return the fields of a request for these features: `layer` and their numbers, or pairs if they lie in several."""
    if len(layers := {layer for layer, _ in placed}) > 1:
        return {"features": list(placed)}
    return {"layer": layers.pop(), "features": [feature for _, feature in placed]}


def values_of_features(placed: Sequence[tuple[int, int]]) -> dict[str, str]:
    """Return the URL parameters with which `choose_features` would give these features."""
    if "layer" not in (fields := feature_fields(placed)):
        return {"layer": _SEVERAL, "features": dotted(placed)}
    return {"layer": str(fields["layer"]), "features": listed(fields["features"])}


def choose_lens() -> str:
    """Draw the choice of the lens that gives tokens their directions. Those that are ready for use come first."""
    run = current_run()
    names = [name for name in usable_lenses(run) if not is_lacking(run, name)]
    lacking = [name for name in usable_lenses(run) if can_be_fitted_again(run, name)]
    options = [*names, LOGIT_LENS, *lacking]
    return str(controls.choose("Through the lens", options, "through", help=MADE_ON_FIRST_USE))


def say_if_fitted_first(lens: object) -> None:
    """Say how long it will take to fit a chosen lens again, if the store lacks it."""
    if isinstance(lens, str) and can_be_fitted_again(current_run(), lens):
        seconds = query("SELECT max(fit_seconds) FROM lenses WHERE lens = $lens", lens=lens).item()
        took = (
            f" That took about {counted(math.ceil(seconds / 60), 'minute')} where the run was made."
            if seconds
            else ""
        )
        st.info(escaped(f"The lens {lens} is not in this store, so it is first fitted again, once.{took}"))


def values_of_lens(lens: str | None) -> dict[str, str]:
    """Return the URL parameter with which `choose_lens` would give a request's lens, or its default for None."""
    return {"through": lens or [*lens_entries(current_run()), LOGIT_LENS][0]}


def choose_controls(default: int, label: str = "Controls") -> int:
    return controls.number(label, "n_controls", default, 0, limits.MAX_CONTROLS)


def choose_stopping() -> bool:
    meaning = "Stop drawing controls once they cannot change the grade."
    return controls.toggle("Stop early", "stop_early", True, help=meaning)


def choose_min_effect() -> Callable[[], dict[str, float]]:
    """Draw the field for the smallest effect that is graded `robust`. Return a function that gives it, unless empty."""
    typed = controls.text("Smallest robust effect", "min_effect", placeholder="the default", width=170)

    def fields() -> dict[str, float]:
        try:
            return {"min_effect": float(typed)} if typed.strip() else {}
        except ValueError:
            raise TwinLensError(
                f"The smallest robust effect is {typed!r:.60}. Give a number, or leave it empty."
            ) from None

    return fields


def feature_numbers(typed: str) -> list[int]:
    if not re.fullmatch(r"\s*[0-9]{1,9}([\s,]+[0-9]{1,9})*[\s,]*", typed):
        raise TwinLensError(f"The features are {typed!r:.60}. Give their numbers, with commas between them.")
    return [int(number) for number in re.findall("[0-9]+", typed)]


def dotted_pairs(typed: str) -> list[tuple[int, int]]:
    """Read features, heads or neurons that were typed as `layer.index`."""
    parts = [re.fullmatch(r"(-?[0-9]{1,9})\.([0-9]{1,9})", part) for part in typed.replace(",", " ").split()]
    if not parts or not all(parts):
        raise TwinLensError(
            f"The list is {typed!r:.60}. Give each member as its layer and its index, such as 9.9."
        )
    return [(int(part[1]), int(part[2])) for part in parts if part]


def dotted(pairs: Iterable[tuple[int, int]]) -> str:
    return ", ".join(f"{layer}.{index}" for layer, index in pairs)


def layers_of(typed: str) -> int | list[int] | str:
    """Read the layers that were typed: one number, several, or `all`."""
    if typed.strip().lower() == "all":
        return "all"
    if not re.fullmatch(r"\s*-?[0-9]{1,9}([\s,]+-?[0-9]{1,9})*[\s,]*", typed):
        raise TwinLensError(
            f"The layers are {typed!r:.60}. Give their numbers with commas between them, or all."
        )
    layers = [int(number) for number in re.findall("-?[0-9]+", typed)]
    return layers if len(layers) > 1 else layers[0]


def n_layers() -> int:
    return int(current_run().manifest().provenance.get("model", {}).get("n_layers") or 1)


def attached_vector(name: str, vector: ArrayLike) -> Attached:
    """Pack a stored direction or subspace as an attached NumPy file. `name` has no ending."""
    np.save(file := BytesIO(), np.array(vector, np.float32))
    return Attached.of(re.sub(r"[^\w.]+", "-", name)[:110] + ".npy", file.getvalue())


def attached_rows(*records: dict[str, str]) -> Attached:
    """Pack rows that were typed into a form as an attached JSON file, which a request takes in place of
    a study's file.
    """
    return Attached.of(TYPED, json.dumps(records, ensure_ascii=False).encode(errors="replace"))


def rows_of_attached(file: File) -> list[dict[str, str]]:
    """Return the rows that `attached_rows` packed into a file, or that `task_input.as_pasted` wrote."""
    assert isinstance(file, Attached)
    if file.name.endswith(".csv"):
        return list(csv.DictReader(StringIO(file.data.decode())))
    return list(json.loads(file.data))


def listed(numbers: Iterable[float]) -> str:
    """Write numbers as a form's text field holds them, such as "0.5, 1, 2"."""
    return ", ".join(str(number).removesuffix(".0") for number in numbers)
