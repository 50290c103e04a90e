"""Fits against independent computations and a planted cause, and fits as the directions of tests."""

import random
from functools import partial
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from scipy import linalg, optimize

import twinlens
from compute.claims.positions import edited_passes
from compute.claims.subjects import Subspace
from compute.experiments.probes import das
from compute.experiments.probes.inputs import prepare_fit
from compute.model.places import Place
from dashboard.report import report
from store.disk.runs import Run
from store.errors import TwinLensError
from store.experiments.probes.request import Fit
from tests.compute.claims.test_edits import context_of  # noqa: F401
from tests.compute.claims.test_subjects import by_hooks_effect, projector
from tests.compute.experiments.concepts.test_planted import FILLERS, plant
from tests.hypotheses import by_hooks, drawn, write_test_study
from tests.marks import quick_for_llama
from tests.studies import write_csv
from tests.tiny import D_MODEL, tokenizer
from twinlens.arguments import as_request

CONTEXTS = [f"{first} {second}" for first, second in product(FILLERS, repeat=2)]
TEXTS = [(f"The {word} {context}", word) for context in CONTEXTS[:20] for word in ("cat", "dog")]
PAIRS = [
    (f"The {a} {context}", f"The {b} {context}", *answers)
    for context in CONTEXTS[:12]
    for a, b, answers in (
        ("cat", "dog", (" mat", " park and the")),
        ("dog", "cat", (" park and the", " mat")),
    )
]
UNSEEN = [(f"The cat {context}", f"The dog {context}", " mat", " park") for context in CONTEXTS[-6:]]


@pytest.fixture(scope="module")
def session(tiny_folder, tmp_path_factory):
    return twinlens.load(model=str(tiny_folder()), store=tmp_path_factory.mktemp("store"))


def prepared_fit(context, examples, **fields):
    return prepare_fit(context.prepared, as_request(Fit, {"examples": examples} | fields))


def logistic_by_scipy(x, y):
    """Minimise ½|w|² + Σ log(1 + exp(−y (w·x + b))). The labels here are balanced, so none is weighted."""

    def loss(w):
        return w[:-1] @ w[:-1] / 2 + np.logaddexp(0, -(2 * y - 1) * (x @ w[:-1] + w[-1])).sum()

    return optimize.minimize(loss, np.zeros(x.shape[1] + 1)).x


@pytest.mark.parametrize(("method", "positions"), [("mean", "last"), ("mean", "all"), ("logistic", "last")])
def test_linear_probes_equal_an_independent_computation(session, tiny_folder, method, positions):
    probe, oracle = (
        session.fit(TEXTS, method=method, layer=[2, 0], positions=positions),
        by_hooks(tiny_folder()),
    )
    examples = probe.view("fit_examples")
    known, y = (examples["part"] == "training").to_numpy(), (examples["label"] == "dog").to_numpy()
    assert (known.sum(), y[~known].sum()) == (30, 5)
    for layer, score in zip([0, 2], probe.summary.to_dicts(), strict=True):
        values = (oracle.value(oracle.ids(text), "resid", layer) for text in examples["prompt"])
        x = np.array([each[-1 if positions == "last" else 1 :].mean(0).tolist() for each in values])
        if method == "mean":
            dog, cat = x[known & y].mean(0), x[known & ~y].mean(0)
            weights, is_dog = dog - cat, (x - (dog + cat) / 2) @ (dog - cat) > 0
        else:
            x = x - x[known].mean(0)
            x /= np.sqrt((x[known] ** 2).mean())
            *weights, bias = logistic_by_scipy(x[known], y[known])
            is_dog = x @ weights + bias > 0
        close = 1e-4 if method == "mean" else 5e-3  # scikit-learn stops at a gradient of 1e-4
        np.testing.assert_allclose(probe.directions[layer], weights / np.linalg.norm(weights), atol=close)
        assert (score["accuracy"], score["baseline"]) == pytest.approx(((is_dog == y)[~known].mean(), 0.5))
        assert score["ci_low"] < score["ci_high"]
    assert "of the held-out texts rightly" in str(probe) and "Held-out accuracy" in probe.chart().to_json()


def test_three_labels_give_the_plane_of_their_means(session, tiny_folder):
    texts = [*TEXTS, *((f"The park {context}", "park") for context in CONTEXTS[:8])]
    probe, oracle = session.fit(texts, layer=1), by_hooks(tiny_folder())
    means = [
        np.mean([oracle.value(oracle.ids(text), "resid", 1)[-1].numpy() for text in rows["prompt"]], axis=0)
        for rows in probe.view("fit_examples").filter(part="training").partition_by("label")
    ]
    torch.testing.assert_close(
        projector(probe.directions[1]), projector(np.diff(means, axis=0)), atol=1e-4, rtol=0
    )


