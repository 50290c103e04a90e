"""Subspaces, neurons and kept heads: their edits and controls equal plain hooks, and bad input is refused."""

from functools import partial
from itertools import combinations

import numpy as np
import polars as pl
import pytest
import torch
from scipy import linalg, stats

import twinlens
from benchmarks.null_rates import is_above_chance, opened, random_directions
from compute.claims import keeping, nulls
from compute.experiments.tests.inputs import prepare_hypothesis
from compute.experiments.tests.stages import subject_of
from compute.model.places import Place
from store.errors import TwinLensError
from tests.compute.claims.test_edits import (  # noqa: F401
    MODES,
    REFERENCE,
    asking,
    assert_equals_hooks,
    context_of,
    effects,
)
from tests.compute.experiments.concepts.test_planted import FILLERS, TARGET, plant
from tests.hypotheses import HEADS, TASKS, ByHooks, by_hooks, changed, drawn
from tests.marks import quick_for_llama
from tests.tiny import ARCHITECTURES, D_MODEL, N_LAYERS

PAIRS = [
    ("The cat sat on the", "The dog sat on the", " mat", " park"),
    ("one plus two equals", "one minus six equals", " three and the dog", " four and"),
]
EXPERTS = {"gpt_oss": 0, "qwen3_moe": 0, "llama4_text": 1}
"""The first layer of each architecture that has a mixture of experts."""
ALL_HEADS = [(layer, head) for layer in range(N_LAYERS) for head in range(HEADS)]


class WithNeurons(ByHooks):
    def output_projection(self, layer):
        ends = ("down_proj", "mlp.c_proj", "dense_4h_to_h", "fc2")
        [found] = [part for name, part in self.blocks[layer].named_modules() if name.endswith(ends)]
        return found

    def hook(self, site, layer, change):
        if site != "neuron":
            return super().hook(site, layer, change)
        return self.output_projection(layer).register_forward_pre_hook(
            lambda _, args: (change(args[0].flatten(0, -2)).view(args[0].shape),)
        )

    def after_projection(self, site, layer, delta):
        weight = self.output_projection(layer).weight.detach()
        return delta @ (weight.T if len(weight) == D_MODEL else weight)


def projector(rows):
    span = torch.from_numpy(linalg.orth(np.asarray(rows, dtype=float).T)).float()
    return span @ span.T


def by_hooks_effect(oracle, row, mode, parts):
    """`parts` maps (site, layer) to a function that keeps the subject's part of a value."""
    positions, other = list(row["positions"]), row["counterfactual"]

    sources = {
        place: oracle.value(oracle.ids(other), *place)[positions]
        if mode == "interchange"
        else oracle.mean(REFERENCE, *place)
        for place in parts
    }

    def delta(place, h):
        return parts[place](-h if mode == "ablate" else sources[place] - h)

    deltas = {place: partial(delta, place) for place in parts}
    return oracle.effect(oracle.ids(row["prompt"]), row["target"], row["foil"], positions, deltas)


@pytest.mark.parametrize("architecture", quick_for_llama(["llama", "gpt2", "longrope"]))
@pytest.mark.parametrize(("layers", "site"), [([1], "resid"), ([2, 0], "mlp")])
def test_a_subspace_equals_hooks(context_of, tiny_folder, architecture, layers, site):  # noqa: F811
    context, oracle = context_of(architecture), by_hooks(tiny_folder(architecture))
    matrices = drawn(len(layers), 3, D_MODEL) * np.array([1e-3, 1, 1e3])[:, None]
    onto = {(site, layer): projector(matrix) for layer, matrix in zip(layers, matrices, strict=True)}
    parts = {place: partial(lambda p, h: h @ p, p) for place, p in onto.items()}
    subject = {"direction": matrices, "rank": 3, "layer": layers, "site": site, "controls": 0}
    for (mode, coefficient), rule in zip(MODES[:3], ["all", "peak", (1, -1)], strict=True):
        rows = effects(context, asking(**subject, mode=mode, coefficient=coefficient, positions=rule))
        means = {place: oracle.mean(REFERENCE, *place) for place in onto}
        deltas = {
            place: partial(
                lambda m, c, mean, p, h: changed(m, c, h, mean) @ p, mode, coefficient, means[place], p
            )
            for place, p in onto.items()
        }
        strength = {place: partial(lambda p, h: (h @ p).norm(dim=-1), p) for place, p in onto.items()}
        assert assert_equals_hooks(oracle, rows, rule, deltas, strength) > 0.01
    for row in effects(context, asking(PAIRS, **subject)).filter(condition="edit").to_dicts():
        assert row["effect"] == pytest.approx(by_hooks_effect(oracle, row, "interchange", parts), abs=1e-4)
        assert abs(row["effect"]) > 1e-3


