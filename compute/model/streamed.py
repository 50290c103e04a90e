"""A model that reads each block from its safetensors shards when it is needed, and lets go of it afterwards."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers import AutoModelForCausalLM

from compute.model.language_model import LanguageModel, attention_for, dtype_named, prepare_device
from compute.model.memory import weight_bytes
from compute.model.source import ModelSource
from store.errors import TwinLensError


class StreamedModel(LanguageModel):
    """It runs its backbone, and so can be fitted. Its head is never read, so it gives no logits."""

    def __init__(self, source: ModelSource, dtype: str = "float32", device: str = "auto") -> None:
        with register_module_parameter_registration_hook(_emptied):  # type: ignore[arg-type]
            hf = AutoModelForCausalLM.from_config(
                source.full_config, dtype=dtype_named(dtype), attn_implementation=attention_for(source)
            )
        super().__init__(source, hf)
        self.device = prepare_device(device)
        self._names = {module: name for name, module in self.backbone.named_modules()}
        self._parts = [*self.blocks, *(part for part in self.backbone.children() if part is not self.blocks)]
        for module in self.backbone.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(self.device))
        for part in self._parts:
            part.forward = partial(self._run_held, part, part.forward)

    @property
    def resident_bytes(self) -> int:
        return 2 * max(map(weight_bytes, self._parts))

    def holding(self, layer: int) -> AbstractContextManager[None]:
        return self._held(self.blocks[layer])

    def _run_held(self, part: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
        with self._held(part):
            return forward(*args, **kwargs)

    @contextmanager
    def _held(self, part: nn.Module) -> Iterator[None]:
        empty = {name: parameter for name, parameter in part.named_parameters() if parameter.is_meta}
        weights = {name: self._read(f"{self._names[part]}.{name}", like) for name, like in empty.items()}
        part.load_state_dict(weights, strict=False, assign=True)
        del weights
        try:
            yield
        finally:
            part.load_state_dict(empty, strict=False, assign=True)

    @cached_property
    def _places(self) -> dict[str, tuple[Path, str]]:
        """Found at the first read, so that an estimate needs no weights."""
        return _find_places(self.source, self.backbone)

    def _read(self, name: str, like: torch.Tensor) -> torch.Tensor:
        file, key = self._places[name]
        with safe_open(file, "pt") as shard:
            return shard.get_tensor(key).to(self.device, like.dtype, copy=True)


def _emptied(_module: nn.Module, _name: str, parameter: nn.Parameter) -> nn.Parameter:
    """Only parameters go to the meta device: buffers, such as the rotary frequencies, are in no checkpoint."""
    return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"))


def _find_places(source: ModelSource, backbone: nn.Module) -> dict[str, tuple[Path, str]]:
    """The shard and key of each parameter. A checkpoint puts one prefix, such as `model.`, before their names."""
    files: dict[str, Path] = {}
    for file in (file for file in source.weight_files if file.suffix == ".safetensors"):
        with safe_open(file, "pt") as shard:
            files |= dict.fromkeys(shard.keys(), file)
    first, *others = names = [name for name, _ in backbone.named_parameters()]
    for prefix in (key.removesuffix(first) for key in files if key.endswith(first)):
        if all(prefix + name in files for name in others):
            return {name: (files[prefix + name], prefix + name) for name in names}
    raise TwinLensError(
        f"{source.name} does not fit in memory, and cannot be read a block at a time: that needs safetensors shards "
        "with the model's own tensor names. Save it with save_pretrained, or use a larger machine."
    )
