"""Each page's queries, and the server's memory, on a synthetic store of 100 runs and 100 million activations.

python -m benchmarks.big_store [--store DIR]

Every run is a copy of the shipped example. One, `synthetic-000`, also has random prompts with random codes, which
bring the store to its size. Nothing in it is a result.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import psutil
import streamlit as st
from streamlit.testing.v1 import AppTest

from compute.analysis.token_peaks import token_peaks
from compute.published.shipped import BUNDLE
from store.disk.bundle import import_bundle
from store.disk.runs import Run
from store.disk.writer import writing
from store.query.reader import Reader, _shared
from store.tables.schema import Rows
from tests.browser import browsing, serving, settle

ROWS, RUNS, BIG = 100_000_000, 100, "synthetic-000"
WIDTH, TOKENS, ACTIVE, PROMPTS_PER_UNIT = 32_768, 32, 50, 625
WARM_LOADS = 5
NOTE = "Everything: this run is synthetic, made by a benchmark. Nothing in it is a result."
DASHBOARD = Path(__file__).parents[1] / "dashboard"


def random_prompts(first: int, dictionaries: list[dict]) -> Rows:
    """One unit: a million activations at each layer."""
    rng, ids = np.random.default_rng(first), pl.Series(range(first, first + PROMPTS_PER_UNIT)).cast(pl.String)
    words = [[f" w{n}" for n in row] for row in rng.integers(5000, size=(PROMPTS_PER_UNIT, TOKENS))]
    places = pl.DataFrame({"text_id": ids, "source": "prompt"}).join(
        pl.DataFrame({"position": range(TOKENS)}), how="cross"
    )
    stats, codes = [], []
    for entry in dictionaries:
        stats.append(places.with_columns(layer=entry["layer"], dictionary=pl.lit(entry["id"])))
        band = WIDTH // ACTIVE
        features = rng.integers(band, size=(len(places), ACTIVE)) + band * np.arange(ACTIVE)
        own = stats[-1][np.repeat(np.arange(len(places)), ACTIVE)]
        codes.append(
            own.with_columns(feature=features.ravel(), activation=rng.exponential(size=features.size))
        )
    return {
        "prompts": pl.DataFrame(
            {"prompt_id": ids, "tokens": words, "prompt": list(map("".join, words)), "concept": "synthetic"}
        ),
        "token_stats": pl.concat(stats).with_columns(masked=False, is_final=pl.col("position") == TOKENS - 1),
        "activations": pl.concat(codes),
    }


def build(root: Path) -> None:
    for number in range(RUNS):
        with writing(import_bundle(BUNDLE, root, f"synthetic-{number:03}")) as writer:
            writer.set_manifest(writer.run.manifest().model_copy(update={"left_out": [NOTE]}))
    rows, reader = Reader(root).query("SELECT count(*) FROM activations").item(), Reader(root, BIG)
    with writing(Run(root, BIG)) as writer:
        dictionaries = writer.run.manifest().provenance["dictionaries"]
        for number in range(-((rows - ROWS) // (len(dictionaries) * PROMPTS_PER_UNIT * TOKENS * ACTIVE))):
            writer.add(
                f"synthetic_{number}",
                "activations",
                random_prompts(1000 + number * PROMPTS_PER_UNIT, dictionaries),
            )
        writer.retire({name for name, unit in writer.units.items() if unit.stage == "token_peaks"})
        writer.add("synthetic_peaks", "token_peaks", token_peaks(reader, 0))


def places(root: Path) -> Iterator[tuple[str, dict[str, str]]]:
    yield from ((page.stem, {"run": BIG}) for page in sorted(DASHBOARD.glob("app_pages/[a-z]*.py")))
    layer, feature = (
        Reader(root, BIG).query("SELECT layer, feature FROM selected_features ORDER BY concept").row(0)
    )
    yield "features", {"run": BIG, "layer": str(layer), "feature": str(feature)}


def time_queries(root: Path) -> None:
    """The pages' own cache of rows is emptied before each load. A first load also starts with a new reader."""
    os.environ["TWINLENS_STORE"], plain, seconds = str(root), Reader.query, []

    def timed(*args: object) -> object:
        began, rows = time.perf_counter(), plain(*args)
        seconds.append(time.perf_counter() - began)
        return rows

    print(f"{'page':<18}{'queries':>8}{'first load, ms':>16}{'warm, ms':>10}")
    for page, parameters in places(root):
        app = AppTest.from_file(str(DASHBOARD / "app.py"), default_timeout=300).run()
        app.switch_page(f"app_pages/{page}.py").query_params.update(parameters)
        _shared.cache_clear()
        loads = []
        for _ in range(1 + WARM_LOADS):
            st.cache_data.clear()
            seconds.clear()
            with patch.object(Reader, "query", timed):
                assert not app.run().exception
            loads.append(1000 * sum(seconds))
        label = "one feature" if "feature" in parameters else page
        print(f"{label:<18}{len(seconds):>8}{loads[0]:>16.0f}{np.median(loads[1:]):>10.0f}")


def measure_server(root: Path) -> None:
    with serving(root) as url, browsing() as browser:
        [server] = [child for child in psutil.Process().children() if "serve" in child.cmdline()]
        for name, parameters in places(root):
            page = browser.new_page()
            page.goto(f"{url}/{name.replace('overview', '')}?" + "&".join(map("=".join, parameters.items())))
            settle(page)
            page.close()
        peak = next(
            line for line in Path(f"/proc/{server.pid}/status").read_text().splitlines() if "VmHWM" in line
        )
        print(f"the server's peak memory over all pages: {int(peak.split()[1]) * 1024 / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="keep the store here, and use it again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = args.store or Path(scratch)
        if not Run(root, BIG).exists():
            build(root)
        total, own = (
            Reader(root, run).query("SELECT count(*) FROM activations").item() for run in (None, BIG)
        )
        print(
            f"{total:,} activations in {len(Reader(root).runs())} runs, {own:,} of them in the run that is shown"
        )
        time_queries(root)
        measure_server(root)


if __name__ == "__main__":
    main()