@pytest.mark.parametrize("mode", ["ablate", "mean", "interchange"])
def test_a_subspaces_controls_equal_hooks(context_of, tiny_folder, mode):  # noqa: F811
    context, oracle, matrix = context_of("llama"), by_hooks(tiny_folder()), drawn(3, D_MODEL)
    asked = asking(PAIRS, direction=matrix, rank=3, layer=1, mode=mode, controls=2)
    test = prepare_hypothesis(context.prepared, asked)
    subject, basis = subject_of(context, test), torch.from_numpy(test.direction[0])
    texts = nulls.pool_texts(context.prepared, (case.ids for case in test.cases), test.reference.passages)
    bases = {null: nulls.random_directions(subject, null, 2, texts) for null in ("isotropic", "covariance")}
    bases["random_subspace"] = nulls.rotated_bases(subject, range(2))[Place(1)]
    rows = effects(context, asked).filter(condition="control").to_dicts()
    assert len(rows) == 3 * 2 * len(PAIRS)
    for row in rows:
        other = bases[row["null_kind"]][row["control_index"]]
        torch.testing.assert_close(other @ other.T, torch.eye(3), atol=1e-5, rtol=0)
        read_by = other if row["null_kind"] == "random_subspace" else basis
        parts = {("resid", 1): partial(lambda matrix, h: h @ matrix, read_by.T @ other)}
        assert row["effect"] == pytest.approx(by_hooks_effect(oracle, row, mode, parts), abs=1e-4)


def test_random_subspaces_overlap_between_layers_as_the_subjects_do(context_of):  # noqa: F811
    context = context_of("llama")
    asked = asking(direction=drawn(2, 3, D_MODEL), rank=3, layer=[0, 2])
    subject = subject_of(context, prepare_hypothesis(context.prepared, asked))
    first, second = subject.unit_vectors.values()
    one, other = nulls.rotated_bases(subject, range(4)).values()
    torch.testing.assert_close(one @ other.mT, (first @ second.T).expand(4, 3, 3), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "architecture",
    quick_for_llama(
        sorted(name for name in ARCHITECTURES if "moe" not in name and name not in ("gpt_oss", "mixtral"))
    ),
)
def test_neurons_equal_hooks(context_of, tiny_folder, architecture):  # noqa: F811
    context, oracle = context_of(architecture), WithNeurons(tiny_folder(architecture))
    chosen = {0: [5, 1, 17], N_LAYERS - 1: list(range(2, 20))}
    neurons = [[layer, index] for layer, indices in chosen.items() for index in indices]

    def only(layer, value):
        return value * torch.tensor([index in chosen[layer] for index in range(value.shape[-1])])

    parts = {("neuron", layer): partial(only, layer) for layer in chosen}
    strength = {place: partial(lambda part, h: part(h).norm(dim=-1), part) for place, part in parts.items()}
    means = {place: oracle.mean(REFERENCE, *place) for place in parts}
    for (mode, coefficient), rule in zip(MODES, ["all", "peak", "last", (1, -1)], strict=True):
        rows = effects(
            context, asking(neurons=neurons, mode=mode, coefficient=coefficient, positions=rule, controls=0)
        )
        deltas = {
            place: partial(
                lambda m, c, mean, part, h: part(changed(m, c, h, mean)),
                mode,
                coefficient,
                means[place],
                part,
            )
            for place, part in parts.items()
        }
        assert assert_equals_hooks(oracle, rows, rule, deltas, strength) > 1e-3
    for row in (
        effects(context, asking(PAIRS, neurons=neurons, controls=0)).filter(condition="edit").to_dicts()
    ):
        assert row["effect"] == pytest.approx(by_hooks_effect(oracle, row, "interchange", parts), abs=1e-4)

    # In the last layer the whole effect is direct, and a control adds its lengths after the output projection.
    asked = asking(TASKS[:1], neurons=neurons[3:], positions="last", controls=1)
    rows, last = effects(context, asked), N_LAYERS - 1
    [edit], [control] = (
        rows.filter(**each).to_dicts() for each in ({"condition": "edit"}, {"null_kind": "isotropic"})
    )
    assert edit["direct_effect"] == pytest.approx(edit["effect"], abs=1e-4)
    if architecture not in ("opt", "recurrent_gemma"):  # whose MLP's output is no site
        along = asking(TASKS[:1], drawn(D_MODEL), layer=last, site="mlp", positions="last", controls=0)
        [whole] = effects(context, along).filter(condition="edit").to_dicts()
        assert whole["direct_effect"] == pytest.approx(whole["effect"], abs=1e-4)
    subject = subject_of(context, prepare_hypothesis(context.prepared, asked))
    added = edit["norm"] * nulls.random_directions(subject, "isotropic", 1, ())[0]
    score = partial(oracle.score, oracle.ids(edit["prompt"]), edit["target"], edit["foil"])
    before, at_end = score(), torch.eye(len(edit["token_ids"]) + 1)[-2, :, None]
    with oracle.output_projection(last).register_forward_hook(lambda _, __, out: out + at_end * added):
        assert control["effect"] == pytest.approx(score() - before, abs=1e-4)


