import pytest
import torch

from compute.model.products import ReusingHead, linear, quick_linears


@pytest.mark.parametrize("seed", range(12))
def test_a_product_equals_torchs_own_in_any_layout(seed):
    torch.manual_seed(seed)
    rows, inner, outer = torch.randint(1, 40, [3]).tolist()
    x = torch.randn(3, inner, rows).mT if seed % 2 else torch.randn(rows, 2 * inner)[:, :inner]
    weight = torch.randn(inner, outer).T if seed % 3 else torch.randn(outer, inner)
    bias = torch.randn(outer) if seed % 4 else None
    torch.testing.assert_close(linear(x, weight, bias), torch.nn.functional.linear(x, weight, bias))


def test_gradients_pass_through():
    x, weight = torch.randn(2, 5, requires_grad=True), torch.randn(3, 5)
    linear(x, weight).sum().backward()
    torch.testing.assert_close(x.grad, weight.sum(0).expand(2, 5))


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text", "gemma2", "gpt2"])
def test_quick_products_leave_logits_and_gradients_as_they_are(tiny_model, architecture):
    lm = tiny_model(architecture)
    x = torch.randn(2, 5, lm.d_model, generator=torch.Generator().manual_seed(0)).requires_grad_()

    def both():
        (grad,) = torch.autograd.grad(lm.hf(inputs_embeds=x).logits.square().sum(), x)
        return grad, lm.hf(inputs_embeds=x.detach()).logits

    with quick_linears(lm):
        found = both()
    torch.testing.assert_close(found, both(), atol=1e-4, rtol=1e-4)
    assert not any("forward" in vars(module) for module in lm.hf.modules())


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_a_reusing_head_gives_the_models_logits_for_any_number_of_tokens(
    tiny_model, architecture, monkeypatch
):
    monkeypatch.setattr("compute.model.products._HEAD_SLICE", 37)
    lm = tiny_model(architecture)
    head = ReusingHead(lm)
    for tokens in (3, 200, 1):
        normed = torch.randn(tokens, lm.d_model, generator=torch.Generator().manual_seed(tokens))
        torch.testing.assert_close(head(normed), lm.logits(normed))
