"""How much a fit holds at once, and how long it will take. None of this needs weights."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM

from compute.lens.fast import has_closed_form_mixer, obstacle
from compute.lens.plan import FitPlan
from compute.model.language_model import DTYPES, LanguageModel, resolve_device

CPU_WORKING_BYTES = 2 * 2**30
MAX_BATCH = 8

_GRAPH_WIDTHS = 32
"""About how many vectors of d_model a block keeps for autograd at each token."""

_MATMUL_SHARE = 0.8
"""About how much of a fit's time goes to the products that are counted."""


class Sizes(NamedTuple):
    chunk: int
    """Rows of the Jacobian that the fast path carries at once."""
    batch: int
    """Copies of the prompt in a pass of autograd through the whole model."""
    chunk_bytes: int
    batch_bytes: int


@dataclass(frozen=True)
class Estimate:
    method: str
    """The path that the model's modules allow, `fast` or `autograd`. The fit itself checks the numbers."""
    device: str
    seconds: float
    weight_bytes: int
    working_bytes: int
    """On the device, beside the weights."""
    host_bytes: int
    """The running sum and one prompt's Jacobian. The checkpoint takes half of this on disk."""
    file_bytes: int


def sizes(lm: LanguageModel, device: torch.device, tokens: int, target: int) -> Sizes:
    """The most rows at once that fit in half of what the weights leave of a GPU, or in a CPU's allowance."""
    weights, d = _weight_bytes(lm), lm.d_model
    if device.type == "cuda":
        allowed = (torch.cuda.get_device_properties(device).total_memory - weights) // 2
    else:
        allowed = max(CPU_WORKING_BYTES, weights // 2)
    config = lm.source.config
    heads = getattr(config, "num_attention_heads", 1)
    key_width = (getattr(config, "num_key_value_heads", None) or heads) * (
        getattr(config, "head_dim", None) or d // heads
    )
    # A row's cotangents of the residual, keys and values at each token; its results; a tile's temporaries.
    row = 4 * (tokens * (d + 2 * key_width + 16 * heads) + (target + 64) * d)
    copy = tokens * target * _GRAPH_WIDTHS * d * lm.dtype.itemsize
    chunk = math.ceil(d / math.ceil(d / max(1, allowed // row)))  # equal chunks
    batch = max(1, min(MAX_BATCH, allowed // copy))
    return Sizes(chunk, batch, chunk * row, batch * copy)


def estimate(plan: FitPlan, device: str = "auto", done: int = 0) -> Estimate:
    """The cost of the prompts after the first `done`: counted products over the device's measured rate."""
    where = resolve_device(device)
    with torch.device("meta"):
        empty = AutoModelForCausalLM.from_config(plan.source.full_config, dtype=DTYPES[plan.dtype])
    lm, target = LanguageModel(plan.source, empty), plan.target_layer
    fast = obstacle(lm.blocks) is None
    held = sizes(lm, where, max(map(len, plan.prompts)), target)
    lengths, blocks = [len(ids) for ids in plan.prompts[done:]], list(lm.blocks)[1 : target + 1]
    if fast:
        products = sum(_fast_products(block, lengths, plan.skip_first, held.chunk) for block in blocks)
    else:
        products = sum(lengths) * sum(map(_matrix_entries, blocks))
    seconds = 2 * lm.d_model * products / (_MATMUL_SHARE * _flops_per_second(where, lm.dtype))
    entries = target * lm.d_model**2
    # The check against autograd comes first, on a short prompt, and holds less than either path.
    working = held.chunk_bytes if fast else held.batch_bytes
    method = "fast" if fast else "autograd"
    return Estimate(method, str(where), seconds, _weight_bytes(lm), working, 8 * entries, 2 * entries)


def _fast_products(block: Any, lengths: list[int], skip: int, chunk: int) -> float:
    """Multiplications for each row of the Jacobian in one block, over all prompts."""
    d, hidden = block.mlp.down_proj.weight.shape
    mlp = min(2 * d * hidden, d * d * (hidden / chunk + 1))
    mixer = _matrix_entries(block) - _matrix_entries(block.mlp)
    fitted = sum(lengths) - len(lengths) * (skip + 1)
    return fitted * mlp + (fitted if has_closed_form_mixer(block) else sum(lengths)) * mixer


def _matrix_entries(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if parameter.ndim > 1)


def _weight_bytes(lm: LanguageModel) -> int:
    return sum(parameter.numel() * parameter.element_size() for parameter in lm.hf.parameters())


def _flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    """The best rate of a few square products, which grow until one is long enough to time."""
    best = 0.0
    for size in (128, 256, 512, 1024, 2048, 4096, 8192):
        matrix = torch.ones(size, size, device=device, dtype=dtype)
        for _ in range(2):
            began = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            seconds = time.perf_counter() - began
            best = max(best, 2 * size**3 / seconds)
        if seconds > 0.01:
            break
    return best
