"""Checking the chained lens's mean Jacobians against plain autograd, on the loaded model and the start of one prompt.

Autograd runs through the model's own code, with the same things held. The pass also shows whether each block is its
input plus its two sublayers, as the lens assumes.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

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


class _Seen(NamedTuple):
    """What a sublayer read and added in the model's own pass, and the checked mix of its mean Jacobian's rows."""

    residual: Tensor
    added: Tensor
    rows: Tensor


def check(lm: LanguageModel, blocks: Sequence[Block], ids: Ids, skip: int) -> float:
    """Return the largest relative error of any sublayer or block, or raise an error if it is beyond rounding.

    A random mix of each mean Jacobian's rows is compared, so that no row goes unchecked.
    """
    ids = ids[: skip + CHECKED_POSITIONS + 1]
    mix = lm.send(torch.randn(1, lm.d_model, generator=torch.Generator().manual_seed(0)).sign())
    expected, errors = _by_autograd(lm, blocks, ids, skip, mix)

    def same_input(sublayer: Sublayer, _: Tensor) -> Tensor:
        return expected[sublayer].residual  # Pythia's attention would magnify any rounding in earlier layers

    def compare_rows(sublayer: Sublayer, slopes: list[Tensor], length_term: Tensor) -> None:
        rows = mean_jacobian(sublayer, Sums(slopes, length_term), 1, mix.to(length_term.device))
        errors[f"the mean Jacobian of {sublayer} differs from autograd's"] = _relative(
            rows, expected[sublayer].rows
        )

    def compare_output(sublayer: Sublayer, added: Tensor) -> None:
        errors[f"the output of {sublayer} differs from the model's"] = _relative(
            added, expected[sublayer].added
        )

    with lm.unpatched(), ExitStack() as hooks:
        for sublayer in expected:
            hooks.enter_context(on_input(sublayer.before, partial(same_input, sublayer)))
            hooks.enter_context(
                on_output(sublayer.after or sublayer.module, partial(compare_output, sublayer))
            )
        add_batch(lm, blocks, [ids], skip, compare_rows)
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
) -> tuple[dict[Sublayer, _Seen], dict[str, Tensor]]:
    """Run the model's own code. Return what each sublayer did, and how far each block is from the sum of its parts."""
    seen: dict[Sublayer, _Seen] = {}
    errors: dict[str, Tensor] = {}
    leaves: dict[Sublayer, Tensor] = {}

    def entering(sublayer: Sublayer, residual: Tensor) -> Tensor:
        leaves[sublayer] = residual.detach().requires_grad_()
        return leaves[sublayer]

    def leaving(sublayer: Sublayer, added: Tensor) -> Tensor:
        total = (added[0, skip:-1].float() * mix.to(added.device)).sum()
        (grad,) = torch.autograd.grad(total, leaves[sublayer])
        seen[sublayer] = _Seen(leaves[sublayer].detach(), added.detach(), grad[:, skip:-1].float().mean(1))
        return added.detach()

    def compare(block: Block, output: Tensor) -> None:
        mixer, mlp = seen[block.mixer], seen[block.mlp]
        middle = mixer.residual + mixer.added
        assumed = torch.cat([mixer.residual if block.side_by_side else middle, middle + mlp.added])
        fault = f"the output of layer {block.mlp.layer} differs from the sum of its input and its sublayers"
        errors[fault] = _relative(assumed[:, skip:], torch.cat([mlp.residual, output])[:, skip:])

    with lm.unpatched(), ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(on_output(lm.blocks[block.mlp.layer], partial(compare, block)))
            for sublayer in block.sublayers:
                _hold(hooks, sublayer)
                hooks.enter_context(on_input(sublayer.before, partial(entering, sublayer)))
                hooks.enter_context(on_output(sublayer.after or sublayer.module, partial(leaving, sublayer)))
        run_up_to(lm, lm.send(torch.tensor([ids])), blocks[-1].mlp.layer)
    return seen, errors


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
