"""Claims and warnings in words."""

import pytest

from store.findings.summary import findings, warnings
from store.findings.words import share_interval_text
from tests.dashboard.made_up import STRONG, feature_claim, run_with
from tests.stores import edit_rows, make_run


def test_the_findings_lead_with_every_kind_of_grade(tmp_path):
    reader = run_with(
        tmp_path,
        feature_claim("a", STRONG, 0, "concept"),
        feature_claim("b", [1.0], 1, "concept"),
        feature_claim("c", STRONG, 2, "concept", reached=(5, 0)),
        feature_claim("d", [None], 3, "concept"),
    )
    overall, robust, not_shown, by_kind, *each = findings(reader)
    assert overall == "4 claims: 1 robust, 1 anecdotal, 1 chance, 1 untested."
    assert robust == "The model uses SAE feature 0 of layer 1 for “a”."
    assert not_shown == (
        "No robust effect was shown for ablating feature 1 of layer 1 on “b” and feature 2 of layer 1 on “c” (each its "
        "concept's best predictor)."
    )
    assert by_kind.endswith("1 robust (a), 1 anecdotal (b), 1 chance (c), 1 untested (d).")
    expected = (
        "It supports the targets",
        "It opposes the targets",
        "does not beat",
        "the edit changes nothing",
    )
    assert [words in text for words, text in zip(expected, each, strict=True)] == [True] * 4


def test_an_addition_is_never_said_to_show_use(tmp_path):
    rising = [-effect for effect in STRONG]
    reader = run_with(
        tmp_path,
        feature_claim("a", rising, mode="inject", coefficient=2.0, takes_away=False),
        feature_claim("b", STRONG, 8, metric="kl"),
    )
    assert findings(reader)[1:3] == [
        "Its predictions move with feature 8 of layer 1 on “b”.",
        "It can be steered with feature 7 of layer 1 towards “a”.",
    ]


def test_the_summary_names_features_apart_from_other_subjects_and_counts_many_null_results(tmp_path):
    direction = {"features": [], "source": "baseline", "subject": "the difference of means for a at layer 1"}
    reader = run_with(
        tmp_path,
        feature_claim("a", [2 * effect for effect in STRONG], **direction),
        feature_claim("b", STRONG),
        feature_claim("c", STRONG, reached=(9, 9), **direction),
        *(feature_claim(f"s{n}", STRONG, n, "screen", reached=(9, 9)) for n in range(4)),
    )
    assert findings(reader)[1:4] == [
        "The model uses SAE feature 7 of layer 1 for “b”. It also uses the difference-of-means direction for “a”.",
        "No robust effect was shown for ablating any of the 4 top features of screens.",
        "Nor was one shown for ablating the difference-of-means direction on “c”.",
    ]


@pytest.mark.parametrize(("reached", "is_said"), [((9, 9), True), ((0, 0), False)])
def test_a_feature_that_steers_is_said_to_be_unused_only_if_no_ablation_is_robust(tmp_path, reached, is_said):
    adding = feature_claim("a", [-each for each in STRONG], mode="inject", coefficient=2.0, takes_away=False)
    said = " ".join(findings(run_with(tmp_path, adding, feature_claim("b", STRONG, reached=reached))))
    assert ("towards “a”. Ablating the feature has shown no robust effect." in said) == is_said


def test_too_few_controls_are_answered_with_how_many_would_do(tmp_path):
    said = findings(run_with(tmp_path, feature_claim("a", STRONG, controls=8)))
    assert "No claim is robust." in said and "a grade needs 19." in said[-1]


def test_an_interval_gets_the_digits_that_tell_its_ends_apart():
    assert share_interval_text(0.9981, 1.0012) == "0.998 to 1.001" and share_interval_text(1.0, 1.0) is None


def test_a_run_without_rows_says_nothing(tmp_path):
    reader = make_run(tmp_path, {})
    assert findings(reader) == warnings(reader) == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        ({"explained": 0.49}, "49% at layer 1"),
        ({"active": False}, "never fires on the tasks of c (layer 1, feature 7)"),
        ({"first_rank": 101}, "task 0 (rank 101)"),
        ({"drift": -0.02}, "numerical drift (2.0e-02 nats a token) in task 0"),
    ],
)
def test_each_warning_comes_when_its_bar_is_crossed_and_alone(tmp_path, change, expected):
    columns = {"explained": 0.5, "first_rank": 100, "drift": 0.009} | change
    metrics = {"layer_metrics": [{"layer": 1, "variance_explained": columns.pop("explained")}]}
    rows = edit_rows(-0.01 * columns.get("active", True), [0.0], **columns)
    rows.append(rows[0] | {"condition": "reference", "effect": 0.0})
    claim = feature_claim("c", [-0.01 if columns.get("active", True) else None], source="concept")
    found = warnings(run_with(tmp_path, {"effects": rows}, metrics, claim))
    assert [expected in text for text in found] == ([True] if expected else [])


def test_a_run_counts_its_warnings_and_its_full_text_ends_with_them(cli, tiny_study, tmp_path):
    code, out, _ = cli("run", tiny_study(), "--only", "activations", "--store", tmp_path / "store")
    assert code == 0 and "1 warning" in out and "not yet run" in out
    full = cli("runs", "tiny", "--store", tmp_path / "store")[1]
    assert full.splitlines()[-1].startswith("Warning: A dictionary explains little")


@pytest.mark.parametrize(
    ("whole", "direct", "is_said"),
    [(-0.2, -2.0, True), (0.2, -2.0, True), (-1.5, -2.0, False), (2.6, -0.7, False), (-0.1, -0.4, False)],
)
def test_later_layers_make_up_only_for_a_direct_effect_that_is_far_above_the_whole(
    tmp_path, whole, direct, is_said
):
    rows = feature_claim("a", [whole] * 6)
    rows["claim_grades"][0]["direct_effect"] = direct
    assert ("later layers make up for it" in findings(run_with(tmp_path, rows))[-1]) == is_said
