"""The example's shipped results."""

import pytest

from compute.builtin import DATA
from compute.published.shipped import GRIDS, MAX_BYTES, STUDIES, bundle_of, install_demo, write_trimmed
from dashboard.components.worked_queries import worked_queries
from store.disk.bundle import import_bundle
from store.disk.runs import Run
from store.disk.weights import missing_weights
from store.experiments.lens.sentences import warnings as lens_warnings
from store.findings.claims import details, effect_text
from store.query.catalog import LIVE_PREFIX
from store.query.guard import ON_SCREEN, guarded_query
from store.query.reader import Reader
from twinlens.closing import closing_lines


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    root = tmp_path_factory.mktemp("demo")
    assert install_demo(root) and not install_demo(root)
    return Run(root, "demo")


@pytest.mark.slow
def test_what_ships_is_small_whole_and_supported_by_its_raw_rows(demo, cli):
    assert sum(bundle_of(name).stat().st_size for name in STUDIES) <= MAX_BYTES
    assert sum(file.stat().st_size for file in DATA.glob("example/dictionaries/*/*")) <= 16 * 10**6
    assert demo.state() == "complete" and demo.manifest().left_out and missing_weights(demo) is None
    assert Reader(demo.root).query("SELECT count(DISTINCT (item_set, item)) FROM lens_grid").item() == GRIDS
    assert cli("verify", "--store", demo.root)[0] == 0


@pytest.mark.slow
def test_the_second_run_is_whole_and_says_that_its_total_hides_two_halves(tmp_path, cli):
    assert install_demo(tmp_path, "demo-1.7b") and cli("verify", "--store", tmp_path)[0] == 0
    assert (
        Run(tmp_path, "demo-1.7b").state() == "complete"
        and missing_weights(Run(tmp_path, "demo-1.7b")) is None
    )
    [text] = (
        each for each in lens_warnings(Reader(tmp_path, "demo-1.7b")) if "the lens chained hides" in each
    )
    assert "one digit win 21 and lose 4, and those of two digits win 1 and lose 22" in text


@pytest.mark.parametrize("sql", worked_queries().values(), ids=worked_queries())
@pytest.mark.slow
def test_each_worked_query_has_an_answer_on_the_demo(demo, sql):
    rows, cut = guarded_query(Reader(demo.root), sql, ON_SCREEN)
    assert not cut and rows.is_empty() == (LIVE_PREFIX in sql)


@pytest.mark.slow
def test_trimming_keeps_every_effect_and_rank(both_store, tmp_path):
    write_trimmed(Run(both_store, "tiny"), tmp_path / "results.zip")
    import_bundle(tmp_path / "results.zip", tmp_path / "store")
    for view in ("effects", "lens_ranks"):
        whole, trimmed = (
            Reader(root).query(f"FROM {view} ORDER BY ALL") for root in (both_store, tmp_path / "store")
        )
        assert len(whole) and trimmed.equals(whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["demo", "n" * 64])
def test_the_closing_lines_fit_a_screen_and_count_the_rest(tmp_path, name):
    run = import_bundle(bundle_of(), tmp_path, name)
    lines, found = closing_lines(run, "computed 1000 of its 1000 units"), details(Reader(tmp_path, name))
    assert len(lines) == 15 and max(map(len, lines)) <= 100
    assert all(effect_text(each) in line for each, line in zip(found[:10], lines[2:], strict=False))
    assert f"{len(found) - 10} more: " in lines[12] and lines[13].endswith((name, str(tmp_path)))
