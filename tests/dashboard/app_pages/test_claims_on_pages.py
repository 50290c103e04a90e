"""Claims on the Overview, on their own page and on a feature's, from rows whose answers are worked out on paper."""

import re

import polars as pl
import pytest

from dashboard.figures.claims import BY_TASK
from dashboard.figures.figure import without_closed_intervals
from dashboard.figures.forest import forest
from store.findings.claims import details
from store.findings.conclusions import headline
from store.findings.summary import warnings_by_claim
from store.grading.stopping import FIXED
from tests.dashboard.made_up import STRONG, feature_claim, run_with
from tests.stores import edit_rows


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    run_with(
        root := tmp_path_factory.mktemp("claims"),
        feature_claim("plural", STRONG),
        feature_claim("agreement", [effect / 2 for effect in STRONG], source="pairs"),
        feature_claim("code", [0.3 - effect / 10 for effect in STRONG], feature=8, source="screen"),
        feature_claim("few", [-0.1, -0.1, -0.1, 0.02], feature=9, source="concept"),
        feature_claim("none", STRONG, feature=10, source="concept", reached=(9, 9)),
        feature_claim("repeated", [-1.0, -1.0, -1.0, -4.0, -4.0], feature=11, groups=[0, 0, 0, 1, 2]),
        {"effects": edit_rows(-0.04, [0.1], activations=[1.0])},
    )
    return root


def test_the_overview_names_each_robust_feature_once_and_the_null_results_too(open_page, store):
    app = open_page(store, "overview")
    for sentence in (
        "6 claims: 3 robust, 2 anecdotal, 1 chance.",
        "The model uses SAE feature 7 of layer 1 for “plural” and “agreement”.",
        "The opposite of the hypothesis holds for feature 8 of layer 1 on “code”.",
        "No robust effect was shown for ablating feature 11 of layer 1 on “repeated”; ablating "
        "feature 9 of layer 1 on “few” and "
        "feature 10 of layer 1 on “none” (each its concept's best predictor).",
    ):
        assert sentence in app.text
    lines = app.tables[0]
    assert lines[["effect", "grade", "tasks"]].values.tolist()[::3] == [
        ["-2.25", "robust, supports", "6 of 6"],
        ["-0.0700", "anecdotal, supports", "4 of 4"],
    ]
    assert [" to " in each for each in lines["interval"]] == [True, False, True, False, True, True]
    assert lines["subject"][0] == "features?run=hand&layer=1&feature=7"
    assert len(open_page(store, "overview", kind="Concept").tables[0]) == 2


def test_a_run_of_null_results_says_so_first(open_page, tmp_path):
    run_with(tmp_path, feature_claim("mine", STRONG, reached=(9, 9)))
    said = "No claim is robust.No robust effect was shown for ablating feature 7 of layer 1 on “mine”."
    assert said in open_page(tmp_path, "overview").text


def test_a_warning_stands_on_its_own_claim_alone(open_page, tmp_path):
    warning = {"input_warnings": [{"source": "test", "name": "b", "warning": "No field uses a column."}]}
    run_with(tmp_path, feature_claim("a", STRONG), feature_claim("b", STRONG), warning)
    app, text = open_page(tmp_path, "overview"), "In b, no field uses a column."
    [marked] = (
        line for html in app.markup for line in html.split("<tr>") if f'title="{text}">!</span><a' in line
    )
    assert "id=b" in marked and not app.warning and app.text.count(text) == 1
    assert [text in open_page(tmp_path, "claim", id=claim).text for claim in "ab"] == [False, True]


def test_the_controls_range_averages_tasks_as_the_grade_does(tmp_path):
    """Tasks 0 and 1 count as one, and task 3 is inactive. So control j has the mean (j + 3 j) / 2."""
    rows = feature_claim("a", [-1.0, -1.0, -1.0, None], groups=[0, 0, 1, 2], controls=41, stop_early=True)
    for row in rows["claim_effects"]:
        if row["condition"] == "control":
            row["effect"] = row["control_index"] * [0.0, 2.0, 3.0, 99.0][int(row["task"])]
    ends = run_with(tmp_path, rows).query("SELECT control_low, control_high FROM charted_claims").row(0)
    assert ends == pytest.approx([2 * (FIXED - 1) * share for share in (0.025, 0.975)])


