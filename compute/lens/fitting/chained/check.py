"""Checking the chained lens's mean Jacobians against plain autograd, on the loaded model and the start of one prompt.

Autograd runs through the model's own code, with the same things held. The pass also shows whether each block is its
input plus its two sublayers, as the lens assumes.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compute.lens.fitting.autograd import CHECKED_POSITIONS, TOLERANCE, run_up_to
from compute.lens.fitting.chained.means import Sums, add_batch, mean_jacobian
from compute.lens.fitting.chained.slopes import held_scale
from compute.lens.fitting.chained.sublayers import Block, Mixer, Sublayer
from compute.model.language_model import LanguageModel
from compute.model.patches import on_input, on_output
from compute.model.source import Ids
from store.errors import TwinLensError

_HELD = ("q_proj", "k_proj", "in_proj_a", "in_proj_b", "in_proj_z", "gate", "shared_expert_gate")
"""The parts of a sublayer that carry no change: queries, keys, a mixer's gates, and a mixture's routing."""


def check(lm: LanguageModel, blocks: Sequence[Block], ids: Ids, skip: int) -> float:
    """Return the largest relative error of any sublayer or block, or raise an error if it is beyond rounding.

    A random mix of each mean Jacobian's rows is compared, so that no row goes unchecked.
    """
    ids = ids[: skip + CHECKED_POSITIONS + 1]
    mix = lm.send(torch.randn(1, lm.d_model, generator=torch.Generator().manual_seed(0)).sign())
    found: dict[Sublayer, Tensor] = {}

    def keep(sublayer: Sublayer, slopes: list[Tensor], length_term: Tensor) -> None:
        found[sublayer] = mean_jacobian(sublayer, Sums(slopes, length_term), 1, mix.to(length_term.device))

    add_batch(lm, blocks, [ids], skip, keep)
    expected, errors = _by_autograd(lm, blocks, ids, skip, mix)
    for sublayer, rows in found.items():
        errors[f"the mean Jacobian of {sublayer} differs from autograd's"] = _relative(
            rows, expected[sublayer]
        )
    sizes = torch.stack([error.to(lm.device) for error in errors.values()]).tolist()
    for fault, error in zip(errors, sizes, strict=True):
        if not error <= TOLERANCE[lm.dtype]:
            raise TwinLensError(
                f"No chained lens can be fitted on {lm.source.name}: {fault} by {error:.1e}, and rounding allows "
                f"{TOLERANCE[lm.dtype]:.0e}. Try the dtype float32, or fit a Jacobian lens, which works on any model."
            )
    return max(sizes)


@torch.enable_grad()
def _by_autograd(
    lm: LanguageModel, blocks: Sequence[Block], ids: Ids, skip: int, mix: Tensor
) -> tuple[dict[Sublayer, Tensor], dict[str, Tensor]]:
    """Compute mix·M for each sublayer's mean Jacobian M, and the errors of how each block is assumed to join them."""
    rows: dict[Sublayer, Tensor] = {}
    errors: dict[str, Tensor] = {}
    seen: dict[Sublayer, list[Tensor]] = defaultdict(list)

    def entering(sublayer: Sublayer, residual: Tensor) -> Tensor:
        seen[sublayer].append(residual.detach().requires_grad_())
        return seen[sublayer][0]

    def leaving(sublayer: Sublayer, added: Tensor) -> Tensor:
        total = (added[0, skip:-1].float() * mix.to(added.device)).sum()
        (grad,) = torch.autograd.grad(total, seen[sublayer][0])
        rows[sublayer] = grad[:, skip:-1].float().mean(1)
        seen[sublayer].append(added.detach())
        return added.detach()

    def compare(block: Block, output: Tensor) -> None:
        (x, mixed), (read_by_mlp, added) = (
            [part.detach() for part in seen.pop(each)] for each in block.sublayers
        )
        assumed = torch.cat([x if block.side_by_side else x + mixed, x + mixed + added])
        fault = f"the output of layer {block.mlp.layer} differs from the sum of its input and its sublayers"
        errors[fault] = _relative(assumed[:, skip:], torch.cat([read_by_mlp, output])[:, skip:])

    with lm.unpatched(), ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(on_output(lm.blocks[block.mlp.layer], partial(compare, block)))
            for sublayer in block.sublayers:
                _hold(hooks, sublayer)
                hooks.enter_context(on_input(sublayer.before, partial(entering, sublayer)))
                hooks.enter_context(on_output(sublayer.after or sublayer.module, partial(leaving, sublayer)))
        run_up_to(lm, lm.send(torch.tensor([ids])), blocks[-1].mlp.layer)
    return rows, errors


def _hold(hooks: ExitStack, sublayer: Sublayer) -> None:
    """Cut autograd's paths through everything that the chained lens holds fixed in a sublayer."""
    held: list[Any] = [part for name, part in sublayer.module.named_children() if name in _HELD]
    for part in held:
        hooks.enter_context(on_input(part, Tensor.detach))
    hooks.enter_context(held_scale(sublayer.after))
    if isinstance(sublayer, Mixer):
        hooks.enter_context(held_scale(sublayer.inner_norm))
        hooks.enter_context(on_output(sublayer.value_projection, partial(_values_alone, sublayer)))


def _values_alone(mixer: Mixer, projected: Tensor) -> Tensor:
    is_value = torch.zeros_like(projected, dtype=torch.bool)
    mixer.values(is_value).fill_(True)
    return torch.where(is_value, projected, projected.detach())


def _relative(found: Tensor, expected: Tensor) -> Tensor:
    return (found.float() - expected.float()).norm() / expected.float().norm().clamp_min(torch.finfo().tiny)
