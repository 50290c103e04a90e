"""Small calls of `session.test` in a notebook: on GPT-2, and on a tiny model, where little but our own work is left.

python -m benchmarks.hypothesis

Each call has a new direction, so none reads a stored answer.
"""

import csv
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import twinlens
from benchmarks.measure import timed
from compute.builtin import DATA
from compute.model.engine import Engine
from tests.tiny import save_model

with (DATA / "example" / "agreement.csv").open(encoding="utf-8") as file:
    TASKS = list(csv.DictReader(file))[::6]


def time_calls(model: str | Path, layers: list[int], controls: int, store: Path) -> None:
    session, generator, run = (
        twinlens.load(model=model, store=store),
        np.random.default_rng(0),
        Engine._within_memory,
    )
    source, in_passes = session._latest.context.prepared.source, list[float]()

    def timing(*arguments: Any) -> Any:
        result, seconds = timed(partial(run, *arguments))
        in_passes.append(seconds)
        return result

    for layer in layers:
        seconds, others = [], []
        for direction in generator.standard_normal((8, source.d_model)):
            in_passes.clear()
            with patch.object(Engine, "_within_memory", timing):
                _, whole = timed(
                    partial(session.test, TASKS, layer=layer, direction=direction, controls=controls)
                )
            seconds, others = [*seconds, whole], [*others, whole - sum(in_passes)]
        print(
            f"{source.name}, layer {layer}, {len(TASKS)} tasks, {controls} controls a null: a later call takes "
            f"{statistics.median(seconds[1:]):.3f} s ({min(seconds[1:]):.3f} to {max(seconds[1:]):.3f}), "
            f"{statistics.median(others[1:]):.3f} s of it outside the model's passes"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        time_calls(save_model(Path(folder, "tiny")), [1], 39, Path(folder, "store"))
        time_calls("openai-community/gpt2", [2, 6, 10], 8, Path(folder, "store"))


if __name__ == "__main__":
    main()
