"""Ablating while the model writes, several layers, and judging by a function, against hooks and `generate`."""

from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest
import torch
import transformers

import twinlens
from compute.experiments.steering import edits
from compute.experiments.steering.controls import at_same_angles
from dashboard.report import report
from store.errors import TwinLensError
from tests.hypotheses import by_hooks, drawn, topk_codes
from tests.interventions import OPENERS, write_steering_study
from tests.studies import write_study
from tests.tiny import D_MODEL, N_LAYERS, save_model, tokenizer

GREEDY = {"temperature": 0, "samples": 1, "max_tokens": 6, "controls": 0}
ALL = range(N_LAYERS)


def written(hooks, prompt, changes):
    """transformers' own greedy text. `changes` maps a layer to what is added to its output, but at the first token."""
    ids = hooks.ids(prompt)

    def sparing_the_first(change):
        passes = []

        def hook(value):
            added = change(value).expand_as(value).clone()
            if not passes:
                added[0] = 0
            passes.append(None)
            return value + added

        return hook

    with ExitStack() as stack:
        for layer, change in changes.items():
            stack.enter_context(hooks.hook("resid", layer, sparing_the_first(change)))
        output = hooks.model.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False, pad_token_id=0)
    return output[0, len(ids) :].tolist()


def without(*vectors):
    """The change that leaves nothing in the span of these vectors."""
    matrix = torch.stack([torch.as_tensor(vector) for vector in vectors])
    return lambda value: -value @ torch.linalg.pinv(matrix) @ matrix


def assert_written(rows, hooks, changes, **condition):
    steered = rows.filter(pl.col("strength") != 0, **condition or {"condition": "edit"})
    expected = [written(hooks, prompt, changes) for prompt in steered["prompt"]]
    assert steered["token_ids"].to_list() == expected
    assert expected != [written(hooks, prompt, {}) for prompt in steered["prompt"]]


