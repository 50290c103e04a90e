"""Time and peak memory of a study with ten times the prompts, tasks or items.

python -m benchmarks.growth [--inputs prompts tasks items]

The inputs are the example's, each behind a different opening so that no pass is shared. Time is that of the stages
which the input feeds, from the ledger, so start-up does not flatter the ratio.
"""

import argparse
import csv
import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import twinlens
from benchmarks.measure import peak_gigabytes
from compute.builtin import DATA
from store.disk.runs import Run

EXAMPLE = DATA / "example"
OPENINGS = ["Look", "See", "Read", "Note", "Here", "Now", "Next", "Then", "So", "Well"]
_MODEL = 'name = "growth"\nmodel = { id = "HuggingFaceTB/SmolLM2-135M", bos = false }\n'
_FEATURES = f"""sae = {{ source = "{EXAMPLE / "dictionaries"}", layers = [4, 15, 27] }}
concepts = {{ prompts = "prompts.csv" }}
"""
STUDIES = {
    "prompts": _MODEL + _FEATURES,
    "tasks": _MODEL + _FEATURES + 'causal = { tasks = "tasks.csv", controls = 8 }',
    "items": _MODEL + 'readout = { items = ["items.json"] }',
}


def write_inputs(folder: Path, grown: str, times: int) -> None:
    def repeated(name: str, rows: list[dict], text: str, label: str) -> list[dict]:
        openings = OPENINGS[: times if name == grown else 1]
        return [
            row | {text: f"{word}: {row[text]}", label: word + row[label]}
            for word in openings
            for row in rows
        ]

    for name, text, label, step in (("prompts", "text", "pair_id", 1), ("tasks", "prompt", "id", 7)):
        with (EXAMPLE / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            rows = repeated(name, list(csv.DictReader(file))[::step], text, label)
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
            writer.writerows(rows)
    items = json.loads((EXAMPLE / "two_hop.json").read_bytes())["items"][:15]
    (folder / "items.json").write_text(json.dumps(repeated("items", items, "prompt", "name")))


def measure(grown: str, times: int) -> tuple[dict[str, float], float]:
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name), grown, times)
        (folder / "study.toml").write_text(STUDIES[grown])
        twinlens.run(folder, folder / "store")
        return {
            each.stage: each.seconds for each in Run(folder / "store", "growth").status()
        }, peak_gigabytes()


@cache
def in_a_new_process(grown: str, times: int) -> tuple[dict[str, float], float]:
    """Run one study, and return each stage's seconds and the peak memory of a process that did nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, grown, times).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=STUDIES, default=list(STUDIES))
    for grown in parser.parse_args().inputs:
        left_out = in_a_new_process("prompts", 1)[0].keys() if grown == "tasks" else ()
        (few, small), (many, large) = (
            (sum(seconds for stage, seconds in stages.items() if stage not in left_out), peak)
            for stages, peak in (in_a_new_process(grown, times) for times in (1, 10))
        )
        print(
            f"{grown}: {few:.1f} s to {many:.1f} s ({many / few:.1f}x), "
            f"{small:.2f} GB to {large:.2f} GB ({large / small:.2f}x)",
            flush=True,
        )


if __name__ == "__main__":
    main()
