"""Estimating all of GPT-2's edges, against auto-circuit and TransformerLens, and the memory that it takes.

python -m benchmarks.circuits --auto-circuit PYTHON --transformer-lens PYTHON
python -m benchmarks.circuits --growth

The method that all three have is edge attribution patching with one step, so that is what is timed. Each side runs the
counterfactuals and the prompts and gives one number for each edge, and the numbers are compared. Loading is not timed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import machine, peak_gigabytes, timed
from compute.experiments.circuits.stages import CIRCUITS, ESTIMATES
from compute.model.edges.check import checked_graph
from compute.running.live.opening import open_model
from compute.study.context import UnitContext
from store.experiments.circuits.request import Circuit
from store.query.reader import Reader
from twinlens.arguments import as_request

MODEL, N_PAIRS, TOLERANCE = "openai-community/gpt2", 64, 1e-3
TRANSFORMER_LENS_PAIRS = 2
"""TransformerLens works through pairs one at a time, and slowly. So it gets only these, and its time is scaled."""
NAMES = ["Anna", "Tom", "Mary", "John", "Kate", "Paul", "Sarah", "Mark", "Alice", "David", "Laura", "James"]
PLACES = ["station", "house", "gate", "school", "garden", "bridge", "church", "market", "park", "office"]
TEXT = "When {} and {} got to the {}, {} handed a ticket to"

Pair = tuple[str, str, str, str]


def pairs(n: int, differ_early: bool = False) -> list[Pair]:
    """They differ in the subject or, with `differ_early`, also in the order of the first two names."""
    every = [
        (
            TEXT.format(a, b, place, b),
            TEXT.format(*((b, a) if differ_early else (a, b)), place, a),
            f" {a}",
            f" {b}",
        )
        for place in PLACES
        for a, b in permutations(NAMES, 2)
    ]
    return every[:n]


def our_estimates(context: UnitContext, given: list[Pair], steps: int = 1) -> np.ndarray:
    """Run the units of the stage `circuit_estimates`, with all of the pairs in the half that chooses."""
    search = CIRCUITS.inputs_of(context.prepared, as_request(Circuit, {"tasks": given, "steps": steps}))
    search.choosing[:] = search.cases
    units = ESTIMATES.plan_request[Circuit](context.prepared, search)
    rows = [row for unit in units for row in unit.run(context).get("circuit_estimates", ())]
    assert sum(row["n_pairs"] for row in rows) == len(given)
    return np.sum([row["sums"] for row in rows], axis=0) / len(given)


def against_peer(
    context: UnitContext, script: str, python: str, n_pairs: int, ours: float, folder: Path
) -> float:
    """Time a peer on this many pairs, print how it compares with our seconds for all, and return the largest error."""
    given, graph = pairs(n_pairs), checked_graph(context.lm)
    (file := folder / "pairs.json").write_text(json.dumps(given))
    command = [
        python,
        "-P",
        str(Path(__file__).with_name(script)),
        MODEL,
        str(torch.get_num_threads()),
        str(file),
    ]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    answer = json.loads(done.stdout.splitlines()[-1])
    theirs = np.full(graph.n_edges, np.nan)
    for writer, reader, estimate in answer["edges"]:
        theirs[graph.number(writer, reader)] = estimate
    seconds = answer["seconds"] * N_PAIRS / n_pairs
    error = float(np.abs(our_estimates(context, given) - theirs).max())
    print(
        f"{answer['name']}: {seconds:.1f} s for {N_PAIRS} pairs, from {n_pairs}, in {answer['gigabytes']:.1f} GB; "
        f"ratio {seconds / ours:.1f}x; largest error {error:.1e}",
        flush=True,
    )
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--auto-circuit", metavar="PYTHON")
    parser.add_argument("--transformer-lens", metavar="PYTHON")
    parser.add_argument("--growth", action="store_true", help="also estimate ten times the pairs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run, prepared = open_model(MODEL, False, Path(folder))
        context = UnitContext(prepared, Reader(run.root, run.name))
        our_estimates(context, pairs(2))
        _, ours = timed(partial(our_estimates, context, pairs(N_PAIRS)))
        print(
            f"All edges for {N_PAIRS} pairs of {len(prepared.ids_of(pairs(1)[0][0]))} tokens: {machine(context.lm)}"
        )
        print(f"ours: {ours:.1f} s, in {peak_gigabytes(context.lm.device):.2f} GB", flush=True)
        if args.growth:
            _, seconds = timed(partial(our_estimates, context, pairs(10 * N_PAIRS)))
            print(
                f"{10 * N_PAIRS} pairs: {seconds:.1f} s, and the peak is {peak_gigabytes(context.lm.device):.2f} GB"
            )
        _, seconds = timed(partial(our_estimates, context, pairs(N_PAIRS, differ_early=True)))
        print(f"ours, if they differ from the second token on: {seconds:.1f} s", flush=True)
        peers = [
            ("auto_circuit_edges.py", args.auto_circuit, N_PAIRS),
            ("transformer_lens_edges.py", args.transformer_lens, TRANSFORMER_LENS_PAIRS),
        ]
        errors = [against_peer(context, *peer, ours, Path(folder)) for peer in peers if peer[1]]
    if not all(error <= TOLERANCE for error in errors):
        sys.exit("The estimates disagree.")


if __name__ == "__main__":
    main()
