"""Tests and pairs under each metric and with lists of answers, as a user asks them."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import twinlens
from dashboard.experiments.tests.figures import ALL_TESTS
from dashboard.report import report
from store.disk.runs import Run
from store.errors import TwinLensError
from store.findings.claims import claim_says
from store.query.reader import Reader
from tests.claims import graded, made_up_claim
from tests.dashboard.working import worker_on
from tests.hypotheses import PAIRS, by_hooks, drawn, write_test_study
from tests.metrics import margin, replacing, score, tasks_with
from tests.tiny import D_MODEL

U = drawn(D_MODEL)
EDIT = {"layer": 1, "direction": U, "positions": "last", "controls": 0}
PROMPT = "The cat sat on the"
CHOICES = [
    ("logprob", "lists of several", "log p(target) − log p(foil) (nats)"),
    ("logprob", "a list alone", "the log of the targets' summed probability (nats)"),
    ("prob", "one token", "p(target) − p(foil)"),
    ("prob", "a list alone", "the targets' summed probability"),
    ("kl", "one token", "−KL(clean ‖ edited) (nats)"),
    (margin, "one token", "the function margin"),
]


@pytest.fixture(scope="module")
def session(tiny_folder, tmp_path_factory):
    return twinlens.load(model=tiny_folder(), store=tmp_path_factory.mktemp("metrics"))


@pytest.fixture(scope="module")
def finished(tiny_folder, tmp_path_factory):
    """A store whose study has tests and pair sets under each metric that a file can name."""
    folder = tmp_path_factory.mktemp("study")
    rows = [
        {"prompt": a, "counterfactual": b, "target": [t, " ten"], "foil": f} for a, b, t, f in PAIRS[:12:2]
    ]
    (folder / "lists.json").write_text(json.dumps(rows))
    (folder / "bare.csv").write_text(
        "prompt,counterfactual\n" + "".join(f"{a},{b}\n" for a, b, *_ in PAIRS[:12:2])
    )
    asked = [
        {"name": "p", "metric": "prob", "tasks": "lists.json"},
        {"name": "k", "metric": "kl", "tasks": "bare.csv"},
    ]
    tests = [each | {"heads": [[1, 1]], "controls": 39} for each in asked]
    pairs = [each | {"layers": [0]} for each in asked]
    twinlens.run(write_test_study(folder, tiny_folder(), *tests, pairs=pairs), folder / "store")
    return folder / "store"


def close_to(expected, metric):
    """A tiny model's probabilities are far below 1e-4, so they get a tighter bound."""
    return pytest.approx(expected, abs=1e-7 if metric == "prob" else 1e-4)


def before(result):
    return result.rows.filter(condition="reference")["score"].to_list()


@pytest.mark.parametrize(("metric", "answers", "axis"), CHOICES)
def test_an_interchange_with_its_direct_and_whole_effect_equals_plain_hooks(
    session, tiny_folder, metric, answers, axis
):
    hooks, tasks, unit = by_hooks(tiny_folder()), tasks_with(answers), torch.from_numpy(U / np.linalg.norm(U))
    result = session.test(tasks, metric=metric, **EDIT)
    stored = result.rows.filter(condition="edit").join(result.view("claim_tasks"), on="task").sort("task")
    for task, row in zip(tasks, stored.to_dicts(), strict=True):
        own, other = (hooks.value(hooks.ids(task[name]), "resid", 1) for name in ("prompt", "counterfactual"))
        change = replacing(len(own) - 1, ((other[-1] - own[-1]) @ unit * unit).add)
        scores = [score(hooks, metric, task, task["prompt"], {("resid", 1): change})]
        scores += [score(hooks, metric, task, task["counterfactual"])]
        scores += [score(hooks, metric, task, task["prompt"], {("resid", 3): change})]
        expected = [each - score(hooks, metric, task, task["prompt"]) for each in scores]
        assert [row["effect"], row["whole_effect"], row["direct_effect"]] == close_to(expected, metric)
    assert f'"Change in {axis}"' in result.chart().to_json(ensure_ascii=False)
    assert ("nats" in str(result)) == (metric in ("logprob", "kl"))
    assert ("beats its foil" in str(result)) == ("p(foil)" in axis)
    assert result.view("claim_settings")["min_effect"].item() == {"prob": 0.01, margin: 0}.get(metric, 0.1)


