import math

import numpy as np
import pytest
import torch

from compute.model.engine import Batch, Engine, js_divergence
from compute.model.metrics import Metric
from store.errors import TwinLensError
from tests.tiny import FAST

PROMPTS = ["The capital of France is, as one says,", "one plus two equals"]
TARGETS = [" the", " Paris and the park", " Paris and", " two times"]


def batches(lm, layers, rows=3, size=0.5):
    """First, middle and last positions, with targets of one and of several tokens."""
    generator = torch.Generator().manual_seed(0)
    targets = tuple(lm.source.encode_target(text) for text in TARGETS)
    assert len(targets[0]) == 1 < len(targets[1])
    prompts = [lm.source.encode(text, False) for text in PROMPTS]
    return [
        Batch.at_token(
            ids, layer, position, size * torch.randn(rows, lm.d_model, generator=generator), Metric(targets)
        )
        for ids in prompts
        for layer in layers
        for position in (0, len(ids) // 2, len(ids) - 1)
    ]


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        for ours, theirs in zip(a, b, strict=True):
            for field in ("logprob", "effect", "first_logprob", "first_effect", "js"):
                np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), atol=1e-4, rtol=0)


def assert_fast_equals_plain(lm, work):
    fast = Engine(lm)
    assert fast.fast
    found = fast.score(work)
    assert_same(found, Engine(lm, fast=False).score(work))
    assert max(abs(s.effect).max() for scores in found for s in scores) > 0.01
    assert np.nanmax([abs(s.drift) for scores in found for s in scores]) < 1e-4


@pytest.mark.parametrize("architecture", [*FAST, "cohere", "gpt_oss", "minicpm3", "opt"])
def test_fast_path_equals_plain_twin(tiny_model, architecture):
    lm = tiny_model(architecture)
    assert_fast_equals_plain(lm, batches(lm, [-1, 0, 1, 3]))


@pytest.mark.real_model
def test_fast_path_equals_plain_twin_on_smollm(smollm):
    work = batches(smollm, [4], rows=1, size=1.0)[3:] + batches(smollm, [27], rows=1, size=4.0)[5:]
    assert_fast_equals_plain(smollm, work)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_equals_cpu(tiny_model):
    lm = tiny_model("qwen3")
    engine = Engine(type(lm).load(lm.source, device="cuda"))
    assert engine.fast
    assert_same(engine.score(batches(lm, [1])), Engine(lm).score(batches(lm, [1])))


def test_edit_at_the_last_block_has_a_closed_form(tiny_model):
    lm = tiny_model("llama")
    ids, delta = lm.source.encode("The cat sat", False), torch.linspace(-1, 1, lm.d_model)
    seen = []
    with lm.tap(3, seen.append):
        lm.hf(input_ids=torch.tensor([ids]))
    before, after = (lm.unembed(seen[0][0, -1] + d).log_softmax(-1) for d in (0, delta))
    [[scores]] = Engine(lm).score([Batch.at_token(ids, 3, len(ids) - 1, delta[None], Metric(((7,),)))])
    assert scores.logprob == pytest.approx([before[7].item(), after[7].item()], abs=1e-5)
    assert scores.effect == pytest.approx([0, (after[7] - before[7]).item()], abs=1e-5)
    assert list(scores.first_rank) == [1 + (x > x[7]).sum() for x in (before, after)]
    assert scores.top1_changed[1] == (before.argmax() != after.argmax())
    assert scores.js[1] == pytest.approx(js_divergence(before.exp(), after.exp()).item(), abs=1e-6)


def test_reference_is_the_models_own_loss(tiny_model):
    lm = tiny_model("gpt2")
    ids, target = lm.source.encode("The cat", False), lm.source.encode_target(" sat on the mat")
    labels = torch.tensor([[-100] * len(ids) + list(target)])
    loss = lm.hf(input_ids=torch.tensor([ids + target]), labels=labels).loss
    [[scores]] = Engine(lm).score([Batch.at_token(ids, 1, 0, torch.zeros(2, lm.d_model), Metric((target,)))])
    assert scores.logprob == pytest.approx([-loss.item()] * 3, abs=1e-5)
    assert not scores.effect.any() and not scores.js.any()


def test_scores_do_not_depend_on_the_size_of_a_pass(tiny_model):
    lm = tiny_model("qwen3_5_text")
    work = batches(lm, [0], rows=5)
    work[0].changes[2] = False
    whole = Engine(lm).score(work)
    small = Engine(lm)
    small.pass_tokens = 20
    cut = small.score(work)
    assert_same(cut, whole)
    assert cut[0][0].effect[3] == 0 != cut[0][0].effect[4]


def test_a_result_that_is_not_finite_stops_the_work(tiny_model):
    lm = tiny_model("llama")
    with pytest.raises(TwinLensError, match="not finite"):
        Engine(lm).score(
            [Batch.at_token((5, 6), 1, 1, torch.full((1, lm.d_model), math.inf), Metric(((7,),)))]
        )


def test_js_divergence_known_values():
    p, q = torch.tensor([1.0, 0.0]), torch.tensor([0.0, 1.0])
    assert js_divergence(p, q).item() == pytest.approx(math.log(2))
    assert js_divergence(p, p) == 0
    assert js_divergence(p, (p + q) / 2).item() == pytest.approx(0.75 * math.log(4 / 3))


def test_a_second_call_runs_no_clean_pass_and_gives_the_same_digits(tiny_model):
    lm, passes = tiny_model(), []
    engine, work = Engine(lm), batches(lm, [1])
    with lm.hf.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1)):
        first, n_first = engine.score(work), len(passes)
        second = engine.score(work)
        assert len(passes) == n_first > 0
        engine.forget()
        engine.score(work)
        assert len(passes) == 2 * n_first
    np.testing.assert_array_equal(second, first)
