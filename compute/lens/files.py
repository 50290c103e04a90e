"""Loading and saving Jacobian lenses in the file format of anthropics/jacobian-lens."""

import logging
import os
import pickle
import re
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from compute.lens.lens import Lens
from compute.model import hub
from compute.model.hashed_file import HashedFile
from store.disk.atomic import replacing
from store.errors import TwinLensError

log = logging.getLogger(__name__)

CAPTURE_POINT = "block_output"

_SITES = {
    "capture_point": (CAPTURE_POINT,),
    "stream_reduce": ("none",),
    "hook_convention": ("blocks.{layer}.hook_out", "blocks.{layer}.hook_resid_post"),
}
"""Various tools record under these keys where a lens was fitted. The listed values mean the outputs of blocks."""
_OUR_NAMES = {"model_name": "model_id", "skip_first_positions": "skip_first", "prepend_bos": "bos"}
_TOP_LEVEL_KEYS = ("target_layer", "skip_first", "model_id", "model_name", "model_revision")
_NEAR_IDENTITY = 1e-2
"""A target layer's own matrix may differ from the identity by this much in any entry, as in Neuronpedia's converter."""


def fetch_lens(repo: str, file: str, revision: str | None = None) -> Path:
    """Download a lens file from a hub repository, unless it is cached, and return its path."""
    return hub.download("Lens", repo, file, revision)


def load_lens(path: Path, sha256: str | None = None, n_layers: int | None = None) -> Lens:
    """Load a lens or a fitting checkpoint, written by us or by another tool.

    Its matrices stay memory-mapped until used.

    If `sha256` is given, the file must have that hash. `n_layers` is the model's number of layers. If the file names
    no target layer, it helps to recognise a near-identity matrix for the last block as the target's own.
    """
    if not path.is_file():
        raise TwinLensError(f"Lens file {path} does not exist. Check the path, or run `twinlens lens fit`.")
    file = HashedFile(path)
    if sha256 is not None and file.sha256 != sha256.lower():
        raise TwinLensError(
            f"Lens {path.name} has SHA-256 {file.sha256}, not the expected {sha256}. "
            "Fetch the file again, or correct the hash."
        )
    content = read_tensors(path)
    file.check()
    is_checkpoint = "jacobian_sum" in content
    stored, count = map(content.get, ("jacobian_sum", "n_done") if is_checkpoint else ("J", "n_prompts"))
    if not _are_matrices(stored) or not isinstance(count, int) or count < 1:
        raise TwinLensError(
            f"{path.name} is not a lens. A lens holds `J`, square matrices of one size by layer number, and "
            "`n_prompts` of at least 1; a checkpoint holds `jacobian_sum` and `n_done` in their place."
        )
    assert stored is not None
    provenance = _provenance(content, path)
    divisor = count if is_checkpoint else 1
    sources = _without_target(stored, divisor, provenance, path, n_layers)
    lens = Lens(sources, count, provenance, divisor, path.name, file)
    for key in ("d_model", "source_layers"):
        actual = lens.d_model if key == "d_model" else sorted(stored)
        if content.get(key, actual) not in (actual, getattr(lens, key)):
            raise TwinLensError(
                f"Lens {path.name} states {key} = {content[key]}, but its matrices give {actual}. "
                "The file is damaged: fetch or fit it again."
            )
    return lens


def as_saved(lens: Lens) -> Lens:
    """Round a lens to the fp16 that its file holds."""
    matrices = {layer: lens.matrix(layer).half() for layer in lens.source_layers}
    if too_large := [layer for layer, matrix in matrices.items() if matrix.isinf().any()]:
        raise TwinLensError(
            f"The Jacobian of layer {too_large[0]} exceeds 65504, the most that a lens file's fp16 holds. "
            "Choose an earlier target layer."
        )
    return Lens(matrices, lens.n_prompts, lens.provenance)


def save_lens(lens: Lens, path: Path) -> None:
    """Save a lens in fp16 in the format of anthropics/jacobian-lens, with our record of its fit as an extra key."""
    header = {"n_prompts": lens.n_prompts, "source_layers": lens.source_layers, "d_model": lens.d_model}
    provenance = lens.provenance | {"capture_point": CAPTURE_POINT}
    write_tensors({"J": as_saved(lens).stored, **header, "provenance": provenance}, path)


def check_writable(path: Path) -> None:
    """Raise an error now if a file cannot be written at this path, rather than after a long fit."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise TwinLensError(f"{path} cannot be written. Name a file in a folder that you may write to.")


def read_tensors(path: Path) -> dict[str, Any]:
    """Load a dict that `torch.save` wrote, with its tensors memory-mapped. No code in the file is run."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, OSError, pickle.UnpicklingError) as error:
        raise TwinLensError(
            f"{path} is not a whole file of plain tensors written by torch.save. Fetch or fit it again."
        ) from error
    return content if isinstance(content, dict) else {}