def test_a_forest_plot_puts_each_mark_on_its_square_root_axis(tmp_path):
    [row] = run_with(tmp_path, feature_claim("a", STRONG)).records("FROM charted_claims")
    row |= {"mean_effect": -4.0, "ci_low": -9.0, "ci_high": -1.0, "control_low": -0.25, "control_high": 0.0}
    marks = re.findall(r'class="(\w+)" style="left:([\d.]+)%;right:([\d.]+)%', forest([row], {}, {}))
    assert {name: (float(left), 100 - float(right)) for name, left, right in marks} == {
        "span": (5, 65),
        "point": (35, 35),
        "controls": (80, 95),
        "zero": (95, 95),
    }


def test_the_overview_shows_the_strongest_behaviour_by_one_of_its_tasks(open_page, tmp_path):
    rows = feature_claim("plural", STRONG, prompt="The <b>keys")
    for task in rows["claim_tasks"]:
        task |= {"target": " are", "foil": " is"}
    rows["claim_grades"][0] |= {"n_ahead_before": 6, "n_ahead_after": 1, "foiled": 1.0}
    run_with(tmp_path, rows)
    assert (
        "In “plural”, “The <b>keys” should go on with “ are” and not “ is”. The model prefers the target on 6 of 6 "
        "such tasks, and on 1 with the feature ablated."
    ) in open_page(tmp_path, "overview").text


def test_a_kind_of_many_claims_leaves_room_for_the_others_and_links_to_its_rest(open_page, tmp_path):
    many = (feature_claim(f"t{n}", STRONG, prompt=f"Prompt {n}") for n in range(12))
    run_with(tmp_path, *many, feature_claim("null", STRONG, source="concept", reached=(9, 9)))
    html = "".join((app := open_page(tmp_path, "overview")).markup)
    assert app.tables[0]["grade"].dropna().tolist() == ["robust, supports"] * 10 + ["chance"]
    assert '<a href="./?run=hand&amp;kind=Test">and 2 more: 2 robust</a>' in html
    assert "For example: “Prompt 1” should go on with “ t”" in html
    assert len(open_page(tmp_path, "overview", kind="Test").tables[0]) == 12


def test_two_plots_of_claims_on_one_page_share_their_axis(open_page, tmp_path):
    small = feature_claim("a", [effect / 100 for effect in STRONG], source="concept")
    run_with(tmp_path, small, feature_claim("b", STRONG, source="baseline"))
    axes = re.findall(r'<div class="axis">.*?</div>', "".join(open_page(tmp_path, "concepts").markup))
    assert len(axes) == 2 and axes[0] == axes[1]


def test_a_claims_page_gives_the_range_of_its_controls(open_page, tmp_path):
    rows = feature_claim("a", STRONG)
    for row in rows["claim_effects"]:
        if row["condition"] == "control":
            row["effect"] = -1.5 if row["null_kind"] == "isotropic" else 0.25
    run_with(tmp_path, rows)
    assert "95% of controls-1.5 to +0.25" in open_page(tmp_path, "claim", id="a").text


def test_a_feature_that_only_steers_is_not_listed_or_worded_as_used(open_page, tmp_path):
    adding = feature_claim("a", [-each for each in STRONG], mode="inject", coefficient=2.0, takes_away=False)
    scores = {"feature_scores": [{"layer": 1, "feature": 7, "concept": "a", "train_auroc": 0.9}]}
    run_with(tmp_path, adding, feature_claim("b", STRONG, reached=(9, 9)), scores)
    assert list(open_page(tmp_path, "features").tables[0]["best_grade"]) == ["robust, when added"]
    said = (
        "It can be steered with this feature towards “a”.No robust effect was shown for ablating this feature"
    )
    assert said in open_page(tmp_path, "features", layer=1, feature=7).text


