"""However rows are packed, tiled, cut or padded, each gives what a pass of it alone gives under the test's own hook."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM

from compute.model import mixers
from compute.model.engine import Batch, Engine
from compute.model.generate import generate_many, sampler
from compute.model.metrics import Metric, kl_divergence
from compute.model.places import Place
from compute.model.texts import read_texts
from compute.model.writes import Edit, Write
from tests.marks import quick_for_llama
from tests.tiny import D_MODEL, FAST, N_LAYERS

KINDS = quick_for_llama(["llama", "gpt2", "gemma2", "gpt_oss", "qwen3_5_text"])


@pytest.fixture
def alone(tiny_folder, architecture):
    """(ids, layer, what is added at each token) -> the log probabilities at every token, and the layer's output."""
    model = AutoModelForCausalLM.from_pretrained(tiny_folder(architecture), attn_implementation="eager")
    blocks = model.transformer.h if architecture == "gpt2" else model.get_decoder().layers

    @torch.no_grad()
    def run(ids, layer=0, added=0):
        seen = []

        def add(_, __, output):
            seen.append(output[0] if isinstance(output, tuple) else output)
            return (seen[0] + added, *output[1:]) if isinstance(output, tuple) else output + added

        with blocks[layer].register_forward_hook(add):
            return model(torch.tensor([ids])).logits[0].log_softmax(-1), seen[0][0]

    return run


def random_ids(rng, n):
    return tuple(rng.integers(1, 300, n).tolist())


