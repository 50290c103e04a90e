import shutil

import pytest

import twinlens
from dashboard.report import report
from store.disk.runs import Run
from tests.browser import serving, settle
from tests.dashboard.working import worker_on
from tests.hypotheses import PAIRS, write_pair_study

IN_ORDER = [
    "Where it is carried",
    "Each layer's top feature, tested on other pairs",
    "That cell, pair by pair",
    "The model's behaviour",
    "Which features",
    "How many",
    "How they connect",
]


@pytest.fixture(scope="module")
def finished(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("patched")
    twinlens.run(write_pair_study(folder, tiny_folder(), sites=["resid", "mlp", "head"]), folder / "store")
    return folder / "store"


def titles(app):
    return [each.value for each in app.subheader]


def test_the_page_reads_in_order_and_the_address_chooses_a_cell(finished, open_page):
    app = open_page(finished, "pairs", site="a head", cell_block=2, cell_part=3)
    assert titles(app) == IN_ORDER
    stored = twinlens.open(finished).view("patch_map").filter(site="head", layer=2, head=3)
    assert sorted(app.tables[1]["effect"]) == pytest.approx(sorted(stored["effect"]))


def test_the_report_has_the_same_figures(finished):
    page = report(Run(finished, "tiny"))
    assert "<summary>mine</summary>" in page and page.count('alt="Where it is carried"') == 3
    assert all(f'alt="{title}"' in page for title in ("Which features", "How many", "How they connect"))


def test_a_typed_pair_gives_the_batchs_map_and_a_bad_one_its_message(finished, open_page, tmp_path):
    store = shutil.copytree(finished, tmp_path / "store")

    def patched(app, *texts):
        for name, text in zip(("prompt", "counterfactual", "target", "foil"), texts, strict=True):
            app.text_input(name).set_value(text)
        next(button for button in app.button if button.label == "Patch").click().run()
        assert not app.exception, app.exception[0].stack_trace
        return app

    with worker_on(store):
        app = patched(open_page(store, "pairs", form="true"), *PAIRS[0])
        assert titles(app) == IN_ORDER and "second pair" in app.info[0].value
        assert "The prompt is empty" in patched(app, "", "", "", "").error[0].value
        assert "unequal token counts" in patched(app, *PAIRS[-1]).error[0].value
    results, order = twinlens.open(store), "ORDER BY layer, position"
    expected = results.sql(f"SELECT effect FROM patch_map WHERE task = '0' AND site = 'resid' {order}")
    found = results.sql(f"SELECT effect FROM live_patch_map {order}")
    assert found["effect"].to_list() == pytest.approx(expected["effect"].to_list(), abs=1e-4)


@pytest.mark.browser
def test_a_click_on_a_cell_shows_its_pairs_and_one_on_a_feature_opens_it(finished, browser):
    with serving(finished) as url:
        page = browser.new_page()
        page.goto(f"{url}/pairs?run=tiny")
        settle(page)
        charts = page.get_by_test_id("stVegaLiteChart")
        charts.first.locator('path[aria-label*="Layer: 2; Tokens: last"]').click()
        page.wait_for_url(
            lambda address: "cell_block=2" in address and "cell_part=last" in address, timeout=20_000
        )
        settle(page)
        node = charts.last.locator(".mark-text.role-mark text").first
        feature = node.text_content()
        node.click()
        page.wait_for_url(lambda address: address.endswith(f"&feature={feature}"))
