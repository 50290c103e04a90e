"""Faster fp32 matrix products on the CPU, through oneDNN, and activations in fewer steps.

With AVX-512, oneDNN can be twice as fast as torch's BLAS. Without it, it gains only on inputs with few rows, and is
up to twice as slow on a transposed weight.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from compute.model.language_model import Forwards, LanguageModel
from compute.model.memory import Scratch

log = logging.getLogger(__name__)

_ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEW_ROWS = 128
_SILU_MLPS = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP", "Qwen3_5MLP")
_HEAD_SLICE = 2048
_CHECKED_TOKENS = 12
_AGREEMENT = 1e-5
"""The faster products are used only if no module's output differs from its own by more than this relative error."""

_trusted: WeakKeyDictionary[LanguageModel, bool] = WeakKeyDictionary()
_modules: WeakKeyDictionary[LanguageModel, list[Any]] = WeakKeyDictionary()


def _is_cpu_fp32(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    is_quicker = _HAS_AVX512 or (x.numel() < _FEW_ROWS * x.shape[-1] and weight.is_contiguous())
    return is_quicker and _is_cpu_fp32(x) and not x.requires_grad


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute x·Wᵀ + b, through oneDNN where that is quicker for fp32 on the CPU, unless `x` needs a gradient."""
    if _ONEDNN and _suits_onednn(x, weight):
        return _ONEDNN(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


def _silu_mlp(mlp: Any, x: Tensor) -> Tensor:
    """Run a SiLU-gated MLP with in-place operations, so that it allocates two hidden-size tensors instead of four."""
    return mlp.down_proj(nn.functional.silu(mlp.gate_proj(x), inplace=True).mul_(mlp.up_proj(x)))


def _in_slices(head: nn.Linear, scratch: Scratch, normed: Tensor) -> Tensor:
    logits = scratch.take("logits", normed, len(normed), len(head.weight))
    if head.bias is None and not _suits_onednn(normed, head.weight):  # only oneDNN cannot write into a buffer
        return torch.mm(normed, head.weight.T, out=logits)
    for start in range(0, len(head.weight), _HEAD_SLICE):
        vocab_slice = slice(start, start + _HEAD_SLICE)
        logits[:, vocab_slice] = linear(
            normed, head.weight[vocab_slice], None if head.bias is None else head.bias[vocab_slice]
        )
    return logits


def quick_linears(lm: LanguageModel) -> AbstractContextManager[None]:
    """Make the model's linear layers use the faster CPU products during a `with` block.

    Nothing changes unless the model is in fp32 on the CPU and the products reproduce its own modules' outputs.
    """
    return lm.patched(_quick_forwards(lm) if _is_trusted(lm) else {})


class ReusingHead:
    """A version of `lm.logits`, for inputs [tokens, d_model], that reuses its buffer: the next
    call overwrites the result.

    On a CPU, mapping fresh memory for so many logits takes as long as computing them.
    """

    def __init__(self, lm: LanguageModel) -> None:
        self._lm = lm
        self._forwards: Forwards = (
            {lm.head: partial(_in_slices, lm.head, Scratch())} if _is_trusted(lm) else {}
        )

    def __call__(self, normed: Tensor) -> Tensor:
        with self._lm.patched(self._forwards):
            return self._lm.logits(normed)

    def of_tokens(self, normed: Tensor, ids: Tensor) -> Tensor:
        """Return the logits of only these token ids: fp32 [tokens, ids]."""
        lm, head = self._lm, self._lm.head
        if type(head) is not nn.Linear or not head.weight.is_floating_point():
            return self(normed).index_select(1, ids)
        ids, normed = ids.to(head.weight.device), normed.to(head.weight.device, torch.float32)
        bias = None if head.bias is None else head.bias[ids].float()
        return lm.scaling(nn.functional.linear(normed, head.weight[ids].float(), bias).to(lm.device))


def _quick_forwards(lm: LanguageModel) -> Forwards:
    forwards: Forwards = {}
    if lm not in _modules:  # listing them takes as long as a small pass
        _modules[lm] = list(lm.hf.modules())
    for module in _modules[lm]:
        if type(module) is nn.Linear and _is_cpu_fp32(module.weight):
            forwards[module] = partial(linear, weight=module.weight, bias=module.bias)
        elif type(module) is Conv1D and _is_cpu_fp32(module.weight):  # GPT-2's, whose weight is [in, out]
            forwards[module] = partial(linear, weight=module.weight.T, bias=module.bias)
        elif type(module).__name__ in _SILU_MLPS and lm.source.config.hidden_act == "silu":
            forwards[module] = partial(_silu_mlp, module)
        elif type(module) is NewGELUActivation:  # GPT-2's, which is written out in eight steps
            forwards[module] = partial(nn.functional.gelu, approximate="tanh")
    return forwards


def _is_trusted(lm: LanguageModel) -> bool:
    if lm not in _trusted:
        _trusted[lm] = _is_cpu_fp32(lm.head.weight) and _agrees(lm)
    return _trusted[lm]


@torch.no_grad()
def _agrees(lm: LanguageModel) -> bool:
    """Whether the faster products reproduce the model's own modules on random inputs. It warns if they do not.

    Each module is checked alone, so that a small error is not lost in the residual stream and no caller's hook runs.
    """
    generator = torch.Generator().manual_seed(0)

    def error(module: nn.Module, quick: Callable[[Tensor], Tensor], *tokens: int) -> Tensor:
        width = next(module.parameters(), lm.head.weight).shape[0 if type(module) is Conv1D else -1]
        x = torch.randn(*tokens, width, generator=generator)
        expected = module.forward(x)
        return (quick(x) - expected).norm() / expected.norm().clamp_min(torch.finfo().tiny)

    with lm.unpatched():
        errors = [error(module, quick, 1, _CHECKED_TOKENS) for module, quick in _quick_forwards(lm).items()]
        errors.append(error(lm.head, partial(_in_slices, lm.head, Scratch()), _CHECKED_TOKENS))
    if (worst := float(torch.stack(errors).max())) <= _AGREEMENT:
        return True
    log.warning(
        "The quick products differ from this model's own (%.1e), so its own are used, which is slower.", worst
    )
    return False
