"""Fields and conversions that the forms of several pages share."""

import json
import re
from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any, get_args

import numpy as np

from dashboard.components import controls
from dashboard.components.context import current_run, dictionary_widths, layer_names
from store.errors import TwinLensError
from store.grading.metrics import BuiltInMetric
from store.jobs.files import TYPED, Attached, File


def choose_layer(**looks: Any) -> int | None:
    return controls.choose("Layer", list(dictionary_widths()), "layer", layer_names(), **looks)


def choose_metric() -> str | None:
    meanings = (
        "`logprob` is log p(target) − log p(foil), and `prob` is p(target) − p(foil). `kl` is how far the next "
        "token's whole distribution moves, and needs no target."
    )
    return controls.choose("Metric", get_args(BuiltInMetric), "metric", help=meanings)


def feature_numbers(attached_rows: str) -> list[int]:
    if not re.fullmatch(r"\s*[0-9]{1,9}([\s,]+[0-9]{1,9})*[\s,]*", attached_rows):
        raise TwinLensError(
            f"The features are {attached_rows!r:.60}. Give their numbers, with commas between them."
        )
    return [int(number) for number in re.findall("[0-9]+", attached_rows)]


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


def attached_vector(name: str, vector: Sequence[float]) -> Attached:
    """Pack a stored direction as an attached NumPy file. `name` has no ending."""
    np.save(file := BytesIO(), np.array(vector, np.float32))
    return Attached.of(re.sub(r"[^\w.]+", "-", name)[:110] + ".npy", file.getvalue())


def attached_rows(*records: dict[str, str]) -> Attached:
    """Pack rows that were typed into a form as an attached JSON file, which a request takes in place of
    a study's file.
    """
    return Attached.of(TYPED, json.dumps(records, ensure_ascii=False).encode(errors="replace"))


def rows_of_attached(file: File) -> list[dict[str, str]]:
    """Return the rows that `attached_rows` packed into a file."""
    assert isinstance(file, Attached)
    return list(json.loads(file.data))


def listed(numbers: Iterable[float]) -> str:
    """Write numbers as a form's text field holds them, such as "0.5, 1, 2"."""
    return ", ".join(str(number).removesuffix(".0") for number in numbers)
