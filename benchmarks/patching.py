"""GPT-2's patch maps against those of TransformerLens and nnsight, and a pair set's growth.

python -m benchmarks.patching --peer PYTHON [--pairs N] [--peer-pairs N] [--turns N]
python -m benchmarks.patching --growth

Our time is that of a whole `session.patch` without the trace to features. `peers_patching.py` has the peers.
They get only the first few pairs, which fill their batches, and their time is scaled by pairs.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import torch

import twinlens
from benchmarks.measure import machine, peak_gigabytes, timed
from compute.running.live.jobs import plan_job
from compute.study.context import UnitContext
from store.experiments.pairs.request import Pairs
from twinlens.arguments import as_request

MODEL, TOLERANCE = "openai-community/gpt2", 1e-4
PEERS = ("TransformerLens", "nnsight", "nnsight-skipping")
NOUNS = ["key", "dog", "author", "pilot", "book", "farmer", "window", "teacher"]
NOUNS += ["car", "doctor", "letter", "student", "horse", "river", "lawyer", "bottle"]
PLACES = ["station", "house", "gate", "table", "school", "garden", "bridge", "church", "market", "door"]
LONG = "The {} that we saw near the old {} on the hill last night"


def pairs(template: str, places: list[str]) -> list[tuple[str, str, str, str]]:
    return [
        (template.format(f"{n}s", p), template.format(n, p), " are", " is") for p, n in product(places, NOUNS)
    ]


def our_map(context: UnitContext, given: list[tuple[str, str, str, str]], site: str) -> pl.DataFrame:
    request = as_request(Pairs, {"tasks": given, "sites": [site], "layers": []})
    _, *units = plan_job(context.prepared, request)[0].units  # the first gives the pairs' own scores
    return pl.DataFrame([row for unit in units for row in unit.run(context)["patch_map"]])


def mean_effects(rows: pl.DataFrame, site: str) -> np.ndarray:
    """Return a map's mean over the pairs: [layers, patched tokens or heads]."""
    cell = "layer", "head" if site == "head" else "position"
    means = rows.filter(pl.col("layer") >= 0).group_by(*cell).agg(pl.mean("effect")).sort(*cell)
    return means["effect"].to_numpy().reshape(means["layer"].n_unique(), -1)


def against_the_peers(python: str, n_pairs: int, n_theirs: int, turns: int, folder: Path) -> float:
    session, given, worst = twinlens.load(model=MODEL, store=folder), pairs(LONG, PLACES)[:n_pairs], 0.0
    engine = session._latest.context.engine
    session.patch(pairs("The {} near the {}", PLACES)[:1], layers=[])
    (file := folder / "pairs.json").write_text(json.dumps(given[:n_theirs]))
    script = Path(__file__).with_name("peers_patching.py")
    command = [python, "-P", str(script), MODEL, str(torch.get_num_threads()), str(file)]
    print(
        f"Maps of {len(given)} pairs of {len(engine.lm.source.encode_target(given[0][0]))} tokens: {machine(engine.lm)}"
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin and peer.stdout
        for site in ("resid", "head"):
            seconds, error = defaultdict(list), 0.0
            for turn in range(turns):
                maps = []
                for method in PEERS:
                    print(method, site, file=peer.stdin, flush=True)
                    answer = next((line for line in peer.stdout if line.startswith("map ")), None)
                    slow, theirs = json.loads(answer[4:] if answer else sys.exit("The peer stopped."))
                    seconds[method].append(slow * n_pairs / n_theirs)
                    maps.append(theirs)
                engine.forget()
                result, quick = timed(
                    partial(session.patch, given, sites=[site], layers=[], name=f"turn {turn}")
                )
                seconds["ours"].append(quick)
                rows = result.rows.filter(pl.col("prompt").is_in([pair[0] for pair in given[:n_theirs]]))
                error = max(error, np.abs(np.array(maps) - mean_effects(rows, site)).max())
            medians = {method: statistics.median(each) for method, each in seconds.items()}
            others = (
                f"{each} {medians[each]:.1f} s ({medians[each] / medians['ours']:.2f}x)" for each in PEERS
            )
            print(
                f"{site}: ours {medians['ours']:.1f} s; {', '.join(others)}; largest error {error:.1e}",
                flush=True,
            )
            worst = max(worst, error)
    return worst


def _whole_set(n_places: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        session = twinlens.load(model=MODEL, store=folder)
        session.read("The model loads first.")
        return timed(partial(session.patch, pairs("The {} near the {}", PLACES[:n_places])))[
            1
        ], peak_gigabytes()


def growth() -> None:
    found = []
    for n_places in (1, 10):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found.append(pool.submit(_whole_set, n_places).result())
    (short, small), (long, large) = found
    print(
        f"{len(NOUNS)} to {10 * len(NOUNS)} pairs: {long / short:.1f} times the time ({short:.1f} to {long:.1f} s)"
    )
    print(f"and {large / small:.2f} times the peak memory ({small:.2f} to {large:.2f} GB)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peer", metavar="PYTHON")
    mode.add_argument("--growth", action="store_true")
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--peer-pairs", type=int, default=4)
    parser.add_argument("--turns", type=int, default=1)
    args = parser.parse_args()
    if args.growth:
        return growth()
    tolerance = TOLERANCE * max(1, 32 / args.peer_pairs) ** 0.5  # rounding averages out over the pairs
    with tempfile.TemporaryDirectory() as folder:
        if (
            not against_the_peers(args.peer, args.pairs, args.peer_pairs, args.turns, Path(folder))
            <= tolerance
        ):
            sys.exit("The two maps disagree.")
    return None


if __name__ == "__main__":
    main()
