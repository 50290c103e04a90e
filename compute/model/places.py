"""The places in a model where an activation can be read or edited: the residual stream, attention, heads, MLPs
and their neurons.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from compute.model.language_model import LanguageModel
from compute.model.patches import Visit, on_input, on_output
from store.errors import TwinLensError

SITES = {
    "attn_norm_in": "the input of the norm before attention",
    "qkv": "the result of attention's joint projection to queries, keys and values",
    "q": "the result of attention's projection to queries",
    "k": "the result of attention's projection to keys",
    "v": "the result of attention's projection to values",
    "head": "the input of attention's output projection",
    "attn": "the attention module's output",
    "attn_added": "what attention adds to the residual",
    "mlp_norm_in": "the input of the norm before the MLP",
    "mlp_normalised": "the result of the norm before the MLP, without its gain",
    "mlp_in": "the MLP module's input",
    "neuron": "the input of the MLP's output projection",
    "neuron_out": "the result of the MLP's output projection",
    "mlp": "the MLP module's output",
    "mlp_added": "what the MLP adds to the residual",
    "resid": "the layer's output",
}
"""The sites within a transformer block, in the order in which it computes them, each with its description.

What attention or the MLP "adds" is its output after any norm that follows it, as in Gemma. The site
`mlp_normalised` is only read, never edited. A model has either `qkv`, or `q`, `k` and `v`.
"""

_ATTENTION = ("self_attn", "attn", "attention")
_PARTS = {"attn": (*_ATTENTION, "linear_attn"), "mlp": ("mlp", "feed_forward", "block_sparse_moe")}
_PROJECTIONS = ("o_proj", "c_proj", "dense", "out_proj")
_MLP_PROJECTIONS = ("down_proj", "c_proj", "dense_4h_to_h", "fc2", "fc_out")
_INPUT_PROJECTIONS = {
    "qkv": ("c_attn", "query_key_value", "qkv_proj"),
    "q": ("q_proj",),
    "k": ("k_proj",),
    "v": ("v_proj",),
}
_BEFORE_ATTENTION = ("input_layernorm", "ln_1")
_BEFORE_MLP = ("pre_feedforward_layernorm", "ln_2", "ffn_norm")
_PART_DESCRIPTIONS = {"head": "attention heads", "attn": "attention module", "mlp": "MLP module"}
_INPUT_SITES = ("attn_norm_in", "head", "mlp_norm_in", "mlp_in", "neuron")
_AFTER_PROJECTION = {"head": "attn", "neuron": "neuron_out"}
"""For each site that is the input of an output projection, the site that holds the projection's result."""
_MLP_NORM_SITES = ("mlp_norm_in", "mlp_normalised")


class Place(NamedTuple):
    """A place in a model where an activation is read or edited: a layer, and one of the `SITES` within its block."""

    layer: int
    site: str = "resid"

    @property
    def order(self) -> tuple[int, int]:
        """A key that sorts places in the order in which the forward pass reaches them."""
        return self.layer, list(SITES).index(self.site)

    @property
    def resume_layer(self) -> int:
        """The last layer whose residual stream a forward pass can resume from, if it is to make
        an edit at this place.
        """
        return self.layer - (self.site != "resid")


def as_place(where: int | Place) -> Place:
    """Convert a layer's number to the place of that layer's residual stream. A `Place` is returned as it is."""
    return where if isinstance(where, Place) else Place(where)


def tap(lm: LanguageModel, place: Place, visit: Visit) -> AbstractContextManager[Any]:
    """Hook the activation [batch, tokens, width] at a place during a `with` block. `visit` may return a replacement."""
    if place.site == "resid":
        return lm.tap(place.layer, visit)
    module = module_at(lm, place)
    if place.site == "mlp_normalised":
        return on_input(module, partial(_before_gain, module, visit))
    hook = on_input if place.site in _INPUT_SITES else on_output
    if _part(place) == "neuron":
        return _by_sequence(lm.blocks[place.layer], partial(hook, module), visit)
    return hook(module, visit)


