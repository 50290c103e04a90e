"""The fast path knows no architecture by name, so what it cannot serve must be noticed or made exact."""

import numpy as np
import pytest
import torch
import transformers

from compute.model import mixers, packed
from compute.model.engine import Batch, Engine
from compute.model.language_model import LanguageModel
from compute.model.metrics import Metric
from compute.model.self_check import fast_path_holds
from compute.model.source import ModelSource
from tests.tiny import D_MODEL, N_LAYERS, save_model

LONG_WINDOWS = {
    "olmo2": {},
    "olmo3": {"sliding_window": 20},
    "phi3": {"sliding_window": 20},
    "granite": {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.6},
    "qwen3_moe": {"sliding_window": 20, "use_sliding_window": True},
    "gpt_oss": {"sliding_window": 20},
    "llama4_text": {"attention_chunk_size": 20, "attn_temperature_tuning": False},
}
"""Windows that the self-check's few tokens never fill. Llama 4 states its own only in its masks."""


def load(folder, dtype="float32"):
    return LanguageModel.load(ModelSource(str(folder)), dtype, "cpu")


def by_a_hook(folder, ids, layer, position, deltas, target):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    added = torch.zeros(1 + len(deltas), len(ids), D_MODEL)
    added[1:, position] = deltas
    model.model.layers[layer].register_forward_hook(lambda _, __, output: output + added)
    with torch.no_grad():
        logprobs = model(torch.tensor([ids] * len(added))).logits[:, -1].log_softmax(-1)[:, target]
    return (logprobs - logprobs[0]).numpy()


@pytest.mark.parametrize("architecture", LONG_WINDOWS)
def test_effects_past_a_window_equal_those_of_a_hook(tmp_path, architecture):
    folder = save_model(tmp_path, architecture, **LONG_WINDOWS[architecture])
    engine, generator = Engine(load(folder)), torch.Generator().manual_seed(0)
    assert engine.fast
    ids = tuple(torch.randint(1, 300, (50,), generator=generator).tolist())
    deltas = torch.randn(3, D_MODEL, generator=generator)
    sites = [(0, 10), (0, 42), (1, 25), (2, 49)]
    found = engine.score([Batch.at_token(ids, *site, deltas, Metric(((7,),))) for site in sites])
    expected = [by_a_hook(folder, ids, *site, deltas, 7) for site in sites]
    np.testing.assert_allclose([scores.effect for [scores] in found], expected, atol=1e-4, rtol=0)
    assert np.abs(expected).max() > 0.01


@pytest.mark.parametrize(
    ("architecture", "reason"),
    [
        ("recurrent_gemma", "differs from a full pass"),
        ("longrope", "rotary frequencies change"),
        ("llama4_text", "place in the pass"),
    ],
)
def test_what_it_cannot_serve_runs_on_full_passes_with_a_notice(tiny_model, caplog, architecture, reason):
    engine = Engine(tiny_model(architecture))
    assert not engine.fast and "full passes" in caplog.text and reason in caplog.text
    [[scores]] = engine.score([Batch.at_token((5, 6, 7), 1, 1, torch.ones(1, D_MODEL), Metric(((7,),)))])
    assert scores.effect[1] != 0


def test_frequencies_that_change_only_past_the_longest_prompt_keep_the_fast_path(tmp_path):
    """As in Phi-3's 128k models."""
    lengths = {"original_max_position_embeddings": 4096, "max_position_embeddings": 8192}
    assert Engine(load(save_model(tmp_path, "longrope", **lengths))).fast


def test_a_wrong_fast_path_is_noticed(tiny_model, monkeypatch, caplog):
    right = mixers.Packing.with_prefix
    monkeypatch.setattr(mixers.Packing, "with_prefix", lambda *args: [each * 1.1 for each in right(*args)])
    assert not Engine(tiny_model("llama")).fast
    assert "differs" in caplog.text


@pytest.mark.parametrize("block", [0, N_LAYERS - 2])
def test_reading_across_tokens_is_noticed_far_below_rounding(tiny_folder, block):
    lm = load(tiny_folder(), "bfloat16")
    assert Engine(lm).fast

    def faintly_smeared(_, __, output):
        return output + 1e-9 * torch.nn.functional.pad(output, (0, 0, 1, -1))

    lm.blocks[block].mlp.register_forward_hook(faintly_smeared)
    assert not Engine(lm).fast


def test_blocks_that_share_more_than_the_residual_are_noticed(tiny_folder):
    """The last block reads what the one before it left, as blocks that share keys and values do."""
    lm, left = load(tiny_folder()), []
    lm.blocks[-2].mlp.register_forward_hook(lambda _, __, output: left.append(output))
    lm.blocks[-1].self_attn.o_proj.register_forward_hook(lambda _, __, output: output + left.pop())
    assert not Engine(lm).fast


def test_attention_with_an_unknown_term_is_refused(tiny_folder, caplog):
    lm = load(tiny_folder())
    lm.blocks[1].self_attn.register_forward_pre_hook(
        lambda _, args, named: (args, named | {"chosen_keys": torch.arange(100)}), with_kwargs=True
    )
    assert not Engine(lm).fast and "NotImplementedError" in caplog.text


def test_running_out_of_memory_is_not_taken_for_a_model_that_the_fast_path_does_not_suit(
    tiny_model, monkeypatch
):
    def passes(*_):
        raise RuntimeError(failure)

    monkeypatch.setattr(packed, "passes", passes)
    failure = "shapes do not match"
    assert not fast_path_holds(tiny_model())
    failure = "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000000 bytes"
    with pytest.raises(RuntimeError, match="allocate"):
        fast_path_holds(tiny_model())