def test_pairs_are_labelled_by_their_answers_whichever_way_round_they_stand(context_of):  # noqa: F811
    fit = prepared_fit(context_of("llama"), PAIRS)
    assert len(fit.examples) == 24 and {(each.prompt[4:7], each.label) for each in fit.examples} == {
        ("cat", " mat"),
        ("dog", " park and the"),
    }
    without_foils = prepared_fit(context_of("llama"), [pair[:3] for pair in UNSEEN])
    assert {(each.prompt[4:7], each.label) for each in without_foils.examples} == {
        ("cat", "prompt"),
        ("dog", "counterfactual"),
    }


@pytest.mark.parametrize("method", ["mean", "das"])
def test_mirror_images_and_near_copies_lie_on_one_side(context_of, method):  # noqa: F811
    copies = [(a.upper(), f"The park  {a[8:]}", *answers) for a, _, *answers in PAIRS]
    fit, sides = prepared_fit(context_of("llama"), PAIRS + copies[::2], method=method), {}
    for each in fit.examples:
        for prompt in each.prompts:
            sides.setdefault(tuple(prompt.lower().split()[2:]), set()).add(each.part)
    assert sorted(map(tuple, sides.values())) == [("held_out",)] * 3 + [("training",)] * 9


def test_the_control_exchanges_half_of_each_answer_and_mirror_images_together(context_of):  # noqa: F811
    pairs = prepared_fit(context_of("llama"), PAIRS, method="das").examples
    exchanged = das.exchanged_pairs(pairs, 0)
    assert (
        sorted(each.label for each in pairs if each.id in exchanged) == [" mat"] * 6 + [" park and the"] * 6
    )
    assert all(str(int(pair_id) ^ 1) in exchanged for pair_id in exchanged)


@pytest.mark.parametrize(
    "architecture", quick_for_llama(["llama", "gpt2", "gpt_neox", "gemma2", "qwen3_5_text", "longrope"])
)
@pytest.mark.parametrize("others", [PAIRS[:2], UNSEEN[:2]], ids=["long answers", "single tokens"])
def test_what_das_trains_on_equals_hooks(context_of, tiny_folder, architecture, others):  # noqa: F811
    context, oracle = context_of(architecture), by_hooks(tiny_folder(architecture))
    pairs = [*others, ("one plus two equals six and", "one minus two equals six and", " ten", " four")]
    cases = [each.case for each in prepared_fit(context, pairs, method="das").examples]
    bases = torch.linalg.qr(torch.from_numpy(drawn(2, D_MODEL, 3))).Q.mT.requires_grad_()
    subject = Subspace(context, {Place(1): bases[0].detach()}, mode="interchange")
    passes = edited_passes(subject, "all", cases)
    resumed, whole = (
        das.interchanged_scores(context.lm, 1, passes, bases, residuals)
        for residuals in (das._residuals(context.lm, 1, passes), {})
    )
    for (number, pair), which in product(enumerate(pairs), range(2)):
        row = dict(zip(("prompt", "counterfactual", "target", "foil"), pair, strict=True))
        parts = {("resid", 1): partial(lambda p, h: h @ p, projector(bases[which].detach()))}
        effect = by_hooks_effect(oracle, row | {"positions": passes[number].positions}, "interchange", parts)
        expected = oracle.score(oracle.ids(pair[0]), *pair[2:]) + effect
        assert [resumed[number, which].item(), whole[number, which].item()] == pytest.approx(
            [expected] * 2, abs=1e-4
        )
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), bases) for each in (resumed, whole)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("target", [[" mat", " ten"], [" mat", " three and the"]])
def test_das_trains_on_the_summed_probabilities_of_lists(context_of, target):  # noqa: F811
    context, pairs = context_of("llama"), [(*pair[:2], target, [" park", " four"]) for pair in UNSEEN[:2]]
    cases = [each.case for each in prepared_fit(context, pairs, method="das").examples]
    bases = torch.linalg.qr(torch.from_numpy(drawn(1, D_MODEL, 3))).Q.mT
    passes = edited_passes(Subspace(context, {Place(1): bases[0]}, mode="interchange"), "all", cases)
    scored = [result.scores[0] for result in context.engine.effects([each.batch() for each in passes])]
    assert das.interchanged_scores(context.lm, 1, passes, bases, {})[:, 0].tolist() == pytest.approx(
        scored, abs=1e-4
    )


