"""What a reader without a model takes away: queries, files of charts, a comparison of runs, and the report."""

import csv
import io
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import polars as pl
import pytest
from playwright.sync_api import expect

from dashboard.figures.comparison import SELECTIONS
from store.findings.summary import findings
from store.query.reader import Reader
from tests.browser import serving, settle
from tests.stores import analysed, edit_rows, make_run

ODD = '=1+1 <img src="http://127.0.0.1:9/x.png"><script>document.title = "ran"</script> **b**'


def odd_run(store):
    return analysed(store, {"causal": {"effects": edit_rows(1.0, [0.5], concept=ODD, prompt=ODD)}}, "odd")


@pytest.mark.slow
def test_the_sql_page_answers_says_when_it_cuts_and_refuses_a_write(open_page, tiny_store):
    app = open_page(tiny_store, "sql", q="SELECT count(*) AS n FROM tasks")
    assert app.dataframe[0].value["n"].tolist() == [6]
    app.text_area(key="q").set_value("FROM range(5000)").run()
    assert len(app.dataframe[0].value) == 1000 and "first 1,000 rows" in app.warning[0].value
    app.text_area(key="q").set_value("CREATE TABLE mine AS SELECT 1").run()
    assert app.error and not app.exception and not app.dataframe
    app.selectbox(key="question").select("Which features hold up, and against which null?").run()
    assert sorted(app.dataframe[0].value["concept"]) == ["animals", "german", "numbers"]


@pytest.mark.parametrize(
    ("dictionary", "feature", "match"),
    [
        ("d", 7, "The same feature"),
        ("d", 8, "Another feature"),
        ("e", 7, "Not comparable: other dictionaries"),
    ],
)
def test_features_are_matched_only_within_one_dictionary(open_page, tmp_path, dictionary, feature, match):
    score = {
        "concept": "c",
        "layer": 1,
        "train_auroc": 0.9,
        "dictionary": "d",
        "feature": 7,
        "test_auroc": 0.8,
    }
    other = score | {"dictionary": dictionary, "feature": feature, "test_auroc": 0.6}
    for name, row in (("a", score), ("b", other)):
        make_run(tmp_path, {"selection": {"feature_scores": [row]}}, name)
    rows = Reader(tmp_path, "a", beside="b").query(SELECTIONS.sql, {"run": "a"})
    assert rows["match"].to_list() == [match] * 2
    assert "0.80 in a, and 0.60 in b" in SELECTIONS.says(rows)
    assert open_page(tmp_path, "compare").dataframe[0].value["match"].tolist() == [match] * 2


@pytest.mark.browser
def test_a_chart_gives_its_rows_its_sql_and_its_images(browser, tmp_path):
    reader = odd_run(tmp_path)
    with serving(tmp_path) as url:
        page = browser.new_page()
        page.goto(f"{url}/causal")
        settle(page)
        page.get_by_role("button", name="Data, SQL and image").first.click()
        offered, files = page.get_by_test_id("stPopoverBody"), {}
        for kind in ("CSV", "Parquet", "SVG", "PNG", "PDF"):
            with page.expect_download() as download:
                offered.get_by_role("button", name=kind).filter(visible=True).click()
            files[kind] = download.value.path().read_bytes()
        sql = offered.locator("code").inner_text()
    assert pl.read_parquet(files["Parquet"]).equals(reader.query(sql))
    [row] = csv.DictReader(io.StringIO(files["CSV"].decode("utf-8-sig")))
    assert (row["prompt"], float(row["effect"])) == ("'" + ODD, 1.0)
    assert "</script> **b**" in "".join(ElementTree.fromstring(files["SVG"]).itertext())
    assert files["PNG"].startswith(b"\x89PNG") and files["PDF"].startswith(b"%PDF")


@pytest.mark.browser
def test_the_report_opens_offline_and_its_texts_stay_text(browser, cli, both_store, tmp_path):
    odd_run(store := shutil.copytree(both_store, tmp_path / "store"))
    requests = []
    browser.on("request", lambda request: requests.append(request.url))
    browser.set_offline(True)
    page = browser.new_page()
    for run in ("tiny", "odd"):
        assert cli("report", run, tmp_path / f"{run}.html", "--store", store)[0] == 0
        page.goto((tmp_path / f"{run}.html").as_uri())
        for sentence in findings(Reader(store, run)):
            expect(page.get_by_text(sentence).first).to_be_visible()
        expect(page.get_by_role("heading", name="Provenance")).to_be_visible()
        assert page.title() == f"TwinLens: {run}" and page.locator("script").count() == 0
        assert page.evaluate(
            "document.images.length && [...document.images].every(each => each.naturalWidth)"
        )
        assert str(tmp_path.parent) not in page.content()
    assert ODD in page.locator("body").inner_text()
    drawn = b64decode(page.locator("img").first.get_attribute("src").partition(",")[2])
    assert not list(ElementTree.fromstring(drawn).iterfind(".//{*}script"))
    assert [url for url in requests if not url.startswith(("data:", tmp_path.as_uri()))] == []