@pytest.mark.parametrize(
    ("metric", "patch"), [("prob", "break"), ("kl", "break"), ("kl", "restore"), (margin, "restore")]
)
def test_a_patching_map_equals_plain_hooks(session, tiny_folder, metric, patch):
    hooks, tasks = by_hooks(tiny_folder()), tasks_with("lists of several")[:2]
    result = session.patch(tasks, metric=metric, patch=patch, layers=[1])
    for row in result.rows.filter(layer=1).to_dicts():
        task, position = tasks[int(row["task"])], row["position"]
        run, source = (task["prompt"], task["counterfactual"])[:: 1 if patch == "break" else -1]
        change = replacing(position, hooks.value(hooks.ids(source), "resid", 1)[position].to)
        expected = score(hooks, metric, task, run, {("resid", 1): change}) - score(hooks, metric, task, run)
        assert row["effect"] == close_to(expected, metric)
    assert result.view("patch_blocks").height == 1
    assert (result.view("patch_sets")["n_wrong"].item() is None) == (metric != "prob")
    assert ("nats" in str(result) + result.chart().to_json()) == (metric == "kl")


def test_a_repeat_and_a_member_that_begins_with_another_are_not_added_twice(session, tiny_folder, caplog):
    hooks = by_hooks(tiny_folder())
    expected = score(hooks, "logprob", {"target": [" four", " six"], "foil": None}, PROMPT)
    result = session.test([(PROMPT, [" four and", " four", " six", " four"])], **EDIT)
    assert before(result) == close_to([expected], "logprob") and "not added again" in caplog.text


def test_a_list_may_come_from_a_frame_or_as_ids_and_makes_a_list_of_a_single_text(session, tiny_folder):
    hooks, texts = by_hooks(tiny_folder()), [" four", " six"]
    rows = [{"prompt": PROMPT, "target": texts}]
    expected = close_to([score(hooks, "logprob", rows[0] | {"foil": None}, PROMPT)], "logprob")
    as_ids = [{"prompt": PROMPT, "target_id": np.array(hooks.ids("".join(texts)))}]
    for given in (pl.DataFrame(rows), pd.DataFrame(rows), as_ids, [(PROMPT, pl.Series(texts))]):
        assert before(session.test(given, **EDIT)) == expected
    mixed = session.test([*rows, ("one plus two", " four and")], **EDIT)
    whole = score(hooks, "logprob", {"target": " four and", "foil": None}, "one plus two")
    assert before(mixed)[1] == close_to(whole, "logprob")


@pytest.mark.parametrize(
    ("tasks", "metric", "message"),
    [
        ([(PROMPT, [])], "prob", "target is an empty list"),
        ([(PROMPT, " four", [])], "prob", "foil is an empty list"),
        ([(PROMPT, [" four", None])], "prob", "member 2 of target is empty"),
        ([(PROMPT, [33, 34])], "prob", "which is not text"),
        ([(PROMPT, [" four", " six"], [" six"])], "logprob", "stands in both"),
        ([(PROMPT, [" four and"], [" four"])], "prob", "would count for both"),
        ([{"prompt": PROMPT}], "prob", "no field 'target'"),
        ([(PROMPT, " four")], "accuracy", 'give "logprob", "prob", "kl"'),
        ([PROMPT], lambda logits, clean, task: logits, "tensor of shape"),
        ([PROMPT], lambda logits, clean, task: logits[:1, 0], "tensor of shape"),
        ([PROMPT], lambda logits, clean, task: 1.0, "returned 1.0"),
        ([PROMPT], lambda logits, clean, task: logits[:, 0] * math.nan, "returned NaN"),
        ([PROMPT], lambda logits, clean, task: logits.softmax(0)[:, 0], "alone than beside others"),
    ],
)
def test_bad_input_is_refused_before_any_edit(session, monkeypatch, tasks, metric, message):
    monkeypatch.setattr("compute.model.engine.Engine.effects", lambda *_: pytest.fail("an edit was run"))
    with pytest.raises(TwinLensError, match=message):
        session.test(tasks, metric=metric, **EDIT)