def test_das_is_seeded_by_layer_and_its_held_out_outcomes_equal_hooks(session, tiny_folder):
    fit, oracle = partial(session.fit, PAIRS, method="das", rank=2, steps=5), by_hooks(tiny_folder())
    probe = fit(layer=[1, 3])
    np.testing.assert_array_equal(probe.directions[1], fit(layer=1).directions[1])
    rows = probe.rows.filter(condition="fit", layer=1).to_dicts()
    for row in rows:
        prompt, _, target, foil = PAIRS[int(row["example"])]
        task = row | {"target": target, "foil": foil, "positions": [len(oracle.ids(prompt)) - 1]}
        effect = by_hooks_effect(
            oracle, task, "interchange", {("resid", 1): lambda h: h @ projector(probe.directions[1])}
        )
        assert row["effect"] == pytest.approx(effect, abs=1e-4)
        assert row["correct"] == (oracle.score(oracle.ids(prompt), target, foil) + effect < 0)
    assert len(rows) == 6 and "with 6 more held out, which count as 3" in str(probe)


def plant_a_plane(folder):
    """Each of 24 words lies at one of four points of the plane of axes 0 and 1, and anywhere in the other axes.

    Block 1 copies only that plane, and each of four answers reads its own point. Return pairs of words.
    """
    model, tokens = transformers.AutoModelForCausalLM.from_pretrained(plant(folder)), tokenizer()
    answers, points = [" four", " ten", " mat", " park"], torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])
    spelled = {tokens.decode([token]): token for token in range(len(tokens))}
    words = [word for word in spelled if word[0] == " " and word[1:].isalnum() and word[1:] not in FILLERS][
        :24
    ]
    model.model.layers[1].self_attn.v_proj.weight.data[2:] = 0
    model.lm_head.weight.data.zero_()
    model.model.embed_tokens.weight.data[:, :2] = 0
    for number, word in enumerate(words):
        model.model.embed_tokens.weight.data[spelled[word], :2] = 3 * points[number % 4]
    for answer, point in zip(answers, points, strict=True):
        model.lm_head.weight.data[spelled[answer], :2] = 3 * point
    model.save_pretrained(folder)
    generator, pairs = random.Random(0), []
    for context in (f"{context} {last}" for context in CONTEXTS for last in FILLERS[:2]):
        a = generator.randrange(24)
        b = generator.choice([other for other in range(24) if other % 4 != a % 4])
        pairs.append((f"The{words[a]} {context}", f"The{words[b]} {context}", answers[a % 4], answers[b % 4]))
    return pairs


def test_das_recovers_a_planted_plane_and_its_control_does_not(tmp_path):
    pairs = plant_a_plane(tmp_path / "model")
    session = twinlens.load(model=str(tmp_path / "model"), store=tmp_path / "store")
    probe = session.fit(pairs[:-12], method="das", rank=2, layer=0, positions=[1])
    cosines = {
        rows["condition"][0]: np.cos(
            linalg.subspace_angles(np.array(rows["vector"].to_list()).T, np.eye(D_MODEL, 2))
        )
        for rows in probe.view("fit_directions").partition_by("condition")
    }
    fit, control = probe.summary.to_dicts()
    assert cosines["fit"].min() > 0.9 and cosines["control"].min() < 0.6
    assert fit["accuracy"] > 0.9 and fit["baseline"] == 0
    assert fit["effect_high"] < -1 and control["effect_low"] < 0 < control["effect_high"]
    tested = session.test(pairs[-12:], direction=probe, layer=0, positions=[1], controls=39)
    assert tested.summary["grade", "verdict"].row(0) == ("robust", "supports")


def test_a_test_takes_any_of_a_fits_layers_and_leaves_out_its_prompts(session):
    probe = session.fit(TEXTS, name="pets")
    seen = [
        (TEXTS[0][0].replace(" ", "  "), "The park one", " mat", " park"),
        ("The mat one two", TEXTS[3][0], " mat", " park"),
    ]
    tested = session.test(UNSEEN + seen, direction=probe, layer=[3, 1], controls=3)
    vectors = [probe.directions[3], probe.directions[1]]
    by_hand = session.test(UNSEEN, direction=vectors, layer=[3, 1], controls=3)
    assert tested.rows["effect"].to_list() == pytest.approx(by_hand.rows["effect"].to_list(), abs=1e-5)
    assert "2 of 8 tasks are left out, since the fit 'pets' was made or scored on their prompts" in str(
        tested
    )
    assert "the direction of the fit pets (mean) at layers 3, 1" in str(tested)
    columns = ["layer", "accuracy", "ci_low", "baseline"]
    assert tested.fit_scores[columns].equals(probe.summary.filter(pl.col("layer").is_in([1, 3]))[columns])
    assert by_hand.fit_scores.is_empty()