def write_tensors(content: dict[str, Any], path: Path) -> None:
    """Save a dict with `torch.save`, replacing any file at the path atomically."""
    # Given a path, torch would write the scratch file's random name into the archive.
    with replacing(path) as scratch, scratch.open("wb") as file:
        torch.save(content, file)


def _are_matrices(stored: Any) -> bool:
    if not isinstance(stored, dict) or not all(isinstance(layer, int) and layer >= 0 for layer in stored):
        return False
    if not all(isinstance(m, Tensor) and m.is_floating_point() and m.ndim == 2 for m in stored.values()):
        return False
    return len({size for matrix in stored.values() for size in matrix.shape}) == 1


def _provenance(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Collect what a lens file records about its fit, and check that it was fitted on the outputs of blocks.

    TransformerLens keeps this under `metadata`, Neuronpedia and TwinLens under `provenance`, and a checkpoint at the
    top level.
    """
    stated: dict[str, Any] = {}
    for part in (
        {key: content.get(key) for key in _TOP_LEVEL_KEYS},
        content.get("metadata"),
        content.get("provenance"),
    ):
        if isinstance(part, dict):
            given = {key: value for key, value in part.items() if value is not None}
            stated |= {ours: given[theirs] for theirs, ours in _OUR_NAMES.items() if theirs in given} | given
    for key, readable in _SITES.items():
        if stated.get(key, readable[0]) not in readable:
            raise TwinLensError(
                f"Lens {path.name} was fitted with {key} = {stated[key]!r}, but residuals are read with "
                f"{readable[0]!r}. Use a lens that was fitted on the outputs of layers."
            )
    stated["model_id"] = stated.get("model_id") or _model_beside(path) or _model_in_name(path)
    if not isinstance(target := stated.setdefault("target_layer", None), int) or target < 0:
        del stated["target_layer"]  # counted from the end, it names no block without the model
    if "input_ids" in stated and "n_done" in content:
        stated["input_ids"] = stated["input_ids"][: content["n_done"]]
    return {key: value for key, value in stated.items() if value is not None}


def _model_beside(path: Path) -> str | None:
    """Read the model's name from a `config.yaml` beside the lens file, which is where
    Neuronpedia's lenses record it.
    """
    file = path.with_name("config.yaml")
    if not file.is_file() or b"hf_model_name" not in (text := file.read_bytes()):
        return None  # any program may own the name
    try:
        config = yaml.safe_load(text)
        described, model = (config.get("lens") or {}).get("file"), config["hf_model_name"]
    except (yaml.YAMLError, KeyError, AttributeError):
        log.warning(
            "%s is not valid YAML with hf_model_name at its top level, so the model that it names for the lens "
            "%s is not compared. Repair it.",
            file,
            path.name,
        )
        return None
    return str(model) if model and described in (None, "", path.name) else None


def _model_in_name(path: Path) -> str | None:
    """Read the model's name from a file name such as `gpt2_jacobian_lens.pt`.

    Outside the published `jlens` folders, the prefix counts only if it looks like the name of a model.
    """
    if not (named := re.fullmatch(r"(.+)_jacobian_lens(_\w+)?\.pt", path.name)):
        return None
    is_model = path.parent.parent.name == "jlens" or re.search(r"(?i)^gpt2$|-e?[\d.]+[bm]\b", named[1])
    return named[1] if is_model else None


def _without_target(
    stored: dict[int, Tensor], divisor: int, provenance: dict[str, Any], path: Path, n_layers: int | None
) -> dict[int, Tensor]:
    """Drop the identity matrix that some files hold for the target layer, and record that layer in `provenance`."""
    last = max(stored)
    sources = dict(stored)
    # A block that could be a source is taken for the target only if its matrix is exactly the identity.
    allowed = _NEAR_IDENTITY if "target_layer" in provenance or last + 1 == n_layers else 0
    if (
        provenance.get("target_layer", last) == last
        and _off_identity(stored[last].float() / divisor) <= allowed
    ):
        provenance["target_layer"] = last
        del sources[last]
    if not sources or max(sources) >= provenance.get("target_layer", last + 1):
        raise TwinLensError(
            f"Lens {path.name} has target layer {provenance['target_layer']} and matrices for layers "
            f"{sorted(stored)}. A lens needs source layers, all before its target, and a matrix for the "
            f"target itself must be within {_NEAR_IDENTITY} of the identity: fetch or fit it again."
        )
    return sources


def _off_identity(matrix: Tensor) -> float:
    return float((matrix - torch.eye(len(matrix))).abs().max())
