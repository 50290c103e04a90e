"""Closed-form backward passes through a transformer block's MLP and attention, for the fast way to compute Jacobians.

Each step updates `carried` in place: the cotangents G[position, out, in] in fp32, for the positions from
`skip` to the last but one. Products run in the model's dtype; the sum over blocks is kept in fp32.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from compute.model.memory import Scratch
from compute.model.products import linear

TILE = 16
"""Attention's backward pass takes this many positions at a time. Skipping the earlier queries halves the work."""

Index = tuple[slice | int | None, ...] | slice | int


class Norm(NamedTuple):
    """A norm y = gain * x * scale, linearised at inputs x [..., width].

    A LayerNorm centres x first. `pull` and `add_pulled` leave that step out, so they are for RMS norms alone.
    """

    gain: Tensor
    """The norm's learned gain, of shape [width]."""
    scale: Tensor
    """This is 1 / sqrt(mean(x²) + eps) for each input, of shape [..., 1, 1]."""
    unit: Tensor
    """This is x * scale / sqrt(width), which is each input at about unit length, of shape [..., 1, width]."""

    @classmethod
    def at(cls, module: Any, x: Tensor) -> "Norm":
        x = x.float().unsqueeze(-2)
        if isinstance(module, nn.LayerNorm):
            x = x - x.mean(-1, keepdim=True)
        scale = cls.scale_of(module, x)
        return cls(cls.gain_of(module), scale, x * scale / x.shape[-1] ** 0.5)

    @staticmethod
    def scale_of(module: Any, x: Tensor) -> Tensor:
        eps = module.variance_epsilon if hasattr(module, "variance_epsilon") else module.eps
        return (x.square().mean(-1, keepdim=True) + eps).rsqrt()

    @staticmethod
    def gain_of(module: Any) -> Tensor:
        """Return a norm's gain in fp32. Some RMS norms store it minus one, but a large constant input shows it."""
        if isinstance(module, nn.LayerNorm):
            return module.weight.float()
        return module.forward(torch.full_like(module.weight, 2.0**20, dtype=torch.float32))

    def pull(self, grad: Tensor, where: Index) -> Tensor:
        """Backpropagate gradients [..., out, width] from the norm's output to its input, at the
        inputs that `where` indexes.
        """
        return self.add_pulled(torch.zeros_like(grad), grad, where)

    def add_pulled(self, total: Tensor, grad: Tensor, where: Index) -> Tensor:
        """Backpropagate gradients through the norm, and add the result to `total` in place,
        with no temporary of that size.
        """
        grad, factor, unit = grad.float(), self.gain * self.scale[where], self.unit[where]
        return total.addcmul_(grad, factor).addcmul_(grad @ (factor * unit).mT, unit, value=-1)


def through_mlp(carried: Tensor, mlp: Any, before: Any, after: Any | None, x: Tensor) -> None:
    """Backpropagate `carried` in place through x + after(mlp(before(x))), a gated MLP between RMS norms.

    x is the residual stream [positions, d_model] before the MLP, and `after` may be None.

    At one token the MLP's Jacobian is W_down · (diag(a)·W_gate + diag(b)·W_up), with a = up·act'(gate) and
    b = act(gate). Forming it costs one large product where pushing d_model cotangents through costs three.
    """
    normed = before(x)
    gate, up = mlp.gate_proj(normed), mlp.up_proj(normed)
    b, slope = torch.func.vjp(mlp.act_fn, gate.float())[:2]
    a, b = slope(up.float())[0].to(x.dtype), b.to(x.dtype)
    first = Norm.at(before, x)
    last = None if after is None else Norm.at(after, mlp.down_proj(b * up))
    inner = torch.empty_like(mlp.gate_proj.weight)
    for t, grad in enumerate(carried):
        torch.mul(mlp.gate_proj.weight, a[t, :, None], out=inner).addcmul_(mlp.up_proj.weight, b[t, :, None])
        outer = grad if last is None else last.pull(grad, t)
        first.add_pulled(grad, _chained(outer.to(x.dtype), mlp.down_proj.weight, inner), t)


def _chained(grad: Tensor, down: Tensor, inner: Tensor) -> Tensor:
    """Multiply grad·down·inner in the cheaper order: down·inner is formed first only if `grad` has enough rows."""
    rows, (d, hidden) = len(grad), down.shape
    if d * (hidden + rows) < 2 * rows * hidden:
        return _product(grad, _product(down, inner))
    return _product(_product(grad, down), inner)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return linear(left, right.T)