def test_a_fit_that_does_not_suit_a_test_is_refused(session, tiny_folder, tmp_path):
    probe = session.fit(TEXTS, layer=[1, 2])
    for tasks, fields, message in [
        (PAIRS, {}, "none is left to test it"),
        (UNSEEN, {"layer": 0}, "has no layer 0. Choose from 1, 2"),
        (UNSEEN, {"rank": 2}, "has rank 1, not 2"),
        (UNSEEN, {"site": "mlp"}, "Delete site"),
    ]:
        with pytest.raises(TwinLensError, match=message):
            session.test(tasks, direction=probe, **{"layer": 1} | fields)
    with pytest.raises(TwinLensError, match="made on another model"):
        twinlens.load(model=str(tiny_folder("gpt2")), store=tmp_path).test(UNSEEN, direction=probe, layer=1)


@pytest.mark.parametrize(
    ("examples", "fields", "message"),
    [
        (TEXTS, {"method": "das"}, "DAS learns from interchanges"),
        ([pair[:3] for pair in PAIRS], {"method": "das"}, "has no foil"),
        ([pair[:3] for pair in PAIRS], {}, "same way round"),
        (PAIRS, {"method": "das", "rank": D_MODEL}, "fewer dimensions"),
        (TEXTS, {"rank": 2}, 'only method = "das" takes rank'),
        (TEXTS, {"layer": 4}, "ayer 4"),
        (TEXTS, {"layer": [1, 1]}, "only once"),
        (TEXTS, {"positions": [9]}, "position 9 is outside"),
        (TEXTS[::2], {}, "needs two labels"),
        ([*TEXTS, (TEXTS[0][0], "dog")], {}, "Give each text one label"),
        ([*TEXTS, ("The park", "park")], {}, "Too few texts have the label 'park'"),
        (
            [(prompt, "The dog sat", *rest) for prompt, _, *rest in UNSEEN],
            {"method": "das"},
            "all examples are linked",
        ),
        (
            [(a, f"{b} and", *rest) for a, b, *rest in UNSEEN],
            {"method": "das", "positions": "all"},
            "No pair can be",
        ),
        ([], {}, "is empty"),
    ],
)
def test_bad_fits_are_refused_before_any_work(context_of, examples, fields, message):  # noqa: F811
    with pytest.raises(TwinLensError, match=message):
        prepared_fit(context_of("llama"), examples, **fields)


def test_texts_that_do_not_differ_at_the_tokens_read_are_refused(session):
    with pytest.raises(TwinLensError, match="the same activation at layer 1"):
        session.fit(TEXTS, layer=1, positions=[0])


@pytest.mark.slow
def test_a_study_fits_and_tests_and_the_page_and_the_report_show_both(
    session, tiny_folder, tmp_path, open_page
):
    settings = {"method": "das", "rank": 2, "steps": 3, "layer": [0, 2]}
    fits = [{"name": "pets", "examples": "pairs.csv"} | settings]
    test = {"name": "used", "tasks": "unseen.csv", "direction": "pets", "layer": 2, "controls": 19}
    study = write_test_study(tmp_path, tiny_folder(), test, fit=fits, sae=None)
    for name, rows in {"pairs.csv": PAIRS, "unseen.csv": UNSEEN + PAIRS[:1]}.items():
        write_csv(tmp_path / name, ["prompt", "counterfactual", "target", "foil"], rows)
    results = twinlens.run(study, store := tmp_path / "store")
    live = session.test(UNSEEN, direction=session.fit(PAIRS, **settings), layer=2, controls=19)
    columns = ["mean_effect", "p_value"]
    assert results.view("test_verdicts")[columns].row(0) == pytest.approx(
        live.summary[columns].row(0), abs=1e-5
    )
    assert results.view("test_fits")["fit", "layer", "accuracy"].rows() == [
        ("pets", 2, live.fit_scores["accuracy"][0])
    ]

    in_run = twinlens.load("tiny", store)
    asked = in_run.test(UNSEEN, direction=in_run.fit(TEXTS, name="words"), layer=1, controls=3)
    html = report(Run(store, "tiny"))
    assert (
        html.count('<img alt="The held-out score of each layer"') == 2 and "1 of 7 tasks are left out" in html
    )
    assert "Fit: pets, by das. A subspace of rank 2" in html and "Fit: words, by mean (live " in html

    def shown(**address):
        page = open_page(store, "tests", **address)
        return " ".join(each.value for each in (*page.markdown, *page.warning)).replace("\\", "")

    text = shown()
    assert "The control fit" in text and "In its fit, the interchange" in text and "1 of 7 tasks" in text
    assert "difference of means" in shown(fit_job=results.view("live_fit_settings")["job"][0])
    assert "Setting the direction of the fit words (mean) at layer 1" in shown(job=asked._reader.job)
