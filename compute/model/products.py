"""fp32 products through oneDNN. On some CPUs it is a quarter quicker than torch's BLAS, and on a few rows twice."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from compute.model.language_model import LanguageModel, replaced
from compute.model.memory import Scratch

_ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
_SILU_MLPS = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP", "Qwen3_5MLP")
_HEAD_SLICE = 2048


def _suits(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·Wᵀ + b. The oneDNN call has no gradient, so it is not used where one is wanted."""
    if _ONEDNN and _suits(x) and not x.requires_grad:
        return _ONEDNN(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


def _silu_mlp(mlp: Any, x: Tensor) -> Tensor:
    """A gated MLP with two wide temporaries in place of four."""
    return mlp.down_proj(nn.functional.silu(mlp.gate_proj(x), inplace=True).mul_(mlp.up_proj(x)))


@contextmanager
def quick_linears(lm: LanguageModel) -> Iterator[None]:
    with ExitStack() as stack:
        for module in lm.hf.modules() if _suits(lm.head.weight) else ():
            if type(module) is nn.Linear:
                stack.enter_context(replaced(module, partial(linear, weight=module.weight, bias=module.bias)))
            elif type(module).__name__ in _SILU_MLPS and lm.source.config.hidden_act == "silu":
                stack.enter_context(replaced(module, partial(_silu_mlp, module)))
        yield


class ReusingHead:
    """`lm.logits` on [tokens, d_model], whose next call overwrites the result.

    On a CPU, fresh memory for so many logits takes as long to map as the product takes to compute.
    """

    def __init__(self, lm: LanguageModel) -> None:
        self._lm = lm
        self._scratch = Scratch()

    def __call__(self, normed: Tensor) -> Tensor:
        if not _suits(normed):
            return self._lm.logits(normed)
        with replaced(self._lm.head, self._in_slices):
            return self._lm.logits(normed)

    def _in_slices(self, normed: Tensor) -> Tensor:
        logits, head = self._scratch.take("logits", normed, len(normed), self._lm.vocab_size), self._lm.head
        for start in range(0, self._lm.vocab_size, _HEAD_SLICE):
            own = slice(start, start + _HEAD_SLICE)
            logits[:, own] = linear(normed, head.weight[own], None if head.bias is None else head.bias[own])
        return logits
