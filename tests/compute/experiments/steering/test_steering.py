import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import twinlens
from compute.experiments.steering.judging import repetition, word_matcher
from store.errors import TwinLensError
from tests.hypotheses import by_hooks, drawn
from tests.interventions import OPENERS, random_matrices, write_lens, write_steering_study
from tests.studies import unit_names, write_study
from tests.tiny import D_MODEL

FAST = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "gpt_neox", "qwen3_5_text"]
KEY = ["prompt", "condition", "control_index", "strength", "sample"]


def by_generate(hooks, prompt, layer, vector, new_tokens):
    """transformers' own `generate`, with a hook that spares the first token."""
    ids, passes = hooks.ids(prompt), []

    def add(value):
        changed = value + vector
        if not passes:
            changed[0] = value[0]
        passes.append(None)
        return changed

    with hooks.hook("resid", layer, add):
        output = hooks.model.generate(
            torch.tensor([ids]), max_new_tokens=new_tokens, do_sample=False, pad_token_id=0
        )
    return output[0, len(ids) :].tolist()


def median_norm(hooks, prompts, layer):
    norms = [hooks.value(hooks.ids(prompt), "resid", layer)[1:].norm(dim=-1) for prompt in prompts]
    return float(torch.cat(norms).quantile(0.5))


def assert_steered_along(rows, hooks, direction, layer, prompts=OPENERS):
    unit = torch.as_tensor(direction) / np.linalg.norm(direction) * median_norm(hooks, prompts, layer)
    assert len(rows)
    for row in rows.to_dicts():
        assert row["token_ids"] == by_generate(hooks, row["prompt"], layer, row["strength"] * unit, 8)


@pytest.fixture(scope="module")
def session(tiny_folder, tmp_path_factory):
    return twinlens.load(model=str(tiny_folder()), store=tmp_path_factory.mktemp("steered"))


@pytest.mark.parametrize("architecture", FAST)
def test_greedy_text_is_generates_with_a_hook(tiny_folder, tmp_path, architecture):
    folder, u = tiny_folder(architecture), drawn(D_MODEL)
    session = twinlens.load(model=str(folder), store=tmp_path)
    settings = {"strengths": [0, 0.5, -2], "temperature": 0, "samples": 1, "max_tokens": 8, "controls": 1}
    rows = session.steer(OPENERS, direction=u, layer=1, **settings).rows.filter(condition="edit")
    hooks = by_hooks(folder)
    assert_steered_along(rows, hooks, u, 1)
    assert rows["text"].n_unique() > 2
    for row in rows.filter(strength=0).to_dicts():
        ids = torch.tensor([hooks.ids(row["prompt"])])
        plain = hooks.model.generate(ids, max_new_tokens=8, do_sample=False, pad_token_id=0)
        assert row["token_ids"] == plain[0, ids.shape[1] :].tolist()


def test_each_text_is_judged_by_the_unsteered_model(session, tiny_folder):
    hooks = by_hooks(tiny_folder())
    rows = session.steer(
        OPENERS, direction=drawn(D_MODEL), layer=2, words=["THE", "a", "6"], max_tokens=12
    ).rows
    assert len(rows) == 2 * (5 + 2 * 4) * 4
    for row in rows.sample(30, seed=0).to_dicts():
        ids, new = hooks.ids(row["prompt"]), row["token_ids"]
        logprobs = hooks.logprobs([*ids, *new])
        expected = -np.mean([float(logprobs[len(ids) - 1 + i, token]) for i, token in enumerate(new)])
        assert row["loss"] == pytest.approx(expected, abs=1e-4)
        assert row["text"] == hooks.tokenizer.decode(new, skip_special_tokens=True)
        spelled = "".join(c if c.isalnum() or c == "_" else " " for c in row["text"].lower()).split()
        assert row["success"] == bool({"the", "a", "6"} & set(spelled))
    assert 0 < rows["success"].mean() < 1


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("Der Hund", True),
        ("oder", False),
        ("der_", False),
        ("(UND)", True),
        ("a C++ b", True),
        ("我爱中国人", True),
        ("", False),
    ],
)
def test_a_word_counts_whole_and_in_any_case(text, holds):
    assert word_matcher(["der", " und", "c++", "中国"])(text) is holds


def test_repetition_is_the_share_of_bigrams_seen_before():
    assert [repetition(ids) for ids in [(1,), (1, 2, 3), (7, 7, 7, 7, 7), (1, 2, 1, 2, 1)]] == [
        0,
        0,
        0.75,
        0.5,
    ]


def test_a_text_does_not_depend_on_its_batch(session, tiny_folder, tmp_path, monkeypatch):
    asked = {"direction": drawn(D_MODEL), "layer": 1, "max_tokens": 8}
    together = session.steer(OPENERS, **asked).rows
    monkeypatch.setattr("compute.model.language_model._CPU_PASS_TOKENS", 1)
    other = twinlens.load(model=str(tiny_folder()), store=tmp_path)
    alone = other.steer(OPENERS[::-1], strengths=[0.5, 0], samples=2, controls=2, **asked).rows
    both = alone.join(together, on=KEY, nulls_equal=True)
    assert len(both) == len(alone) == 16
    assert both["token_ids"].to_list() == both["token_ids_right"].to_list()
    assert together.filter(strength=0)["text"].n_unique() == 8


