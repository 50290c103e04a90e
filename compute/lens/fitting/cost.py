"""Choosing batch sizes for fitting a lens, and estimating the fit's time and memory, without
loading the model's weights.
"""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from compute.lens.fitting.chained.sublayers import blocks_up_to
from compute.lens.fitting.fast import has_closed_form_mixer, obstacle
from compute.lens.fitting.plan import FitPlan
from compute.lens.fitting.steps import TILE
from compute.model.language_model import LanguageModel, most_pass_tokens, resolve_device
from compute.model.memory import GRAPH_WIDTHS, free_bytes
from compute.model.products import linear
from compute.model.streamed import StreamedModel, why_not_streamed
from store.lens_methods import CHAINED

CPU_WORKING_BYTES = 2 * 2**30
MAX_BATCH = 8

_MATMUL_SHARE = 0.6
"""A fit reaches about this share of the device's peak rate of matrix products, counting those in `flops`."""


class Sizes(NamedTuple):
    """The batch sizes for computing Jacobians by the fast path and by autograd, with the memory that each needs."""

    chunk: int
    """The fast path computes this many rows of the Jacobian at once."""
    block_batch: int
    """It runs this many copies of the prompt through one block whose mixer has no closed form."""
    batch: int
    """Autograd runs this many copies of the prompt through the whole model, each for one row of the Jacobian."""
    chunk_bytes: int
    batch_bytes: int


@dataclass(frozen=True)
class Estimate:
    """The estimated time, memory and disk space for fitting a lens."""

    method: str
    """The way of computing Jacobians that the model's architecture allows: `fast`, `autograd` or `chained`.

    The fit may still fall back to autograd, if the fast path fails its numerical check.
    """
    device: str
    seconds: float
    weight_bytes: int
    working_bytes: int
    """The memory that the fit needs on the device, in addition to the model's weights."""
    host_bytes: int
    """The CPU memory for the running sums. The checkpoint of a Jacobian lens takes half as much on disk."""
    file_bytes: int