@pytest.mark.parametrize("architecture", EXPERTS)
def test_a_mixture_of_experts_has_no_neurons(context_of, architecture):  # noqa: F811
    with pytest.raises(TwinLensError, match="no MLP with a single output projection"):
        prepare_hypothesis(context_of(architecture).prepared, asking(neurons=[[EXPERTS[architecture], 0]]))


@pytest.mark.parametrize("architecture", quick_for_llama(["llama", "gpt2", "longrope"]))
@pytest.mark.parametrize("mode", ["ablate", "mean", "interchange"])
def test_kept_heads_and_their_controls_equal_hooks(context_of, tiny_folder, architecture, mode):  # noqa: F811
    context, oracle, kept = (
        context_of(architecture),
        by_hooks(tiny_folder(architecture)),
        [(0, 2), (2, 1), (2, 3)],
    )

    def keeping_only(heads, row):
        def others(layer, value):
            size = value.shape[-1] // HEADS
            return value * torch.tensor(
                [(layer, column // size) not in heads for column in range(value.shape[-1])]
            )

        return by_hooks_effect(
            oracle, row, mode, {("head", at): partial(others, at) for at in range(N_LAYERS)}
        )

    asked = asking(PAIRS, heads=kept, keep=True, mode=mode, controls=2)
    sets = keeping.draw_kept_sets(subject_of(context, prepare_hypothesis(context.prepared, asked)), 2)
    rows = effects(context, asked).filter(pl.col("condition") != "reference")
    assert rows["null_kind"].drop_nulls().to_list() == ["kept_heads"] * 2 * len(PAIRS)
    for row in rows.to_dicts():
        heads, none_kept = (
            kept if row["condition"] == "edit" else sets[row["control_index"]],
            keeping_only([], row),
        )
        assert row["effect"] == pytest.approx(keeping_only(heads, row) - none_kept, abs=1e-4)
        assert row["whole_effect"] == pytest.approx(-none_kept, abs=1e-4) and abs(row["effect"]) > 1e-4


def test_kept_heads_take_lists_and_other_metrics(context_of):  # noqa: F811
    def scores(target, metric):
        asked = asking(
            [(*PAIRS[0][:2], target, " park")], heads=[[0, 2]], keep=True, metric=metric, controls=1
        )
        return effects(context_of("llama"), asked).sort("condition")  # control, edit, reference

    summed, first, second = (scores(target, "prob") for target in ([" mat", " ten"], " mat", " ten"))
    foil = first["score"].to_numpy() / np.expm1(scores(" mat", "logprob")["score"].to_numpy())
    assert summed["score"].to_numpy() == pytest.approx(
        (first["score"] + second["score"]).to_numpy() + foil, abs=1e-5
    )
    for rows in (summed, scores(" mat", "kl")):
        assert rows["effect"].to_list() == pytest.approx(
            (rows["score"] - rows["score"][2]).to_list(), abs=1e-5
        )


def test_the_kept_sets_are_all_the_others_if_there_are_few(context_of):  # noqa: F811
    context = context_of("llama")
    test = prepare_hypothesis(context.prepared, asking(heads=[[1, 1], [0, 3]], keep=True))
    sets = keeping.draw_kept_sets(subject_of(context, test), test.controls)
    assert test.controls == 119 and sorted([*sets, ((0, 3), (1, 1))]) == list(combinations(ALL_HEADS, 2))


def test_planted_heads_and_a_planted_subspace_are_robust_and_are_worded(tmp_path):
    session = twinlens.load(model=str(plant(tmp_path / "model")), store=tmp_path / "store")
    pairs = [(f"The cat park plus {word}", f"The ten park plus {word}", TARGET, " Paris") for word in FILLERS]
    test, axes = partial(session.test, pairs, controls=39), np.eye(D_MODEL)
    cause = test(direction=axes[[0, 1]], rank=2, layer=0)
    assert cause.summary["grade", "verdict"].row(0) == ("robust", "supports")
    assert "the given subspace of rank 2 at layer 0" in str(cause)
    assert "Random subspaces, middle 95%" in cause.chart().to_json()
    assert test(direction=axes[[2, 3]], rank=2, layer=0, mode="ablate").summary["grade"][0] == "chance"

    kept = test(heads=[[1, head] for head in range(HEADS)], keep=True)
    assert kept.summary["grade", "verdict", "damage", "share"].row(0) == (
        "robust",
        "supports",
        None,
        pytest.approx(1),
    )
    assert "keeping heads 1.0, 1.1, 1.2, 1.3 while setting all other heads to the counterfactual's" in str(
        kept
    )
    assert (
        "100% of what keeping every head recovers" in str(kept)
        and "Random kept sets" in kept.chart().to_json()
    )
    assert test(heads=[[2, 0], [3, 1]], keep=True).summary["grade"][0] == "chance"
    assert "it has 15 controls for each null, and a grade needs 19" in str(test(heads=[[1, 0]], keep=True))


ROWS = drawn(2, D_MODEL)
SUBSPACE = {"direction": ROWS, "rank": 2, "layer": 1}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (SUBSPACE | {"direction": [ROWS[0], -3 * ROWS[0]]}, "not of full rank: its 2 rows span 1"),
        (SUBSPACE | {"direction": [ROWS[0], 0 * ROWS[0]]}, "not of full rank"),
        (SUBSPACE | {"direction": [*ROWS, ROWS.sum(0)], "rank": 3}, "its 3 rows span 2"),
        (SUBSPACE | {"direction": ROWS * np.nan}, "holds nan"),
        (SUBSPACE | {"direction": ROWS.T}, "Transpose it"),
        (SUBSPACE | {"rank": 3}, "a subspace of rank 3 in this model is"),
        (SUBSPACE | {"rank": None}, "test it with rank = 2"),
        (SUBSPACE | {"direction": drawn(3, 2, D_MODEL)}, "holds 3 matrices, and layer lists 1"),
        (SUBSPACE | {"direction": np.eye(D_MODEL), "rank": D_MODEL}, "fewer dimensions"),
        (SUBSPACE | {"mode": "inject", "coefficient": 1.0}, "no one direction to add"),
        ({"heads": [[0, 0]], "rank": 2}, "only a direction has a rank"),
        ({"neurons": [[0, 48]]}, "no neuron 48. Choose from 0 to 47"),
        ({"neurons": [[0, -1]]}, "no neuron -1"),
        ({"neurons": [[-1, 0]]}, "no neurons"),
        ({"neurons": []}, "give pairs of layer and index"),
        ({"neurons": [[0, 1], [0, 1]]}, "only once"),
        ({"neurons": [[0, 1]], "keep": True}, "only heads and edges can be kept"),
        ({"heads": ALL_HEADS, "keep": True}, "nothing is edited"),
        ({"heads": [[0, 1]], "keep": True, "positions": "peak"}, "no one peak"),
    ],
)
def test_bad_subjects_are_refused_before_any_work(context_of, fields, message):  # noqa: F811
    with pytest.raises(TwinLensError, match=message):
        prepare_hypothesis(context_of("llama").prepared, asking(**fields))


@pytest.mark.slow
@pytest.mark.parametrize("rank", [2, 16])
def test_at_most_one_random_subspace_in_twenty_is_graded_above_chance(tiny_folder, monkeypatch, rank, full):
    # Only for speed: BLAS beats oneDNN on matrices this small.
    monkeypatch.setattr("compute.model.products._ONEDNN", None)
    n = 400 if full else 40
    with opened(str(tiny_folder())) as context:
        rows = random_directions(context, "interchange", [1], n, PAIRS, rank)
    assert {row["grade"] for row in rows} <= {"chance", "anecdotal"}
    assert sum(map(is_above_chance, rows)) <= stats.binom.ppf(0.99, n, 0.05)