def test_a_list_printed_into_a_csv_file_is_refused(session, tmp_path):
    pd.DataFrame([{"prompt": PROMPT, "target": [" four", " six"]}]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(TwinLensError, match="Save the table as JSON"):
        session.test(tmp_path / "t.csv", **EDIT)


def test_a_function_without_a_gradient_gives_a_map_and_no_ranking(session):
    def wins(logits, clean, task):
        return logits.argmax(-1) == clean.argmax()

    pairs = [pair[:2] for pair in PAIRS[:2]]
    with pytest.raises(TwinLensError, match=r"no gradient.*layers = \[\]"):
        session.patch(pairs, metric=wins)
    assert set(session.patch(pairs, metric=wins, layers=[]).rows["effect"]) <= {0, -1}


@pytest.mark.parametrize("kind", [RuntimeError, ValueError, OSError, KeyError])
def test_an_exception_in_a_function_arrives_as_it_is_and_stores_nothing(session, kind):
    error, root = kind("mine"), session._latest.run.root

    def fails_on_the_last_task(logits, clean, task):
        if task["weight"] == 3:
            raise error
        return logits[:, 0]

    files = set(root.rglob("*.parquet"))
    for ask in (session.patch, lambda tasks, metric: session.test(tasks, metric=metric, **EDIT)):
        with pytest.raises(kind) as raised:
            ask(tasks_with("one token"), metric=fails_on_the_last_task)
        assert raised.value is error
    assert set(root.rglob("*.parquet")) == files


def test_a_function_is_recorded_never_reused_and_cannot_spoil_the_engines_logits(session):
    scale = [1]

    def scaled(logits, clean, task):
        clean.zero_()
        return logits.mul_(scale[0])[:, task["Token"]]

    tasks = [{"prompt": PROMPT, "Token": token} for token in (5, 6)]
    first = session.test(tasks, metric=scaled, **EDIT)
    scale[0] = 2
    assert before(session.test(tasks, metric=scaled, **EDIT)) == pytest.approx([2 * x for x in before(first)])
    assert len(set(before(first))) == 2 and "Warning" not in str(first)
    [row] = first.view("metric_settings").to_dicts()
    assert row["metric"] == first.claims["metric"].item() == "function scaled"
    assert row["function_source"].startswith("def scaled(")


def test_a_divergence_is_graded_without_a_verdict():
    [row] = graded(made_up_claim([-1.0 - n for n in range(6)], metric="kl")).values()
    assert (row["grade"], row["verdict"]) == ("robust", None)


@pytest.mark.parametrize(
    ("metric", "whole", "share"),
    [
        ("logprob", 0.04, None),
        ("prob", 0.04, 0.5),
        ("prob", 0.004, None),
        ("function f", 0.004, 5),
        ("function f", 0, None),
    ],
)
def test_a_share_needs_a_whole_effect_that_matters_in_its_own_unit(metric, whole, share):
    [row] = graded(made_up_claim([0.02] * 6, tasks={"whole_effect": whole}, metric=metric)).values()
    assert row["share"] == pytest.approx(share)


def test_a_study_file_names_metrics_and_each_gets_its_own_unit(finished):
    reader, page = Reader(finished, "tiny"), report(Run(finished, "tiny"))
    rows = reader.query(ALL_TESTS.sql)
    chart = ALL_TESTS.chart(rows).to_json()
    assert "Change in score (probability)" in chart and "Change in score (nats of KL)" in chart
    assert "Attribution (probability)" in page and "Attribution (nats of KL)" in page and "{unit}" not in page
    claims = reader.records("FROM described_claims")
    assert {(row["source"], row["metric"], row["min_effect"]) for row in claims} == {
        (source, *each) for source in ("test", "pairs") for each in (("prob", 0.01), ("kl", 0.1))
    }
    divergence = next(row for row in claims if row["metric"] == "kl") | {"grade": "robust", "verdict": None}
    assert "there is no verdict" in claim_says(divergence)
    assert set(reader.query("SELECT DISTINCT name, metric FROM feature_effects").rows()) == {
        ("p", "prob"),
        ("k", "kl"),
    }
    blocks = reader.query("FROM patch_blocks")
    assert blocks["attributed"].to_list() == pytest.approx(blocks["exact"].to_list(), rel=0.1)


def test_check_prints_what_is_scored(finished, cli):
    code, printed, _ = cli("check", finished.parent / "study.toml")
    assert code == 0 and "  or  " in printed and "the next token's distribution, by kl" in printed
    assert "in probability, and" in printed and "nats of KL, and" in printed


def test_a_screen_uses_its_tests_metric(finished, tmp_path):
    session = twinlens.load("tiny", shutil.copytree(finished, tmp_path / "store"))
    result = session.test(["The cat sat"], layer=0, features=[1], metric="kl", screen=True, controls=0)
    assert "nats of KL on the" in str(result) and (result.view("screen_effects")["effect"] < 0).all()
    assert set(result.view("feature_effects")["metric"]) == {"kl"}


def test_the_forms_offer_the_metric(finished, open_page, tmp_path):
    store = shutil.copytree(finished, tmp_path / "store")
    app = open_page(store, "tests", form="true")
    assert app.selectbox("metric").options == ["logprob", "prob", "kl"]
    assert "Each test's grade" in [each.value for each in open_page(store, "tests").subheader]
    with worker_on(store):
        app = open_page(
            store, "pairs", form="true", metric="kl", prompt=PAIRS[0][0], counterfactual=PAIRS[0][1]
        )
        next(button for button in app.button if button.label == "Patch").click().run()
    assert not app.exception and any("nats of KL" in each.value for each in app.markdown)
