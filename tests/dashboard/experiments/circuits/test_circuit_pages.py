import json
import shutil

import polars as pl
import pytest

import twinlens
from dashboard.experiments.circuits.figures.graph import graph_chart, heads_in
from dashboard.report import report
from store.disk.runs import Run
from tests.browser import faults_of_layout, serving, settle
from tests.dashboard.working import worker_on
from tests.hypotheses import PAIRS, write_pair_study

PROMPT = "The cat sat on the"


@pytest.fixture(scope="module")
def finished(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("circuit")
    section = {"name": "mine", "tasks": "pairs.csv", "metric": "kl", "steps": 2}
    study = write_pair_study(folder, tiny_folder(), PAIRS[:6], circuit=[section])
    twinlens.run(study, folder / "store")
    return folder / "store"


def titles(app):
    return [each.value for each in app.subheader]


def test_a_link_to_a_circuit_opens_its_view_with_the_head_that_it_names(finished, open_page):
    results = twinlens.open(finished)
    head = next(name for name in results.sql("FROM circuit_edges ORDER BY rank")["writer"] if "." in name)
    app = open_page(finished, "pairs", circuit="mine", head=head, n_drawn=100)
    assert titles(app)[:3] == [
        "How many edges",
        "What feeds what",
        "Where that head attends",
    ]
    assert not app.warning and f"on the counterfactual, head {head} attends most" in app.text
    measured = results.view("circuit_edges")["effect"].drop_nulls()
    assert sorted(app.tables[0]["effect"]) == pytest.approx(sorted(measured))
    assert titles(open_page(finished, "pairs"))[0] == "Where it is carried"


def test_the_report_has_the_curve_and_the_graph(finished):
    page = report(Run(finished, "tiny"))
    assert "<h2>Circuits</h2>" in page and "Miller, Chughtai and Saunders" in page
    assert all(f'alt="{title}"' in page for title in ("How many edges", "What feeds what"))


def test_nodes_stand_by_layer_and_a_shared_value_leads_into_each_drawn_head():
    edges = [("embed", "mlp0", -4.0), ("mlp0", "1.2.v", -2.0), ("1.3", "logits", 1.0), ("0.1", "1.2.q", -1.0)]
    rows = pl.DataFrame(edges, ["writer", "reader", "effect"], orient="row")
    rows = rows.with_columns(estimate="effect", heads_per_key=2, metric=pl.lit("logprob"))
    lines, _, labels = (layer.data for layer in graph_chart(rows).layer)
    assert labels.sort("y", "node")["node"].to_list() == ["embed", "0.1", "mlp0", "1.2", "1.3", "logits"]
    assert heads_in(rows) == ["0.1", "1.2", "1.3"] and not labels["x", "y"].is_duplicated().any()
    drawn = lines.unique("line", maintain_order=True)
    assert drawn["size"].to_list() == [4, 2, 2, 1, 1] and drawn["into"].n_unique() == 3


def test_pasted_pairs_give_the_studys_edges(finished, open_page, tmp_path):
    store = shutil.copytree(finished, tmp_path / "store")
    with worker_on(store):
        pasted = (finished.parent / "pairs.csv").read_text()
        app = open_page(
            store, "pairs", view="Circuit", form="true", tasks=pasted, metric="kl", steps=2
        ).click("Find")
    assert "Live: your pairs" in app.text
    results, sql = twinlens.open(store), "SELECT writer, reader FROM {}circuit_edges ORDER BY rank LIMIT 20"
    assert results.sql(sql.format("live_")).equals(results.sql(sql.format("")))


def test_the_workbench_attributes_tests_a_part_and_shows_attention(finished, open_page, tmp_path):
    store = shutil.copytree(finished, tmp_path / "store")
    with worker_on(store):
        app = open_page(store, "workbench", prompt=PROMPT, target=" mat", foil=" park", by="by layer")
        table = app.click("Attribute").tables[-1]
        expected = twinlens.load("tiny", store).attribute(PROMPT, " mat", " park", by="layer")
        assert list(table["attribution"]) == pytest.approx(expected["attribution"].to_list(), abs=1e-5)
        app.selectbox("part").set_value("the attention of layer 2").run()
        assert (
            "Setting heads 2.0, 2.1, 2.2, 2.3 to the mean at the last token changes log p(target) −"
            in app.text
        )
        [job] = twinlens.open(store).sql("SELECT job FROM claims WHERE live")["job"]
        assert not open_page(store, "tests", job=job).warning
        app.selectbox("heads_of").set_value(3).run()
        assert "From the last token, head 3." in app.click("Show attention").text
        assert "part" not in app.query_params


@pytest.mark.browser
def test_a_click_on_a_head_shows_its_attention_and_the_circuit_saves(finished, browser):
    with serving(finished) as url:
        page = browser.new_page()
        page.set_viewport_size({"width": 1280, "height": 900})
        page.goto(f"{url}/pairs?run=tiny&circuit=mine")
        settle(page)
        assert faults_of_layout(page) == []
        box = page.get_by_test_id("stVegaLiteChart").nth(1).locator('.mark-rect path[fill="white"]').last
        head = box.get_attribute("aria-label")
        box.click()
        page.get_by_text(f"on the prompt, head {head} attends most").wait_for()
        with page.expect_download() as saved:
            page.get_by_role("button", name="Circuit as JSON").click()
        assert json.loads(saved.value.path().read_text())["circuit"] == "mine"
