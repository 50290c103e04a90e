"""What a reader without a model takes away: queries, files of charts, a comparison of runs, and the report."""

import csv
import io
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import polars as pl
import pytest
from playwright.sync_api import expect

from dashboard.experiments.concepts.figures.comparison import SELECTIONS
from dashboard.experiments.featurelens.figures.comparison import RATIOS
from store.findings.summary import findings
from store.query.reader import Reader
from tests.browser import serving, settle
from tests.dashboard.made_up import STRONG, feature_claim
from tests.stores import analysed, edit_rows, make_run

ODD = '=1+1 <img src="http://127.0.0.1:9/x.png"><script>document.title = "ran"</script> **b**'


def odd_run(store):
    stages = {"causal": {"effects": edit_rows(1.0, [0.5], concept=ODD, prompt=ODD)}}
    return analysed(
        store, stages | {"tests": feature_claim(ODD, STRONG, prompt=ODD) | {"claim_grades": []}}, "odd"
    )


@pytest.mark.slow
def test_the_sql_page_answers_says_when_it_cuts_and_refuses_a_write(open_page, tiny_store):
    app = open_page(tiny_store, "sql", q="SELECT count(*) AS n FROM tasks")
    assert app.tables[0]["n"].tolist() == [6]
    app.text_area(key="q").set_value("FROM range(5000)").run()
    assert len(app.tables[0]) == 1000 and "first 1,000 rows" in app.warning[0].value
    app.text_area(key="q").set_value("CREATE TABLE mine AS SELECT 1").run()
    assert app.error and not app.exception and len(app.tables) == 1
    app.selectbox(key="question").select("Do better predictors have larger effects?").run()
    assert sorted(app.tables[0]["concept"].dropna()) == ["animals", "german", "numbers"]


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
    assert open_page(tmp_path, "compare").tables[0]["match"].tolist() == [match] * 2


@pytest.mark.browser
def test_a_chart_gives_its_rows_its_sql_and_its_images(browser, tmp_path):
    reader = odd_run(tmp_path)
    with serving(tmp_path) as url:
        page = browser.new_page()
        page.goto(f"{url}/concepts?view=FeatureLens's protocol")
        settle(page)
        page.get_by_role("button", name="Data, SQL and image").nth(1).click()
        offered, files = page.get_by_test_id("stPopoverBody"), {}
        for kind in ("CSV", "Parquet", "SVG", "PNG", "PDF"):
            with page.expect_download() as download:
                offered.get_by_role("button", name=kind).filter(visible=True).click()
            files[kind] = download.value.path().read_bytes()
            assert download.value.suggested_filename.startswith("odd-each-edit-against-its-controls-ablate")
        sql = offered.locator("code").inner_text()
    assert pl.read_parquet(files["Parquet"]).equals(reader.query(sql))
    [row] = csv.DictReader(io.StringIO(files["CSV"].decode("utf-8-sig")))
    assert (row["prompt"], float(row["effect"])) == ("'" + ODD, 1.0)
    assert "</script> **b**" in "".join(ElementTree.fromstring(files["SVG"]).itertext())
    assert all(
        part in files["SVG"].decode()
        for part in ("Each edit against its controls", "Of the run odd, mode ablate")
    )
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
        assert page.evaluate("document.body.scrollHeight") < 3000
        page.get_by_role("link", name="Provenance").click()
        expect(page.get_by_role("columnheader", name="Value")).to_be_visible()
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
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


@pytest.mark.slow
def test_a_download_that_is_too_large_says_so_on_the_page(open_page, tiny_store):
    assert (
        "more than 5,000,000 rows" in open_page(tiny_store, "sql", q="FROM range(6000000)", whole="true").text
    )
    assert (
        "first 1,000 rows of 5,000" in open_page(tiny_store, "sql", q="FROM range(5000)", whole="true").text
    )


@pytest.mark.browser
def test_a_sampled_query_downloads_the_rows_that_are_shown(browser, tmp_path):
    odd_run(tmp_path)
    with serving(tmp_path) as url:
        page = browser.new_page()
        page.goto(f"{url}/sql?q=FROM range(100000) USING SAMPLE 5")
        settle(page)
        with page.expect_download() as download:
            page.get_by_role("button", name="Parquet").click()
        shown = page.locator(".st-key-markup-rows td").all_inner_texts()
        assert pl.read_parquet(download.value.path())["range"].cast(pl.String).to_list() == shown != []


@pytest.mark.parametrize(
    ("second", "said"), [(2.01 + 4e-16, "is the same"), (2.013, "2.010 in a, and 2.013 in b")]
)
def test_two_runs_differ_only_where_their_digits_show_it(second, said):
    rows = pl.DataFrame({"run": ["a", "b"], "is_first": [True, False], "label": "x", "ratio": [2.01, second]})
    assert said in RATIOS.says(rows)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["report", "export"])
def test_an_earlier_report_or_bundle_is_replaced_and_any_other_file_is_kept(cli, tmp_path, command):
    odd_run(tmp_path)
    (notes := tmp_path / "notes.txt").write_text("mine")
    code, _, error = cli(command, "odd", notes, "--store", tmp_path)
    assert (code, notes.read_text()) == (2, "mine") and "so it is kept" in error
    assert [cli(command, "odd", tmp_path / "out", "--store", tmp_path)[0] for _ in range(2)] == [0, 0]


def test_a_report_that_is_named_like_an_image_says_where_figures_are(cli, tmp_path, caplog):
    odd_run(tmp_path)
    assert cli("report", "odd", tmp_path / "figure.PNG", "--store", tmp_path)[0] == 0
    assert "A report is no image" in caplog.text
