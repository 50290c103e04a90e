"""The edit engine's fast path against full batched passes with a hook, on the example's causal test.

python -m benchmarks.edits [--controls N] [--turns N]

Both paths get the same rows: the selected features' ablations and doublings under both policies, with their
controls. Both measure drift on the same sample, and unembed only the scored tokens.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import machine, print_profile, report, timed
from compute.edits.one_token import by_site
from compute.experiments.featurelens.protocol import causal_edits
from compute.model.engine import Batch, Engine
from compute.model.language_model import LanguageModel
from compute.published.shipped import install_demo
from compute.study.context import UnitContext
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.query.reader import Reader

TOLERANCE = 1e-4


def compare(lm: LanguageModel, batches: list[Batch], turns: int) -> float:
    """Print the comparison, and return the largest difference in nats."""
    fast, plain = Engine(lm), Engine(lm, fast=False)

    def effects(engine: Engine) -> np.ndarray:
        engine.forget()
        return np.concatenate([scores.effect for [scores] in engine.score(batches)])

    # The counter does not know oneDNN's product.
    with FlopCounterMode(display=False) as counter, patch("compute.model.products._ONEDNN", None):
        effects(fast)
    ours, theirs, error = [], [], 0.0
    for _ in range(turns):
        (found, seconds), (expected, slow) = (timed(partial(effects, engine)) for engine in (fast, plain))
        ours, theirs, error = [*ours, seconds], [*theirs, slow], max(error, np.abs(found - expected).max())
    report(lm, ours, theirs, error, counter.get_total_flops())
    print_profile(lm, partial(effects, fast))
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--controls", type=int, default=8)
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        install_demo(Path(folder))
        context = UnitContext(PreparedStudy(load_study("example")), Reader(Path(folder), "demo"))
        batches = [
            batch
            for batch, _ in by_site(
                causal_edits(context, context.prepared.cases, args.controls), context.study.seed
            )
        ]
    print(f"Edits with {args.controls} controls: {machine(context.lm)}")
    if not compare(context.lm, batches, args.turns) <= TOLERANCE:
        sys.exit("The two paths disagree.")


if __name__ == "__main__":
    main()
