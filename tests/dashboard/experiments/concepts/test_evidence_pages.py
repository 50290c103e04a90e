import pytest
from playwright.sync_api import expect

from store.findings.summary import warnings
from store.query.reader import Reader
from tests.browser import serving, settle
from tests.dashboard.made_up import feature_claim, run_with


def test_the_overview_has_each_claim_the_lenss_readings_apart_and_each_warning(open_page, both_store):
    app, reader = open_page(both_store, "overview"), Reader(both_store, "tiny")
    assert len(app.tables[0]) == len(reader.query("FROM claims")) > 3
    assert "A reading does not show that the model uses it." in app.text
    assert warnings(reader) and all(text in app.text for text in warnings(reader))


@pytest.mark.parametrize(
    ("page", "view"), [("overview", {}), ("concepts", {"view": "Reading against cause"})]
)
def test_association_against_cause_is_answered_over_the_whole_dictionary(open_page, tiny_store, page, view):
    [row] = Reader(tiny_store).records("FROM dictionary_correlations WHERE concept IS NULL")
    said = f"{row['spearman_size']:z.2f} (95% interval {row['size_low']:z.2f} to {row['size_high']:z.2f})"
    app = open_page(tiny_store, page, **view)
    assert said in app.text and f"{row['n_features']} effects" in app.text
    assert page == "overview" or len(app.tables[0]) == row["n_features"]


def test_the_chosen_concepts_winners_are_graded(open_page, tiny_store):
    app = open_page(tiny_store, "concepts", view="Strongest features", concept="numbers")
    winners = Reader(tiny_store).query("FROM claims WHERE source = 'screen' AND name = 'numbers'")
    assert {link.rpartition("=")[2] for link in app.tables[1]["title"]} == set(winners["claim"]) != set()
    assert not app.info


def test_a_feature_that_never_fires_has_a_warning_on_its_claim(open_page, tmp_path):
    run_with(tmp_path, feature_claim("c", [None], source="concept"))
    assert "! The selected feature never fires" in open_page(tmp_path, "concepts").text


@pytest.mark.browser
def test_a_point_of_the_dictionary_opens_its_feature(browser, tiny_store):
    sql = "SELECT layer, feature FROM selected_features SEMI JOIN dictionary_effects USING (concept, layer, feature)"
    layer, feature = Reader(tiny_store).query(f"{sql} ORDER BY concept").row(0)
    with serving(tiny_store) as url:
        page = browser.new_page()
        page.goto(f"{url}/concepts?view=Reading against cause")
        point = page.locator('svg.marks path[aria-label*="Best predictor"][aria-label*="features?"]').first
        expect(point).to_be_attached()
        settle(page)
        point.click(force=True)
        page.wait_for_url(f"{url}/features?run=tiny&layer={layer}&feature={feature}")
