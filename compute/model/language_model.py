"""Loading a Hugging Face causal language model, and reaching its transformer blocks, final norm and unembedding."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers import AutoModelForCausalLM
from transformers.utils.logging import set_tqdm_hook

from compute.model import adapter, hub
from compute.model.head import Scaling, find_scaling
from compute.model.memory import GRAPH_WIDTHS, free_bytes, keep_freed_memory, sent, weight_bytes
from compute.model.out_of_memory import is_out_of_memory
from compute.model.patches import Visit, on_input, on_output, replaced
from compute.model.quantised import check_readable, loading_config, quantisation
from compute.model.source import ModelSource
from compute.model.torch_state import own_torch_state
from store.errors import TwinLensError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

Forwards = dict[nn.Module, Callable[..., Tensor]]

_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 1024, 16384
_WEIGHTS_SHARE = 0.7
_HEAD_AGREEMENT = 1e-5
_FINAL_NORMS = ("norm", "ln_f", "final_layer_norm", "final_layernorm", "norm_f", "final_norm")


class LanguageModel:
    """A loaded causal language model, frozen and in evaluation mode. "Layer L" is the output of block L, from 0."""

    def __init__(self, source: ModelSource, hf: Any) -> None:
        self.source = source
        self.hf = hf.eval().requires_grad_(False)
        self.n_layers, self.d_model = source.n_layers, source.d_model
        self.backbone, self.blocks = _find_blocks(hf, source)
        self.head: nn.Linear = hf.get_output_embeddings()
        self.vocab_size: int = self.head.weight.shape[0]
        self.device: torch.device = hf.device
        self.dtype: torch.dtype = hf.dtype
        self._original_forwards: Forwards = {}
        self.most_gradient_tokens = _GPU_PASS_TOKENS
        """The most tokens in a pass that computes gradients. It is lowered whenever such a pass runs out of memory."""

    @classmethod
    @own_torch_state()
    def load(cls, source: ModelSource, dtype: str = "float32", device: str = "auto") -> "LanguageModel":
        """Load a model's weights. With the device `auto`, a model too large for one GPU is spread over all of them."""
        dtype_named(dtype)
        where = prepare_device(device)
        spread = (
            device == "auto" and torch.cuda.device_count() > 1 and not cls.shell(source, dtype).fits_on(where)
        )
        with source.reading_weights():
            return cls(source, cls._from_files(source, dtype, "auto" if spread else where))

    @staticmethod
    def _from_files(source: ModelSource, dtype: str, device_map: str | torch.device) -> Any:
        base = source.base or source
        try:
            with _without_adapter(base.weight_files[0].parent) as folder, _bars_if_long():
                hf, report = AutoModelForCausalLM.from_pretrained(
                    folder,
                    config=loading_config(base),
                    dtype=dtype_named(dtype),
                    device_map=device_map,
                    attn_implementation=attention_for(source),
                    trust_remote_code=False,
                    use_kernels=False,  # on a GPU it would fetch kernels for inference, some with no backward pass
                    output_loading_info=True,
                )
        except (ImportError, OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
            rounded = f", quantised by {method}," if (method := quantisation(source)) else ""
            raise TwinLensError(
                f"The weights of {base.location!r}{rounded} could not be loaded: {error}"
            ) from error
        if missing := sorted(report["missing_keys"]):  # transformers would fill these at random
            raise TwinLensError(
                f"The checkpoint of {base.location!r} lacks {len(missing)} of the model's tensors, such as "
                f"{missing[0]}. Use a complete checkpoint of a causal language model."
            )
        if any(parameter.is_meta for parameter in hf.parameters()):
            raise TwinLensError(
                f"{source.name} does not fit on this machine's GPUs in {dtype}. Use bfloat16, or more GPUs."
            )
        _copy_mapped_tensors(hf)
        if source.adapter:
            from compute.model.merging import merge_adapter  # it needs the extra

            merge_adapter(hf, source)
        return hf

    @classmethod
    def shell(cls, source: ModelSource, dtype: str = "float32") -> "LanguageModel":
        """Build the model on torch's meta device, so that its modules and shapes can be inspected without weights."""
        check_readable(source)
        with torch.device("meta"):
            return cls(source, AutoModelForCausalLM.from_config(source.full_config, dtype=dtype_named(dtype)))

    @property
    def resident_bytes(self) -> int:
        """The number of bytes of weights that the model keeps in memory at one time."""
        return weight_bytes(self.hf)

    def fits_on(self, device: torch.device, share: float = _WEIGHTS_SHARE) -> bool:
        """Whether the weights would fit in this share of a device's free memory.

        The default leaves room for activations.
        """
        return self.resident_bytes <= share * free_bytes(device)

    def holding(self, layer: int) -> AbstractContextManager[None]:
        """Keep one block's weights in memory during a `with` block.

        Only a `StreamedModel` has to load them for that.
        """
        return nullcontext()

    def pass_tokens(self) -> int:
        """Choose how many tokens to batch into one forward pass.

        It is as many as fit in half of the free memory, up to the size beyond which a larger batch is no faster.
        """
        # Keys and values of every block, and one block's temporaries.
        token_bytes = self.d_model * (2 * self.n_layers * self.dtype.itemsize + 128)
        most = most_pass_tokens(self.device)
        return max(1, min(most, free_bytes(self.device) // 2 // token_bytes))

    def gradient_tokens(self) -> int:
        """Choose how many tokens to batch into a forward pass that keeps every block's activations for autograd."""
        token_bytes = GRAPH_WIDTHS * self.n_layers * self.d_model * self.dtype.itemsize
        allowed = free_bytes(self.device) // 2 // token_bytes
        return min(self.pass_tokens() // 4, allowed, self.most_gradient_tokens)

    def send(self, values: Tensor | np.ndarray) -> Tensor:
        """Copy a CPU tensor or an array to the model's device, without waiting for the work that is queued there."""
        return sent(values, self.device)

    @property
    def final_norm(self) -> nn.Module:
        for name in _FINAL_NORMS:
            if isinstance(norm := getattr(self.backbone, name, None), nn.Module):
                return norm
        raise TwinLensError(
            f"The final norm of {self.source.name} was not found under any of the names "
            f"{', '.join(_FINAL_NORMS)}. A lens cannot be read without it."
        )

    @cached_property
    def scaling(self) -> Scaling:
        """The scale and soft cap that turn the unembedding's output into logits.

        It is an error unless the final norm, the unembedding and this scaling reproduce the model's own logits from
        the last block's output, since every lens relies on that.
        """
        norm, residuals = self.final_norm, list[Tensor]()
        ids = self.source.encode("The last layer must read as the model's own logits.", None)[:8]
        with torch.no_grad(), self.unpatched():
            if (scaling := find_scaling(self.hf, self.backbone, self.d_model)) is None:
                raise no_head(self.source)
            with self.tap(self.n_layers - 1, lambda residual: residuals.append(residual.clone())):
                model_logits = self.hf(input_ids=self.send(torch.tensor([ids])), use_cache=False).logits
            model_logits = model_logits.to(self.device, torch.float32)
            try:
                rebuilt_logits = scaling(
                    self.head(norm(residuals[-1].to(self.dtype))).to(self.device, torch.float32)
                )
            except (IndexError, RuntimeError) as error:
                if is_out_of_memory(error):
                    raise
                raise no_head(self.source) from error
        if not model_logits.isfinite().all():
            raise TwinLensError(f"The model's logits are not finite in {self.dtype}. Run it in float32.")
        allowed = max(_HEAD_AGREEMENT, 2 * torch.finfo(self.dtype).eps) * model_logits.norm()
        if (
            rebuilt_logits.shape != model_logits.shape
            or not (rebuilt_logits - model_logits).norm() <= allowed
        ):
            raise no_head(self.source)
        return scaling

    def logits(self, normed: Tensor) -> Tensor:
        """Turn the final norm's output [..., d_model] into fp32 logits [..., vocab], with the
        model's scale and soft cap.
        """
        return self.scaling(self.head(normed).to(self.device, torch.float32))

    def unembed(self, residual: Tensor) -> Tensor:
        """Turn a residual [..., d_model] into fp32 logits [..., vocab], through the final norm and the unembedding."""
        return self.logits(self.final_norm(residual.to(self.dtype)))

    @contextmanager
    def patched(self, forwards: Forwards) -> Iterator[None]:
        """Replace these modules' forward functions during a `with` block. `unpatched` undoes that for a while."""
        before = self._original_forwards
        with ExitStack() as stack:
            stack.callback(setattr, self, "_original_forwards", before)
            self._original_forwards = {module: module.forward for module in forwards} | before
            for module, forward in forwards.items():
                stack.enter_context(replaced(module, forward))
            yield

    def unpatched(self) -> AbstractContextManager[None]:
        """Restore the original forward functions of all patched modules during a `with` block. Hooks stay in place.

        Every reference pass runs under this, because a check against a pass that shares the faulty patch could not
        fail.
        """
        return self.patched(self._original_forwards)

    @contextmanager
    def tap(self, layer: int, visit: Visit) -> Iterator[None]:
        """Hook a layer's residual stream during a `with` block. Layer -1 is the input of block 0.

        `visit` is called with the residual [batch, tokens, d_model], and a tensor that it returns replaces it.
        """
        with on_input(self.blocks[0], visit) if layer == -1 else on_output(self.blocks[layer], visit):
            yield


def most_pass_tokens(device: torch.device) -> int:
    """Return the number of tokens in one pass beyond which a larger batch is no faster on this kind of device."""
    return _CPU_PASS_TOKENS if device.type == "cpu" else _GPU_PASS_TOKENS


def _copy_mapped_tensors(hf: Any) -> None:
    """Copy the weights that transformers left memory-mapped, so that a write to their file cannot change the model."""
    for tensor in (*hf.parameters(), *hf.buffers()):
        if tensor.is_cpu and not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()


@contextmanager
def _bars_if_long() -> Iterator[None]:
    previous_hook = set_tqdm_hook(lambda make, args, settings: make(*args, **settings | hub.if_long()))
    try:
        yield
    finally:
        set_tqdm_hook(previous_hook)


@contextmanager
def _without_adapter(folder: Path) -> Iterator[Path]:
    """Yield a folder with the model's files but no adapter configuration.

    If peft is installed, transformers applies any adapter that lies beside the weights, and no hash would record
    that.
    """
    if not (folder / adapter.SETTINGS).exists():
        yield folder
        return
    with TemporaryDirectory() as links:
        for file in folder.iterdir():
            if file.name != adapter.SETTINGS:
                Path(links, file.name).symlink_to(file.absolute())
        yield Path(links)


def without_parameters(source: ModelSource, dtype: torch.dtype) -> Any:
    """Build a transformers model whose parameters are on the meta device, to be filled in later.

    Its buffers are real, because some, such as the rotary frequencies, are in no checkpoint.
    """

    def emptied(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"))

    with register_module_parameter_registration_hook(emptied):
        return AutoModelForCausalLM.from_config(
            copy.deepcopy(source.full_config), dtype=dtype, attn_implementation=attention_for(source)
        )


def no_head(source: ModelSource) -> TwinLensError:
    """Build the error for a model whose logits do not come from a final norm, an unembedding, a
    scale and a soft cap.
    """
    return TwinLensError(
        f"No lens can be read through {source.name}, of type {source.config.model_type!r}: its logits are not its "
        "last layer's output after the final norm, the head, a scale and a soft cap. Leave [[lens]] and [readout] "
        "out of the study, or use another model."
    )


def dtype_named(name: str) -> torch.dtype:
    if name not in DTYPES:
        raise TwinLensError(f"Unknown dtype {name!r}. Choose from {', '.join(DTYPES)}.")
    return DTYPES[name]


def attention_for(source: ModelSource) -> str | None:
    """Choose eager attention for a model that soft-caps attention scores, as sdpa silently drops the cap; else None."""
    return "eager" if getattr(source.config, "attn_logit_softcapping", None) else None


def prepare_device(device: str) -> torch.device:
    """Resolve a device's name, and tune the CPU's memory allocator for the model that is about to run."""
    keep_freed_memory()
    return resolve_device(device)


def resolve_device(device: str) -> torch.device:
    """Turn a device's name into a torch device, and check that it is usable. `auto` is CUDA if there is any."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        where = torch.device(device)
    except RuntimeError as error:
        raise TwinLensError(f"Unknown device {device!r}. Use auto, cpu, cuda, cuda:N or mps.") from error
    if where.type == "cuda" and (where.index or 0) >= torch.cuda.device_count():
        raise TwinLensError(
            f"Device {device!r} is not available: torch sees {torch.cuda.device_count()} GPUs. Use cpu or auto."
        )
    if where.type != "cuda":
        try:
            torch.ones(2, device=where).sum().item()
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:  # each backend has its own
            raise TwinLensError(
                f"Device {device!r} cannot be used: torch cannot compute there on this machine. Use auto, cpu, cuda, "
                "cuda:N or, on a Mac with Apple silicon, mps."
            ) from error
    return where


def _find_blocks(hf: Any, source: ModelSource) -> tuple[Any, nn.ModuleList]:
    """Find the list of a model's transformer blocks, and return the module that holds it together with the list."""
    for parent in hf.get_decoder().modules():
        for child in parent.children():
            if isinstance(child, nn.ModuleList) and len(child) == source.n_layers:
                return parent, child
    raise TwinLensError(
        f"{source.name} has no list of {source.n_layers} layers, so its residuals cannot be read."
    )
