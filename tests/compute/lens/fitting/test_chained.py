"""The chained lens against its definition, which is worked out here from full Jacobians of the model's own modules."""

import copy
import random
import sys
from contextlib import ExitStack
from unittest.mock import patch

import pytest
import torch
from torch.overrides import TorchFunctionMode

from compute.lens.fitting.autograd import autograd_rows
from compute.lens.fitting.chained import fit as chained_fit
from compute.lens.fitting.chained.fit import fit_chained
from compute.lens.fitting.families import FAMILIES
from compute.lens.fitting.plan import plan_fit
from compute.lens.lens import merge
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource
from compute.model.streamed import StreamedModel
from store.errors import TwinLensError
from tests import tiny
from tests.tiny import D_MODEL

ARCHITECTURES = [kind for kinds in FAMILIES.values() for kind in kinds]
PROMPTS = [tuple(random.Random(n).choices(range(1, 300), k=n)) for n in (9, 6)]


def chained(lm, prompts=PROMPTS, skip=2, target=3, **options):
    dtype = str(lm.dtype).removeprefix("torch.")
    return fit_chained(
        lm, plan_fit(lm.source, prompts, target, skip, dtype=dtype, method="chained"), **options
    )


def assert_close(found, expected, allowed=1e-5):
    assert found.keys() == expected.keys()
    for layer, matrix in expected.items():
        assert (found[layer] - matrix).norm() < allowed * matrix.norm(), layer


class Held(TorchFunctionMode):
    """Makes constants of attention's patterns, of routing weights and gates, and of norms' scales."""

    def __torch_function__(self, function, _, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result.detach() if function.__name__ in ("softmax", "sigmoid", "rsqrt") else result


def sublayers(block):
    """Each as (norm before, module, norm after)."""
    if hasattr(block, "ln_1"):
        return (block.ln_1, block.attn, None), (block.ln_2, block.mlp, None)
    mixer = next(getattr(block, n) for n in ("self_attn", "attention", "linear_attn") if hasattr(block, n))
    if hasattr(block, "pre_feedforward_layernorm"):
        return (
            (block.input_layernorm, mixer, block.post_attention_layernorm),
            (block.pre_feedforward_layernorm, block.mlp, block.post_feedforward_layernorm),
        )
    return (block.input_layernorm, mixer, None), (block.post_attention_layernorm, block.mlp, None)


def mean_jacobian(hf, ids, skip, before, module, after):
    seen = {}
    with (
        before.register_forward_pre_hook(lambda _, args: seen.update(x=args[0])),
        module.register_forward_pre_hook(
            lambda _, args, kwargs: seen.update(kwargs=kwargs), with_kwargs=True
        ),
    ):
        hf(torch.tensor([ids]), use_cache=False)
    kwargs = {name: value for name, value in seen["kwargs"].items() if name != "hidden_states"}

    def added(x):
        normed = before(x)
        with Held(), ExitStack() as stack:
            if hasattr(module, "in_proj_z"):
                code = sys.modules[type(module).__module__]
                rule = code.torch_chunk_gated_delta_rule

                def values_alone(q, k, v, g, beta, **rest):
                    return rule(q.detach(), k.detach(), v, g=g.detach(), beta=beta.detach(), **rest)

                stack.enter_context(patch.object(code, "torch_chunk_gated_delta_rule", values_alone))
                stack.enter_context(module.in_proj_z.register_forward_hook(lambda *call: call[2].detach()))
            result = module(normed, **kwargs)
            result = result[0] if isinstance(result, tuple) else result
            return (result if after is None else after(result))[0, skip:-1].sum(0)

    return torch.autograd.functional.jacobian(added, seen["x"])[:, 0, skip:-1].mean(1)


def by_definition(lm, prompts, skip, target):
    reference = LanguageModel(lm.source, copy.deepcopy(lm.hf))
    reference.hf.set_attn_implementation("eager")
    product, identity, matrices = torch.eye(D_MODEL), torch.eye(D_MODEL), {}
    for layer in range(target, 0, -1):
        mixer, mlp = (
            torch.stack([mean_jacobian(reference.hf, ids, skip, *parts) for ids in prompts]).mean(0)
            for parts in sublayers(reference.blocks[layer])
        )
        side_by_side = getattr(lm.source.config, "use_parallel_residual", False)
        step = identity + mlp + mixer if side_by_side else (identity + mlp) @ (identity + mixer)
        matrices[layer - 1] = product = product @ step
    return matrices


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_family_follows_the_definition(tiny_model, architecture):
    lm = tiny_model(architecture)
    result = chained(lm)
    assert_close(result.lens.stored, by_definition(lm, PROMPTS, 2, 3))
    assert result.method.name == "chained" and 0 < result.method.error < 1e-5 and result.lens.is_chained


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [("gpt_neox", {"use_parallel_residual": False}), ("llama", {"attention_bias": True, "mlp_bias": True})],
)
def test_other_settings_of_a_family_follow_it_too(tmp_path, architecture, settings):
    lm = LanguageModel.load(
        ModelSource(str(tiny.save_model(tmp_path, architecture, **settings))), device="cpu"
    )
    assert_close(chained(lm, PROMPTS[:1], 0, 2).lens.stored, by_definition(lm, PROMPTS[:1], 0, 2))


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama"])
def test_on_a_prompts_first_token_alone_it_is_the_jacobian_lens(tiny_model, architecture):
    # That token attends only to itself, so no pattern can change, and a mean over one token is no approximation.
    lm, ids = tiny_model(architecture), PROMPTS[0][:2]
    exact = autograd_rows(lm, ids, 3, 0, range(D_MODEL), D_MODEL)
    assert_close(chained(lm, [ids], 0).lens.stored, dict(enumerate(exact)))


