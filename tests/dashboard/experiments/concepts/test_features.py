"""The Features page, over rows whose answers are worked out on paper."""

import re
import shutil
from html import unescape

import pytest
from playwright.sync_api import expect

import twinlens
from store.query.reader import Reader
from tests.browser import serving, settle
from tests.dashboard.made_up import STRONG, feature_claim, run_with
from tests.store.experiments.concepts.test_firing import SITE, prompt_rows
from tests.stores import edit_rows, make_run

ODD = "<img src=http://127.0.0.1:9/x> **b** &amp; $x$"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root, own = tmp_path_factory.mktemp("features"), SITE | {"feature": 7}
    rows = prompt_rows({(7, 0, 1): 2.0, (7, 0, 3): 8.0, (7, 1, 2): 4.0, (8, 2, 1): 1.0}, "abc")
    rows["prompts"][0]["tokens"] = ["A", ODD, "\n", "  d"]
    rows["contrast_prompts"].pop()
    in_a_set = {"experiment": "active_set", "direction": "set"}
    rows |= {
        "feature_scores": [own | {"concept": "Music", "train_auroc": 0.9, "test_auroc": 0.75}],
        "token_peaks": [SITE | {"feature": 8, "token": " b", "activation": 1.0}],
        "corpus_passages": [{"passage": 0, "document": 0, "tokens": ["x", " Peak", " z"]}],
        "corpus_totals": [SITE | {"first_passage": 0, "n_read": 200}],
        "corpus_bins": [own | {"first_passage": 0, "bin": 4, "n_tokens": 3}],
        "corpus_peaks": [own | {"passage": 0, "position": 1, "activation": 2.1}],
        "corpus_neighbours": [own | {"passage": 0, "position": 2, "activation": 0.7}],
        "cue_reads": [SITE | {"stem": s, "cue": c, "masked": False} for s in "st" for c in ("is", ":")],
        "cue_activations": [own | {"stem": stem, "cue": "is", "activation": 1.0} for stem in "st"],
        "effects": [
            *edit_rows(-0.4, [0.1, -0.3], activations=[8.0]),
            *edit_rows(-0.4, [0.8], activations=[8.0], null_kind="covariance")[1:],
            *edit_rows(0.0, [0.0], task="1", active=False, activations=[0.0]),
            *edit_rows(
                0.7, experiment="edit", mode="inject", coefficient=5.0, active=False, activations=[0.0]
            ),
            *edit_rows(0.2, features=[8, 7], activations=[1.0, 8.0], **in_a_set),
            *edit_rows(0.3, features=[8, 7], activations=[1.0, 0.0], task="1", **in_a_set),
            *edit_rows(0.6, experiment="yet_unnamed", own_target=False, activations=[8.0]),
            *edit_rows(9.0, layer=2),
        ],
    }
    make_run(root, {"all": rows})
    return root


def all_tabs(open_page, store, feature):
    views = ("Every effect", "Where it fires")
    return " ".join(open_page(store, "features", layer=1, feature=feature, view=view).text for view in views)


def test_every_token_of_a_context_is_shaded(open_page, store):
    [contexts] = (
        html for html in open_page(store, "features", layer=1, feature=7).markup if "Text 0" in html
    )
    assert re.findall(r'<mark title="([^"]*)"', contexts) == ["␣Peak: 2.1", "␣z: 0.7"]


def test_a_dose_curve_averages_tasks_as_its_claim_does(open_page, tmp_path):
    doses = [
        {"claim": "a", "task": str(task), "counts_as": group, "dose": dose, "effect": dose * effect}
        for task, (group, effect) in enumerate([("x", -1.0), ("x", -3.0), ("y", -6.0)])
        for dose in (-1.0, 0.5, 1.0)
    ]
    run_with(tmp_path, feature_claim("a", STRONG), {"claim_doses": doses, "effects": edit_rows(0.1)})
    said = "In Test: a, the whole edit gives -4.00 nats, half of it -2.00, and its reverse +4.00."
    assert said in open_page(tmp_path, "features", layer=1, feature=7).text


