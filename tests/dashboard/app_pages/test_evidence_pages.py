import pytest
from playwright.sync_api import expect

import twinlens
from dashboard.figures.marks import escaped
from store.findings import lens as lens_findings
from store.findings.summary import findings, warnings
from store.query.reader import Reader
from tests.browser import serving, settle
from tests.stores import analysed, edit_rows, make_run


def test_the_overview_leads_with_the_verdicts_and_shows_each_warning(open_page, tiny_store):
    app, reader = open_page(tiny_store, "overview"), Reader(tiny_store, "tiny")
    assert app.markdown[0].value == f"**{escaped(findings(reader)[0])}**"
    assert [box.value for box in app.warning] == [escaped(text) for text in warnings(reader)] != []


def test_the_overview_of_a_run_with_only_a_lens_asks_only_about_the_lens(open_page, tmp_path, monkeypatch):
    make_run(tmp_path, {})
    monkeypatch.setattr(lens_findings, "sentences", lambda reader: ["It reads typos"])
    app = open_page(tmp_path, "overview")
    assert ["lens" in header.value for header in app.header] == [True]
    assert [text.value for text in app.markdown] == ["It reads typos"] and not app.info


def test_the_evidence_page_gives_the_screens_median_and_worst_case(open_page, tiny_store):
    rho = twinlens.open(tiny_store).sql("FROM estimate_errors WHERE sample = 'both'")["spearman"]
    said = escaped(f"{rho.median():.2f} on the median task and {rho.min():.2f} on the worst")
    app = open_page(tiny_store, "evidence")
    assert any(said in text.value for text in app.markdown) and not app.info


def test_the_evidence_page_of_a_feature_that_never_fires(open_page, tmp_path):
    analysed(tmp_path, {"causal": {"effects": edit_rows(0.0, [0.0], active=False)}})
    app = open_page(tmp_path, "evidence")
    assert "never fires" in app.warning[0].value and "is untested" in app.markdown[0].value


def test_the_causal_page_shows_every_task_against_a_harder_null(open_page, tiny_store):
    shown = open_page(tiny_store, "causal", controls="Other active features").dataframe[0].value
    assert len(shown) == 6 and set(shown.dropna(subset="effect")["n_controls"]) == {5}


@pytest.mark.browser
def test_a_point_of_the_dictionary_opens_its_feature(browser, tiny_store):
    sql = "SELECT layer, feature FROM selected_features WHERE concept = 'numbers'"
    layer, feature = Reader(tiny_store).query(sql).row()
    with serving(tiny_store) as url:
        page = browser.new_page()
        page.goto(f"{url}/evidence?concept=numbers")
        point = page.locator('svg.marks path[aria-label*="Selected feature"][aria-label*="features?"]')
        expect(point).to_be_attached()
        settle(page)
        with browser.expect_event("request", lambda request: "/features?" in request.url) as opened:
            point.click(force=True)
    assert opened.value.url == f"{url}/features?run=tiny&layer={layer}&feature={feature}"
