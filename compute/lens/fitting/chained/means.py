"""Adding up the slopes of a model's sublayers over prompts, and turning the sums into mean Jacobians.

With r the scale of the norm before a sublayer, x̂ its result before the gain, W an input projection times that gain,
g its slopes and O the output projection, the sublayer's mean Jacobian is

    M = O · Σ over inputs of [ diag(mean r·g) · W  −  mean (r·g ⊙ W·x̂) · x̂ᵀ / d_model ]

The first term lets the input through the norm. The second takes off any change of its length, which the norm undoes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from compute.lens.fitting.autograd import run_up_to
from compute.lens.fitting.chained.slopes import Slopes, run_mixer, run_mlp
from compute.lens.fitting.chained.sublayers import Block, Mixer, Mlp, Sublayer
from compute.lens.fitting.steps import Norm
from compute.model.language_model import LanguageModel
from compute.model.patches import on_input
from compute.model.products import linear
from compute.model.source import Ids


@dataclass
class Sums:
    """One sublayer's sums over prompts, in fp32 on the CPU. Their size does not depend on the number of prompts."""

    slopes: list[Tensor] = field(default_factory=list)
    """For each core, the sum [inputs, coordinates] of each prompt's mean of r·g."""
    length_term: Tensor | None = None
    """The sum [d_model, d_model] of each prompt's second term, times O."""

    def add(self, slopes: Sequence[Tensor], length_term: Tensor) -> None:
        if self.length_term is None:
            self.slopes, self.length_term = [each.cpu() for each in slopes], length_term.cpu()
            return
        for total, each in zip((*self.slopes, self.length_term), (*slopes, length_term), strict=True):
            total += each.cpu()


def batches(prompts: Sequence[Ids], most_tokens: int) -> Iterator[list[Ids]]:
    """Group prompts of similar lengths, so that each group has at most this many tokens once it is padded."""
    waiting = sorted(prompts, key=len, reverse=True)
    while waiting:
        size = max(1, most_tokens // len(waiting[0]))
        yield waiting[:size]
        waiting = waiting[size:]


@torch.no_grad()
def add_batch(
    lm: LanguageModel,
    blocks: Sequence[Block],
    prompts: Sequence[Ids],
    skip: int,
    keep: Callable[[Sublayer, list[Tensor], Tensor], None],
) -> None:
    """Run prompts through the model once, and give `keep` each sublayer's two sums for them, as `Sums.add` takes them.

    The fitted positions of a prompt are those from `skip` to the last but one. Padding follows them, so they cannot
    see it.
    """
    longest = max(map(len, prompts))
    ids = lm.send(torch.tensor([(*each, *each[-1:] * (longest - len(each))) for each in prompts]))
    positions, ends = torch.arange(longest), torch.tensor([len(each) - 1 for each in prompts])[:, None]
    fitted = (positions >= skip) & (positions < ends)
    shares, fitted = lm.send((fitted / (ends - skip)).flatten()), lm.send(fitted)
    residuals: dict[Sublayer, Tensor] = {}

    def measured(sublayer: Sublayer, own_forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if isinstance(sublayer, Mixer):
            result, slopes = run_mixer(sublayer, partial(own_forward, *args, **kwargs), fitted)
        else:
            assert isinstance(sublayer, Mlp)
            result, slopes = run_mlp(sublayer, *args)
        keep(sublayer, *_sums(sublayer, residuals.pop(sublayer).flatten(0, 1), slopes, shares))
        return result

    sublayers = [sublayer for block in blocks for sublayer in block.sublayers]
    with ExitStack() as hooks:
        for sublayer in sublayers:
            hooks.enter_context(on_input(sublayer.before, partial(residuals.__setitem__, sublayer)))
        with lm.patched({each.module: partial(measured, each, each.module.forward) for each in sublayers}):
            run_up_to(lm, ids, blocks[-1].mlp.layer)


def _sums(
    sublayer: Sublayer, residual: Tensor, measured: Sequence[Slopes], shares: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Sum one batch's two terms over its tokens, each with its share of its prompt's mean."""
    norm = Norm.at(sublayer.before, residual)
    weights = shares.to(residual.device) * norm.scale.flatten()
    bias = sublayer.before.forward(residual.new_zeros(1, residual.shape[-1]))
    slope_sums, responses = [], torch.zeros_like(residual, dtype=torch.float32)
    for core, tokens, inputs, slopes in measured:
        slope_sums.append(torch.stack([weights[tokens] @ slope.float() for slope in slopes]))
        moved = torch.zeros_like(slopes[0])
        for projection, projected, slope in zip(core.inputs, inputs, slopes, strict=True):
            moved.addcmul_(slope, projected - linear(bias, *projection))
        responses[tokens] += linear(moved, core.output.weight)
    responses *= weights[:, None] / residual.shape[-1] ** 0.5
    return slope_sums, linear(responses.T, norm.unit[:, 0].T)


@torch.no_grad()
def mean_jacobian(sublayer: Sublayer, sums: Sums, n_prompts: int, rows: Tensor | None = None) -> Tensor:
    """Form a sublayer's mean Jacobian M [out, in] in fp32, on the device of its weights, which must be in memory.

    With `rows` [n, d_model], form only rows·M, which costs far less.
    """
    assert sums.length_term is not None
    device = sublayer.before.weight.device
    gain_after = 1 if sublayer.after is None else Norm.gain_of(sublayer.after)[:, None]

    def from_the_left(matrix: Tensor) -> Tensor:
        return gain_after * matrix.float() if rows is None else rows @ (gain_after * matrix.float())

    total = -from_the_left(sums.length_term.to(device))
    for core, slopes in zip(sublayer.cores(), sums.slopes, strict=True):
        inner = torch.zeros_like(core.inputs[0].weight, dtype=torch.float32)
        for projection, slope in zip(core.inputs, slopes.to(device), strict=True):
            inner.addcmul_(projection.weight, slope[:, None])
        total += linear(from_the_left(core.output.weight), inner.T) * Norm.gain_of(sublayer.before)
    if isinstance(sublayer.before, nn.LayerNorm):
        total -= total.mean(1, keepdim=True)
    return total / n_prompts