def test_a_features_page_says_what_the_rows_hold(open_page, store):
    said = all_tabs(open_page, store, 7)
    for sentence in (
        "Its hint is “Music” (training AUROC 0.90, held-out 0.75): a correlation, not a meaning.",
        "It is the selected feature of Music.",
        "It fires in 2 of the labelled prompts and 0 of the tasks, most strongly on ␣␣d (8).",
        "It fires at 3 of 200 corpus tokens (1.5%).",
        "a leads, with 2.00 times the mean of b.",
        "Cue-dominant: it fires on 1 of 2 cues, most on “is” (after 2 of 2 stems).",
        "4 edits on the concepts' tasks, in 4 experiments; in 2 more it is inactive at the edited token.",
        "from 0 claims and 2 kinds of exploratory edit.",
    ):
        assert sentence in said


def test_each_effect_is_listed_once_and_an_idle_feature_has_none(open_page, store):
    [table] = [
        each for each in open_page(store, "features", layer=1, feature=7).tables if "specificity" in each
    ]
    assert table[["experiment", "edit", "effect", "specificity"]].fillna(99).values.tolist() == [
        ["FeatureLens's protocol", "Ablate", -0.4, 2.0],
        ["FeatureLens's protocol", "Ablate", 99, 99],
        ["Edits", "Inject 5", 0.7, 99],
        ["Most active set", "Ablate 2 features", 0.2, 99],
        ["Most active set", "Ablate 2 features", 99, 99],
        ["Yet unnamed", "Ablate", 0.6, 99],
    ]


def test_tokens_stay_text_and_are_shaded_by_activation(open_page, store):
    app = open_page(store, "features", layer=1, feature=7, view="Where it fires")
    [trace] = (html for html in app.markup if "Masked attention sink" in html)
    marks = re.findall(r"<mark[^>]*background:#\w{6}(\w\w)[^>]*>([^<]*)</mark>", trace)
    assert (
        [unescape(text) for _, text in marks] == [ODD, "  d", " c"] and "<img" not in trace and "↵" in trace
    )
    assert marks[0][0] < marks[2][0] < marks[1][0]


def test_nulls_are_said_plainly(open_page, store):
    said = all_tabs(open_page, store, 8)
    for part in (
        "No claim is about it",
        "no token of the corpus",
        "so no concept leads",
        "Inactive: it fires on none",
    ):
        assert part in said
    said = open_page(store, "features", layer=1, feature=9).text
    assert "fires in no labelled prompt" in said and "No experiment has measured an effect" in said


@pytest.mark.parametrize(
    ("parameters", "found"),
    [
        ({}, [(1, 7), (1, 8)]),
        ({"search": "8"}, [(1, 8)]),
        ({"search": "mus"}, [(1, 7)]),
        ({"search": " peak"}, [(1, 7)]),
        ({"search": "%' OR ''='"}, []),
        ({"in_layer": 2}, []),
        ({"search": "␣Peak"}, [(1, 7)]),
        ({"search": "peak "}, [(1, 7)]),
        ({"search": "usic"}, []),
    ],
)
def test_the_list_is_searched_by_number_hint_and_token(open_page, store, parameters, found):
    app = open_page(store, "features", **parameters)
    links = [link for table in app.tables for link in table["feature"]]
    assert links == [f"features?run=hand&layer={layer}&feature={feature}" for layer, feature in found]
    assert found or "No feature has" in app.text


@pytest.mark.parametrize(
    ("parameters", "warning"),
    [
        ({"layer": 0, "feature": 64}, "features 0 to 63"),
        ({"layer": 1, "feature": 0}, "no features at layer 1"),
        ({"layer": 0, "feature": "9" * 30}, "whole numbers"),
        ({"feature": 3}, "whole numbers"),
    ],
)
def test_an_unknown_feature_gives_a_warning_and_the_list(open_page, tiny_store, parameters, warning):
    app = open_page(tiny_store, "features", **parameters)
    assert warning in app.warning[0].value and app.title[0].value == "Features" and app.tables


def test_an_import_without_activations_shows_its_effects(open_page, tmp_path):
    scores = [SITE | {"feature": 7, "concept": "c", "train_auroc": 0.9, "test_auroc": 0.8}]
    make_run(
        tmp_path, {"all": {"feature_scores": scores, "effects": edit_rows(-0.5, [0.1])}}, origin="import"
    )
    app = open_page(tmp_path, "features", layer=1, feature=7)
    assert "its source does not hold these rows" in app.text and list(app.tables[-1]["effect"]) == [-0.5]
    assert "No experiment has measured an effect" in open_page(tmp_path, "features", layer=1, feature=8).text
    assert len(open_page(tmp_path, "features").tables[0]) == 1


