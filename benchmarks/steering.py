"""A whole `session.steer` of several prompts, against a batched `generate` for each strength and direction.

python -m benchmarks.steering [--turns N]

The prompts have one length, so the baseline continues all of them and their samples together. Our time includes
judging and storing the texts. The baseline only writes them.
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

import twinlens
from benchmarks import plain
from benchmarks.measure import machine, timed
from store.experiments.steering.grading import CHARTED_CONTROLS

PROMPTS = ("She went to the", "The best thing about", "I think that the", "It was a very")
LAYER, STRENGTHS, SAMPLES, NEW_TOKENS = 15, (0.05, 0.1, 0.25, 0.5, 1.0), 4, 32


def compare(store: Path, turns: int) -> bool:
    session, generator = (
        twinlens.load(model="HuggingFaceTB/SmolLM2-135M", store=store),
        np.random.default_rng(0),
    )
    context = session._latest.context
    lm, prompts = context.lm, [context.prepared.ids_of(prompt) for prompt in PROMPTS]
    steer = partial(session.steer, PROMPTS, layer=LAYER, max_tokens=NEW_TOKENS)
    n_directions = 1 + CHARTED_CONTROLS
    print(f"{len(PROMPTS)} prompts, {len(STRENGTHS)} strengths, {n_directions} directions: {machine(lm)}")

    direction = generator.standard_normal(lm.d_model)
    greedy = steer(direction=direction, strengths=[0.25], temperature=0, samples=1, controls=0)
    norm = greedy.view("steering_settings")["norm"].item()
    vector = torch.tensor(norm * direction / np.linalg.norm(direction)).float()
    found = sorted(map(tuple, greedy.rows.filter(strength=0.25)["token_ids"].to_list()))
    agrees = found == sorted(plain.steered(lm, prompts, LAYER, 0.25 * vector, NEW_TOKENS))

    def baseline() -> None:
        for strength in (0, *STRENGTHS * n_directions):
            plain.steered(lm, prompts * SAMPLES, LAYER, strength * vector, NEW_TOKENS, temperature=0.7)

    ours, theirs = [], []
    settings = {"strengths": STRENGTHS, "samples": SAMPLES, "controls": CHARTED_CONTROLS, "temperature": 0.7}
    for direction in generator.standard_normal((turns, lm.d_model)):
        ours.append(timed(partial(steer, direction=direction, **settings))[1])
        theirs.append(timed(baseline)[1])
    ratios = [slow / fast for fast, slow in zip(ours, theirs, strict=True)]
    print(f"ours {statistics.median(ours):.2f} s, baseline {statistics.median(theirs):.2f} s")
    print(
        f"ratio {statistics.median(ratios):.2f}x, from {min(ratios):.2f} to {max(ratios):.2f} in {turns} turns"
    )
    print(f"greedy texts {'are the same' if agrees else 'differ'}")
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        if not compare(Path(folder), parser.parse_args().turns):
            sys.exit("The two paths disagree.")


if __name__ == "__main__":
    main()
