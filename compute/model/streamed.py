"""Running a model that is too large for memory, by reading each block's weights from disk only while it is needed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from compute.model.checkpoint import Checkpoint, cannot_stream
from compute.model.language_model import LanguageModel, dtype_named, prepare_device, without_parameters
from compute.model.memory import weight_bytes
from compute.model.quantised import FP8_METHODS, quantisation
from compute.model.source import ModelSource
from store.errors import TwinLensError


def why_not_streamed(source: ModelSource) -> TwinLensError | None:
    """Return the error that explains why a model cannot be read one layer at a time, or None if
    its settings allow it.
    """
    if (method := quantisation(source)) not in (None, *FP8_METHODS):
        return cannot_stream(source, f"it is quantised by {method}", "Use the unquantised model")
    if source.adapter:
        return cannot_stream(source, "it is an adapter", "Save the merged model with save_pretrained")
    return None


class StreamedModel(LanguageModel):
    """A model that loads each block's weights from disk when the block runs, and frees them afterwards.

    A lens can be fitted on it, and read.
    """

    def __init__(self, source: ModelSource, dtype: str = "float32", device: str = "auto") -> None:
        if refusal := why_not_streamed(source):
            raise refusal
        super().__init__(source, without_parameters(source, dtype_named(dtype)))
        self.device = prepare_device(device)
        self._is_tied = self.head.weight is self.hf.get_input_embeddings().weight
        self._names = {module: name for name, module in self.backbone.named_modules()}
        around_blocks = (part for part in self.backbone.children() if part is not self.blocks)
        self._parts: list[Any] = [*self.blocks, *around_blocks, self.head]
        for module in self.backbone.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(self.device))
        for part in self._parts:
            part.forward = partial(self._run_loaded, part, part.forward)

    @property
    def resident_bytes(self) -> int:
        return 2 * max(map(weight_bytes, self._parts))

    def holding(self, layer: int) -> AbstractContextManager[None]:
        return self._loaded(self.blocks[layer])

    def _run_loaded(self, part: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
        with self._loaded(part):
            return forward(*args, **kwargs)

    @contextmanager
    def _loaded(self, part: nn.Module) -> Iterator[None]:
        empty = {name: parameter for name, parameter in part.named_parameters() if parameter.is_meta}
        weights = {
            name: self._read_head(name, like)
            if part is self.head
            else self._read(f"{self._names[part]}.{name}", like)
            for name, like in empty.items()
        }
        part.load_state_dict(weights, strict=False, assign=True)
        del weights
        try:
            yield
        finally:
            part.load_state_dict(empty, strict=False, assign=True)

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        """The reader of the weights, opened on first use so that estimating a cost needs none.

        It also loads saved buffers.
        """
        checkpoint = Checkpoint(self)
        for name, buffer in self.backbone.named_buffers():
            if name in checkpoint.names:
                buffer.copy_(checkpoint.read(name, self.device, buffer.dtype))
        return checkpoint

    def _read(self, name: str, like: torch.Tensor) -> torch.Tensor:
        return self._checkpoint.read(name, self.device, like.dtype)

    def _read_head(self, name: str, like: torch.Tensor) -> torch.Tensor:
        if name == "weight" and self._is_tied:
            return self._read(f"{self._names[self.hf.get_input_embeddings()]}.weight", like)
        return self._checkpoint.read_head(name).to(self.device, like.dtype)