@contextmanager
def _by_sequence(
    block: nn.Module, hook: Callable[[Visit], AbstractContextManager[Any]], visit: Visit
) -> Iterator[None]:
    """Hook an activation as [batch, tokens, width], even if its block joins the first two axes, as OPT's does."""
    batch_shapes: list[torch.Size] = []

    def visit_unflattened(value: Tensor) -> Tensor | None:
        new = visit(value.reshape(*batch_shapes[-1], -1) if value.ndim == 2 else value)
        return None if new is None else new.reshape(value.shape)

    with on_input(block, lambda residual: batch_shapes.append(residual.shape[:2])), hook(visit_unflattened):
        yield


def _before_gain(norm: Any, visit: Visit, value: Tensor) -> None:
    """Call `visit` with a norm's normalised input, before the norm's gain is applied.

    No module outputs this value, and a gain of zero cannot be divided out, so it is computed from the norm's input.
    """
    x = value.float()
    if "rms" not in type(norm).__name__.lower():
        x = x - x.mean(-1, keepdim=True)
    epsilon = getattr(norm, "variance_epsilon", None) or norm.eps
    if visit(x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()) is not None:
        raise ValueError("mlp_normalised cannot be written")


def module_at(lm: LanguageModel, place: Place) -> nn.Module:
    """Return the module whose input or output is the activation at a place. It is an error if the layer has none."""
    if (module := _find(lm, place)) is None:
        if _part(place) == "neuron":
            raise TwinLensError(
                f"Layer {place.layer} of {lm.source.name} has no MLP with a single output projection, so it has no "
                "neurons that can be edited. A mixture of experts has one for each expert. Choose another layer, or "
                "edit a direction."
            )
        lacked = "norm before its MLP" if place.site in _MLP_NORM_SITES else _PART_DESCRIPTIONS[_part(place)]
        raise TwinLensError(
            f"Layer {place.layer} of {lm.source.name} has no {lacked} that can be edited. "
            "Choose another layer, or edit the residual."
        )
    return module


def has(lm: LanguageModel, place: Place) -> bool:
    """Whether the model has this place. A recurrent layer, for example, has no attention heads."""
    return place.site == "resid" or _find(lm, place) is not None


def width_at(lm: LanguageModel, place: Place) -> int:
    """Return the size of the activation at a place: d_model, or else the size of all heads or of all neurons."""
    if place.site not in _AFTER_PROJECTION:
        return lm.d_model
    projection: Any = module_at(lm, place)
    return getattr(projection, "in_features", None) or projection.nx  # GPT-2's is a Conv1D


def all_heads(lm: LanguageModel) -> list[tuple[int, int]]:
    """List the model's attention heads as (layer, head) pairs. Recurrent layers have none."""
    blocks = [layer for layer in range(lm.n_layers) if _find(lm, Place(layer, "head"))]
    return [(layer, head) for layer in blocks for head in range(lm.source.config.num_attention_heads)]


@torch.no_grad()
def residual_directions(lm: LanguageModel, place: Place, directions: Tensor) -> Tensor:
    """Map directions [n, width] at a place to the residual-stream directions that they write to: fp32 [n, d_model].

    They go through attention's output projection and any norm after attention or the MLP, with biases removed. Only
    the directions of the results are meaningful, not their lengths.
    """
    if place.site not in _PART_DESCRIPTIONS:
        return directions
    modules = [module_at(lm, place)] if place.site == "head" else []
    if norm := _norm_after(lm.blocks[place.layer], "mlp" if place.site == "mlp" else "attn"):
        modules.append(norm)
    rows = directions
    for module in modules:
        rows = rows.to(next(module.parameters()).device, lm.dtype)
        rows = (module(rows) - module(-rows)) / 2
    return rows.to(directions.device, torch.float32)


def before_residual(place: Place) -> Place:
    """Return the place whose unedited activation `added_to_residual` needs, for an edit at the given place."""
    return Place(place.layer, _AFTER_PROJECTION.get(place.site, place.site))


