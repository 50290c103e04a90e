"""What the pages show of the two shipped runs in a window of 1280 × 800, before any scrolling."""

import pytest
from playwright.sync_api import expect

from compute.published.shipped import STUDIES, install_demo
from dashboard.report import report
from store.disk.runs import Run
from store.query.reader import Reader
from tests.browser import CHROMIUM, browsing, faults_of_layout, follow, serving, settle

pytestmark = [pytest.mark.browser, pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")]

HEIGHT = 800
OF_BOTH_RUNS = ("./?", "tests?", "pairs?", "lens_explorer?", "lens_results?", "swaps?", "runs?", "compare?")
OF_THE_DEMO = (
    "steering?",
    "concepts?",
    "concepts?view=Reading against cause&",
    "concepts?view=Strongest features&",
    "interventions?",
    "concordance?",
    "profiles?",
    "pairs?view=Circuit&",
    "features?layer=4&feature=1498&",
)
# A list of claims may be of any length, and a chart of several panels is judged by its first.
END_OF_FIRST_PICTURE = """() => {
    const picture = document.querySelector('svg.marks, table.forest, .st-key-markup-grid .scrolls');
    const part = picture.querySelector('.forest td') ?? picture.querySelector('.role-scope[class*="concat_0"]');
    return (part ?? picture).getBoundingClientRect().bottom;
}"""
CUT_GRADES_AND_LEGENDS = """() => [
    ...[...document.querySelectorAll('.forest td.grade')].filter(cell => cell.scrollWidth > cell.clientWidth),
    ...[...document.querySelectorAll('.role-legend text')].filter(
        text => text.getBoundingClientRect().right > text.closest('svg').getBoundingClientRect().right),
].map(each => each.textContent)"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("demo")
    for name in STUDIES:
        install_demo(root, name)
    return root


@pytest.fixture(scope="module")
def page(store):
    with serving(store) as url, browsing(1280, HEIGHT) as context:
        page = context.new_page()
        page.goto(f"{url}/sql?run=demo")
        settle(page)
        yield page


def assert_picture_in_view(page, address):
    follow(page, address)
    assert page.evaluate(END_OF_FIRST_PICTURE) <= HEIGHT and faults_of_layout(page) == []
    assert page.evaluate(CUT_GRADES_AND_LEGENDS) == []


@pytest.mark.parametrize(
    "address",
    [f"{each}run=demo" for each in OF_BOTH_RUNS + OF_THE_DEMO]
    + [f"{each}run=demo-1.7b" for each in OF_BOTH_RUNS],
)
def test_a_page_opens_on_its_picture(page, address):
    assert_picture_in_view(page, address)
    assert "Hitler" not in page.inner_text("body"), "a raw token among the headline feature's lens words"


@pytest.mark.parametrize("source", ["pairs", "circuit", "swap", "lens"])
def test_a_claims_page_opens_on_its_chart(page, store, source):
    claim = Reader(store, "demo").query("SELECT min(claim) FROM claims WHERE source = ?", [source]).item()
    assert_picture_in_view(page, f"claim?run=demo&id={claim}")


def test_an_empty_page_says_why_and_leads_to_a_run_that_has_its_results(page):
    follow(page, "concepts?run=demo-1.7b&view=Detection")
    expect(page.get_by_text("this run's study has no [sae]").first).to_be_visible()
    page.get_by_role("link", name="See this page for the run demo").click()
    expect(page.get_by_text("mean AUROC is").first).to_be_visible()
    settle(page)
    page.go_back()
    expect(page.get_by_role("link", name="See this page for the run demo")).to_be_visible()


def test_the_lens_grid_scrolls_to_the_cell_that_a_link_names_and_keeps_its_tokens_in_view(page):
    follow(page, "lens_explorer?run=demo&block=2")
    expect(page.locator(".grid .chosen")).to_be_in_viewport(ratio=0.9)
    page.get_by_title("Layer 5, position 3:").click()
    expect(page.get_by_text("Layer 5 at position 3")).to_be_in_viewport()
    expect(page.locator(".grid .chosen")).to_be_in_viewport(ratio=0.9)


def test_the_reports_chart_of_claims_cuts_off_no_subject_or_number(page, store, monkeypatch):
    monkeypatch.setattr("dashboard.report.image", lambda *_: b"")
    tab = page.context.new_page()
    tab.set_content(report(Run(store, "demo")))
    cut = (
        "cells => cells.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.textContent)"
    )
    cells = tab.locator(".forest td:is(.subject, .edit, .effect, .interval)")
    assert cells.count() == 4 * 32 and cells.evaluate_all(cut) == []


def test_the_overview_opens_with_three_statements_and_keeps_the_rest_a_click_away(page):
    follow(page, "./?run=demo")
    openings = page.locator(".lead b:visible")
    expect(openings).to_have_text(["The model uses", "It can be steered with", "No robust effect was shown"])
    cut = "links => links.filter(each => each.scrollWidth > each.clientWidth).map(each => each.textContent)"
    assert page.locator(".forest td.subject a").evaluate_all(cut) == []
    page.get_by_text("What the other claims show").click()
    expect(openings).to_have_count(5)
