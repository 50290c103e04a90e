"""Cuts and estimates of edges against a slow reference, on each family that has edges."""

import random
from functools import partial

import pytest
import torch

from compute.model.capture import capture_at
from compute.model.edges.check import checked_graph
from compute.model.edges.cutting import Cuts
from compute.model.edges.estimates import ScoredPair, summed_estimates
from compute.model.edges.graph import EdgeGraph
from compute.model.engine import Batch, Engine
from compute.model.language_model import LanguageModel
from compute.model.metrics import Metric
from compute.model.patches import on_output
from compute.model.source import ModelSource
from store.errors import TwinLensError
from tests.edges import slow_cuts

FAMILIES = ["gpt2", "gpt_neox", "llama", "qwen2", "qwen3", "phi3", "granite"]
PAIR = ("The cat sat on the", "The dog sat on the", " four", " three")
LONGER = ("one plus two equals ten", "one plus six equals ten", " three and the", " park and")


def scored(slow, pair):
    prompt, other, *answers = (tuple(slow.ids(text)) for text in pair)
    return ScoredPair(prompt, other, Metric.logit_difference(*answers))


def cut_scores(engine, pair, sets, keep):
    lm, graph = engine.lm, checked_graph(engine.lm)
    cuts = Cuts(
        lm, graph, torch.stack([graph.mask(graph.number(*edge) for edge in each) for each in sets]), keep
    )
    writes = cuts.writes(tuple(range(len(pair.prompt))), *capture_at(lm, pair[:2], cuts.places))
    [result] = engine.effects([Batch(pair.prompt, writes, [True] * len(sets), pair.metric)])
    assert not any(write.notes and write.notes.by_rows for write in writes)
    return result.scores


@pytest.mark.parametrize("family", FAMILIES)
def test_any_set_of_edges_is_cut_as_the_reference_cuts_it(tiny_folder, tiny_model, family):
    slow, engine, draw = slow_cuts(tiny_folder(family)), Engine(tiny_model(family)), random.Random(family)
    graph, pair = checked_graph(engine.lm), LONGER if family in ("gpt2", "llama") else PAIR
    assert sorted(map(graph.named, range(graph.n_edges))) == sorted(slow.edges)
    sets = [draw.sample(slow.edges, n) for n in (1, 12, 200)]
    ours, theirs = (slow.score(slow.ids(prompt), *pair[2:]) for prompt in pair[:2])
    expected = [slow.cut_score(pair, each) for each in sets]
    assert abs(expected[2] - ours) > 1e-3 < abs(expected[2] - theirs)

    found = cut_scores(engine, scored(slow, pair), [*sets, [], slow.edges], keep=False)
    assert found == pytest.approx([*expected, ours, theirs], abs=1e-4)
    others = [set(slow.edges) - set(each) for each in sets]
    found = cut_scores(engine, scored(slow, pair), [*others, slow.edges, []], keep=True)
    assert found == pytest.approx([*expected, ours, theirs], abs=1e-4)


@pytest.mark.parametrize("fast", [True, False])
def test_a_cut_that_begins_late_is_the_same_on_both_paths(tiny_folder, tiny_model, fast):
    slow, engine = slow_cuts(tiny_folder()), Engine(tiny_model(), fast)
    for edges in (
        [("mlp0", "2.2.v"), ("2.3", "mlp3"), ("embed", "3.1.q")],
        [("1.1", "logits")],
        [("mlp0", "3.2.q")],
        [("3.0", "mlp3")],
    ):
        found = cut_scores(engine, scored(slow, LONGER), [edges], keep=False)
        assert found == pytest.approx([slow.cut_score(LONGER, edges)], abs=1e-4)


@pytest.mark.parametrize(("family", "steps"), [("gpt2", 3), ("gpt_neox", 1), ("qwen3", 2), ("granite", 1)])
def test_estimates_are_the_references_derivatives(tiny_folder, tiny_model, family, steps):
    slow, lm = slow_cuts(tiny_folder(family)), tiny_model(family)
    graph, pairs = checked_graph(lm), [LONGER, PAIR] if family == "gpt2" else [PAIR]
    found = summed_estimates(Engine(lm), graph, [scored(slow, pair) for pair in pairs], steps)
    by_pair = [slow.estimates(pair, steps) for pair in pairs]
    expected = torch.tensor([sum(each[graph.named(n)] for each in by_pair) for n in range(graph.n_edges)])
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_estimates_depend_on_neither_the_path_nor_the_batches(tiny_folder, tiny_model, monkeypatch):
    slow, lm = slow_cuts(tiny_folder()), tiny_model()
    pairs = [scored(slow, pair) for pair in (LONGER, PAIR, PAIR)]
    together = summed_estimates(Engine(lm), checked_graph(lm), pairs, 2)
    plain = summed_estimates(Engine(lm, fast=False), checked_graph(lm), pairs, 2)
    torch.testing.assert_close(plain, together, atol=1e-5, rtol=1e-4)
    monkeypatch.setattr(lm, "most_gradient_tokens", 1)
    torch.testing.assert_close(
        summed_estimates(Engine(lm), checked_graph(lm), pairs, 2), together, atol=1e-5, rtol=1e-4
    )


def test_any_head_of_a_group_names_its_shared_key_and_value(tiny_model):
    graph = EdgeGraph(tiny_model())
    assert [graph.named(graph.number("embed", f"1.3.{side}"))[1] for side in "qkv"] == [
        "1.3.q",
        "1.2.k",
        "1.2.v",
    ]


@pytest.mark.parametrize(
    ("family", "cause"),
    [
        ("gemma2", "normalises the sum of its heads"),
        ("qwen3_5_text", "layer 0 has no attention heads"),
        ("olmo2", "no norm before its attention"),
        ("cohere", "no MLP with a norm of its own"),
    ],
)
def test_a_model_with_other_blocks_is_refused_before_its_weights_load(tiny_folder, family, cause):
    with pytest.raises(TwinLensError, match=cause):
        EdgeGraph(LanguageModel.shell(ModelSource(str(tiny_folder(family)))))


def test_a_model_whose_stream_is_no_sum_fails_the_check(tiny_folder):
    lm = LanguageModel.load(ModelSource(str(tiny_folder())), device="cpu")
    with (
        on_output(lm.blocks[1], lambda stream: 1.1 * stream),
        pytest.raises(TwinLensError, match="is not the sum"),
    ):
        checked_graph(lm)


def test_a_projection_whose_columns_lie_in_another_order_fails_the_check(tiny_folder):
    lm = LanguageModel.load(ModelSource(str(tiny_folder("gpt2"))), device="cpu")
    attention = lm.blocks[0].attn
    attention.forward = partial(_shuffled, attention, attention.forward)
    with pytest.raises(TwinLensError, match="changes other heads"):
        checked_graph(lm)


def _shuffled(attention, forward, *args, **kwargs):
    """Runs attention with its heads' columns reversed, after any edit of them."""
    with on_output(attention.c_attn, lambda columns: columns.flip(-1)):
        return forward(*args, **kwargs)
