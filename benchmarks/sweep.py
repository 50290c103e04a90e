"""A sweep over GPT-2's 144 heads on 32 pairs, against the head map of the same pairs, and the time of its grading.

python -m benchmarks.sweep [--turns N] [--no-grading]

Both sides patch each head at every token from the pair's first difference on, and begin with no pass kept. Times are
the process's CPU time on one thread, which other work on the machine disturbs least. It fails if the two disagree.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import polars as pl
import torch

from benchmarks.measure import machine
from benchmarks.patching import MODEL, PLACES, TOLERANCE, our_map, pairs
from compute.running.live.jobs import compute_rows, plan_job
from compute.running.live.opening import open_model
from compute.study.context import UnitContext
from store.experiments.tests.request import Hypothesis
from store.query.reader import Reader
from store.query.unsaved import UnsavedRows
from store.tables.schema import as_frame
from twinlens.arguments import as_request

TEMPLATE = "Near the {1} the {0}"
"""The prompts differ in their last token alone, which keeps the benchmark short."""

T = TypeVar("T")


def cpu_timed(context: UnitContext, work: Callable[[], T]) -> tuple[T, float]:
    context.engine.forget()
    context.engine.between_units()
    began = time.process_time()
    return work(), time.process_time() - began


def compare(turns: int, with_grading: bool, folder: Path) -> None:
    run, prepared = open_model(MODEL, False, folder)
    context, given = UnitContext(prepared, Reader(run.root, run.name)), pairs(TEMPLATE, PLACES[:2])
    request = as_request(Hypothesis, {"tasks": given, "heads": "all", "over": "heads"})
    print(f"144 heads on {len(given)} pairs: {machine(context.engine.lm)}, CPU time")

    def measure() -> dict[str, list[pl.DataFrame]]:
        steps = [
            entry for entry in plan_job(prepared, request) if entry.step.name in ("sweeps", "sweep_means")
        ]
        return compute_rows(context, steps, folder / "unfinished").frames

    times = []
    for _ in range(turns):
        cells, map_seconds = cpu_timed(context, lambda: our_map(context, given, "head"))
        frames, seconds = cpu_timed(context, measure)
        times.append((seconds, map_seconds, seconds / map_seconds))
    means = cells.group_by("layer", "head").agg(pl.mean("effect")).sort("layer", "head")["effect"]
    error = max((frames["sweep_means"][0].sort("member")["mean_effect"] - means).abs())
    seconds, map_seconds, ratio = map(statistics.median, zip(*times, strict=True))
    print(
        f"sweep {seconds:.1f} s, head map {map_seconds:.1f} s; ratio {ratio:.2f}; largest error {error:.1e}",
        flush=True,
    )
    if with_grading:
        context.job_rows = UnsavedRows(run.root, frames=frames)
        [claims] = [entry for entry in plan_job(prepared, request) if entry.step.name == "sweep_claims"]
        rows, seconds = cpu_timed(context, lambda: [unit.run(context) for unit in claims.units])
        n_rows = sum(len(as_frame("claim_effects", each["claim_effects"])) for each in rows)
        print(f"grading the best {len(rows)} on the other half: {seconds:.1f} s for {n_rows:,} scored rows")
    if not error <= TOLERANCE:
        sys.exit("The sweep and the map disagree.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1)
    parser.add_argument("--no-grading", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        compare(args.turns, not args.no_grading, Path(folder))


if __name__ == "__main__":
    main()