def test_a_selected_feature_of_a_real_run_has_all_its_effects(open_page, tiny_store):
    reader = Reader(tiny_store)
    (chosen,) = reader.records("SELECT layer, feature FROM selected_features ORDER BY concept LIMIT 1")
    stored = reader.query(
        "FROM effects WHERE condition = 'edit' AND layer = $layer AND list_contains(features, $feature)",
        chosen,
    )
    app = open_page(tiny_store, "features", **chosen)
    [table] = [each for each in app.tables if "specificity" in each]
    assert (
        "Its doses at one token" in [each.value for each in app.subheader]
        and "The curve is monotonic" in app.text
    )
    assert len(table) == len(stored) and table["experiment"].nunique() == stored["experiment"].n_unique() > 3


@pytest.mark.browser
def test_a_feature_is_drawn_and_leads_back_to_the_list(browser, store):
    requests = []
    browser.on("request", lambda request: requests.append(request.url))
    with serving(store) as url:
        page = browser.new_page()
        page.goto(f"{url}/features?layer=1&feature=7&view=Where it fires")
        expect(page.locator("mark", has_text="img")).to_have_text(ODD)
        settle(page)
        expect(page.locator("svg.marks")).to_have_count(3)
        page.get_by_role("link", name="All features").click()
        expect(page.get_by_label("Search by number, label, note, claim, hint or token")).to_be_visible()
    assert [request for request in requests if not request.startswith((url, f"blob:{url}"))] == []


def test_an_exact_token_is_found_first_and_a_hint_by_its_words(open_page, tmp_path):
    tokens = {1: " other", 2: " The", 3: "the", 4: " happy"}
    hints = {5: "mathematics", 6: "positive_sentiment"}
    rows = {
        "token_peaks": [
            SITE | {"feature": f, "token": token, "activation": 1.0} for f, token in tokens.items()
        ],
        "feature_scores": [SITE | {"feature": f, "concept": c, "train_auroc": 0.9} for f, c in hints.items()],
    }
    make_run(tmp_path, {"all": rows})
    for search, expected in {
        "the": [3, 2, 1],
        "positive sentiment": [6],
        "happy ": [4],
        "␣happy": [4],
    }.items():
        links = open_page(tmp_path, "features", search=search).tables[0]["feature"]
        assert [int(link.rpartition("=")[2]) for link in links] == expected


def test_a_search_finds_a_claims_name_and_any_part_of_a_label_that_has_no_words(
    open_page, tiny_store, tmp_path
):
    results = twinlens.open(store := shutil.copytree(tiny_store, tmp_path / "store"))
    for feature, label in {1: "C++ code", 2: "c and more", 3: "日本語の複数形", 4: "cat"}.items():
        results.label(0, feature, label, run="tiny")

    def found(root, search):
        return [
            link.partition("&")[2] for link in open_page(root, "features", search=search).tables[0]["feature"]
        ]

    assert found(store, "C++") == ["layer=0&feature=1"] and found(store, "複数") == ["layer=0&feature=3"]
    assert found(store, " cat")[0] == "layer=0&feature=4" and len(found(store, " cat")) > 1
    peaks = {"feature_scores": [SITE | {"feature": f, "concept": "c", "train_auroc": 0.9} for f in (6, 7)]}
    run_with(tmp_path / "other", feature_claim("plural", STRONG), peaks)
    assert found(tmp_path / "other", "plural") == ["layer=1&feature=7"]


def test_tasks_sort_by_their_numbers(open_page, tmp_path):
    run_with(tmp_path, feature_claim("a", [-1.0 - n for n in range(12)]))
    tasks = open_page(tmp_path, "claim", **{"the-effect-on-each-task_sort": "task"}).tables[0]["task"]
    assert list(tasks) == list(map(str, range(12)))


def test_the_list_sorts_and_pages_through_the_address(open_page, tiny_store, monkeypatch):
    whole = open_page(tiny_store, "features", list_sort="-n_effects").tables[0]
    assert list(whole["n_effects"]) == sorted(whole["n_effects"], reverse=True) and whole["n_effects"][0] > 0
    monkeypatch.setattr("dashboard.components.table.ROWS_PER_PAGE", 10)
    second = open_page(tiny_store, "features", list_sort="-n_effects", list_page=2)
    assert list(second.tables[0]["feature"]) == list(whole["feature"][30:60])
    assert f"Rows 31 to 60 of {len(whole)}" in second.text