@pytest.fixture(scope="module")
def session(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablated")
    return twinlens.load(write_study(folder, tiny_folder(), causal=None), store=folder / "store")


@pytest.fixture(scope="module")
def hooks(tiny_folder):
    return by_hooks(tiny_folder())


@pytest.fixture(scope="module")
def decoders(session):
    folder = session._latest.run.root.parent
    return {layer: torch.load(folder / f"sae/layer{layer}.sae.pt")["W_enc"] for layer in (0, 2)}


U, EACH = drawn(D_MODEL), drawn(N_LAYERS, D_MODEL)


@pytest.mark.parametrize(
    ("layer", "direction", "by_layer"),
    [
        (1, U, {1: U}),
        ("all", EACH, dict(enumerate(EACH))),
        ([2, 0, 3], EACH[1:], {2: EACH[1], 0: EACH[2], 3: EACH[3]}),
    ],
)
def test_a_direction_is_removed_at_every_token(session, hooks, layer, direction, by_layer):
    result = session.steer(OPENERS, mode="ablate", layer=layer, direction=direction, **GREEDY)
    assert_written(result.rows, hooks, {n: without(vector) for n, vector in by_layer.items()})
    assert result.view("claim_settings")["layers"].to_list() == [sorted(by_layer)]


@pytest.mark.parametrize("architecture", ["gpt2", "qwen3_5_text"])
def test_one_direction_is_removed_in_all_layers(tiny_folder, tmp_path, architecture):
    session = twinlens.load(model=str(tiny_folder(architecture)), store=tmp_path)
    rows = session.steer(OPENERS, mode="ablate", layer="all", direction=U, **GREEDY).rows
    assert_written(rows, by_hooks(tiny_folder(architecture)), dict.fromkeys(ALL, without(U)))


def test_each_layer_adds_its_own_direction_at_its_own_norm(session, hooks):
    def added(layer):
        norms = torch.cat([hooks.value(hooks.ids(each), "resid", layer)[1:].norm(dim=-1) for each in OPENERS])
        vector = torch.from_numpy(EACH[layer] / np.linalg.norm(EACH[layer])) * 0.25 * norms.quantile(0.5)
        return lambda _: vector

    result = session.steer(OPENERS, layer="all", direction=EACH, strengths=[0.25], **GREEDY)
    assert_written(result.rows, hooks, {layer: added(layer) for layer in ALL})
    assert "Adding the given direction at every layer" in str(result)


@pytest.mark.parametrize("layers", [[2], [0, 2]])
def test_features_are_ablated_where_they_fire(session, hooks, decoders, layers):
    def ablated(rows):
        return lambda value: -topk_codes(rows, value)[:, :20] @ rows[:20]

    features = [[layer, feature] for layer in layers for feature in range(20)]
    rows = session.steer(OPENERS, mode="ablate", features=features, **GREEDY).rows
    assert_written(rows, hooks, {layer: ablated(decoders[layer]) for layer in layers})


def test_the_direction_of_features_is_removed_in_all_layers(session, hooks, decoders):
    result = session.steer(OPENERS, mode="ablate", features=[[2, 3], [0, 5]], layer="all", **GREEDY)
    assert_written(result.rows, hooks, dict.fromkeys(ALL, without(decoders[2][3] + decoders[0][5])))
    assert "direction of feature 5 of layer 0 and feature 3 of layer 2 at every layer" in str(result)


def test_a_token_is_removed_and_without_a_judge_its_loss_is_charted(session, hooks):
    [token] = hooks.ids(" cat")
    result = session.steer(OPENERS, mode="ablate", token=" cat", layer="all", **GREEDY)
    assert_written(
        result.rows, hooks, dict.fromkeys(ALL, without(hooks.model.lm_head.weight.detach()[token]))
    )
    assert "untested, since no success was judged" in str(result)
    assert result.chart().to_dict()["layer"][-1]["encoding"]["y"]["field"] == "loss"


def test_a_feature_is_active_only_after_the_prompts_where_it_fires(session, hooks, decoders):
    texts = [hooks.ids(prompt) + written(hooks, prompt, {})[:-1] for prompt in OPENERS]
    first, second = (topk_codes(decoders[2], hooks.value(ids, "resid", 2))[1:].any(0) for ids in texts)
    feature = int((first & ~second).nonzero()[0])
    result = session.steer(OPENERS, mode="ablate", layer=2, features=[feature], words=["a"], **GREEDY)
    assert result.claims["n_active", "n_tasks", "feature"].row(0) == (1, 2, feature)
    text = result.rows.filter(prompt=OPENERS[0], strength=1)["token_ids"].item().to_list()
    codes = topk_codes(decoders[2], hooks.value(hooks.ids(OPENERS[0]) + text[:-1], "resid", 2))
    assert dict(result.view("ablated_prompts")["prompt", "norm"].rows()) == pytest.approx(
        {OPENERS[0]: float(codes[1:, feature].norm()), OPENERS[1]: 0}, abs=1e-4
    )


@pytest.mark.parametrize(
    ("subject", "rank"), [({"layer": "all", "direction": U}, 1), ({"layer": 2, "features": [1, 2, 3]}, 3)]
)
def test_each_control_removes_its_own_directions(session, hooks, monkeypatch, subject, rank):
    drawn_bases, draw = {}, edits.removed_controls
    monkeypatch.setattr(
        edits, "removed_controls", lambda *given: drawn_bases.setdefault(given[1], draw(*given))
    )
    rows = session.steer(OPENERS, mode="ablate", **subject, **GREEDY | {"controls": 2}).rows
    for condition, null in {"control": "isotropic", "covariance": "covariance"}.items():
        assert {bases.shape for bases in drawn_bases[null].values()} == {(2, rank, D_MODEL)}
        changes = {place.layer: without(*bases[1]) for place, bases in drawn_bases[null].items()}
        assert_written(rows, hooks, changes, condition=condition, control_index=1)


def test_controls_have_the_angles_of_their_subject_and_no_direction_in_common_with_it():
    directions = torch.nn.functional.normalize(torch.from_numpy(np.stack([U, *EACH[:2], U + EACH[0], -U])))
    controls = at_same_angles(directions, 2000, lambda n: torch.from_numpy(drawn(n, D_MODEL, seed=1)))
    assert torch.allclose(controls @ controls.mT, directions @ directions.T, atol=1e-5)
    for each in controls.unbind(1):  # as uniform unit vectors are
        assert each.mean(0).abs().max() < 0.02
        assert torch.allclose(each.T @ each / 2000, torch.eye(D_MODEL) / D_MODEL, atol=0.005)


def test_a_concept_has_its_difference_of_means_removed_beside_it(tiny_folder, tmp_path):
    (tmp_path / "openers.txt").write_text("\n".join(OPENERS))
    section = {"prompts": "openers.txt", "mode": "ablate", "concept": "german", "judge": "german"} | GREEDY
    study = write_study(tmp_path, tiny_folder(), causal=None, steer=[section])
    results, hooks = twinlens.run(study, tmp_path / "store", only="steering"), by_hooks(tiny_folder())
    layer, training = results.view("claims")["layer"].item(), results.view("prompts").filter(split="train")
    german, others = (
        hooks.mean(training.filter((pl.col("concept") == "german") == wanted)["prompt"], "resid", layer)
        for wanted in (True, False)
    )
    assert_written(
        results.view("steering_texts"), hooks, {layer: without(german - others)}, condition="baseline"
    )


CUED = [f"The {first} {second}" for first in ("two", "six", "cat", "dog") for second in ("minus", "equals")]
CYCLE = (" Hund", " Katze", " sind", " Garten", " twelve")
WIDE = 256
"""The planted model's width, in which a random direction holds little of any planted one."""
HABIT, ORDER = np.eye(WIDE)[:2]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A model whose blocks do nothing, so that each token's embedding chooses the next. It goes through `CYCLE`, and
    then writes " Paris" if it has `HABIT`, and else " France". Without `ORDER` it writes " eleven" for ever.

    Other tokens have random embeddings, in dimensions that nothing reads. The planted words are not in the ordinary
    text, so no covariance-matched control holds a planted direction.
    """
    folder = tmp_path_factory.mktemp("planted")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        save_model(folder / "model", num_hidden_layers=2, hidden_size=WIDE)
    )
    for name, parameter in model.named_parameters():
        parameter.data.fill_("norm" in name)
    embed, head = model.model.embed_tokens.weight.data, model.lm_head.weight.data
    embed[:, 12:] = torch.from_numpy(drawn(len(embed), WIDE - 12))
    [habit], [other], [rubble] = map(tokenizer().encode, (" Paris", " France", " eleven"))
    cycle = [tokenizer().encode(word)[0] for word in CYCLE]
    starts = [tokenizer().encode(prompt)[-1] for prompt in CUED]
    embed[[*starts, *cycle, habit, other, rubble]] = torch.tensor(HABIT + ORDER).float()
    head[rubble, 1], head[rubble, 2], embed[[*starts, *cycle, habit, other, rubble], 2] = -8, 8, 1
    for step, (before, after) in enumerate(
        zip([[*starts, habit, other], *cycle], [*cycle, [habit, other]], strict=True), 3
    ):
        embed[before, step], head[after, step] = 1, 4
    head[habit, 0], head[other, 8] = 2, 5
    model.save_pretrained(folder / "model")
    return twinlens.load(model=str(folder / "model"), store=folder / "store")


def says_paris(texts):
    return ["Paris" in text for text in texts]


def test_a_planted_habit_is_found_and_shown(planted):
    asked = {"mode": "ablate", "layer": "all", "judge": says_paris} | GREEDY | {"controls": 19}
    result = planted.steer(CUED, direction=HABIT, **asked)
    assert set(result.rows.filter(condition="edit")["strength", "text"].rows()) == {
        (0, "".join(CYCLE) + " Paris"),
        (1, "".join(CYCLE) + " France"),
    }
    claim = result.claims["mode", "n_active", "mean_effect", "q_value", "grade", "verdict"].row(0)
    assert claim == ("ablate", 8, -1, 0.05, "robust", "supports")
    assert result.view("steering_details")["judge_source"].item().startswith("def says_paris(texts):")
    page = report(planted._latest.run)
    for said in (
        "Ablating the given direction at every layer while the model writes, where the texts are fluent, changes",
        "success is 1.00 (95% interval 0.63 to 1.00) without an edit, and 0.00 (95% interval 0.00 to 0.37) with",
        "under 19 covariance-matched controls",
        "the function says_paris",
    ):
        assert said in str(result) and said in page
    assert 'alt="The ablation beside its controls"' in page and "Success by strength" not in page
    [points] = (rows for rows in result.chart().to_dict()["datasets"].values() if len(rows) > 1)
    assert len(points) == 40 and len({each["removed"] for each in points}) == 4


def test_a_direction_that_the_model_needs_to_write_at_all_is_damaging(planted):
    asked = {"mode": "ablate", "layer": "all", "words": ["Paris"]} | GREEDY | {"controls": 19}
    result = planted.steer(CUED, direction=ORDER, **asked)
    assert result.claims["mean_effect", "grade", "verdict"].row(0) == (-1, "damaging", None)
    assert "where the texts are not fluent" in str(result) and "ruins the texts of 8 of 8 active" in str(
        result
    )


def test_a_function_scores_each_text_and_is_asked_anew_each_time(session):
    weight = [1.0]

    def lengths(texts):
        return torch.tensor([weight[0] * len(text) for text in texts], requires_grad=True)

    for weight[0] in (1.0, -3.0):
        result = session.steer(OPENERS, layer=1, direction=U, judge=lengths, strengths=[1], **GREEDY)
        assert result.rows["success"].to_list() == [weight[0] * len(text) for text in result.rows["text"]]
    assert result.view("steering_settings")["judge", "min_effect"].row(0) == ("lengths", 0)
    assert "domain" not in result.chart().to_dict()["layer"][0]["encoding"]["y"]["scale"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"judge": lambda texts: [1]}, r"returned \[1\], of shape \[1\], for a list of 2 prompts"),
        ({"judge": lambda texts: 1.0}, "must return a list with one number for each"),
        ({"judge": lambda texts: ["1", "0"]}, "must return a list with one number for each"),
        ({"judge": lambda texts: [0, float("nan")]}, "gave nan for the prompt 'one plus two'"),
        ({"judge": 3}, "give a concept's name or, in Python, a function"),
        ({"judge": {"name": "mine"}}, "can only be given from Python"),
        ({"judge": len, "words": ["a"]}, "by words or by judge"),
        ({"mode": "ablate", "strengths": [0.5]}, "delete strengths"),
        ({"layer": []}, 'a list of them, or "all"'),
        ({"layer": [1, 1]}, "only once"),
        ({"layer": [1, 4]}, "Layer 4 is out of range"),
        ({"layer": "all", "direction": EACH[:2]}, "holds 2 vectors"),
        ({"layer": "all", "direction": None, "features": [1]}, "give pairs of layer and feature"),
    ],
)
def test_bad_input_is_refused_before_any_work(session, monkeypatch, asked, message):
    monkeypatch.setattr("compute.running.live.open_run.run_job", lambda *_: pytest.fail("work began"))
    with pytest.raises(TwinLensError, match=message):
        session.steer(OPENERS, **{"layer": 1, "direction": U} | asked)


@pytest.mark.parametrize("fault", [OSError("mine"), None])
def test_a_judge_that_fails_on_a_later_text_stores_nothing(session, monkeypatch, fault):
    monkeypatch.setattr("compute.model.saved_passes.SECONDS_BETWEEN_SAVES", 0)
    calls, root = [], session._latest.run.root

    def judge(texts):
        calls.append(texts)
        if len(calls) == 3 and fault:
            raise fault
        return [np.inf if len(calls) == 3 else 0] * len(texts)

    def stored():
        return {file for file in root.rglob("*") if file.suffix in (".parquet", ".json", ".safetensors")}

    before = stored()
    with pytest.raises(OSError if fault else TwinLensError, match=r"^mine$|gave inf for the text") as raised:
        session.steer(OPENERS, mode="ablate", layer=1, direction=U, judge=judge, **GREEDY)
    assert stored() == before and (fault is None or raised.value is fault)


def test_a_study_and_a_session_give_the_same_ablation(tiny_folder, tmp_path):
    asked = {"mode": "ablate", "layer": "all", "words": ["a"], "controls": 1, "samples": 2, "max_tokens": 3}
    stored = twinlens.run(write_steering_study(tmp_path, tiny_folder(), **asked), tmp_path / "store")
    live = twinlens.load(model=str(tiny_folder()), store=tmp_path / "live").steer(
        OPENERS, direction=U, **asked
    )
    key = ["prompt", "condition", "strength", "sample"]
    assert stored.view("steering_texts").sort(key)["token_ids"].equals(live.rows.sort(key)["token_ids"])
    assert stored.view("claims")["subject", "mode", "layer"].row(0) == (
        "u.npy at every layer",
        "ablate",
        None,
    )