def sizes(lm: LanguageModel, device: torch.device, tokens: int, target: int) -> Sizes:
    """Choose the largest batch sizes that fit in half of the memory that the weights leave free.

    A CPU has a lower cap.
    """
    weights, d = lm.resident_bytes, lm.d_model
    still_to_load = weights if any(weight.is_meta for weight in lm.blocks.parameters()) else 0
    allowed = (free_bytes(device) - still_to_load) // 2
    if device.type == "cpu":
        allowed = min(allowed, max(CPU_WORKING_BYTES, weights // 2))
    attention_width = max(
        map(_attention_width, getattr(lm.source.config, "per_layer_config", [lm.source.config]))
    )
    # A row's cotangents of the residual, and of attention's output and scores; its results; a tile's temporaries.
    row_bytes = tokens * (4 * d + lm.dtype.itemsize * attention_width) + 4 * (target + 5 * TILE) * d
    block_bytes = tokens * GRAPH_WIDTHS * d * lm.dtype.itemsize
    chunk = math.ceil(d / math.ceil(d / max(1, allowed // row_bytes)))  # equal chunks
    most_copies = max(MAX_BATCH, most_pass_tokens(device) // tokens)
    block_batch = max(1, min(most_copies, chunk, allowed // 2 // block_bytes))
    batch = max(1, min(MAX_BATCH, allowed // (target * block_bytes)))
    graph_bytes = 0 if all(map(has_closed_form_mixer, lm.blocks)) else block_batch * block_bytes
    return Sizes(chunk, block_batch, batch, chunk * row_bytes + graph_bytes, batch * target * block_bytes)


def _attention_width(config: Any) -> int:
    """Count the numbers for each token in one block's attention output and in one tile of its attention scores."""
    heads = getattr(config, "num_attention_heads", 1)
    return heads * ((getattr(config, "head_dim", None) or config.hidden_size // heads) + TILE)


def must_stream(plan: FitPlan, device: str = "auto") -> bool:
    """Whether the model is too large for the device, so that a fit should read it from disk one block at a time.

    A model that cannot be read in that way is loaded whole, if that is possible at all.
    """
    shell = LanguageModel.shell(plan.source, plan.dtype)
    if shell.fits_on(resolve_device(device)) or (plan.method != CHAINED and obstacle(shell.blocks)):
        return False
    return not (why_not_streamed(plan.source) and can_load_whole(plan, device))


def can_load_whole(plan: FitPlan, device: str = "auto") -> bool:
    """Whether the model's weights fit in the device's free memory, however little room they leave for the fit."""
    return LanguageModel.shell(plan.source, plan.dtype).fits_on(resolve_device(device), share=1)


def estimate(plan: FitPlan, device: str = "auto", done: int = 0) -> Estimate:
    """Estimate the time and memory to fit on the prompts after the first `done`.

    The time is the count of floating-point operations divided by the device's measured rate.
    """
    where = resolve_device(device)
    streams = must_stream(plan, device)
    lm = (
        StreamedModel(plan.source, plan.dtype, device)
        if streams
        else LanguageModel.shell(plan.source, plan.dtype)
    )
    if plan.method == CHAINED:
        return _chained_estimate(lm, plan, where)
    target = plan.target_layer
    fast = obstacle(lm.blocks) is None
    batch_sizes = sizes(lm, where, max(map(len, plan.prompts)), target)
    work = flops(lm, [len(ids) for ids in plan.prompts[done:]], target, plan.skip_first, batch_sizes.chunk)
    seconds = work / (_MATMUL_SHARE * flops_per_second(where, lm.dtype))
    entries = target * lm.d_model**2
    # The check against autograd comes first, on a short prompt, and holds less than either path.
    working = batch_sizes.chunk_bytes if fast else batch_sizes.batch_bytes
    method = "fast" if fast else "autograd"
    return Estimate(method, str(where), seconds, lm.resident_bytes, working, 8 * entries, 2 * entries)


def _chained_estimate(lm: LanguageModel, plan: FitPlan, device: torch.device) -> Estimate:
    """Estimate a chained fit from its products: a forward pass, one more product with each output projection, and two
    for each sublayer's mean Jacobian.
    """
    d, tokens, work = lm.d_model, sum(map(len, plan.prompts)), 0.0
    for sublayer in (each for block in blocks_up_to(lm, plan.target_layer) for each in block.sublayers):
        cores = sublayer.cores()
        outputs = sum(core.output.weight.numel() for core in cores)
        used = min(1, getattr(lm.source.config, "num_experts_per_tok", 1) / len(cores))
        work += 2 * tokens * (used * (_matrix_entries(sublayer.module) + outputs) + d * d)
        work += 2 * d * (outputs + d * d)
    seconds = work / (_MATMUL_SHARE * flops_per_second(device, lm.dtype))
    in_a_batch = min(tokens, most_pass_tokens(device))
    working = 4 * (in_a_batch * 2 * GRAPH_WIDTHS * d + 2 * max(map(_matrix_entries, lm.blocks)))
    entries = plan.target_layer * d * d
    return Estimate(CHAINED, str(device), seconds, lm.resident_bytes, working, 8 * entries, 2 * entries)


def flops(lm: LanguageModel, lengths: list[int], target: int, skip: int, chunk: int) -> float:
    """Count the floating-point operations in the products with weight matrices, for a fit on
    prompts of these lengths.
    """
    blocks = list(lm.blocks)[1 : target + 1]
    if obstacle(lm.blocks) is None:
        return 2 * lm.d_model * sum(_fast_products(block, lengths, skip, chunk) for block in blocks)
    return 2 * lm.d_model * sum(lengths) * sum(map(_matrix_entries, blocks))


def _fast_products(block: Any, lengths: list[int], skip: int, chunk: int) -> float:
    """Count the multiplications that the fast path makes in one block for one row of the Jacobian, over all prompts."""
    d, hidden = block.mlp.down_proj.weight.shape
    mlp = min(2 * d * hidden, d * d * (hidden / chunk + 1))
    mixer = _matrix_entries(block) - _matrix_entries(block.mlp)
    fitted = sum(lengths) - len(lengths) * (skip + 1)
    return fitted * mlp + (fitted if has_closed_form_mixer(block) else sum(lengths)) * mixer


def _matrix_entries(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if parameter.ndim > 1)


def flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    """Measure a device's peak FLOP/s by timing square matrix products, of growing size until one takes long enough."""
    best = 0.0
    for size in (128, 256, 512, 1024, 2048, 4096, 8192):
        matrix = torch.ones(size, size, device=device, dtype=dtype)
        for _ in range(2):
            began = time.perf_counter()
            linear(matrix, matrix)[0, 0].item()
            seconds = time.perf_counter() - began
            best = max(best, 2 * size**3 / seconds)
        if seconds > 0.01:
            break
    return best