def random_edit(rng, length):
    """A write of one of the four kinds, and what each of its rows adds: [rows, tokens, d_model]."""
    layer, kind = int(rng.integers(N_LAYERS)), rng.integers(4)
    first = int(rng.choice([0, length // 2, max(0, length - 3), length - 1]))
    positions = sorted({first, *rng.integers(first, length, 3).tolist()})
    vectors = torch.tensor(rng.standard_normal((4, len(positions), D_MODEL)), dtype=torch.float32)
    if kind == 0:
        write, deltas = Write.adding(layer, positions, vectors), vectors
    elif kind == 1:
        lengths = torch.tensor(rng.choice([0.0, -1.0, 2.0], len(positions)), dtype=torch.float32)
        write, deltas = (
            Write.along(layer, positions, lengths, vectors[:, 0]),
            lengths[:, None] * vectors[:, :1],
        )
    elif kind == 2:
        write = Write.one_token_each(layer, positions, vectors[0])
        deltas = torch.eye(len(positions))[..., None] * vectors[0]
    else:
        write, deltas = Write(Place(layer), tuple(positions), lambda _, rows: vectors[list(rows)]), vectors
    added = torch.zeros(len(deltas), length, D_MODEL)
    added[:, positions] = deltas
    return write, added


@pytest.mark.parametrize("architecture", KINDS)
def test_effects_of_mixed_tasks_do_not_depend_on_how_they_are_batched(
    tiny_model, architecture, alone, monkeypatch
):
    monkeypatch.setattr(mixers, "_QUERIES_AT_ONCE", 24)
    rng, batches, expected = np.random.default_rng(0), [], []
    for ids in [random_ids(rng, n) for n in (1, 5, 9, 30, 41, 70)] * 3:
        (write, added), target = random_edit(rng, len(ids)), random_ids(rng, rng.integers(1, 3))
        batches.append(Batch(ids, (write,), [True] * len(added), Metric.logit_difference(target, (7,))))
        added = torch.nn.functional.pad(added, (0, 0, 0, len(target) - 1, 1, 0))
        logprobs = [alone(ids + target[:-1], write.place.layer, row)[0][len(ids) - 1 :] for row in added]
        scores = np.array([each[range(len(target)), target].sum() - each[0, 7] for each in logprobs])
        expected.append(scores[1:] - scores[0])
    assert np.mean(abs(np.concatenate(expected)) > 1e-3) > 0.5
    engine = Engine(tiny_model(architecture))
    assert engine.fast
    single = [index for index, batch in enumerate(batches) if batch.metric.compares_next_tokens]
    for engine.pass_tokens, chosen in [(4096, range(18)), (100, range(18)), (8, range(18)), (100, single)]:
        engine.between_units()
        for index, found in zip(chosen, engine.effects([batches[i] for i in chosen]), strict=True):
            np.testing.assert_allclose(found.effects, expected[index], atol=1e-4)


def test_long_rows_share_one_unedited_row(tiny_model):
    lm, rows = tiny_model(), []
    engine, ids = Engine(lm), random_ids(np.random.default_rng(0), 60)
    engine.pass_tokens = 64
    batch = Batch.at_token(ids, 1, 0, torch.ones(9, D_MODEL), Metric(((7,),)))
    engine.effects([batch])
    with lm.tap(2, lambda residual: rows.append(residual.shape[1] / len(ids))):
        engine.effects([batch])
    assert rows == [1] * 10


def test_what_the_last_block_writes_before_the_scored_token_has_exactly_no_effect(tiny_model):
    ids = random_ids(np.random.default_rng(0), 40)
    write = Write.one_token_each(Place(N_LAYERS - 1, "attn"), (3, 38, 39), torch.ones(3, D_MODEL))
    [result] = Engine(tiny_model()).effects([Batch(ids, (write,), [True] * 3, Metric(((7,),)))])
    assert result.effects[:2] == [0, 0] and abs(result.effects[2]) > 1e-3


def test_drift_is_measured_on_a_few_sequences_and_changes_no_other_measure(tiny_model):
    rng, engine = np.random.default_rng(0), Engine(tiny_model())
    batches = [
        Batch.at_token(random_ids(rng, n), 1, 1, torch.ones(1, D_MODEL), Metric(((7,),)))
        for n in range(3, 13)
    ]
    sampled, whole = (np.array(engine.score(batches, n))[:, 0] for n in (4, 10))
    measured = ~np.isnan(sampled[:, -2, 0])
    assert np.flatnonzero(measured).tolist() == [0, 3, 6, 9] and abs(whole[:, -2:]).max() < 1e-4
    np.testing.assert_array_equal(sampled[:, :-2], whole[:, :-2])
    np.testing.assert_array_equal(sampled[measured], whole[measured])


@pytest.mark.parametrize("architecture", quick_for_llama([*FAST, "gpt_oss", "opt"]))
def test_prompts_of_any_lengths_are_continued_as_each_would_be_alone(tiny_model, architecture, alone):
    lm, rng = tiny_model(architecture), np.random.default_rng(0)
    prompts = [random_ids(rng, n) for n in (9, 2, 6)] * 2
    vectors = torch.tensor(rng.standard_normal((2, D_MODEL)), dtype=torch.float32)
    writes = [Write.adding(1, range(1, 20), vectors)]
    edits = [Edit(writes, row) for row in (0, 1, 0, 0, 0, 1)]
    for ids, edit, text in zip(prompts, edits, generate_many(lm, prompts, 4, edits, share=True), strict=True):
        added = (torch.arange(len(ids + text)) > 0)[:, None] * vectors[edit.row]
        assert alone(ids + text, 1, added)[0][len(ids) - 1 : -1].argmax(-1).tolist() == list(text)


def test_each_text_of_a_batch_ends_at_the_models_limit(tiny_model):
    lm, rng = tiny_model("gpt2"), np.random.default_rng(0)
    prompts = [random_ids(rng, lm.source.max_tokens - room) for room in (1, 3, 20)]
    texts = generate_many(lm, prompts, 6, [Edit()] * 3, share=True)
    assert list(map(len, texts)) == [2, 4, 6] and texts == generate_many(
        lm, prompts, 6, [Edit()] * 3, share=False
    )


def test_the_sampler_draws_tokens_at_their_probabilities():
    probabilities = torch.tensor([0.0, 0.7, 0.0, 0.2, 0.1, 0.0])
    drawn = sampler(range(4000))(probabilities.log().repeat(4000, 1)).bincount(minlength=6) / 4000
    assert drawn.tolist() == pytest.approx(probabilities.tolist(), abs=0.025) and not drawn[[0, 2, 5]].any()


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("architecture", KINDS)
def test_texts_that_share_their_prompts_are_read_as_each_would_be_alone(
    tiny_model, architecture, alone, fast
):
    rng, engine = np.random.default_rng(0), Engine(tiny_model(architecture), fast)
    engine.pass_tokens = 24
    pairs = [(ids, random_ids(rng, n)) for ids in (random_ids(rng, n) for n in (1, 7, 50)) for n in (1, 6, 3)]
    for (ids, text), read in zip(pairs, read_texts(engine, pairs, 2), strict=True):
        logprobs, residual = alone(ids + text, 2)
        assert read.loss == pytest.approx(
            -logprobs[len(ids) - 1 :][range(len(text)), text].mean().item(), abs=1e-4
        )
        torch.testing.assert_close(read.residual, residual, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [0, 1e-4, 1e-2, 1, 30, 300])
def test_the_kl_divergence_in_fp32_is_that_of_fp64(size):
    generator = torch.Generator().manual_seed(0)
    clean = 8 * torch.randn(5000, generator=generator) - 100
    clean[:3] = -torch.inf
    edited = (clean + size * torch.randn(4, 5000, generator=generator)).requires_grad_()
    before, after = (each.detach().double().log_softmax(-1)[..., 3:] for each in (clean, edited))
    found = kl_divergence(clean, edited)
    np.testing.assert_allclose(found.detach(), (before - after) @ before.exp(), rtol=2e-3, atol=1e-15)
    [gradient] = torch.autograd.grad(found.sum(), edited)
    np.testing.assert_allclose(gradient[:, 3:], after.exp() - before.exp(), atol=3e-5)


class Watching(TorchDispatchMode):
    """Counts torch's operator calls, and notes the size of the largest tensor that one of them makes."""

    calls = largest = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        made = (each for each in tree_leaves(result) if isinstance(each, torch.Tensor))
        self.calls, self.largest = self.calls + 1, max([self.largest, *(each.numel() for each in made)])
        return result


@pytest.mark.parametrize("start", [0, 0.5])
@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_memory_grows_linearly_with_a_prompts_length(tiny_model, architecture, start):
    engine, largest = Engine(tiny_model(architecture)), []
    for n in (1024, 2048):
        ids = random_ids(np.random.default_rng(0), n)
        with Watching() as watched:
            engine.effects([Batch.at_token(ids, 1, int(start * n), torch.ones(1, D_MODEL), Metric(((7,),)))])
        largest.append(watched.largest)
    assert largest[1] <= 2.1 * largest[0]


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_a_pass_makes_as_many_operator_calls_for_many_tasks_as_for_few(tiny_model, architecture, monkeypatch):
    engine, rng, calls, run = Engine(tiny_model(architecture)), np.random.default_rng(0), [], Engine._measured

    def counted(*arguments):
        with Watching() as watched:
            result = run(*arguments)
        calls.append(watched.calls)
        return result

    monkeypatch.setattr(Engine, "_measured", counted)
    monkeypatch.setattr("compute.model.products._ONEDNN", None)  # a CPU chooses its products by their size
    for lengths in ([5, 12], [5, 12, *range(6, 12)] * 2):
        prompts = [random_ids(rng, n) for n in lengths]
        engine.effects(
            [Batch.at_token(ids, 1, 1, torch.ones(5, D_MODEL), Metric((ids[:1],))) for ids in prompts]
        )
    assert calls == [calls[0]] * 2
