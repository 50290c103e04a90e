"""Running one sublayer on a batch, and measuring the slopes of its cores.

A slope says how much a coordinate of a core's output, summed over the fitted positions, moves with the same coordinate
of one input at one token. Tokens are numbered through the whole batch.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compute.lens.fitting.chained.sublayers import Core, Mixer, Mlp
from compute.lens.fitting.steps import Norm
from compute.model.patches import on_input, on_output
from compute.model.products import linear


class Slopes(NamedTuple):
    """The slopes of one core at the tokens that it got."""

    core: Core
    tokens: Tensor | slice
    inputs: list[Tensor]
    """The results [tokens, coordinates] of the core's input projections."""
    slopes: list[Tensor]
    """The slopes [tokens, coordinates] for each of those inputs."""


def run_mlp(mlp: Mlp, normed: Tensor) -> tuple[Tensor, list[Slopes]]:
    """Compute an MLP's output from its normed input [batch, tokens, d_model], with the slopes of each core.

    A mixture's routing weights, and the scale of a norm after the MLP, are held: they only multiply the slopes.
    """
    flat = normed.flatten(0, 1)
    output, measured = torch.zeros_like(flat), []
    for core, (tokens, weight) in zip(mlp.cores(), mlp.routes(flat), strict=True):
        inputs = [linear(flat[tokens], *projection) for projection in core.inputs]
        neurons, slopes = _neurons_and_slopes(core, *inputs)
        result = linear(neurons, *core.output)
        output[tokens] += result if weight is None else result * weight
        measured.append(
            Slopes(core, tokens, inputs, slopes if weight is None else [s * weight for s in slopes])
        )
    if mlp.after is not None:
        scale = _scale(mlp.after, output)
        measured = [each._replace(slopes=[s * scale[each.tokens] for s in each.slopes]) for each in measured]
    return output.view_as(normed), measured


@torch.enable_grad()
def _neurons_and_slopes(
    core: Core, first: Tensor, second: Tensor | None = None
) -> tuple[Tensor, list[Tensor]]:
    assert core.activation is not None
    active = core.activation(leaf := first.detach().requires_grad_())
    (slope,) = torch.autograd.grad(active, leaf, torch.ones_like(active) if second is None else second)
    active = active.detach()
    return (active, [slope]) if second is None else (active * second, [slope, active])


def run_mixer(mixer: Mixer, forward: Callable[[], Any], fitted: Tensor) -> tuple[Any, list[Slopes]]:
    """Run a mixer by its own `forward`, and return its result with the slopes of its values.

    `fitted` [batch, tokens] marks the positions whose outputs count. One backward pass through the core gives every
    slope. Heads that share values take one pass each, since their gradients would otherwise be added together.
    """
    seen: list[Tensor] = []

    def begin_graph(projected: Tensor) -> Tensor:
        seen.append(projected.detach().requires_grad_())
        return seen[0]

    def end_graph(heads: Tensor) -> Tensor:
        seen.append(heads)
        return heads.detach()

    with (
        torch.enable_grad(),
        on_output(mixer.value_projection, begin_graph),
        on_input(mixer.output_projection, end_graph),
        held_scale(mixer.inner_norm),
    ):
        result = forward()
    projected, heads = seen
    counted = fitted[..., None].to(heads.device, heads.dtype)
    if mixer.after is not None:
        counted = counted * _scale(mixer.after, result[0])
    by_member = []
    for member in range(mixer.group):
        cotangent = heads.new_zeros(
            *mixer.values(projected).shape[:-1], mixer.group, mixer.values(projected).shape[-1]
        )
        cotangent[..., member, :] = counted[..., None]
        (grad,) = torch.autograd.grad(heads, projected, cotangent.flatten(2), retain_graph=True)
        by_member.append(mixer.values(grad))
    slopes = torch.stack(by_member, dim=-2).flatten(2).flatten(0, 1)
    values = mixer.values_of_heads(projected.detach()).flatten(0, 1)
    return result, [Slopes(mixer.cores()[0], slice(None), [values], [slopes])]


def held_scale(norm: Any | None) -> AbstractContextManager[Any]:
    """Make autograd treat an RMS norm's scale as a constant during a `with` block. No value changes."""

    def hold(_: Any, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
        scale = Norm.scale_of(norm, args[0].float())
        return (output * (scale.detach() / scale)).to(output.dtype)

    return nullcontext() if norm is None else norm.register_forward_hook(hold)


def _scale(norm: Any, x: Tensor) -> Tensor:
    return Norm.scale_of(norm, x.float()).to(x.dtype)
