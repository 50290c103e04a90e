"""Reading single tensors from a model's safetensors shards, for a model that is too large to load whole.

No tensor in the shards is skipped silently: one that is not used causes an error or a warning.
"""

import logging
import re
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from compute.model.hashed_file import reading
from compute.model.language_model import LanguageModel
from compute.model.quantised import FP8_METHODS, SCALES, dequantised, quantisation, scale_grid
from compute.model.shards import headers
from compute.model.source import ModelSource
from store.errors import TwinLensError

log = logging.getLogger(__name__)

_RECOMPUTED = (r"rotary_emb\.inv_freq$", r"(^|\.)position_ids$")
"""Older checkpoints store these buffers, which transformers now computes itself, so they can be ignored."""
_EXPERT_NAMES = {
    "mlp": {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)},
    "block_sparse_moe": {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)},
}
"""For Qwen's name of a mixture and for Mixtral's, what the shards call the parts of each joined tensor."""


class Checkpoint:
    """A reader of the parameters and saved buffers of a model's backbone and of its output head, one at a time."""

    def __init__(self, lm: LanguageModel) -> None:
        self._source, self._stored = lm.source, headers(lm.source)
        self._fp8 = quantisation(lm.source) in FP8_METHODS
        state_dict = lm.backbone.state_dict()
        self._shapes = {name: tensor.shape for name, tensor in state_dict.items()}
        self._prefix = self._find_prefix([name for name, _ in lm.backbone.named_parameters()])
        self.names = {name for name in state_dict if self._pieces(self._prefix, name)}
        used = {
            each
            for name in self.names
            for key, index in self._pieces(self._prefix, name).items()
            for each in self._keys_of(key, state_dict[name][index])
        }
        self._head = next(name for name, module in lm.hf.named_modules() if module is lm.head)
        self._account_for(sorted(self._stored.keys() - used), lm)

    def read(self, name: str, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Read one tensor by its name within the backbone. An FP8 weight is dequantised."""
        tensor = torch.empty(self._shapes[name], device=device, dtype=dtype)
        for key, index in self._pieces(self._prefix, name).items():
            tensor[index] = self._weight(key)
        return tensor

    def read_head(self, name: str) -> Tensor:
        """Read the `weight` or the `bias` of an output head that is not tied to the embedding."""
        if not (keys := [key for key in self._stored if f".{key}".endswith(f".{self._head}.{name}")]):
            raise self._refusal(f"it lacks {self._head}.{name}")
        return self._weight(keys[0])

    def _pieces(self, prefix: str, name: str) -> dict[str, Any]:
        """Map the keys under which one tensor is stored to its index for each. It is empty if any is missing.

        transformers holds all experts of a mixture in one tensor, and saves each expert's projections apart.
        """
        mixture, _, projection = name.rpartition(".experts.")
        shape = self._shapes[name]
        layouts: list[dict[str, Any]] = [
            {prefix + name.replace(".mlp.", f".{module}."): ...} for module in _EXPERT_NAMES
        ]
        for module, names in _EXPERT_NAMES.items() if len(shape) == 3 else ():
            parts = names.get(projection, ())
            stem, size = (
                f"{prefix}{mixture.removesuffix('mlp')}{module}.experts",
                shape[1] // (len(parts) or 1),
            )
            layouts.append(
                {
                    f"{stem}.{expert}.{part}.weight": (expert, slice(n * size, (n + 1) * size))
                    for expert in range(shape[0])
                    for n, part in enumerate(parts)
                }
            )
        return next((layout for layout in layouts if layout.keys() <= self._stored.keys()), {})

    def _weight(self, key: str) -> Tensor:
        tensor = self._tensor(key)
        has_scales = key + SCALES in self._stored
        return dequantised(self._source, tensor, self._tensor(key + SCALES)) if has_scales else tensor

    def _tensor(self, key: str) -> Tensor:
        """Copy one tensor out of its shard, so that a later write to the file cannot change it."""
        file = self._stored[key].file
        with reading([self._source.hashed_files[file]]), safe_open(file, "pt") as shard:
            return shard.get_tensor(key).clone()

    def _find_prefix(self, names: list[str]) -> str:
        """Find the prefix, such as `model.`, that the checkpoint puts before the names of the backbone's tensors."""
        first, *others = names
        for prefix in (key.removesuffix(first) for key in self._stored if key.endswith(first)):
            if all(self._pieces(prefix, name) for name in others):
                return prefix
        raise cannot_stream(
            self._source,
            "that needs safetensors shards with the model's own tensor names",
            "Save it with save_pretrained",
        )

    def _keys_of(self, key: str, like: Tensor) -> list[str]:
        """Check a stored tensor's shape and dtype, and return its key together with the keys of any FP8 scales."""
        stored = self._stored[key]
        if stored.shape != like.shape:
            raise self._refusal(f"{key} has the shape {list(stored.shape)}, not {list(like.shape)}")
        if self._fp8 and stored.dtype.startswith("F8_"):
            scales, grid = self._stored.get(key + SCALES), scale_grid(self._source, stored.shape)
            if scales is None or (1, 1, *scales.shape)[-2:] != grid:
                raise self._refusal(f"{key} is in FP8, and has no {key + SCALES} of the shape {list(grid)}")
            # A static scheme also stores how to round the module's input, which is not rounded here.
            return [key, key + SCALES, f"{key.rpartition('.')[0]}.activation_scale"]
        if like.is_floating_point() and not stored.dtype.startswith(("F", "BF")):
            raise self._refusal(f"{key} is stored as {stored.dtype}, which is not a float")
        return [key]

    def _account_for(self, unused: list[str], lm: LanguageModel) -> None:
        """Deal with the stored tensors that are not read: one within a module of the backbone is an error, since
        ignoring it would change the model's output, and any other unknown one gives a warning.
        """
        ignorable = re.compile("|".join([*_RECOMPUTED, *(lm.hf._keys_to_ignore_on_load_unexpected or ())]))
        inside = tuple(
            f"{self._prefix}{name}."
            for name, module in lm.backbone.named_modules()
            if module is not lm.blocks
        )
        unknown = [key for key in unused if not ignorable.search(key) and self._head not in key.split(".")]
        if strays := [key for key in unknown if key.startswith(inside)]:
            raise self._refusal(
                f"the model has no place for {len(strays)} of its tensors, such as {strays[0]}"
            )
        if unknown:
            log.warning(
                "%d tensors of %s, such as %s, lie outside its text model and are not read.",
                len(unknown),
                self._source.name,
                unknown[0],
            )

    def _refusal(self, reason: str) -> TwinLensError:
        return cannot_stream(
            self._source, reason, "Use an unquantised checkpoint that matches its config.json"
        )


def cannot_stream(source: ModelSource, reason: str, remedy: str) -> TwinLensError:
    """Build the error for a model that neither fits in memory nor can be read one layer at a time."""
    return TwinLensError(
        f"{source.name} does not fit in memory, and cannot be read a layer at a time: {reason}. "
        f"{remedy}, or use a larger machine."
    )
