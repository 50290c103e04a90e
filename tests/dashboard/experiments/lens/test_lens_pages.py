import re
import shutil
from html import unescape

import pytest
from playwright.sync_api import expect

from compute.experiments.lens.rows import Read, Top, item_rows, prompt_row, top_rows
from compute.lens.items.files import Item
from dashboard.experiments.lens.figures.checks import FUNNEL
from dashboard.experiments.lens.figures.scores import BY_SPELLING, ITEM_RANKS
from dashboard.figures.marks import visible
from store.query.reader import Reader
from tests.browser import serving, settle
from tests.stores import analysed, make_run


@pytest.fixture(scope="module")
def store(lens_store):
    return lens_store


def stored_cell(store, lens, layer, position, item="a"):
    sql = "SELECT top_tokens FROM lens_grid WHERE (lens, layer, position, item) = (?, ?, ?, ?) AND variant <> 'nospace'"
    [tokens] = Reader(store, "tiny").query(sql, [lens, layer, position, item])["top_tokens"].to_list()
    return list(map(visible, tokens))


def table_with(app, column):
    return [frame for frame in app.tables if column in frame.columns]


def cell_tokens(app):
    [cell] = [html for html in app.markup if "faint short" in html]
    return [list(map(unescape, re.findall('"chip">(.*?) <span', line))) for line in cell.split("<tr>")[1:]]


def test_the_url_chooses_the_cell_that_both_lenses_show(open_page, store):
    app = open_page(store, "lens_explorer", item_set="words", item="**pet**", block=1, cell_position=2)
    assert cell_tokens(app) == [stored_cell(store, lens, 1, 2, "**pet**") for lens in ("own", "logit")]
    assert "The <b>cta</b>↵sat on" in app.text


def test_the_trace_ends_in_the_stored_best_rank(open_page, store):
    [trace] = table_with(
        open_page(store, "lens_explorer", item_set="sums", lens_concept="Operation: multiplication"),
        "spelling",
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
    assert f"item_set={item_set}" in table_with(app, "item")[0]["item"][0]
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
    assert cell_tokens(explorer) == [["五", "␣7"]]
    assert any("holds no other position" in text.value for text in explorer.markdown)
    results = open_page(tmp_path, "lens_results", item_set="All arithmetic sets")
    assert list(table_with(results, "k")[0]["hits"]) == [2] * 4
    assert table_with(results, "first")[0].to_numpy().tolist() == [["h (hosted API)", "in Chinese", 2, 2]]


@pytest.mark.browser
def test_a_click_on_a_cell_shows_its_tokens(browser, store, tmp_path):
    with serving(shutil.copytree(store, tmp_path / "store")) as url:
        page = browser.new_page()
        page.goto(f"{url}/lens_explorer?item_set=sums")
        settle(page)
        for layer, position in [(1, 8), (0, 6)]:
            page.get_by_title(f"Layer {layer}, position {position}:").click()
            expect(page.get_by_text(f"Layer {layer} at position {position}")).to_be_visible()
            settle(page)
            shown = [
                text.rpartition(" ")[0]
                for text in page.locator(".st-key-markup-cell .chip").all_inner_texts()
            ]
            assert shown == [
                token for lens in ("own", "logit") for token in stored_cell(store, lens, layer, position)
            ]
            assert f"block={layer}" in page.url and f"cell_position={position}" in page.url


def test_another_item_opens_at_its_own_position_and_the_address_drops_the_old(open_page, store):
    app = open_page(
        store, "lens_explorer", item_set="sums", item="b", variant="Without the space", cell_position=2
    )
    app.selectbox("item_set").set_value("words").run()
    scored = Reader(store).query("SELECT position FROM lens_prompts WHERE item = 'city'").item()
    assert (app.selectbox("item").value, app.selectbox("cell_position").value) == ("city", scored)
    assert app.query_params == {"run": "tiny", "item_set": "words"} and not app.warning


def test_each_item_and_the_spellings_follow_what_is_counted(open_page, store):
    [items] = table_with(
        open_page(store, "lens_results", item_set="sums", scope="The model's own output"), "item"
    )
    sql = """SELECT rank_output FROM lens_ranks WHERE (lens, item_set, variant, role, rank_kind)
             = ('own', 'sums', 'space', 'intermediate', 'exact') AND rank_output IS NOT NULL ORDER BY item"""
    assert list(items["Rank: own"].dropna()) == Reader(store).query(sql).to_series().to_list() != []
    chosen = {
        "item_set": "sums",
        "variant": "space",
        "rank_kind": "exact",
        "subset": "correct",
        "scope": "all",
    }
    assert Reader(store, "tiny").query(ITEM_RANKS, chosen).is_empty()


@pytest.mark.parametrize(
    ("scope", "kinds"), [("all", ["in Chinese"]), ("no_chinese", ["in digits"]), ("output", [])]
)
def test_the_spelling_that_carries_a_hit_is_the_best_of_those_counted(tmp_path, scope, kinds):
    item = Item("x", "a", "2 + 3 - 1 = ", ("5",), "4", "subtraction", None, None, True, "last_token", "")
    lists = [Top(["五", "5"], [0.5, 0.25]), Top(["7"], [0.5])]
    rows = item_rows([item]) | {
        "lenses": [{"lens": "h", "source": "api", "n_layers": 2}],
        "lens_reads": top_rows(Read("h", "api", "x", "a", "space"), lists),
    }
    chosen = {"item_set": "x", "variant": "space", "rank_kind": "top8", "subset": "all", "scope": scope}
    assert make_run(tmp_path, {"all": rows}).query(BY_SPELLING.sql, chosen)["kind"].to_list() == kinds


def test_an_item_that_was_never_sampled_has_not_failed_the_gate(tmp_path):
    items = [Item("x", name, "1", ("5",), "4", "mod", None, None, True, "last_token", "") for name in "abc"]
    text = {"item_set": "x", "variant": "space", "correct": False, "leaks": False}
    flags = [text | {"item": name, "kind": "greedy"} for name in "abc"]
    flags += [text | {"item": "a", "kind": "sample", "seed": seed} for seed in range(10)]
    rows = make_run(tmp_path, {"all": item_rows(items) | {"lens_flags": flags}}).query(
        FUNNEL.sql, {"item_set": "x"}
    )
    assert "Of the 1 with ten samples, 0 pass the gate; for the other 2 that is unknown" in FUNNEL.says(rows)
