"""Where in a model a value can be read or written: a block's output, or that of one of its parts."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from torch import nn

from compute.model.language_model import LanguageModel
from compute.model.patches import Visit, on_input, on_output
from store.errors import TwinLensError

SITES = ("head", "attn", "mlp", "resid")
"""In the order in which a block computes them. `head` is the input of attention's output projection."""

_ATTENTION = ("self_attn", "attn", "attention")
_PARTS = {"attn": (*_ATTENTION, "linear_attn"), "mlp": ("mlp", "feed_forward", "block_sparse_moe")}
_PROJECTIONS = ("o_proj", "c_proj", "dense", "out_proj")
_WORDS = {"head": "attention heads", "attn": "attention module", "mlp": "MLP module"}


class Place(NamedTuple):
    layer: int
    site: str = "resid"

    @property
    def order(self) -> tuple[int, int]:
        return self.layer, SITES.index(self.site)

    @property
    def untouched(self) -> int:
        """The last layer whose residual a pass can be resumed from, to write here."""
        return self.layer - (self.site != "resid")


def tap(lm: LanguageModel, place: Place, visit: Visit) -> AbstractContextManager[Any]:
    """Show `visit` the value [batch, tokens, width] at a place. What it returns replaces it."""
    if place.site == "resid":
        return lm.tap(place.layer, visit)
    return (on_input if place.site == "head" else on_output)(module_at(lm, place), visit)


def module_at(lm: LanguageModel, place: Place) -> nn.Module:
    if (module := _find(lm, place)) is None:
        raise TwinLensError(
            f"Block {place.layer} of {lm.source.name} has no {_WORDS[place.site]} that can be edited. "
            "Choose another block, or edit the residual."
        )
    return module


def has(lm: LanguageModel, place: Place) -> bool:
    return place.site == "resid" or _find(lm, place) is not None


def all_heads(lm: LanguageModel) -> list[tuple[int, int]]:
    """Each (block, head). A recurrent mixer has none."""
    blocks = [layer for layer in range(lm.n_layers) if _find(lm, Place(layer, "head"))]
    return [(layer, head) for layer in blocks for head in range(lm.source.config.num_attention_heads)]


def _find(lm: LanguageModel, place: Place) -> nn.Module | None:
    block = lm.blocks[place.layer] if place.layer >= 0 else None
    if place.site == "head":
        return _child(_child(block, _ATTENTION), _PROJECTIONS)
    return _child(block, _PARTS[place.site])


def _child(parent: nn.Module | None, names: tuple[str, ...]) -> nn.Module | None:
    found = (getattr(parent, name, None) for name in names)
    return next((each for each in found if isinstance(each, nn.Module)), None)
