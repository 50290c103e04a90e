import shutil

import pytest
from playwright.sync_api import expect

import twinlens
from compute.inputs.items import Item
from compute.lens.rows import Read, Top, item_rows, prompt_row, top_rows
from dashboard.figures.marks import visible
from store.query.reader import Reader
from tests.browser import serving, settle
from tests.lens_studies import write_lens_study
from tests.stores import analysed


@pytest.fixture(scope="module")
def store(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lens")
    twinlens.run(write_lens_study(folder / "study", tiny_folder()), folder / "store")
    return folder / "store"


def stored_cell(store, lens, layer, position, item="a"):
    sql = "SELECT top_tokens FROM lens_grid WHERE (lens, layer, position, item) = (?, ?, ?, ?) AND variant <> 'nospace'"
    [tokens] = Reader(store, "tiny").query(sql, [lens, layer, position, item])["top_tokens"].to_list()
    return list(map(visible, tokens))


def table_with(app, column):
    return [frame.value for frame in app.dataframe if column in frame.value.columns]


def test_the_url_chooses_the_cell_that_both_lenses_show(open_page, store):
    app = open_page(store, "lens_explorer", item_set="words", item="**pet**", block=1, cell_position=2)
    shown = [list(table["token"]) for table in table_with(app, "token")]
    assert shown == [stored_cell(store, lens, 1, 2, "**pet**") for lens in ("own", "logit")]
    assert "↵" in app.code[0].value


def test_the_trace_ends_in_the_stored_best_rank(open_page, store):
    [trace] = table_with(
        open_page(store, "lens_explorer", lens_concept="Operation: multiplication"), "spelling"
    )
    sql = """SELECT rank FROM lens_ranks
             WHERE (lens, item, variant, role, rank_kind) = ('own', 'a', 'space', 'operation', 'exact')"""
    assert (
        trace.query("label == 'own' and layer < 3")["rank"].min() == Reader(store, "tiny").query(sql).item()
    )


@pytest.mark.parametrize(("item_set", "funnel"), [("sums", [3, 0, 0, 0]), ("words", [1, 0])])
def test_results_show_the_stored_shares_the_funnel_and_the_warnings(open_page, store, item_set, funnel):
    app = open_page(store, "lens_results", item_set=item_set)
    sql = """SELECT share FROM lens_scores WHERE item_set = ? AND variant <> 'nospace' AND digits IS NULL
             AND (rank_kind, subset, scope, role) = ('exact', 'all', 'all', 'intermediate') ORDER BY k, lens DESC"""
    assert (
        list(table_with(app, "k")[0]["share"])
        == Reader(store, "tiny").query(sql, [item_set])["share"].to_list()
    )
    assert list(table_with(app, "step")[0]["n"]) == funnel
    assert f"item_set={item_set}" in table_with(app, "link")[0]["link"][0]
    assert any("answers only 0" in warning.value for warning in app.warning)


def test_hosted_reads_of_one_position_fill_both_pages(open_page, tmp_path):
    items = [
        Item(name, "a", "2 + 3 - 1 = ", ("5",), "4", "subtraction", None, None, True, "last_token", "")
        for name in "xy"
    ]
    lists = [Top(["五", " 7"], [0.5, 0.25])] * 3
    stages = {
        "lens_items": item_rows(items)
        | {"lens_prompts": [prompt_row(i, "space", i.prompt, [1, 2], None, 1) for i in items]},
        "lenses": {"lenses": [{"lens": "h", "source": "api", "n_layers": 3}]},
        "lens_reads": {
            "lens_reads": [r for name in "xy" for r in top_rows(Read("h", "api", name, "a", "space"), lists)]
        },
        "lens_continuations": {},
    }
    analysed(tmp_path, stages)
    explorer = open_page(tmp_path, "lens_explorer")
    assert list(table_with(explorer, "token")[0]["token"]) == ["五", "␣7"]
    assert any("holds no other position" in text.value for text in explorer.markdown)
    results = open_page(tmp_path, "lens_results", item_set="All arithmetic sets")
    assert list(table_with(results, "k")[0]["hits"]) == [2] * 4
    assert table_with(results, "first")[0].to_numpy().tolist() == [["h (hosted API)", "in Chinese", 2, 2]]


@pytest.mark.browser
def test_a_click_on_a_cell_shows_its_tokens(browser, store, tmp_path):
    with serving(shutil.copytree(store, tmp_path / "store")) as url:
        page = browser.new_page()
        page.goto(f"{url}/lens_explorer")
        settle(page)
        for chart, lens, layer, position in [(0, "own", 1, 8), (1, "logit", 0, 6)]:
            grid = page.get_by_test_id("stVegaLiteChart").nth(chart)
            grid.locator(
                f'.mark-text text[aria-label*="Block: {layer}"][aria-label*="; Position: {position};"]'
            ).click()
            expect(page.get_by_role("heading", name=f"Block {layer} at position {position}")).to_be_visible()
            table = page.get_by_test_id("stDataFrame").nth(chart)
            table.scroll_into_view_if_needed()
            expect(table.locator('td[aria-colindex="2"]')).to_have_text(
                stored_cell(store, lens, layer, position)
            )
            assert f"block={layer}" in page.url and f"cell_position={position}" in page.url