def test_a_sample_has_the_same_random_numbers_in_every_condition(session):
    rows = session.steer(OPENERS, direction=drawn(D_MODEL), layer=1, strengths=[0, 1e-9], max_tokens=8).rows
    assert rows.group_by("prompt", "sample").agg(pl.col("text").n_unique(), pl.len()).drop(
        "prompt", "sample"
    ).unique().rows() == [(1, 4)]


def test_a_strength_that_gives_nan_is_counted_and_loses_no_other_row(session):
    asked = {"direction": drawn(D_MODEL), "layer": 1, "max_tokens": 4, "words": ["a"]}
    result, plain = (
        session.steer(OPENERS, strengths=[0, 1, 1e300], **asked),
        session.steer(OPENERS, strengths=[0, 1], **asked),
    )
    broken = result.rows.filter(strength=1e300)
    assert broken["text"].null_count() == broken["loss"].null_count() == len(broken) == 24
    assert result.rows.filter(pl.col("strength") <= 1)["token_ids"].equals(plain.rows["token_ids"])
    assert "24 texts could not be written, since the model gave nan at strength 1e+300" in str(result)
    assert result.chart().to_dict()


def test_a_prompt_with_no_room_is_counted_and_loses_no_other_row(session):
    prompts = ["The cat", "The" + " cat" * 253, "The" + " cat" * 255, "The" + " cat" * 300]
    asked = {
        "direction": drawn(D_MODEL),
        "layer": 1,
        "strengths": [1],
        "samples": 1,
        "controls": 0,
        "max_tokens": 5,
    }
    result = session.steer(prompts, **asked)
    assert result.rows.filter(strength=1)["token_ids"].list.len().to_list() == [5, 2]
    assert "leaves out 2 prompts with no room" in str(result)
    assert "ends before 5 new tokens after 1 prompt" in str(result)
    with pytest.raises(TwinLensError, match=r"has 256 tokens.*no room to generate"):
        session.steer(prompts[2:], **asked)


def test_the_unsteered_success_is_measured_though_0_is_not_among_the_strengths(session):
    asked = {"direction": drawn(D_MODEL), "layer": 1, "samples": 1, "max_tokens": 2, "controls": 0}
    result = session.steer(OPENERS, strengths=[1], judge=lambda texts: [0.75] * len(texts), **asked)
    assert set(result.rows.filter(strength=0)["success"]) == {0.75}
    assert not result.claims["mean_effect"].item()


def test_a_prompt_that_ends_in_a_space_is_kept_and_doubted(session, caplog):
    asked = {"direction": drawn(D_MODEL), "layer": 1, "strengths": [1], "samples": 1, "max_tokens": 2}
    result = session.steer(["The cat ", "The dog"], controls=0, **asked)
    assert set(result.rows["prompt"]) == {"The cat ", "The dog"}
    assert "ends in a space (1 of 2 prompts do)" in caplog.text


def test_features_concepts_and_tokens_have_their_own_directions(tiny_folder, tmp_path):
    hooks, matrices = by_hooks(tiny_folder()), random_matrices()
    (tmp_path / "openers.txt").write_text("\n".join(OPENERS))
    base = {
        "prompts": "openers.txt",
        "strengths": [1],
        "temperature": 0,
        "samples": 1,
        "max_tokens": 8,
        "controls": 0,
    }
    listed = [
        base | {"name": "features", "layer": 2, "features": [3, 5]},
        base | {"name": "concept", "concept": "german", "judge": "numbers"},
        base | {"name": "token", "layer": 1, "token": " cat"},
    ]
    lens = write_lens(tmp_path / "lens.pt", matrices)
    study = write_study(tmp_path, tiny_folder(), causal=None, steer=listed, lens=[lens])
    results = twinlens.run(study, tmp_path / "store", only="steering")
    rows = results.view("steering_texts")
    decoders = {n: torch.load(tmp_path / f"sae/layer{n}.sae.pt")["W_enc"] for n in (0, 2)}
    assert_steered_along(rows.filter(steer="features"), hooks, decoders[2][[3, 5]].sum(0), 2)
    row = hooks.model.lm_head.weight.detach()[hooks.ids(" cat")[0]]
    assert_steered_along(rows.filter(steer="token"), hooks, row @ matrices[1], 1)
    layer, feature = results.sql("SELECT layer, feature FROM selected_features WHERE concept = 'german'").row(
        0
    )
    own = rows.filter(steer="concept")
    assert_steered_along(own.filter(condition="edit"), hooks, decoders[layer][feature], layer)

    training = results.sql("SELECT concept, prompt FROM prompts WHERE split = 'train'").rows()
    tokens = [
        (c, h) for c, prompt in training for h in hooks.value(hooks.ids(prompt), "resid", layer)[1:].numpy()
    ]
    labels, x = np.array([c for c, _ in tokens]), np.array([h for _, h in tokens], dtype=float)
    difference = x[labels == "german"].mean(0) - x[labels != "german"].mean(0)
    assert_steered_along(own.filter(condition="baseline"), hooks, difference.astype(np.float32), layer)
    scaler = StandardScaler().fit(x)
    probe = LogisticRegression(class_weight="balanced").fit(scaler.transform(x), labels)
    for row in own.to_dicts():
        h = hooks.value([*hooks.ids(row["prompt"]), *row["token_ids"]], "resid", layer)[
            -len(row["token_ids"]) :
        ]
        assert row["success"] == pytest.approx(
            probe.predict_proba(scaler.transform(h))[:, 2].mean(), abs=5e-3
        )


