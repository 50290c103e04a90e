import shutil
from collections import defaultdict

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import twinlens
from compute.published.shipped import install_demo
from store.disk.runs import Run
from store.disk.writer import writing
from store.query import saved
from store.query.reader import Reader, save_views
from store.views.view import all_views, without_private_views
from tests.hypotheses import TASKS
from tests.stores import edit_rows, make_run

pytestmark = pytest.mark.slow

KEPT_VIEWS = {name for name, view in all_views().items() if view.kept}


@pytest.fixture
def reader(tmp_path):
    install_demo(tmp_path)
    return Reader(tmp_path, "demo")


def both_ways(reader, name):
    sql = f"FROM {name} ORDER BY ALL"
    return reader.query(sql), reader.query(without_private_views(sql), shared=False)


def tables_in_memory(reader):
    return set(reader.query("SELECT table_name FROM duckdb_tables()")["table_name"])


def test_kept_rows_equal_those_of_the_plain_views(reader):
    assert KEPT_VIEWS
    for name in sorted(KEPT_VIEWS):
        kept, plain = both_ways(reader, name)
        assert len(kept)
        assert_frame_equal(kept, plain, rel_tol=1e-9, abs_tol=1e-12)
    assert tables_in_memory(reader) == KEPT_VIEWS


def test_kept_rows_follow_the_store(reader):
    assert len(reader.query("FROM selected_features"))
    with writing(Run(reader.root, "demo")) as writer:
        scored = {
            name for name, unit in writer.units.items() if "feature_scores" in {f.table for f in unit.files}
        }
        writer.retire(scored)
    assert reader.query("FROM selected_features").is_empty()


def test_saved_views_give_the_same_rows_and_are_never_outdated(reader, monkeypatch):
    monkeypatch.setattr(saved, "FEWEST_ROWS", 1)
    save_views(run := Run(reader.root, "demo"))
    names = {file.name.partition("-")[0] for file in saved.folder(run).iterdir()}
    assert {"edit_stats", "causal_summary", "lens_ranks", "target_ranks", "task_outcomes"} <= names
    assert "claim_details" not in names  # it has live jobs' rows too
    for name in sorted(names):
        read, plain = both_ways(reader, name)
        assert_frame_equal(read, plain, rel_tol=1e-9, abs_tol=1e-12)
    assert_frame_equal(*both_ways(reader, "feature_effects"))
    assert tables_in_memory(reader) == {"claim_details"}
    with writing(run) as writer:
        writer.retire({name for name, unit in writer.units.items() if unit.stage == "dose"})
    assert reader.query("FROM edit_stats WHERE experiment = 'dose'").is_empty()
    assert len(reader.query("FROM lens_ranks LIMIT 1"))
    shutil.rmtree(run.cache)
    assert len(reader.query("FROM lens_ranks LIMIT 1"))


def test_kept_claims_follow_live_jobs_though_views_are_saved(tiny_store, tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "FEWEST_ROWS", 1)
    reader = Reader(shutil.copytree(tiny_store, tmp_path / "store"), "tiny")
    session = twinlens.load("tiny", reader.root)
    for n_live in range(3):
        save_views(Run(reader.root, "tiny"))
        for view in ("claims", "charted_claims", "described_claims"):
            assert len(reader.query(f"FROM {view} WHERE live")) == n_live
        session.test([task[:2] for task in TASKS], concept="german", controls=2, name=f"test {n_live}")


def test_a_tasks_outcome_has_the_percentiles_of_the_controls_that_are_always_drawn(reader):
    stops_early = dict(reader.query("SELECT claim, stop_early FROM claim_settings").rows())
    assert set(stops_early.values()) == {True, False}
    by_task = reader.query("FROM claim_effects").partition_by("claim", "task", as_dict=True)
    sql = "SELECT claim, task, score, effect, map_keys(lows), map_values(lows), map_values(highs) FROM task_outcomes"
    outcomes = reader.query(sql).rows()
    assert len(outcomes) == len(by_task)
    for claim, task, score, effect, kinds, lows, highs in outcomes:
        rows = by_task[claim, task].to_dicts()
        of_condition = {row["condition"]: row for row in rows}
        assert score == of_condition.get("reference", {}).get("score")
        assert effect == (None if of_condition["edit"]["norm"] == 0 else of_condition["edit"]["effect"])
        controls = defaultdict(list)
        for row in rows:
            if row["condition"] == "control" and (row["control_index"] < 20 or not stops_early[claim]):
                controls[row["null_kind"]].append(row["effect"])
        assert (kinds or []) == sorted(controls)
        for kind, *ends in zip(kinds or (), lows or (), highs or (), strict=True):
            assert ends == pytest.approx(np.percentile(controls[kind], [2.5, 97.5]))


@pytest.mark.parametrize("saved_runs", [["demo"], ["other"], ["demo", "other"]])
def test_a_reader_of_two_runs_uses_the_views_that_either_has_saved(tmp_path, monkeypatch, saved_runs):
    monkeypatch.setattr(saved, "FEWEST_ROWS", 1)
    monkeypatch.setattr(saved, "kept_views", lambda: {"edit_stats"})
    for name, effect in (("demo", 1.0), ("other", 3.0)):
        make_run(tmp_path, {"causal": {"effects": edit_rows(effect, [0.5, -0.5])}}, name)
    for name in saved_runs:
        save_views(Run(tmp_path, name))
    both, sql = (
        Reader(tmp_path, "demo", beside="other"),
        "SELECT run, specificity FROM edit_stats ORDER BY run",
    )
    assert both.query(sql).rows() == [("demo", 2.0), ("other", 6.0)]
    for name in saved_runs:
        next(tmp_path.glob(f"tables/effects/run={name}/*.parquet")).unlink()
    assert both.query(sql).rows() == [("demo", 2.0), ("other", 6.0)]
