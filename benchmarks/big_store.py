"""Each page's queries on a synthetic run with 100 million each of effects, test effects and lens ranks.

python -m benchmarks.big_store [--store DIR] [--pages NAME ...]
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import streamlit as st
from streamlit.testing.v1 import AppTest

from benchmarks.synthetic import NAME, SIZES, build
from dashboard import READ_ONLY_VARIABLE
from dashboard.navigation import all_pages
from store.disk.runs import Run
from store.query.reader import Reader, _shared, save_views

WARM_LOADS = 3
APP = Path(__file__).parents[1] / "dashboard" / "app.py"


def places(root: Path) -> Iterator[tuple[str, str, dict[str, str]]]:
    yield from ((page, page, {}) for page in all_pages())
    layer, feature = (
        Reader(root, NAME).query("SELECT layer, feature FROM selected_features ORDER BY concept").row(0)
    )
    yield "feature", "features", {"layer": str(layer), "feature": str(feature)}
    sql = "SELECT claim, name, layer, feature FROM claims WHERE source = 'test' ORDER BY length(claim) DESC, claim"
    claim, name, layer, feature = Reader(root, NAME).query(sql).row(0)
    yield "tested feature", "features", {"layer": str(layer), "feature": str(feature)}
    yield "large claim", "claim", {"id": claim}
    yield "large test", "tests", {"test": name}
    for view in ("Reading against cause", "Strongest features", "FeatureLens's protocol", "Detection"):
        yield view[:15], "concepts", {"view": view}


def time_queries(root: Path, only: list[str] | None) -> None:
    """The pages' own caches are emptied before each load. A first load also starts with a new reader."""
    os.environ.update({"TWINLENS_STORE": str(root), READ_ONLY_VARIABLE: "1"})
    plain, queries = Reader.query, []

    def timed(reader: Reader, sql: str, *others: object) -> object:
        began, rows = time.perf_counter(), plain(reader, sql, *others)
        queries.append((1000 * (time.perf_counter() - began), " ".join(sql.split())))
        return rows

    print(f"{'page':<16}{'queries':>8}{'first, ms':>11}{'warm, ms':>10}  the slowest warm query")
    app = AppTest.from_file(str(APP), default_timeout=900).run()
    for label, page, parameters in (each for each in places(root) if each[0] in (only or [each[0]])):
        app.switch_page(str(all_pages()[page].script)).query_params.clear()
        app.query_params.update(parameters)
        _shared.cache_clear()
        loads = []
        for _ in range(1 + WARM_LOADS):
            st.cache_data.clear()
            st.cache_resource.clear()
            queries.clear()
            with patch.object(Reader, "query", timed):
                assert not app.run().exception, app.exception[0].message
            loads.append(sum(milliseconds for milliseconds, _ in queries))
        warm = statistics.median(loads[1:])
        slowest = "{:.0f}: {:.110}".format(*max(queries, default=(0, "")))
        print(
            f"{label:<16}{len(queries):>8}{loads[0]:>11.0f}{warm:>10.0f}  {slowest}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="keep the store here, and use it again")
    parser.add_argument("--pages", nargs="+")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = args.store or Path(scratch)
        if not Run(root, NAME).exists():
            build(root)
        print(
            ", ".join(f"{Reader(root, NAME).query(sql).item():,} {name}" for name, (sql, _) in SIZES.items())
        )
        began = time.perf_counter()
        save_views(Run(root, NAME))
        print(
            f"saving the summary views, as `run` does at its end: {time.perf_counter() - began:.0f} s",
            flush=True,
        )
        time_queries(root, args.pages)


if __name__ == "__main__":
    main()