def test_a_study_and_a_notebook_write_the_same_texts_and_means(session, tiny_folder, tmp_path):
    results = twinlens.run(write_steering_study(tmp_path, tiny_folder(), words=["a"]), tmp_path / "store")
    live = session.steer(OPENERS, direction=drawn(D_MODEL), layer=1, max_tokens=8, words=["a"])
    assert results.view("steering_texts").sort(KEY)["text"].equals(live.rows.sort(KEY)["text"])
    expected = live.rows.filter(condition="control", control_index=1, strength=0.25)
    [found] = results.view("steering_summary").filter(control_index=1, strength=0.25).to_dicts()
    assert (found["n_prompts"], found["n_texts"]) == (2, 8)
    for name in ("success", "loss", "repetition"):
        assert found[name] == pytest.approx(expected[name].mean())
    assert results.sql("SELECT name, subject, grade FROM claims").rows() == [
        ("u", "u.npy at layer 1", "untested")
    ]


def test_a_new_prompt_changes_the_norm_and_so_every_unit(tiny_folder, tmp_path):
    before = unit_names(write_steering_study(tmp_path, tiny_folder()))["steering"]
    after = unit_names(write_steering_study(tmp_path, tiny_folder(), [*OPENERS, "Der Hund"]))["steering"]
    assert not set(before) & set(after)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"layer": 1}, "give one of features, concept, direction and token"),
        ({"token": " cat"}, "add layer"),
        ({"token": " Zebra", "layer": 1}, r"' Zebra' is \d tokens"),
        (
            {"token": " cat", "layer": 1, "lens": "jacobian"},
            "There is no lens 'jacobian'. Choose from 'chained', 'logit'",
        ),
        ({"token": " cat", "layer": 4}, "Layer 4 is out of range"),
        ({"token": " cat", "layer": 1, "words": "cat"}, "give a list of words"),
        ({"token": " cat", "layer": 1, "judge": "german"}, "No labelled prompt has the concept 'german'"),
        ({"token": " cat", "layer": 1, "strengths": [float("nan")]}, "finite number"),
        ({"features": [1], "layer": 1}, "Features need a dictionary"),
    ],
)
def test_what_cannot_be_steered_is_refused_by_name(session, asked, message):
    with pytest.raises(TwinLensError, match=message):
        session.steer(OPENERS, **asked)


def test_with_twelve_prompts_the_other_controls_run_only_where_the_claim_is_graded(
    session, tiny_folder, tmp_path
):
    prompts = [f"The {who} {did}" for who in ("cat", "dog", "mat", "park") for did in ("sat", "ran", "and")]
    asked = {"words": ["the", "a", "6", "and"], "strengths": [0.5, 1], "samples": 2}
    live = session.steer(prompts, direction=drawn(D_MODEL), layer=1, max_tokens=8, **asked)
    [claim], [settings], texts = live.claims.to_dicts(), live.view("claim_settings").to_dicts(), live.rows
    assert set(texts.filter(condition="edit")["strength"]) == {0, 0.5, 1}  # 0 was not asked for
    later = texts.filter(pl.col("control_index") >= 2)
    graded_on = later["prompt"].unique().to_list()
    assert (len(later), len(graded_on), set(later["strength"])) == (17 * 6 * 2, 6, {settings["coefficient"]})

    def mean_success(strength, **condition):
        rows = texts.filter(pl.col("prompt").is_in(graded_on), strength=strength, **condition)
        return rows["success"].mean()

    effects = [
        mean_success(settings["coefficient"], **condition) - mean_success(0)
        for condition in ({"condition": "edit"}, *({"control_index": j} for j in range(19)))
    ]
    p_value = sum(abs(effect) >= abs(effects[0]) - 1e-9 for effect in effects) / 20
    assert (claim["mean_effect"], claim["q_value"]) == pytest.approx((effects[0], p_value)) and any(effects)
    assert (claim["source"], claim["metric"], claim["damage"], claim["live"]) == (
        "steer",
        "success",
        None,
        True,
    )
    study = write_steering_study(tmp_path, tiny_folder(), prompts, **asked)
    stored = twinlens.run(study, tmp_path / "store", only="steering").view("claims")
    assert stored["mean_effect", "q_value", "grade"].equals(live.claims["mean_effect", "q_value", "grade"])
