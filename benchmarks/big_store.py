"""Time each page's queries on a synthetic run with 100 million each of effects, test effects and lens ranks.

python -m benchmarks.big_store [--store DIR] [--share 0.01] [--pages NAME ...] [--queries N]

Every tab of every page is loaded, and so are the pages of the largest test and of the most tested feature. The command
fails if the queries of any of them take longer than the targets.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import streamlit as st
from streamlit.testing.v1 import AppTest

from benchmarks.synthetic import NAME, SIZES, build
from dashboard import READ_ONLY_VARIABLE
from dashboard.navigation import all_pages
from store.disk.runs import Run
from store.query.reader import Reader, _engine, _shared, save_views

FIRST_TARGET, WARM_TARGET = 1500, 300
"""The most milliseconds that a page's queries may take in all, with a new reader and with one that has run them."""
WARM_LOADS = 3
TAB_KEYS = {"Show": "view", "View": "view", "Experiment": "experiment"}
"""For the label of each row of tabs, the URL parameter that chooses one."""
APP = Path(__file__).parents[1] / "dashboard" / "app.py"


@dataclass(frozen=True)
class Load:
    """The times of one run of a page's script, in milliseconds."""

    queries: list[tuple[float, str]]
    """The time and the SQL of each query."""
    whole: float
    """The time of the whole script, which also builds the sentences, tables and charts."""

    @property
    def in_queries(self) -> float:
        return sum(milliseconds for milliseconds, _ in self.queries)


def places(reader: Reader) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield a label, a page and its URL parameters for each place that is timed."""
    yield from ((page, page, {}) for page in all_pages())
    selected = "SELECT layer, feature FROM selected_features ORDER BY concept"
    yield "feature", "features", reader.records(selected)[0]
    most_tested = (
        "SELECT layer, feature FROM claims WHERE source = 'test' GROUP BY ALL ORDER BY count(*) DESC"
    )
    yield "tested feature", "features", reader.records(most_tested)[0]
    largest = "SELECT claim, name FROM claims WHERE source = 'test' ORDER BY n_tasks DESC, claim"
    claim, name = reader.query(largest).row(0)
    yield "large claim", "claim", {"id": claim}
    yield "large test", "tests", {"test": name}


def load(app: AppTest) -> Load:
    """Run the page's script with the dashboard's own caches emptied, so that every query reaches the store."""
    plain, queries = Reader.query, []

    def timed(reader: Reader, sql: str, *others: Any, **options: Any) -> object:
        began, rows = time.perf_counter(), plain(reader, sql, *others, **options)
        queries.append((1000 * (time.perf_counter() - began), " ".join(sql.split())))
        return rows

    st.cache_data.clear()
    st.cache_resource.clear()
    began = time.perf_counter()
    with patch.object(Reader, "query", timed):
        app.run()
    whole = 1000 * (time.perf_counter() - began)
    if failures := [each.value for each in (*app.exception, *app.error)]:
        raise RuntimeError(f"The page failed: {failures[0]}")
    return Load(queries, whole)


def time_place(app: AppTest, label: str, page: str, parameters: dict[str, Any], n_shown: int) -> bool:
    """Print the times of one place and of its `n_shown` slowest queries, and return whether it meets both targets."""
    app.switch_page(str(all_pages()[page].script)).query_params.clear()
    app.query_params.update({key: str(value) for key, value in parameters.items()}, run=NAME)
    _shared.cache_clear()
    _engine.cache_clear()
    first, *later = (load(app) for _ in range(1 + WARM_LOADS))
    warm = statistics.median(each.in_queries for each in later)
    whole = statistics.median(each.whole for each in later)
    is_met = first.in_queries <= FIRST_TARGET and warm <= WARM_TARGET
    times = f"{len(later[-1].queries):>8}{first.in_queries:>8.0f}{warm:>8.0f}{whole:>8.0f}"
    print(f"{label:<44.44}{times}{'' if is_met else '  missed'}", flush=True)
    for milliseconds, sql in sorted(later[-1].queries, reverse=True)[:n_shown]:
        print(f"    {milliseconds:>6.0f}  {sql:.150}")
    return is_met


def time_pages(root: Path, only: list[str] | None, n_shown: int) -> list[str]:
    """Time each place and each of its other tabs, and return the labels of those that miss a target."""
    os.environ.update({"TWINLENS_STORE": str(root), READ_ONLY_VARIABLE: "1"})
    st.config.set_option("logger.level", "error")  # it warns at each load that no server is running
    print("Milliseconds in a first load's queries, in a warm load's, and in a warm load's whole script")
    print(f"{'page':<44}{'queries':>8}{'first':>8}{'warm':>8}{'whole':>8}")
    app, is_met = AppTest.from_file(str(APP), default_timeout=900).run(), {}
    for label, page, parameters in places(Reader(root, NAME)):
        if only and label not in only:
            continue
        is_met[label] = time_place(app, label, page, parameters, n_shown)
        tab_rows = [radio for radio in app.radio if radio.label in TAB_KEYS]
        for key, tab in [(TAB_KEYS[r.label], tab) for r in tab_rows for tab in r.options if tab != r.value]:
            of_tab = f"{label}: {tab}"
            is_met[of_tab] = time_place(app, of_tab, page, parameters | {key: tab}, n_shown)
    if unknown := set(only or ()) - is_met.keys():
        sys.exit(f"There is no place named {min(unknown)!r}. Leave out --pages to see all of them.")
    return [label for label in is_met if not is_met[label]]


def check_sizes(reader: Reader, share: float) -> None:
    """Print the run's sizes, and refuse one that is smaller than was asked for, as an interrupted build is."""
    sizes = {name: reader.query(sql).item() for name, (sql, _) in SIZES.items()}
    n_claims, n_tasks = reader.query("SELECT count(*), sum(n_tasks)::BIGINT FROM claims").row(0)
    print(", ".join(f"{size:,} {name}" for name, size in sizes.items()))
    print(f"{n_claims:,} claims, on {n_tasks:,} tasks in all")
    if too_few := [name for name, (_, wanted) in SIZES.items() if sizes[name] < wanted * share]:
        sys.exit(f"The store {reader.root} has too few {too_few[0]}. Delete it, and it is built again.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", type=Path, help="keep the store here, and use it again")
    parser.add_argument(
        "--share", type=float, default=1, help="make only this share of the rows, for a trial"
    )
    parser.add_argument("--pages", nargs="+", help="time only these places")
    parser.add_argument(
        "--queries", type=int, default=0, help="also print so many of each page's slowest queries"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = args.store or Path(scratch)
        if not Run(root, NAME).exists():
            build(root, args.share)
        check_sizes(Reader(root, NAME), args.share)
        began = time.perf_counter()
        save_views(Run(root, NAME))
        print(f"Saving the summary views, as `run` does at its end: {time.perf_counter() - began:.0f} s")
        if missed := time_pages(root, args.pages, args.queries):
            sys.exit(
                f"Over {FIRST_TARGET:,} ms at first, or {WARM_TARGET} ms when warm: {'; '.join(missed)}."
            )


if __name__ == "__main__":
    main()
