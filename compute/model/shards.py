"""What a model's safetensors shards hold, from their headers alone."""

from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open

from compute.model.source import ModelSource


class Stored(NamedTuple):
    file: Path
    dtype: str
    shape: tuple[int, ...]


def headers(source: ModelSource) -> dict[str, Stored]:
    stored = {}
    for file in (file for file in source.weight_files if file.suffix == ".safetensors"):
        with safe_open(file, "pt") as shard:
            for key in shard.keys():  # noqa: SIM118  (it is no dict)
                view = shard.get_slice(key)
                stored[key] = Stored(file, view.get_dtype(), tuple(view.get_shape()))
    return stored
