import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import twinlens
from dashboard.navigation import all_pages, pages_by_question
from tests.browser import serving, settle
from tests.dashboard.made_up import STRONG, feature_claim, run_with
from tests.stores import edit_rows

ROOT = Path(__file__).parents[2]
PAGES = sorted(page.stem for page in (ROOT / "dashboard").glob("**/app_pages/[a-z]*.py"))


def test_every_page_stands_under_one_of_ten_questions():
    assert sorted(all_pages()) == PAGES and len(pages_by_question()) <= 10


@pytest.mark.slow
def test_every_page_and_every_summary_works_without_torch(tiny_store, tmp_path):
    store = shutil.copytree(tiny_store, tmp_path / "store")
    done = subprocess.run(
        [sys.executable, "-m", "tests.without_torch", store, *PAGES], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert f"rendered {len(PAGES)} pages" in done.stdout


def test_an_empty_store_says_what_to_do(open_page, tmp_path):
    app = open_page(tmp_path / "nothing", "concepts")
    assert app.title[0].value == "No results yet" and "twinlens run example" in app.code[0].value


def test_an_untested_feature_is_shown_as_such(open_page, tmp_path):
    idle = {"effects": edit_rows(0.0, [0.0], active=False)}
    run_with(tmp_path, idle, feature_claim("c", [None], source="concept"))
    assert list(open_page(tmp_path, "overview").tables[0]["grade"]) == ["untested"]
    assert "nothing was tested" in open_page(tmp_path, "concepts", view="FeatureLens's protocol").text


def test_the_url_chooses_what_featurelenss_protocol_shows(open_page, tiny_store):
    app = open_page(
        tiny_store, "concepts", view="FeatureLens's protocol", mode="Double", policy="At the final token"
    )
    [shown] = [table for table in app.tables if "drift" in table]
    stored = twinlens.open(tiny_store).sql(
        "SELECT effect FROM effects WHERE experiment = 'causal' AND condition = 'edit' AND active AND own_target "
        "AND mode = 'scale' AND policy = 'final_token'"
    )
    assert sorted(shown["effect"].dropna()) == sorted(stored["effect"]) != []


@pytest.mark.browser
def test_a_reader_goes_from_the_answer_to_the_edits(browser, tiny_store, tmp_path):
    store = shutil.copytree(tiny_store, tmp_path / "store")
    hostile = "![x](http://127.0.0.1:9/x.png) **b** $x$ :red[r] www.example.org a->b"
    run_with(store, feature_claim(hostile, STRONG, source="concept", prompt=hostile), name="odd")
    (tmp_path / "store.py").write_text("raise SystemExit('the wrong module')")
    requests = []
    browser.on("request", lambda request: requests.append(request.url))
    with serving(store, cwd=tmp_path) as url:
        page, other = browser.new_page(), browser.new_page()
        page.goto(f"{url}/?run=tiny")
        other.goto(f"{url}/?run=odd")
        expect(page.get_by_text("Features that predict a concept better")).to_be_visible()
        expect(other.get_by_role("link", name=hostile)).to_be_visible()
        other.get_by_role("link", name=hostile).click()
        heading = other.get_by_role("heading", name="Concept: ").inner_text()
        assert hostile in heading.replace("\N{WORD JOINER}", "")
        expect(other.locator("svg.marks").get_by_text(hostile[-40:]).first).to_be_attached()
        page.get_by_role("link", name="Are predictors also causes?").click()
        page.get_by_text("FeatureLens's protocol", exact=True).click()
        expect(page.locator("svg.marks").get_by_text("The dog sat on the → ␣mat")).to_be_attached()
        settle(page)
        assert "run=tiny" in page.url
    assert [request for request in requests if not request.startswith((url, f"blob:{url}"))] == []
