import shutil
from pathlib import Path

import altair as alt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import twinlens
from compute.model.engine import Engine
from compute.model.language_model import LanguageModel
from store.jobs.queue import Queue
from tests.hypotheses import TASKS, by_hooks, drawn, topk_codes, write_test_study
from tests.tiny import D_MODEL, save_model

U = drawn(D_MODEL)
COLUMNS = ["prompt", "target", "foil"]
EFFECTS = "run test task prompt target foil condition null_kind control_index positions score effect norm"
VERDICTS = (
    "run test n_tasks n_active n_agree mean_effect ci_low ci_high p_isotropic p_covariance p_value p_tasks "
    "verdict grade damage"
)


@pytest.fixture
def session(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TWINLENS_STORE", raising=False)
    return twinlens.load(model=tiny_folder())


def numbers(frame):
    key = [name for name in ("task", "condition", "null_kind", "control_index") if name in frame.columns]
    return frame.drop("run", "unit", "test", "claim").sort(key or "grade")


def test_a_result_says_where_the_score_began_and_how_many_answers_turn(session):
    tasks = [*TASKS, *((prompt + " the", foil, target) for prompt, target, foil in TASKS)]
    result = session.test(tasks, layer=1, direction=U, mode="inject", coefficient=40, controls=19)
    before, after = (result.rows.filter(condition=each)["score"] for each in ("reference", "edit"))
    assert (before > 0).to_list() != (after > 0).to_list()
    assert (
        f"The mean score goes from {before.mean():.2f} to {after.mean():.2f}, and the target beats its foil on "
        f"{(before > 0).sum()} before and {(after > 0).sum()} after."
    ) in str(result)
    assert "the given direction at layer 1 at every token but attention sinks" in str(result)
    assert "Change in log p(target) − log p(foil) (nats)" in result.chart().to_json(ensure_ascii=False)


def test_a_warning_stands_before_the_grade(session):
    result = session.test([("The cat sat on the", "mat")], layer=1, direction=U, controls=1)
    assert str(result).startswith("Warning: ") and "foil" not in str(result).splitlines()[-1]


def test_a_direction_is_tested_from_an_empty_folder_and_kept(session, cli):
    result = session.test(TASKS, layer=1, direction=U, controls=19, stop_early=False)
    assert set(EFFECTS.split()) <= set(result.rows.columns) and len(result.rows) == 3 * (2 + 2 * 19)
    assert set(VERDICTS.split()) <= set(result.summary.columns) and result.summary["n_active"].item() == 3
    assert isinstance(result.chart(), alt.LayerChart) and result.chart().to_dict()["layer"]
    assert f"Grade: {result.summary['grade'].item()}." in str(result) and "stands alone" in str(result)
    assert "data:image/svg+xml" in result._repr_html_()
    stored = twinlens.open()
    assert_frame_equal(numbers(stored.view("live_test_effects").drop("job", "stale")), numbers(result.rows))
    assert (
        stored.view("live_test_verdicts")["stale"].to_list() == [False]
        and stored.view("test_effects").is_empty()
    )
    assert cli("verify")[0] == cli("runs")[0] == 0
    (paragraph,) = result.methods
    assert f"by {result.summary['mean_effect'].item():+#.3g}" in paragraph and "on 3 tasks" in paragraph
    code, _, error = cli("export", *stored.runs(), "all.zip")
    assert code != 0 and "Add --with-live" in error and not Path("all.zip").exists()
    assert cli("export", *stored.runs(), "all.zip", "--with-live")[0] == 0


def test_tasks_and_a_direction_give_the_same_in_every_form(session, tmp_path):
    frame = pl.DataFrame(TASKS, schema=COLUMNS, orient="row")
    frame.write_csv("tasks.csv")
    np.save("u.npy", U)
    expected = numbers(session.test(TASKS, layer=1, direction=U, controls=2).rows)
    forms = [
        (frame, torch.tensor(U, requires_grad=True)),
        (pd.DataFrame(TASKS, columns=COLUMNS), (3 * U).tolist()),
        (frame.to_dicts() * 2, "u.npy"),
        ("tasks.csv", tmp_path / "u.npy"),
    ]
    for tasks, direction in forms:
        found = session.test(tasks, layer=np.int64(1), direction=direction, controls=2)
        assert_frame_equal(numbers(found.rows), expected, abs_tol=1e-5)
    assert not any(str(tmp_path) in file.read_text() for file in tmp_path.glob("*/runs/*/jobs/*.json"))


def test_a_foil_under_another_name_is_pointed_out_and_the_sentence_names_the_score(session, caplog):
    tasks = pd.DataFrame(TASKS, columns=["prompt", "target", "distractor"])
    assert "log probability per token" in str(session.test(tasks, layer=-1, direction=U, controls=0))
    assert "no field uses the column 'distractor'" in caplog.text
    named = str(session.test(tasks, layer=-1, direction=U, controls=0, columns={"foil": "distractor"}))
    assert "log p(target) − log p(foil)" in named and "(the embeddings)" in named


def test_asking_again_reads_the_answer_unless_a_file_has_changed(session, tmp_path, monkeypatch):
    np.save("u.npy", U)
    first = session.test(TASKS, layer=1, direction="u.npy", controls=1).summary
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "effects", lambda *_: pytest.fail("scored again"))
        assert session.test(TASKS, layer=1, direction="u.npy", controls=1).summary.equals(first)
    monkeypatch.setattr(LanguageModel, "load", lambda *_: pytest.fail("loaded again"))
    np.save("u.npy", drawn(D_MODEL, seed=1))
    changed = session.test(TASKS, layer=1, direction="u.npy", controls=1).summary
    assert changed["mean_effect"].item() != first["mean_effect"].item()


