"""A store and a bundle as format 1 wrote them. Every later version must open both, whole. Never rewrite these files."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import twinlens
from store.disk.bundle import import_bundle
from store.disk.integrity import problems
from store.disk.runs import Run
from store.tables.schema import tables

FOLDER = Path(__file__).with_name("format_1")
ROWS = {
    "effects": 662,
    "selected_features": 3,
    "causal_summary": 6,
    "verdicts": 7,
    "lens_ranks": 112,
    "lens_summary": 8,
    "live_effects": 4,
}
RATIO = 0.6921635433839227


@pytest.fixture(params=["store", "bundle.zip"])
def store(request, tmp_path):
    if request.param == "store":
        return shutil.copytree(FOLDER / "store", tmp_path / "store")
    return import_bundle(FOLDER / request.param, tmp_path / "store").root


def test_every_stored_value_is_read_back(store):
    results = twinlens.open(store)
    assert problems(Run(store, "tiny")) == [] and Run(store, "tiny").state() == "complete"
    for folder in (FOLDER / "store" / "tables").iterdir():
        stored = pl.read_parquet(folder / "**" / "*.parquet", hive_partitioning=True)
        key = tables()[folder.name].key
        found = results.view(folder.name).select(stored.columns)
        assert_frame_equal(found.sort(key), stored.sort(key), check_dtypes=False, check_exact=True)


def test_the_views_give_what_they_gave(store):
    results = twinlens.open(store)
    assert {name: len(results.view(name)) for name in ROWS} == ROWS
    ratio = (
        "SELECT ratio FROM causal_summary WHERE policy = 'max_feature_activation' AND null_kind = 'isotropic'"
    )
    assert results.sql(ratio).item() == pytest.approx(RATIO)
    assert results.view("live_effects")["stale"].unique().to_list() == [False]
