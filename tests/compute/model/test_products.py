import pytest
import torch

from compute.model.products import linear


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
