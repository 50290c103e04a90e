"""The edit engine's fast path against full batched passes with a hook, timed in turns in one run.

python -m benchmarks.edits [--model M] [--controls N] [--repeats N]

Each of the example's tasks is edited at its final and at its middle token, with two edits, their controls and
the zero row at each. Tasks take turns over three layers. No delta is zero, so neither path can skip a row.
"""

import argparse
import statistics
import sys
import time

import numpy as np
import torch

from compute.builtin import DATA
from compute.inputs.tasks import read_tasks
from compute.model.engine import Batch, Engine
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource

DEPTHS = (4 / 30, 15 / 30, 27 / 30)
"""The example's layers, as shares of the model's depth."""
TOLERANCE = 1e-4


def example_batches(lm: LanguageModel, controls: int) -> list[Batch]:
    generator, batches = torch.Generator().manual_seed(0), []
    for index, task in enumerate(read_tasks(DATA / "example" / "tasks.csv")):
        ids, target = lm.source.encode(task.prompt, False), lm.source.encode_target(task.target)
        layer = round(DEPTHS[index % len(DEPTHS)] * lm.n_layers)
        for position in (len(ids) - 1, len(ids) // 2):
            deltas = torch.randn(2 * (1 + controls), lm.d_model, generator=generator)
            batches.append(Batch(ids, layer, position, deltas, (target,)))
    return batches


def timed(engine: Engine, batches: list[Batch]) -> tuple[float, np.ndarray]:
    began = time.perf_counter()
    effects = np.array([scores.effect for [scores] in engine.score(batches)])
    return time.perf_counter() - began, effects


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--controls", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    lm = LanguageModel.load(ModelSource(args.model))
    batches = example_batches(lm, args.controls)
    print(f"{args.model}, {lm.device}, {torch.get_num_threads()} threads, {args.controls} controls")
    ratios = []
    for _ in range(args.repeats):
        # New engines each time, so that both pay for the unbatched passes that measure drift.
        (fast, ours), (plain, theirs) = (timed(Engine(lm, fast), batches) for fast in (True, False))
        error = np.abs(ours - theirs).max()
        ratios.append(plain / fast)
        print(
            f"fast {fast:.1f} s, full passes {plain:.1f} s, {ratios[-1]:.2f}x, largest difference {error:.1e} nats"
        )
        if not error <= TOLERANCE:
            sys.exit("The two paths disagree.")
    print(f"median ratio {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