def test_the_limits_of_a_page_do_not_apply_and_nothing_is_queued(session, tmp_path):
    result = session.test(
        [("The cat" + " sat" * 250, " on")],
        layer=3,
        direction=U,
        controls=250,
        positions="last",
        stop_early=False,
    )
    assert len(result.rows) == 502 and Queue(tmp_path / "twinlens-store").is_empty()


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.slow
def test_a_session_gives_the_batchs_numbers_and_leaves_its_rows_alone(tiny_folder, tmp_path, by_name):
    test = {"concept": "german", "mode": "mean", "controls": 19}
    (tmp_path / "texts.txt").write_text("the dog ran in the park\nseven eight nine ten")
    study = write_test_study(tmp_path, tiny_folder(), test, concepts={"corpus": "texts.txt"})
    for stage in ("corpus", "tests"):
        batch = twinlens.run(study, tmp_path / "store", only=stage)
    before = batch.view("test_verdicts")
    result = twinlens.load("tiny" if by_name else study, tmp_path / "store").test(
        tmp_path / "own.csv", **test
    )
    assert_frame_equal(numbers(result.rows), numbers(batch.view("test_effects")), abs_tol=1e-5)
    assert_frame_equal(numbers(result.summary), numbers(before), abs_tol=1e-5)
    assert batch.view("test_verdicts").equals(before) and before["n_ranked"].item() > 1


def test_a_study_that_was_never_run_opens_and_can_be_run_later(tiny_folder, tmp_path):
    study = write_test_study(tmp_path, tiny_folder(), {"layer": 0, "features": [3], "controls": 1})
    session = twinlens.load(study, tmp_path / "store")
    found = session.features("The cat sat", 2)
    rows = torch.load(tmp_path / "sae/layer2.sae.pt")["W_enc"]
    oracle = by_hooks(tiny_folder())
    codes = topk_codes(rows, oracle.value(oracle.ids("The cat sat"), "resid", 2))
    assert len(found) == codes[1:].count_nonzero() and set(found["token"]) == {" cat", " sat"}
    assert found["activation"].to_list() == pytest.approx(
        codes[found["position"], found["feature"]].tolist(), abs=1e-5
    )
    screened = session.test(TASKS, layer=2, features=found["feature"][:2], controls=1, screen=True)
    assert screened.summary["n_active"].item() >= 1 and "matters most" in str(screened)
    results = twinlens.run(study, tmp_path / "store")
    assert len(results.view("test_verdicts")) == 1 and len(results.view("live_screen_effects"))


def test_a_direction_is_the_difference_of_means_at_the_last_token(session, tiny_folder):
    oracle, groups = by_hooks(tiny_folder()), (["The cat sat", "the dog"], ["one plus two", "The ten", "1 2"])
    first, second = (
        torch.stack([oracle.value(oracle.ids(p), "resid", 2)[-1] for p in g]).mean(0) for g in groups
    )
    np.testing.assert_allclose(session.direction(groups[0] * 2, groups[1], 2), first - second, atol=1e-5)


