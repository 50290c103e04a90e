"""fp32 products through oneDNN. On some CPUs it is a quarter quicker than torch's BLAS, and on a few rows twice."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from compute.model.language_model import LanguageModel, replaced

_ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·Wᵀ + b. The oneDNN call has no gradient, so it is not used where one is wanted."""
    if _ONEDNN and x.is_cpu and x.dtype == torch.float32 and not x.requires_grad:
        return _ONEDNN(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


@contextmanager
def quick_linears(lm: LanguageModel) -> Iterator[None]:
    with ExitStack() as stack:
        for module in lm.hf.modules() if lm.device.type == "cpu" else ():
            if type(module) is nn.Linear:
                stack.enter_context(replaced(module, partial(linear, weight=module.weight, bias=module.bias)))
        yield