@pytest.mark.parametrize("architecture", ["qwen3", "qwen3_5_moe_text"])
def test_batching_and_the_order_of_prompts_change_nothing(tiny_model, architecture, monkeypatch):
    lm, draw = tiny_model(architecture), random.Random(0)
    prompts = [tuple(draw.choices(range(1, 300), k=draw.randint(4, 20))) for _ in range(6)]
    together = chained(lm, prompts).lens.stored
    for most_tokens in (1, 30):
        monkeypatch.setattr(lm, "pass_tokens", lambda most_tokens=most_tokens: most_tokens)
        assert_close(chained(lm, draw.sample(prompts, 6)).lens.stored, together)


def test_the_halves_are_the_lenses_of_their_own_prompts(tiny_model):
    lm, prompts = tiny_model(), [*PROMPTS, PROMPTS[0][::-1]]
    result = chained(lm, prompts, halves=True)
    for lens, own in zip((result.lens, *result.halves), (prompts, prompts[:1], prompts[1:]), strict=True):
        assert_close(lens.stored, chained(lm, own).lens.stored)
        assert (lens.n_prompts, lens.provenance["input_ids"]) == (len(own), list(map(list, own)))


def test_what_is_kept_does_not_grow_with_the_prompts(tiny_model, monkeypatch):
    lm, kept, products = tiny_model(), [], chained_fit._products
    monkeypatch.setattr(lm, "pass_tokens", lambda: 18)

    def measured(lm, blocks, groups, progress):
        [(_, sums)] = groups
        kept.append(
            sum(t.untyped_storage().nbytes() for s in sums.values() for t in (*s.slopes, s.length_term))
        )
        return products(lm, blocks, groups, progress)

    monkeypatch.setattr(chained_fit, "_products", measured)
    rows = []
    with lm.tap(0, lambda residual: rows.append(residual.shape[0] * residual.shape[1])):
        chained(lm, PROMPTS), chained(lm, PROMPTS * 10)
    assert kept[0] == kept[1] and max(rows) == 18


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma3_text", "qwen3_5_text"])
def test_bfloat16_gives_nearly_the_same_lens(tiny_model, architecture):
    lm = tiny_model(architecture)
    rounded = LanguageModel.load(lm.source, "bfloat16", "cpu")
    assert_close(chained(rounded).lens.stored, chained(lm).lens.stored, 0.1)


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "gemma2", "qwen3_5_moe_text", "mixtral"])
def test_a_streamed_model_gives_the_same_lens(tiny_model, architecture):
    lm = tiny_model(architecture)
    streamed = StreamedModel(lm.source, device="cpu")
    assert_close(chained(streamed).lens.stored, chained(lm).lens.stored)
    assert all(parameter.is_meta for parameter in streamed.hf.parameters())


@pytest.mark.parametrize("architecture", ["opt", "olmo2", "granite", "gpt_oss"])
def test_another_family_is_refused_before_its_weights_load(tiny_folder, architecture):
    with pytest.raises(TwinLensError, match=f"sublayers of its type, '{architecture}'.*Fit a Jacobian lens"):
        plan_fit(ModelSource(str(tiny_folder(architecture))), PROMPTS, skip_first=2, method="chained")


@pytest.mark.parametrize(
    ("part", "change", "fault"),
    [
        ("mlp.down_proj", lambda x: 1.01 * x, "the mean Jacobian of the MLP of layer 2"),
        ("self_attn.o_proj", torch.tanh, "the mean Jacobian of the attention of layer 2"),
        ("input_layernorm", torch.tanh, "the mean Jacobian of the attention of layer 2"),
    ],
)
def test_a_model_that_is_wired_otherwise_is_refused_with_the_sublayer(tiny_model, part, change, fault):
    lm = LanguageModel(tiny_model().source, copy.deepcopy(tiny_model().hf))
    lm.blocks[2].get_submodule(part).register_forward_hook(lambda *call: change(call[2]))
    with pytest.raises(TwinLensError, match=f"{fault} differs from autograd's by"):
        chained(lm)


def test_a_block_that_is_not_a_plain_sum_is_refused(tiny_model):
    lm = LanguageModel(tiny_model().source, copy.deepcopy(tiny_model().hf))
    lm.blocks[2].register_forward_hook(lambda *call: 0.9 * call[2])
    with pytest.raises(TwinLensError, match="the output of layer 2 differs from the sum"):
        chained(lm)


def test_chained_lenses_cannot_be_merged(tiny_model):
    with pytest.raises(TwinLensError, match=r"product of means.*all the prompts together"):
        merge([chained(tiny_model(), [ids]).lens for ids in PROMPTS])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_gpu_gives_the_cpus_lens(tiny_model, architecture):
    cpu = tiny_model(architecture)
    assert_close(
        chained(LanguageModel.load(cpu.source, device="cuda")).lens.stored, chained(cpu).lens.stored, 1e-3
    )