def test_a_features_page_lists_its_claims_among_its_effects(open_page, store):
    app = open_page(store, "features", layer=1, feature=7)
    assert list(app.tables[0]["effect"]) == ["-2.25", "-1.12"]
    assert app.tables[1][["experiment", "n_effects", "range", "mean"]].fillna("").values.tolist() == [
        ["Test: plural", 6, "-2.5 to -2 nats", "-2.25 nats"],
        ["Pairs: agreement", 6, "-1.25 to -1 nats", "-1.12 nats"],
        ["FeatureLens's protocol", 1, "-0.04 nats", ""],
    ]
    assert "the largest mean is -2.25 nats (Test: plural; robust, supports)" in app.text


def test_the_address_names_any_claim(open_page, store):
    app = open_page(store, "claim", id="none")
    assert "none" in app.title[0].value and "Ablating feature 10 of layer 1 at every token" in app.text
    assert "Grade: chance." in app.text and len(app.tables[0]) == 6
    assert "no claim with the id" in open_page(store, "claim", id="gone").warning[0].value
    paragraph = open_page(store, "claim", id="none", view="Methods").code[0].value
    for words in (
        "on 6 tasks",
        "19 controls of each kind",
        "not corrected for other",
        "by -2.25 nats",
        "5,000 draws",
        "sign-flip test",
        "ordinary text was not measured",
    ):
        assert words in paragraph


def test_a_claim_of_another_run_is_linked_to(open_page, tmp_path):
    run_with(tmp_path, feature_claim("here", STRONG))
    run_with(tmp_path, feature_claim("there", STRONG), name="other")
    links = open_page(tmp_path, "claim", run="hand", id="there").get("page_link")
    assert [link.proto.query_string for link in links if "See it" in link.proto.label] == [
        "run=other&id=there"
    ]


def test_a_test_of_a_probe_that_reads_nothing_is_warned_of(tmp_path):
    def probed(name, accuracy, method="mean"):
        fit = {
            "claim": name,
            "layer": 1,
            "fit": name,
            "method": method,
            "accuracy": accuracy,
            "baseline": 0.5,
        }
        return feature_claim(name, STRONG) | {"test_fits": [fit]}

    reader = run_with(tmp_path, probed("poor", 0.5), probed("good", 0.51), probed("moves", 0.5, "das"))
    warned = warnings_by_claim(details(reader), lambda check: check.warnings(reader))
    assert (
        list(warned) == ["poor"] and "no better than always giving the commonest label" in warned["poor"][0]
    )


def test_the_summary_gives_a_share_beside_the_behaviour_that_it_is_of(tmp_path):
    rows = details(run_with(tmp_path, feature_claim("a", STRONG), feature_claim("b", STRONG)))
    assert headline([rows[0], rows[1] | {"share": 0.22}]) == [
        "The model uses SAE feature 7 of layer 1 for “b” (22% of the effect of replacing the whole prompt) and “a”."
    ]


def test_tasks_with_one_prompt_are_said_to_count_as_one(open_page, store):
    app = open_page(store, "tests", test="repeated")
    assert "by -3.00 nats" in app.text and len(app.tables[0]) == 5
    assert "Its 5 tasks count as 3, since those that share a prompt are averaged first." in app.text


def test_a_test_of_heads_is_not_called_one_of_a_direction(open_page, tmp_path):
    run_with(tmp_path, feature_claim("a", STRONG, features=[], subject="heads 1.0, 1.2"))
    app = open_page(tmp_path, "claim")
    said = app.text + BY_TASK.caveat
    assert "Ablating heads 1.0, 1.2" in said and not re.search(
        r"\b(a|the|this|one other) direction\b", said, re.IGNORECASE
    )


def test_a_table_shows_no_interval_whose_ends_look_the_same():
    rows = pl.DataFrame({"ci_low": [0.99996, 0.5, None], "ci_high": [1.00002, 0.6, None]})
    assert without_closed_intervals(rows).rows() == [(None, None), (0.5, 0.6), (None, None)]
