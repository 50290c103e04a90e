"""SAELens: a folder with `cfg.json` and `sae_weights.safetensors`, in the current or the legacy form."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from posixpath import basename, dirname, join
from typing import Any

from safetensors.torch import save_file

from compute.sae.dictionary import ARCHITECTURES, NORMALISATIONS, Encoding, Weights
from compute.sae.file import PLAIN_NAMES, Candidate, Layout
from compute.sae.repository import Repository
from store.errors import TwinLensError

FORMAT = "saelens"
CONFIG, WEIGHTS = "cfg.json", "sae_weights.safetensors"

_DEFAULT_K = 100
_MORE_NAMES = {
    "jumprelu": {"threshold": "threshold"},
    "gated": {"b_enc": "b_mag", "b_gate": "b_gate", "r_mag": "r_mag"},
}
# These were trained on TransformerLens's centred residuals, and only SAELens's registry says so.
_CENTRED_REPOSITORIES = ("gpt2-small-saes-reformatted",)


def candidates(repository: Repository) -> Iterator[Candidate]:
    for folder in (dirname(file) for file in repository.files if basename(file) == WEIGHTS):
        # On the hub, a folder named after its hook spares a download for each of the other layers.
        hook: str | None = basename(folder)
        if repository.is_local or not isinstance(site(hook), int):
            hook = _settings(repository, folder).get("hook_name")
        yield Candidate(folder, site(hook), partial(read, repository, folder))


def site(hook: str | None) -> int | str | None:
    """The layer that a hook reads, or the hook's own name if that is not a block's input or output."""
    if match := re.fullmatch(r"blocks\.(\d+)\.hook_resid_(pre|post)", str(hook)):
        return int(match[1]) - (match[2] == "pre")
    if match := re.fullmatch(r"(?:\w+\.)*(?:layers|h)\.(\d+)", str(hook)):  # a Hugging Face block's output
        return int(match[1])
    return hook


def hook_name(layer: int) -> str:
    return "blocks.0.hook_resid_pre" if layer == -1 else f"blocks.{layer}.hook_resid_post"


def read(repository: Repository, folder: str) -> Layout:
    settings = _settings(repository, folder)
    where = f"{join(folder, CONFIG)} of {repository.location!r}"

    def setting(name: str, default: Any, supported: tuple[Any, ...]) -> Any:
        if (value := settings.get(name, default)) not in supported:
            raise TwinLensError(
                f"{where} has {name} = {value!r}, which cannot be encoded exactly. Use a dictionary with "
                f"{name} = {' or '.join(map(repr, supported))}."
            )
        return value

    architecture = setting("architecture", "standard", ARCHITECTURES)
    topk = architecture == "topk"
    setting("activation_fn_str", "relu", ("relu", "topk") if topk else ("relu",))
    setting("reshape_activations", "none", ("none",))
    loading = settings.get("model_from_pretrained_kwargs") or {}
    known_centred = basename(repository.name).lower() in _CENTRED_REPOSITORIES
    encoding = Encoding(
        architecture,
        k=settings.get("k", _DEFAULT_K) if topk else None,
        subtract_b_dec=setting("apply_b_dec_to_input", True, (True, False)),
        centre=bool(loading.get("center_writing_weights", known_centred)),
        normalisation=setting("normalize_activations", "none", NORMALISATIONS),
        rescale_by_decoder_norm=topk and setting("rescale_acts_by_decoder_norm", False, (True, False)),
    )
    return Layout(
        FORMAT,
        join(folder, WEIGHTS),
        encoding,
        PLAIN_NAMES | _MORE_NAMES.get(architecture, {}),
        transposed="W_enc",
        ones=("scaling_factor", "finetuning_scaling_factor"),
        facts={"model": _without_path(settings.get("model_name")), "bos": settings.get("prepend_bos")},
    )


def _settings(repository: Repository, folder: str) -> dict[str, Any]:
    """Either form of configuration, as one flat mapping with today's names."""
    config = repository.read_config(join(folder, CONFIG))
    settings = config | (config.get("metadata") or {})
    settings.setdefault("hook_name", settings.get("hook_point"))
    if re.match(r"([6-9]|\d\d+)\.", str(settings.get("sae_lens_version"))):
        return settings
    settings.setdefault("prepend_bos", True)
    settings.setdefault("activation_fn_str", settings.get("activation_fn", "relu"))
    if settings["activation_fn_str"] == "topk":
        k = (settings.get("activation_fn_kwargs") or {}).get("k", settings.get("k"))
        settings |= {"architecture": "topk", "k": k}
    if isinstance(normalised := settings.get("normalize_activations"), bool):
        settings["normalize_activations"] = "expected_average_only_in" if normalised else "none"
    return settings


def _without_path(model: str | None) -> str | None:
    return Path(model).name if model and Path(model).is_absolute() else model


def write_topk(folder: Path, weights: Weights, k: int, layer: int, metadata: Mapping[str, Any]) -> None:
    """Write a TopK dictionary that subtracts b_dec from its input. Tensors keep their dtypes."""
    width, d_model = weights.W_dec.shape
    config = {
        "architecture": "topk",
        "d_in": d_model,
        "d_sae": width,
        "k": k,
        "dtype": "float32",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        # Without a version SAELens takes the file for a legacy one, and drops the metadata.
        "metadata": {"sae_lens_version": "6.0.0", "hook_name": hook_name(layer), **metadata},
    }
    tensors = {name: getattr(weights, name) for name in PLAIN_NAMES} | {"W_enc": weights.W_enc.T}
    folder.mkdir(parents=True, exist_ok=True)
    save_file(
        {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, folder / WEIGHTS
    )
    (folder / CONFIG).write_text(json.dumps(config, indent=2, allow_nan=False) + "\n", encoding="utf-8")
