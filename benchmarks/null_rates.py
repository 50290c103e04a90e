"""How often a random direction, tested alone with 199 controls, is graded above chance.

python -m benchmarks.null_rates [--model ID] [--directions N] [--blocks L ...]
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compute.analysis.hypotheses import verdicts_of_tests
from compute.experiments.causal.hypotheses import HYPOTHESES
from compute.pipeline.context import UnitContext
from compute.running.opening import open_model
from store.jobs.requests.hypothesis import MIN_EFFECT, Hypothesis
from store.query.reader import Reader
from store.tables.schema import as_frame
from twinlens.attachments import as_direction, as_tasks

TASKS = [("The old keys", " are"), ("Paris is in", " France")]
INJECTED = 2.0


def above_chance(
    model: str, tasks: Sequence[tuple[str, str]], layers: list[int], mode: str, directions: int
) -> Counter[str]:
    """How many beat each null, and how many both. Damage is not measured, since no grade rests on it."""
    counts, generator = Counter[str](), np.random.default_rng(0)
    settings = {"test": "random", "takes_away": mode == "ablate", "min_effect": MIN_EFFECT}
    edit = {"layer": layers, "mode": mode, "coefficient": INJECTED if mode == "inject" else None}
    with tempfile.TemporaryDirectory() as folder:
        run, prepared = open_model(model, False, Path(folder))
        context = UnitContext(prepared, Reader(run.root, run.name))
        for _ in range(directions):
            direction = as_direction(generator.standard_normal(prepared.source.d_model))
            asked = Hypothesis.model_validate(
                {"name": "random", "tasks": as_tasks(tasks), "direction": direction, **edit}
            )
            _, unit = HYPOTHESES.units(prepared, asked)
            frames = {
                n: as_frame(n, rows) for n, rows in {**unit.run(context), "test_settings": [settings]}.items()
            }
            [row] = verdicts_of_tests(frames.__getitem__, 0)["test_verdicts"]
            counts.update({null: int(row[f"p_{null}"] <= 0.05) for null in ("isotropic", "covariance")})
            counts["both"] += row["grade"] not in ("chance", "untested")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--directions", type=int, default=400)
    parser.add_argument("--blocks", type=int, nargs="+", default=[27])
    args = parser.parse_args()
    for mode in ("ablate", "inject"):
        counts = above_chance(args.model, TASKS, args.blocks, mode, args.directions)
        print(f"{mode} in the blocks {args.blocks}, of {args.directions}: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
