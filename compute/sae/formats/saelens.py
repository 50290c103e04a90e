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
from compute.sae.repository import Config, Repository
from compute.sae.sites import Site, site_of
from store.errors import TwinLensError
from store.hashing import stable_hash

FORMAT = "saelens"
CONFIG, WEIGHTS = "cfg.json", "sae_weights.safetensors"

_DEFAULT_K = 100
_BY_CONSTANT = "expected_average_only_in"
_MORE_NAMES = {
    "jumprelu": {"threshold": "threshold"},
    "gated": {"b_enc": "b_mag", "b_gate": "b_gate", "r_mag": "r_mag"},
}
_CENTRED = {"model_from_pretrained_kwargs": {"center_writing_weights": True}}
CORRECTIONS: dict[str, dict[str, Any]] = {
    "GPT2-Small-SAEs-Reformatted": _CENTRED,
    "GPT2-Small-Feature-Splitting-Experiment-Layer-8": _CENTRED,
    "Mistral-7B-Residual-Stream-SAEs": {"normalize_activations": "constant_norm_rescale"},
}
"""Published repositories whose files leave out a setting that only SAELens's registry gives."""


def candidates(repository: Repository) -> Iterator[Candidate]:
    for file in repository.files:
        if basename(file) == WEIGHTS:
            path = repository.long_name(file).lower()
            overrides = next((fix for name, fix in CORRECTIONS.items() if name.lower() in path), {})
            yield candidate(repository, dirname(file), overrides)


def candidate(
    repository: Repository, folder: str, overrides: Mapping[str, Any], factor: float | None = None
) -> Candidate:
    """`overrides` replace settings of the file. `factor` is the scale for `expected_average_only_in`."""
    # On the hub, a folder named after its hook spares a download for each of the other layers.
    name = basename(dirname(repository.long_name(join(folder, WEIGHTS))))
    site = site_of(name) if re.search(r"\b(blocks|layers|h)\.\d", name) else None
    if repository.is_local or not isinstance(site, int):
        config = _read_config(repository, folder, overrides)
        site = next(
            (each for each in (site_of(_hook(config)), site, _block(config)) if each is not None), None
        )
    read = partial(_read, repository, folder, site, overrides, factor)
    return Candidate(folder, join(folder, WEIGHTS), site, read)


def _hook(config: Config) -> str | None:
    return config.text("hook_name", "hook_point", "hf_hook_name")


def _block(config: Config) -> int | None:
    """Legacy files also give the hook's block as a number."""
    stated = (config.values.get(name) for name in ("hook_layer", "hook_point_layer"))
    return next((block for block in stated if type(block) is int), None)


def _hook_name(layer: int) -> str:
    return "blocks.0.hook_resid_pre" if layer == -1 else f"blocks.{layer}.hook_resid_post"


def _read(
    repository: Repository,
    folder: str,
    site: Site,
    overrides: Mapping[str, Any],
    factor: float | None,
) -> Layout:
    config = _read_config(repository, folder, overrides)
    if site_of(hook := _hook(config)) not in (site, None):
        raise TwinLensError(
            f"{config.where} names the hook {hook!r}, which its folder's name contradicts. Download the "
            "folder and give it as the source to go by the file."
        )
    encoding = _encoding(config, factor)
    return Layout(
        FORMAT,
        join(folder, WEIGHTS),
        encoding,
        PLAIN_NAMES | _MORE_NAMES.get(encoding.architecture, {}),
        transposed="W_enc",
        ones=("scaling_factor", "finetuning_scaling_factor"),
        facts=_facts(config),
        stated=("centre",) if "center_writing_weights" in _loading(config) else (),
    )


def _loading(config: Config) -> dict[str, Any]:
    return config.values.get("model_from_pretrained_kwargs") or {}


def _facts(config: Config) -> dict[str, Any]:
    """`sae train` keeps its own record of the model; SAELens keeps the arguments that loaded it."""
    own = record if isinstance(record := config.values.get("twinlens"), dict) else {}
    revision = own.get("model_revision") or _loading(config).get("revision")
    facts = Config({"model_revision": revision} | config.values, config.where).facts()
    return facts | ({"model_hash": stable_hash(own["model_identity"])} if own.get("model_identity") else {})


def _encoding(config: Config, factor: float | None) -> Encoding:
    architecture = config.choice("architecture", "standard", ARCHITECTURES)
    topk = architecture == "topk"
    config.choice("activation_fn_str", "relu", ("relu", "topk") if topk else ("relu",))
    config.choice("reshape_activations", "none", ("none",))
    by_constant = config.values.get("normalize_activations") == _BY_CONSTANT
    if by_constant and factor is None:
        raise TwinLensError(
            f"{config.where} has normalize_activations = {_BY_CONSTANT!r}, which needs a factor that the "
            "files lack. Give its release name, if SAELens's registry has the factor, or fold the factor "
            "into the weights."
        )
    return Encoding(
        architecture,
        k=config.values.get("k", _DEFAULT_K) if topk else None,
        subtract_b_dec=config.choice("apply_b_dec_to_input", True, (True, False)),
        centre=bool(_loading(config).get("center_writing_weights")),
        normalisation="none"
        if by_constant
        else config.choice("normalize_activations", "none", NORMALISATIONS),
        input_factor=factor if by_constant and factor else 1.0,
        rescale_by_decoder_norm=topk and config.choice("rescale_acts_by_decoder_norm", False, (True, False)),
    )


def _read_config(repository: Repository, folder: str, overrides: Mapping[str, Any]) -> Config:
    """Either form of configuration, as one flat mapping with today's names."""
    stored, where = repository.read_config(join(folder, CONFIG))
    for name in ("metadata", "activation_fn_kwargs", "model_from_pretrained_kwargs"):
        if not isinstance(stored.get(name) or {}, dict):
            raise TwinLensError(f"{where} has {name} = {stored[name]!r}, which must be an object. Repair it.")
    values = stored | (stored.get("metadata") or {}) | dict(overrides)
    if re.match(r"([6-9]|\d\d+)\.", str(values.get("sae_lens_version"))):
        return Config(values, where)
    values.setdefault("prepend_bos", True)
    values.setdefault("activation_fn_str", values.get("activation_fn"))
    arguments = values.get("activation_fn_kwargs") or {}
    if values["activation_fn_str"] == "topk":
        values |= {"architecture": "topk", "k": values.get("k")}  # with no k anywhere, it is refused
    if "k" in arguments:
        values["k"] = arguments["k"]
    if isinstance(normalised := values.get("normalize_activations"), bool):
        values["normalize_activations"] = _BY_CONSTANT if normalised else "none"
    return Config(values, where)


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
        "metadata": {"sae_lens_version": "6.0.0", "hook_name": _hook_name(layer), **metadata},
    }
    tensors = {name: getattr(weights, name) for name in PLAIN_NAMES} | {"W_enc": weights.W_enc.T}
    folder.mkdir(parents=True, exist_ok=True)
    save_file(
        {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, folder / WEIGHTS
    )
    (folder / CONFIG).write_text(json.dumps(config, indent=2, allow_nan=False) + "\n", encoding="utf-8")
