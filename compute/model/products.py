"""fp32 products through oneDNN. On some CPUs it is a quarter quicker than torch's BLAS, and on a few rows twice."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from compute.model.language_model import Forwards, LanguageModel
from compute.model.memory import Scratch

log = logging.getLogger(__name__)

_ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
_SILU_MLPS = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP", "Qwen3_5MLP")
_HEAD_SLICE = 2048
_CHECKED_TOKENS = 12
_AGREEMENT = 1e-5
"""The relative error in one module's output up to which a quick product is trusted."""

_trusted: WeakKeyDictionary[LanguageModel, bool] = WeakKeyDictionary()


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


def _in_slices(head: nn.Linear, scratch: Scratch, normed: Tensor) -> Tensor:
    logits = scratch.take("logits", normed, len(normed), len(head.weight))
    for start in range(0, len(head.weight), _HEAD_SLICE):
        own = slice(start, start + _HEAD_SLICE)
        logits[:, own] = linear(normed, head.weight[own], None if head.bias is None else head.bias[own])
    return logits


def quick_linears(lm: LanguageModel) -> AbstractContextManager[None]:
    """Within this the model uses the quick products, if they suit it and give what its own modules do."""
    return lm.patched(_quick_forwards(lm) if _is_trusted(lm) else {})


class ReusingHead:
    """`lm.logits` on [tokens, d_model], whose next call overwrites the result.

    On a CPU, fresh memory for so many logits takes as long to map as the product takes to compute.
    """

    def __init__(self, lm: LanguageModel) -> None:
        self._lm = lm
        self._forwards: Forwards = (
            {lm.head: partial(_in_slices, lm.head, Scratch())} if _is_trusted(lm) else {}
        )

    def __call__(self, normed: Tensor) -> Tensor:
        with self._lm.patched(self._forwards):
            return self._lm.logits(normed)


def _quick_forwards(lm: LanguageModel) -> Forwards:
    forwards: Forwards = {}
    for module in lm.hf.modules():
        if type(module) is nn.Linear and _suits(module.weight):
            forwards[module] = partial(linear, weight=module.weight, bias=module.bias)
        elif type(module) is Conv1D and _suits(module.weight):  # GPT-2's, whose weight is [in, out]
            forwards[module] = partial(linear, weight=module.weight.T, bias=module.bias)
        elif type(module).__name__ in _SILU_MLPS and lm.source.config.hidden_act == "silu":
            forwards[module] = partial(_silu_mlp, module)
    return forwards


def _is_trusted(lm: LanguageModel) -> bool:
    if lm not in _trusted:
        _trusted[lm] = _suits(lm.head.weight) and _agrees(lm)
    return _trusted[lm]


@torch.no_grad()
def _agrees(lm: LanguageModel) -> bool:
    """Module by module, so that no small fault is lost in the residual stream and no caller's tap is run."""
    generator = torch.Generator().manual_seed(0)

    def error(module: nn.Module, quick: Callable[[Tensor], Tensor], *tokens: int) -> Tensor:
        width = next(module.parameters()).shape[0 if type(module) is Conv1D else -1]
        x = torch.randn(*tokens, width, generator=generator)
        expected = module.forward(x)
        return (quick(x) - expected).norm() / expected.norm().clamp_min(torch.finfo().tiny)

    with lm.as_made():
        errors = [error(module, quick, 1, _CHECKED_TOKENS) for module, quick in _quick_forwards(lm).items()]
        errors.append(error(lm.head, partial(_in_slices, lm.head, Scratch()), _CHECKED_TOKENS))
    if (worst := float(torch.stack(errors).max())) <= _AGREEMENT:
        return True
    log.warning(
        "The quick products differ from this model's own (%.1e), so its own are used, which is slower.", worst
    )
    return False