@pytest.mark.slow
def test_a_read_has_every_lens_and_ends_in_the_models_own_output(both_store, tiny_folder, tmp_path):
    grid = twinlens.load("tiny", shutil.copytree(both_store, tmp_path / "store")).read("The cat sat")
    assert dict(grid["lens"].value_counts().rows()) == {"own": 4 * 3, "logit": 4 * 3}
    oracle = by_hooks(tiny_folder())
    top = oracle.logprobs(oracle.ids("The cat sat")).exp().topk(8)
    last = grid.filter(lens="own", layer=3)
    assert last["top_ids"].to_list() == top.indices.tolist() and last["token"].to_list() == [
        "The",
        " cat",
        " sat",
    ]
    np.testing.assert_allclose(last["top_probs"].to_list(), top.values, atol=1e-5)


def test_a_session_never_files_its_answer_under_other_weights(tiny_folder, tmp_path):
    test = {"layer": 1, "direction": "u.npy", "controls": 0}
    session = twinlens.load(write_test_study(tmp_path, tiny_folder(), test), tmp_path / "store")
    changed = write_test_study(tmp_path, tiny_folder("gpt2"), test)
    with pytest.raises(twinlens.TwinLensError, match="made with another model"):
        twinlens.load(changed, tmp_path / "store")
    twinlens.run(changed, tmp_path / "store")
    with pytest.raises(twinlens.TwinLensError, match="Load it again"):
        session.test(TASKS, layer=1, direction=U)


def test_two_models_of_one_name_get_a_run_each(tmp_path):
    folders = [save_model(tmp_path / str(seed) / "model", seed=seed) for seed in (0, 1)]
    for folder in [*folders, *folders]:
        twinlens.load(model=folder, store=tmp_path / "store")
    first, second = twinlens.open(tmp_path / "store").runs()
    assert first == "model" and second.startswith("model-")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: twinlens.load(), "Give one thing to load"),
        (lambda s: twinlens.load("gpt2"), "write model="),
        (lambda s: s.test(TASKS, layer=1), "This test is not allowed: give one of"),
        (lambda s: s.test(TASKS, layer=1, direction=U[:5]), "the shape \\[5\\]"),
        (lambda s: s.test(TASKS, layer=1, direction=U * np.nan), "holds nan"),
        (lambda s: s.test(TASKS, layer=1, direction=U, mode="zero"), "mode = 'zero' is not allowed"),
        (lambda s: s.test(TASKS, layer=1, features=[1]), "Add \\[sae\\]"),
        (lambda s: s.test([], layer=1, direction=U), "is empty"),
        (lambda s: s.test(["The cat"], layer=1, direction=U), "Task 0 is 'The cat'"),
        (lambda s: s.test("The cat", layer=1, direction=U), "is not a file"),
        (lambda s: s.test([{"text": "a b", "target": " c"}], layer=1, direction=U), 'prompt = "text"'),
        (lambda s: s.direction("The cat", ["a"], 1), "must be a list"),
        (lambda s: s.direction(["The cat"], ["a"], 9), "out of range"),
        (lambda s: s.direction(pd.DataFrame({"prompt": ["The cat"]}), ["The dog"], 1), "give one column"),
        (lambda s: s.direction(["The cat"], ["The dog"], [1, 2]), "one layer's number"),
        (lambda s: s.direction(["The cat"], ["The"], 1), "others.0. is a single token"),
        (lambda s: s.features("The cat", "1"), "one layer's number"),
        (lambda s: s.features("The cat", 1), "no dictionary"),
        (lambda s: s.read(""), "Give a text"),
    ],
)
def test_bad_input_is_refused_before_any_weights_load(session, monkeypatch, call, words):
    monkeypatch.setattr(LanguageModel, "load", lambda *_: pytest.fail("weights were loaded"))
    with pytest.raises(twinlens.TwinLensError, match=words):
        call(session)


def test_the_keywords_are_the_fields_of_the_section():
    from inspect import signature

    from store.experiments.tests.request import Hypothesis
    from twinlens.session import Session

    keywords = {name: each.default for name, each in signature(Session.test).parameters.items()}
    assert keywords.keys() - {"self"} == Hypothesis.model_fields.keys()
    assert all(keywords[name] == f.default for name, f in Hypothesis.model_fields.items() if name != "tasks")
