import pytest
from polars.testing import assert_frame_equal

from compute.published.shipped import install_demo
from store.disk.runs import Run
from store.disk.writer import writing
from store.query.reader import Reader
from store.views.view import views

pytestmark = pytest.mark.slow

KEPT_VIEWS = {name for name, view in views().items() if view.kept}


@pytest.fixture
def reader(tmp_path):
    install_demo(tmp_path)
    return Reader(tmp_path, "demo")


def test_kept_rows_equal_those_of_the_plain_views(reader):
    assert KEPT_VIEWS
    for name in sorted(KEPT_VIEWS):
        kept, plain = (reader.query(f"FROM {name} ORDER BY ALL", shared=shared) for shared in (True, False))
        assert len(kept)
        assert_frame_equal(kept, plain, rel_tol=1e-9, abs_tol=1e-12)
    assert set(reader.query("SELECT table_name FROM duckdb_tables()")["table_name"]) == KEPT_VIEWS


def test_kept_rows_follow_the_store(reader):
    assert len(reader.query("FROM selected_features"))
    with writing(Run(reader.root, "demo")) as writer:
        scored = {
            name for name, unit in writer.units.items() if "feature_scores" in {f.table for f in unit.files}
        }
        writer.retire(scored)
    assert reader.query("FROM selected_features").is_empty()
