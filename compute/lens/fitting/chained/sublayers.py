"""The parts of a model's sublayers that the chained lens needs: norms, projections, heads' values and experts.

Weights are looked up when they are used, since a model that is read a layer at a time holds them only for that long.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from compute.lens.fitting.families import check_family
from compute.model.language_model import LanguageModel
from compute.model.places import Place, module_at


class Projection(NamedTuple):
    """A linear map x·weightᵀ + bias."""

    weight: Tensor
    bias: Tensor | None = None

    @classmethod
    def of(cls, module: Any) -> "Projection":
        return cls(module.weight.T if isinstance(module, Conv1D) else module.weight, module.bias)


class Core(NamedTuple):
    """The weights around one core: all heads of an attention, an MLP's neurons, or one expert's.

    Row i of each input projection feeds the coordinate that column i of the output projection reads.
    """

    inputs: tuple[Projection, ...]
    output: Projection
    activation: Callable[[Tensor], Tensor] | None = None
    """The function that neurons apply to their first input. A second input multiplies its result."""


@dataclass(frozen=True, eq=False)
class Sublayer:
    """What one half of a block adds to the residual stream x: after(module(before(x)))."""

    layer: int
    before: Any
    module: Any
    after: Any | None

    def cores(self) -> list[Core]:
        raise NotImplementedError


class Mixer(Sublayer):
    """A block's attention, or the gated delta rule that Qwen3.5 has in its place."""

    def __str__(self) -> str:
        return f"the attention of layer {self.layer}"

    @property
    def value_projection(self) -> Any:
        """The module that computes the values. In some families it computes the queries and keys too."""
        return _child(self.module, "v_proj", "c_attn", "query_key_value", "in_proj_qkv")

    @property
    def output_projection(self) -> Any:
        return _child(self.module, "o_proj", "c_proj", "dense", "out_proj")

    @property
    def inner_norm(self) -> Any | None:
        """The norm that a delta rule applies to each head's output. Attention has none."""
        return _child(self.module, "norm")

    @property
    def group(self) -> int:
        """The number of heads that share one head's values."""
        return getattr(self.module, "num_key_value_groups", 1)

    def values(self, projected: Tensor) -> Tensor:
        """Pick the values [..., value heads, head size] out of the last axis of the value projection's output."""
        module = self.module
        if hasattr(module, "query_key_value"):  # each head's query, key and value lie together
            return projected.unflatten(-1, (-1, 3, module.head_size))[..., 2, :]
        if hasattr(module, "in_proj_qkv"):
            return projected[..., -module.value_dim :].unflatten(-1, (-1, module.head_v_dim))
        if hasattr(module, "c_attn"):
            projected = projected[..., -module.embed_dim :]
        return projected.unflatten(-1, (-1, module.head_dim))

    def values_of_heads(self, projected: Tensor) -> Tensor:
        """Like `values`, but with a copy of shared values for each head: [..., heads * head size]."""
        return self.values(projected).repeat_interleave(self.group, dim=-2).flatten(-2)

    def cores(self) -> list[Core]:
        weight, bias = Projection.of(self.value_projection)
        values = Projection(
            self.values_of_heads(weight.T).T, None if bias is None else self.values_of_heads(bias)
        )
        return [Core((values,), Projection.of(self.output_projection))]


class Mlp(Sublayer):
    """A block's MLP, or its mixture of experts."""

    def __str__(self) -> str:
        return f"the MLP of layer {self.layer}"

    def cores(self) -> list[Core]:
        """List the MLP's one core, or a mixture's experts and then any expert that all tokens share."""
        if not hasattr(self.module, "experts"):
            return [_neurons(self.module)]
        experts = self.module.experts
        routed = [
            Core(tuple(map(Projection, gate_and_up.chunk(2))), Projection(down), experts.act_fn)
            for gate_and_up, down in zip(experts.gate_up_proj, experts.down_proj, strict=True)
        ]
        return routed + ([_neurons(self.module.shared_expert)] if self._has_shared_expert else [])

    def routes(self, normed: Tensor) -> list[tuple[Tensor | slice, Tensor | None]]:
        """For each core, say which of these tokens it gets, and the weights [tokens, 1] of its outputs, if any."""
        if not hasattr(self.module, "experts"):
            return [(slice(None), None)]
        _, weights, chosen = self.module.gate(normed)
        experts, order = chosen.flatten().sort(stable=True)
        n_experts = len(self.module.experts.down_proj)
        counts = (experts == torch.arange(n_experts, device=experts.device)[:, None]).sum(1).tolist()
        tokens, sorted_weights = order // chosen.shape[1], weights.flatten()[order, None].to(normed.dtype)
        routes: list[tuple[Tensor | slice, Tensor | None]] = list(
            zip(tokens.split(counts), sorted_weights.split(counts), strict=True)
        )
        if self._has_shared_expert:
            routes.append((slice(None), self.module.shared_expert_gate(normed).sigmoid()))
        return routes

    @property
    def _has_shared_expert(self) -> bool:
        return hasattr(self.module, "shared_expert")


class Block(NamedTuple):
    """A block's two sublayers."""

    mixer: Mixer
    mlp: Mlp
    side_by_side: bool
    """Whether both read the block's input, as in Pythia. Otherwise the MLP also reads what the mixer has added."""

    @property
    def sublayers(self) -> tuple[Mixer, Mlp]:
        return self.mixer, self.mlp


def blocks_up_to(lm: LanguageModel, target: int) -> list[Block]:
    """Describe the blocks that carry a residual to layer `target`: from block 1 to that one."""
    check_family(lm.source)
    return [_block(lm, layer) for layer in range(1, target + 1)]


def _block(lm: LanguageModel, layer: int) -> Block:
    def at(site: str) -> Any:
        return module_at(lm, Place(layer, site))

    def module_and_norm_after(part: str) -> tuple[Any, Any | None]:
        module, last = at(part), at(f"{part}_added")
        return module, None if last is module else last

    block = lm.blocks[layer]
    return Block(
        Mixer(layer, _child(block, "input_layernorm", "ln_1"), *module_and_norm_after("attn")),
        Mlp(layer, at("mlp_norm_in"), *module_and_norm_after("mlp")),
        getattr(block, "use_parallel_residual", False),
    )


def _neurons(mlp: Any) -> Core:
    gated = hasattr(mlp, "gate_proj")
    inputs = (mlp.gate_proj, mlp.up_proj) if gated else (_child(mlp, "c_fc", "dense_h_to_4h"),)
    output = _child(mlp, "down_proj", "c_proj", "dense_4h_to_h")
    return Core(tuple(map(Projection.of, inputs)), Projection.of(output), _child(mlp, "act_fn", "act"))


def _child(parent: Any, *names: str) -> Any:
    return next((getattr(parent, name) for name in names if hasattr(parent, name)), None)