def through_attention(
    carried: Tensor,
    attention: Any,
    before: Any,
    x: Tensor,
    inputs: dict[str, Any],
    skip: int,
    scratch: Scratch,
) -> None:
    """Backpropagate `carried` in place through x + attention(before(x)), for Llama-style attention, with or without
    norms on its queries and keys.

    x is [tokens, d_model], the whole prompt, and `inputs` are the block's keyword arguments. With weights P,
    output o and its cotangent dO, a score's cotangent is dS[t, s] = dO[t] · P[t, s] (v[s] - o[t]). All but
    dO is the same for every cotangent, and is computed once. Heads are laid out [key head, position, group].
    """
    normed, norm = before(x), Norm.at(before, x)
    size, group, rows = attention.head_dim, attention.num_key_value_groups, carried.shape[1]
    cos, sin = (part[0, :, None].float() for part in inputs["position_embeddings"])
    q, pull_q = _rotated(_heads(attention.q_proj(normed), group, size), attention, "q_norm", cos, sin)
    k, pull_k = _rotated(_heads(attention.k_proj(normed), 1, size), attention, "k_norm", cos, sin)
    keys, values = k[:, :, 0], _heads(attention.v_proj(normed), 1, size).float()[:, :, 0]
    scores = attention.scaling * (q.flatten(1, 2) @ keys.mT).unflatten(1, (-1, group))
    weights = scores.add_(_score_bias(inputs["attention_mask"], x)[:, None]).softmax(-1)
    outputs = (weights.flatten(1, 2) @ values).view_as(q)
    matrices = [attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight]
    projections, widths = torch.cat(matrices), [len(matrix) for matrix in matrices]
    identity = torch.eye(size, device=x.device)

    def to_scores(t: slice, s: slice) -> Tensor:
        centred = values[:, None, None, s] - outputs[:, t, :, None]
        return centred.mul_(attention.scaling * weights[:, t, :, s, None])

    do = scratch.take("do", x, len(k), len(carried), group, rows, size)
    for part, slot in zip(carried.split(1), do.split(1, dim=1), strict=True):
        slot.copy_(_by_head(_product(part.to(x.dtype), attention.o_proj.weight), group, size))

    for low in range(0, len(carried), TILE):
        high = min(low + TILE, len(carried))
        tile, later, earlier = slice(skip + low, skip + high), slice(skip + low, -1), slice(skip + high)
        joined = scratch.take("joined", x, high - low, rows, sum(widths))
        dq, dk, dv = (
            _by_head(part, n, size) for part, n in zip(joined.split(widths, -1), (group, 1, 1), strict=True)
        )
        to_queries = pull_q(to_scores(tile, earlier).mT @ keys[:, None, None, earlier], tile).to(x.dtype)
        to_keys = pull_k(identity.expand(len(k), high - low, 1, -1, -1), tile).to(x.dtype)
        to_ds, queries, shares = (
            part.to(x.dtype) for part in (to_scores(later, tile), q[:, later], weights[:, later, :, tile])
        )
        # Each sum over queries is one product, so it is rounded once. One key head at a time stays in cache.
        for head, do_h in enumerate(do[:, low:]):
            dq[head] = do_h[: high - low] @ to_queries[head]
            ds = scratch.take("ds", x, *do_h.shape[:2], high - low, rows)
            torch.matmul(to_ds[head], do_h.mT, out=ds)
            rotated = ds.flatten(2).flatten(0, 1).T @ queries[head].flatten(0, 1)
            dk[head] = rotated.view_as(dk[head]) @ to_keys[head]
            dv[head] = _product(shares[head].flatten(0, 1).T, do_h.flatten(2).flatten(0, 1)).view_as(dv[head])
        for t, grad in enumerate(joined, low):
            norm.add_pulled(carried[t], _product(grad, projections), skip + t)


def _heads(projected: Tensor, group: int, size: int) -> Tensor:
    """Reshape projections [tokens, heads * size] to [key heads, tokens, group, size], grouping
    heads that share a key.
    """
    return projected.unflatten(-1, (-1, group, size)).transpose(0, 1).contiguous()


def _by_head(grad: Tensor, group: int, size: int) -> Tensor:
    """View gradients [tile, out, heads * size] as [key heads, tile, group, out, size]."""
    return grad.unflatten(-1, (-1, group, size)).permute(2, 0, 3, 1, 4)


def _rotated(
    heads: Tensor, attention: Any, norm_name: str, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Callable[[Tensor, slice], Tensor]]:
    """Apply any norm and the rotary embedding to queries or keys, and return them with a
    function for the backward pass.

    That function takes gradients in the layout that `_by_head` gives.
    """
    module = getattr(attention, norm_name, None)
    norm = None if module is None else Norm.at(module, heads)

    def pull(grad: Tensor, tile: slice) -> Tensor:
        grad = _rotate(grad, cos[tile, None], -sin[tile, None])
        return grad if norm is None else norm.pull(grad, (slice(None), tile))

    return _rotate((heads if module is None else module(heads)).float(), cos, sin), pull


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1).mul_(sin).addcmul_(x, cos)


def _score_bias(mask: Tensor | None, x: Tensor) -> Tensor:
    """Convert the model's attention mask, with any sliding window, to a bias [tokens, tokens]
    that is added to the scores.
    """
    if mask is None:
        return torch.full((len(x), len(x)), -torch.inf, device=x.device).triu(1)
    return torch.where(mask[0, 0], 0.0, -torch.inf) if mask.dtype == torch.bool else mask[0, 0].float()
