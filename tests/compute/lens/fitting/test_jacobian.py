import copy
import random

import pytest
import torch
import transformers
from torch import nn

from compute.lens.fitting import cost
from compute.lens.fitting.autograd import autograd_rows
from compute.lens.fitting.fast import fast_rows
from compute.lens.fitting.jacobian import choose_method, prompt_jacobian, relative_error
from compute.lens.fitting.result import Method
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource
from tests import tiny
from tests.tiny import D_MODEL

IDS = tuple(random.Random(0).choices(range(1, 300), k=23))
ROWS = range(D_MODEL)
FAST = ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "qwen3_5_text"]


def private_copy(lm):
    return LanguageModel(lm.source, copy.deepcopy(lm.hf))


@pytest.mark.parametrize("architecture", FAST)
def test_the_fast_path_runs_and_equals_autograd(tiny_model, architecture):
    lm = tiny_model(architecture)
    method = choose_method(lm, IDS, 3, 4)
    assert (method.name, method.notice) == ("fast", None)
    assert (
        relative_error(prompt_jacobian(lm, IDS, 3, 4, method), autograd_rows(lm, IDS, 3, 4, ROWS, 32)) < 1e-5
    )


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "opt"])
def test_other_architectures_fall_back_with_a_notice_and_follow_the_definition(tiny_model, architecture):
    lm, ids, skip = tiny_model(architecture), IDS[:6], 2
    method = choose_method(lm, ids, 3, skip)
    assert method.name == "autograd" and "plain autograd" in method.notice

    def top(shift):
        seen = []
        with lm.tap(1, lambda h: h + shift), lm.tap(3, seen.append):
            lm.hf(torch.tensor([ids]))
        return seen[0][0]

    full = torch.autograd.functional.jacobian(top, torch.zeros(len(ids), D_MODEL))  # [q, i, p, j]
    expected = full[skip:-1, :, skip:-1].sum(0).mean(1)
    torch.testing.assert_close(prompt_jacobian(lm, ids, 3, skip, method)[1], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["qwen3", "mistral", "gemma2"])
@pytest.mark.parametrize("tile", [3, 16])
def test_any_length_skip_target_rows_and_chunk_give_the_same_rows(
    tiny_model, architecture, tile, monkeypatch
):
    monkeypatch.setattr("compute.lens.fitting.steps.TILE", tile)
    lm, draw = tiny_model(architecture), random.Random(1)
    for skip, extra in [(0, 2), (5, 2), (0, 9), (3, 10), (9, 14)]:
        ids, target, rows = IDS[: skip + extra], draw.randint(1, 3), draw.sample(ROWS, 9)
        found = fast_rows(lm, ids, target, skip, rows, chunk=draw.randint(1, 9), batch=draw.randint(1, 5))
        assert relative_error(found, autograd_rows(lm, ids, target, skip, rows, draw.randint(2, 12))) < 1e-5


def test_biases_eager_masks_and_unshared_keys_stay_on_the_fast_path(tmp_path):
    folder = tiny.save_model(tmp_path, "llama", attention_bias=True, mlp_bias=True, num_key_value_heads=4)
    lm = LanguageModel.load(ModelSource(str(folder)), device="cpu")
    lm.hf.set_attn_implementation("eager")
    assert choose_method(lm, IDS, 3, 2).error < 1e-5


class Linear(nn.Module):
    """h[t] -> A·h[t] + B·h[t - 1]"""

    def __init__(self):
        super().__init__()
        self.a, self.b = torch.randn(2, D_MODEL, D_MODEL) / D_MODEL**0.5

    def forward(self, h, **_):
        return h @ self.a.T + nn.functional.pad(h, (0, 0, 1, -1)) @ self.b.T


def test_a_linear_model_gives_its_closed_form(tiny_model):
    lm, skip = private_copy(tiny_model()), 4
    torch.manual_seed(0)
    for layer in range(lm.n_layers):
        lm.blocks[layer] = Linear()
    found = prompt_jacobian(lm, IDS, 3, skip, choose_method(lm, IDS, 3, skip))
    # Of n fitted positions, n - k have a fitted position k steps later.
    n, low, top = len(IDS) - skip - 1, lm.blocks[2], lm.blocks[3]
    torch.testing.assert_close(found[2], top.a + top.b * (n - 1) / n)
    two = top.a @ low.a + (top.a @ low.b + top.b @ low.a) * (n - 1) / n + top.b @ low.b * (n - 2) / n
    torch.testing.assert_close(found[1], two)