@torch.no_grad()
def projected(lm: LanguageModel, place: Place, value: Tensor) -> Tensor:
    """Apply the output projection, without its bias, to heads' or neurons' values [..., width]: fp32 [..., d_model]."""
    projection = module_at(lm, place)
    rows = value.to(next(projection.parameters()).device, lm.dtype)
    return ((projection(rows).float() - projection(-rows).float()) / 2).to(value.device)


@torch.no_grad()
def added_to_residual(lm: LanguageModel, place: Place, delta: Tensor, clean: Tensor) -> Tensor:
    """Compute the direct change in a layer's residual stream that adding `delta` [tokens, width] at a place causes.

    The block's other parts are held fixed. `clean` is the unedited activation at `before_residual(place)`, which is
    needed where a norm follows attention or the MLP.
    """
    if place.site == "resid":
        return delta
    if place.site in _AFTER_PROJECTION:
        delta = projected(lm, place, delta)
    block = lm.blocks[place.layer]
    part = {"head": "attn", "attn": "attn", "neuron": "mlp", "mlp": "mlp"}.get(place.site)
    if part and (norm := _norm_after(block, part)):
        edited, unedited = (norm(each.to(lm.dtype)).float() for each in (clean + delta, clean))
        delta = edited - unedited
    return delta * residual_factor(lm, place.layer)


def residual_factor(lm: LanguageModel, layer: int) -> float:
    """Return the factor by which a layer multiplies what its attention and its MLP add, as Granite and MiniCPM3 do."""
    block = lm.blocks[layer]
    return getattr(block, "residual_multiplier", 1.0) * getattr(block, "residual_scale", 1.0)


def norm_after(lm: LanguageModel, layer: int, part: str) -> nn.Module | None:
    """Return the norm that a layer applies to the output of its `attn` or its `mlp`, or None if it has none."""
    return _norm_after(lm.blocks[layer], part)


def weight_at(lm: LanguageModel, place: Place) -> Tensor:
    """Return a view [in, out] of the weight of the projection whose input or result is the activation at a place."""
    projection: Any = module_at(lm, place)
    return projection.weight.T if isinstance(projection, nn.Linear) else projection.weight  # GPT-2's Conv1D


def _part(place: Place) -> str:
    return place.site.partition("_")[0]


def _find(lm: LanguageModel, place: Place) -> nn.Module | None:
    block = lm.blocks[place.layer] if place.layer >= 0 else None
    if place.site == "head":
        return _child(_child(block, _ATTENTION), _PROJECTIONS)
    if place.site in _INPUT_PROJECTIONS:
        return _child(_child(block, _ATTENTION), _INPUT_PROJECTIONS[place.site])
    if place.site == "attn_norm_in":
        return _child(block, _BEFORE_ATTENTION)
    if _part(place) == "neuron":  # OPT's block holds the MLP's projections itself
        return _child(_child(block, (*_PARTS["mlp"], "mlp_block")) or block, _MLP_PROJECTIONS)
    if (part := _child(block, _PARTS[_part(place)])) is None:
        return None
    if place.site in _MLP_NORM_SITES:
        shared_name = _child(block, ("post_attention_layernorm",))
        return _child(block, _BEFORE_MLP) or (
            None if shared_name is _norm_after(block, "attn") else shared_name
        )
    return (_norm_after(block, _part(place)) or part) if place.site.endswith("_added") else part


def _norm_after(block: nn.Module | None, part: str) -> nn.Module | None:
    """Return the norm that a block applies to the output of its attention or its MLP, or None if it has none.

    In Gemma and OLMo 2, `post_attention_layernorm` is such a norm. In Llama, that name is the norm before the MLP.
    """
    if _child(block, ("post_feedforward_layernorm",)):
        return _child(
            block, ("post_attention_layernorm" if part == "attn" else "post_feedforward_layernorm",)
        )
    return _child(block, ("post_self_attn_layernorm" if part == "attn" else "post_mlp_layernorm",))


def _child(parent: nn.Module | None, names: tuple[str, ...]) -> nn.Module | None:
    children = (getattr(parent, name, None) for name in names)
    return next((each for each in children if isinstance(each, nn.Module)), None)
