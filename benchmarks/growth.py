"""Time and peak memory of a study with ten times the prompts, tasks or items.

python -m benchmarks.growth

The inputs are the example's, each behind a different opening so that no pass is shared. Time is that of the stages
which the input feeds, from the ledger, so start-up does not flatter the ratio.
"""

import csv
import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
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


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        results = {
            grown: [pool.submit(measure, grown, times).result() for times in (1, 10)] for grown in STUDIES
        }
    for grown, runs in results.items():
        left_out = results["prompts"][0][0].keys() if grown == "tasks" else ()
        (few, small), (many, large) = (
            (sum(seconds for stage, seconds in stages.items() if stage not in left_out), peak)
            for stages, peak in runs
        )
        print(
            f"{grown}: {few:.1f} s to {many:.1f} s ({many / few:.1f}x), "
            f"{small:.2f} GB to {large:.2f} GB ({large / small:.2f}x)"
        )


if __name__ == "__main__":
    main()