def test_a_lookalike_with_other_arithmetic_is_caught_by_the_check(tiny_model):
    lm = private_copy(tiny_model())
    lm.blocks[1].mlp.register_forward_hook(lambda module, args, output: output * 1.01)
    method = choose_method(lm, IDS, 3, 4)
    assert method.name == "autograd" and method.error > 1e-4 and "differs from autograd" in method.notice


def test_a_model_left_in_training_mode_gives_one_lens_at_any_batch(tiny_model):
    shared = tiny_model("gpt2")  # it has dropout
    lm = LanguageModel(shared.source, copy.deepcopy(shared.hf).train())
    assert (
        relative_error(autograd_rows(lm, IDS, 3, 4, ROWS, 3), autograd_rows(lm, IDS, 3, 4, ROWS, 32)) < 1e-5
    )


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "qwen3_5_text"])
def test_bfloat16_stays_fast_and_near_float32(tiny_model, architecture):
    exact = tiny_model(architecture)
    lm = LanguageModel.load(exact.source, "bfloat16", "cpu")
    method = choose_method(lm, IDS, 3, 4)
    found = prompt_jacobian(lm, IDS, 3, 4, method)
    assert method.name == "fast" and found.dtype == torch.float32
    assert relative_error(found, prompt_jacobian(exact, IDS, 3, 4, method)) < 0.1


def test_little_memory_means_smaller_chunks_and_the_same_jacobian(tiny_model, monkeypatch):
    lm = tiny_model()
    whole = prompt_jacobian(lm, IDS, 3, 4, Method("fast"))
    monkeypatch.setattr(cost, "CPU_WORKING_BYTES", 200_000)
    held = cost.sizes(lm, lm.device, len(IDS), 3)
    assert held.chunk < D_MODEL / 2 and held.chunk_bytes <= 200_000
    assert relative_error(prompt_jacobian(lm, IDS, 3, 4, Method("fast")), whole) < 1e-5


def test_a_27b_models_recurrent_blocks_get_a_batch_sized_for_one_block(tmp_path, monkeypatch):
    shape = {"hidden_size": 5120, "intermediate_size": 17408, "num_attention_heads": 24, "head_dim": 256}
    layers = {"num_hidden_layers": 64, "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 16}
    config = transformers.AutoConfig.for_model("qwen3_5_text", num_key_value_heads=4, **shape, **layers)
    config.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    monkeypatch.setattr(cost, "free_bytes", lambda _: 80 * 10**9)
    lm = LanguageModel.shell(ModelSource(str(tmp_path)), "bfloat16")
    held = cost.sizes(lm, torch.device("cuda"), 128, 63)
    assert held.batch < 8 and held.block_batch == 128
    assert lm.resident_bytes + held.chunk_bytes < 80 * 10**9


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("architecture", ["qwen3", "qwen3_5_text", "gpt2"])
def test_a_gpu_gives_the_cpus_jacobian(tiny_model, architecture):
    cpu = tiny_model(architecture)
    gpu = LanguageModel.load(cpu.source, device="cuda")
    expected, method = choose_method(cpu, IDS, 3, 4), choose_method(gpu, IDS, 3, 4)
    assert method.name == expected.name
    assert (
        relative_error(prompt_jacobian(gpu, IDS, 3, 4, method), prompt_jacobian(cpu, IDS, 3, 4, method))
        < 1e-3
    )


@pytest.mark.real_model
def test_smollm_takes_the_fast_path_and_equals_autograd(smollm):
    ids = smollm.source.encode("The river rises in the northern hills and reaches", bos=False)
    method = choose_method(smollm, ids, 29, 2)  # a few rows through every block
    assert method.name == "fast" and method.error < 1e-4
    found = prompt_jacobian(smollm, ids, 2, 2, method)  # every row, so the MLP's Jacobian is formed
    assert relative_error(found[:, ::36], autograd_rows(smollm, ids, 2, 2, range(0, 576, 36), 16)) < 1e-4
