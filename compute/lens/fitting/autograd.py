"""Computing a prompt's Jacobians with ordinary autograd.

It works on any model, and the fast path is checked against it.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

import torch
from torch import Tensor

from compute.lens.fitting.stopping import stop_if_asked
from compute.model.language_model import LanguageModel
from compute.model.source import Ids

CHECKED_POSITIONS = 12
"""A quicker method is compared with autograd on this many positions of one prompt."""
TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
"""It may differ from autograd by this relative error. In 16 bits, autograd itself rounds at every step."""


class _Reached(Exception):
    """Raised by a hook to end the forward pass once the target block has run."""


@torch.enable_grad()
def autograd_rows(
    lm: LanguageModel, ids: Ids, target: int, skip: int, rows: Sequence[int], batch: int
) -> Tensor:
    """Compute some rows of the target layer's Jacobian J_l for each earlier layer l: fp32
    [target, rows, d_model] on the CPU.

    J_l[i, j] = mean over p in V of the sum over q in V of dh_target[q, i] / dh_l[p, j], where V runs from
    position `skip` to the last but one. The prompt is repeated `batch` times, and each copy takes one row.
    """
    batch = min(batch, len(rows))
    *sources, top = _residuals(lm, torch.tensor([ids] * batch, device=lm.device), target)
    # A model may span several devices, and each residual lies on its own block's.
    row_indices, copies = torch.tensor(rows, device=top.device), torch.arange(batch, device=top.device)
    result = torch.empty(target, len(rows), lm.d_model)
    for start in range(0, len(rows), batch):
        stop_if_asked()
        n = min(batch, len(rows) - start)
        cotangent = torch.zeros_like(top)
        cotangent[copies[:n], skip:-1, row_indices[start : start + n]] = 1
        grads = torch.autograd.grad(top, sources, cotangent, retain_graph=True)
        means = [grad[:n, skip:-1].mean(1, dtype=torch.float32).to(top.device) for grad in grads]
        result[:, start : start + n] = torch.stack(means)
    return result


def _residuals(lm: LanguageModel, ids: Tensor, target: int) -> list[Tensor]:
    """Run the model up to block `target`, and return the outputs of blocks 0 to `target`, all in one autograd graph."""
    seen: list[Tensor] = []

    def keep(layer: int, residual: Tensor) -> Tensor:
        seen.append(residual if layer else residual.detach().requires_grad_())
        return seen[-1]

    with lm.unpatched(), ExitStack() as hooks:
        for layer in range(target + 1):
            hooks.enter_context(lm.tap(layer, partial(keep, layer)))
        run_up_to(lm, ids, target)
    return seen


def run_up_to(lm: LanguageModel, ids: Tensor, target: int) -> None:
    """Run token ids [batch, tokens] through the model for the sake of its hooks, and stop after block `target`."""

    def stop(_: Tensor) -> None:
        raise _Reached

    with lm.tap(target, stop), suppress(_Reached):
        lm.backbone(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
