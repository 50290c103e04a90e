"""The store, the bundle and the jobs that 8920ecf wrote."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import twinlens
from store.disk.bundle import import_bundle
from store.disk.runs import Run
from store.jobs.queue import Queue
from tests.old_stores import FIRST, contents, old_store, old_view

OF_ESTIMATES = ("effect_estimates", "estimate_errors", "winners", "dictionary_correlations")
UNCHANGED_VIEWS = (
    *("causal_summary", "selected_features", "edit_stats", "dose_response", "set_effects"),
    *("lens_ranks", "lens_summary", "corpus_contexts"),
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = old_store(FIRST, tmp_path_factory.mktemp("first") / "store")
    twinlens.open(root)
    return root


def in_order(rows):
    return rows.sort(sorted(rows.columns, key=lambda name: rows.schema[name].is_float()))


def test_every_stored_value_is_read_back_or_set_aside(store):
    results, held = twinlens.open(store), set(contents(store / "cache").values())
    for folder in (FIRST / "store" / "tables").iterdir():
        if folder.name in OF_ESTIMATES:
            assert held >= set(contents(folder).values()) and not (store / "tables" / folder.name).exists()
            continue
        stored = pl.read_parquet(folder / "**" / "*.parquet", hive_partitioning=True)
        if "ci_low" in stored.columns:
            has_width = pl.col("ci_high") - pl.col("ci_low") > 1e-9
            stored = stored.with_columns(
                pl.when(has_width).then(pl.col(end)) for end in ("ci_low", "ci_high")
            )
        found = results.view(folder.name).select(stored.columns)
        assert_frame_equal(in_order(found), in_order(stored), check_dtypes=False, check_exact=True)


@pytest.mark.parametrize("name", UNCHANGED_VIEWS)
def test_a_view_gives_the_rows_that_it_gave(store, name):
    then = old_view(FIRST, name).drop("ci_low", "ci_high", "strength", strict=False)
    now = twinlens.open(store).view(name).select(then.columns)
    assert_frame_equal(in_order(now), in_order(then), rel_tol=1e-9, abs_tol=1e-12)


def test_its_verdicts_are_claims_with_the_same_effects(store):
    columns = ["experiment", "concept", "layer", "feature", "label", "n_tasks", "n_active", "mean_effect"]
    now, then = twinlens.open(store).view("verdicts"), old_view(FIRST, "verdicts")
    assert_frame_equal(in_order(now[columns]), in_order(then[columns]), check_dtypes=False)
    assert set(now["grade"]) == set(then["verdict"]) == {"untested"}


def test_it_verifies_and_its_live_answer_is_not_stale(store, cli):
    assert cli("verify", "--store", store)[0] == 0 and Run(store, "tiny").state() == "complete"
    assert twinlens.open(store).view("live_effects")["stale"].to_list() == [False] * 4


def test_the_bundle_gives_the_same_run(store, tmp_path):
    run = import_bundle(FIRST / "bundle.zip", tmp_path)
    for part in ("tables", "live", "weights"):
        assert contents(run.root / part) == contents(store / part)


def test_a_queued_job_of_each_kind_keeps_what_was_asked(tmp_path):
    """Every request had all kinds' fields. Those that its kind did not use have the values of a `read`."""
    root = old_store(FIRST, tmp_path / "store")
    old = {job["id"]: job for job in map(json.loads, (FIRST / "jobs.jsonl").read_text().splitlines())}
    (root / "jobs").mkdir()
    for job in old.values():
        (root / "jobs" / f"{job['id']}.json").write_text(json.dumps(job))
    twinlens.open(root)
    jobs, unused = Queue(root).open_jobs(), old["0" * 24]["request"]
    assert len(jobs) == 18
    for job in jobs:
        job.request.check()
        assert unused | {"generate": None} | job.request.stored() == old[job.id]["request"] | {
            "generate": None
        }
        assert job.methods == job.request.methods()
