"""Reading a user's direction file as unit vectors, or as orthonormal bases of subspaces.

The file is treated as data, and no code in it is ever run.
"""

import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, runtime_checkable
from zipfile import BadZipFile

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from compute.inputs.files import Source, check_file, listed
from compute.sae.sites import layer_of, site_of
from store.errors import TwinLensError
from store.findings.words import counted

_LAYER_IN_NAME = re.compile(
    r"(?i)(?:^|\.|(?<![a-z])(?:direction|layers?|blocks?|resid(?:_post)?|l)[_ ]?)(-?\d+)(?![^._ ])"
)
"""Finds the layer in a tensor's name such as `2`, `model.layers.2` or `L2`, but not in `gpt2`, `pc1` or `arr_0`."""
_SMALLEST_SINGULAR_VALUE = 1e-4
"""Unit vectors count as linearly dependent if a singular value is below this. Rounding would choose their span."""


@runtime_checkable
class HasDirections(Protocol):
    """An object from Python that holds a direction [d_model] or a basis [rank, d_model] by layer, as a fit does."""

    @property
    def directions(self) -> Mapping[int, np.ndarray]: ...


def _load_npz(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        return dict(arrays)


def _load_torch(path: Path) -> object:
    return torch.load(path, map_location="cpu", weights_only=True)


def _load_gguf(path: Path) -> dict[str, np.ndarray]:
    """Load a control vector of llama.cpp or repeng. Both add `direction.N` to the output of the zero-based layer N."""
    if not find_spec("gguf"):
        raise TwinLensError(
            f"{path.name} is a GGUF file. This needs gguf, which is not installed. It comes with the 'gguf' extra: "
            'run pip install ".[gguf]" in the TwinLens checkout.'
        )
    from gguf import GGUFReader, dequantize

    return {
        tensor.name: tensor.data
        if tensor.data.dtype.kind == "f"
        else dequantize(tensor.data, tensor.tensor_type)
        for tensor in GGUFReader(path).tensors
    }


_LOADERS: dict[str, Callable[[Path], object]] = {
    ".npy": lambda path: np.load(path, mmap_mode="r", allow_pickle=False),
    ".npz": _load_npz,
    ".pt": _load_torch,
    ".pth": _load_torch,
    ".safetensors": load_file,
    ".gguf": _load_gguf,
}
_UNREADABLE = (
    BadZipFile,
    EOFError,
    IndexError,
    KeyError,
    OSError,
    RuntimeError,
    ValueError,
    pickle.PickleError,
    SafetensorError,
)


def _load(path: Path) -> object:
    check_file(path)
    if (load := _LOADERS.get(path.suffix.lower())) is None:
        raise TwinLensError(f"{path.name} has the ending {path.suffix!r}. Save it as {', '.join(_LOADERS)}.")
    try:
        return load(path)
    except _UNREADABLE as error:
        raise TwinLensError(
            f"{path.name} is not a {path.suffix} file of plain numbers. Python objects in a file are never loaded, "
            "so save the vector alone, as with numpy.save(path, probe.coef_[0])."
        ) from error


def read_direction(path: Source, layers: Sequence[int], d_model: int, n_layers: int = 0) -> np.ndarray:
    """Read a direction as one unit vector for each of `layers`: fp32 [layers, d_model].

    The file may hold one vector for all of them, one for each, or one for each of the model's `n_layers` layers.
    """
    array = _array_for(path, layers, rank=1)
    vectors = _rows_for(path.name, _as_matrix(path.name, array, d_model), layers, n_layers)
    for layer, vector in zip(layers, vectors, strict=True):
        if not (np.isfinite(vector).all() and vector.any()):
            fault = "is all zeros" if np.isfinite(vector).all() else "holds nan or an infinity"
            raise TwinLensError(f"{path.name}: the vector for layer {layer} {fault}, so it has no direction.")
    vectors = vectors / np.abs(vectors).max(-1, keepdims=True)  # its squares could overflow
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def read_subspace(path: Source, layers: Sequence[int], rank: int, d_model: int, n_layers: int) -> np.ndarray:
    """Read a subspace as one orthonormal basis for each of `layers`: fp32 [layers, rank, d_model].

    The file may hold one matrix [rank, d_model] for all of them, one for each, or one for each of the model's layers.
    """
    array = _array_for(path, layers, rank)
    if array.ndim not in (2, 3) or array.shape[-2:] != (rank, d_model):
        remedy = "Transpose it" if array.shape[-2:] == (d_model, rank) else "Correct rank, or the matrix"
        raise TwinLensError(
            f"{path.name} has the shape {list(array.shape)}, and a subspace of rank {rank} in this model is "
            f"[{rank}, {d_model}] or [layers, {rank}, {d_model}]. {remedy}."
        )
    matrices = _rows_for(path.name, array.reshape(-1, rank, d_model), layers, n_layers)
    by_layer = zip(layers, matrices, strict=True)
    return np.stack(
        [basis_of(matrix, f"{path.name}: the matrix for layer {layer}") for layer, matrix in by_layer]
    )


def basis_of(rows: np.ndarray, name: str) -> np.ndarray:
    """Orthonormalise the rows [rank, width] in their order, as fp32. Raise an error if they are not of full rank."""
    if not np.isfinite(rows).all():
        raise TwinLensError(f"{name} holds nan or an infinity, so it spans no subspace.")
    largest = np.abs(rows).max(-1, keepdims=True)
    rows = rows / np.where(largest > 0, largest, 1)  # its squares could overflow
    rows = rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1)
    if (rank := np.linalg.matrix_rank(rows, tol=_SMALLEST_SINGULAR_VALUE)) < len(rows):
        raise TwinLensError(
            f"{name} is not of full rank: its {len(rows)} rows span {counted(int(rank), 'dimension')}. Delete the "
            "rows that are zero or a combination of others, and lower rank."
        )
    return orthonormal(torch.from_numpy(rows)).float().numpy()


def _array_for(path: Source, layers: Sequence[int], rank: int) -> np.ndarray:
    """Load a file's numbers. Of tensors that are named by layer, only those of `layers` are taken."""
    content = _load(path) if isinstance(path, Path) else path.value
    if isinstance(content, HasDirections):
        content = content.directions
        if (own_rank := len(np.atleast_2d(next(iter(content.values()))))) != rank:
            raise TwinLensError(
                f"{path.name} is a fit of rank {own_rank}, and this needs one of rank {rank}."
            )
    return as_numbers(_tensors_for(path.name, content, layers), path.name)


def as_numbers(value: object, name: str) -> np.ndarray:
    """Convert a tensor, an array or a list of either to an fp64 array, or raise an error if it is not real numbers."""
    if isinstance(value, list | tuple) and any(isinstance(each, torch.Tensor) for each in value):
        value = [as_numbers(each, name) for each in value]
    if isinstance(value, torch.Tensor) and not value.is_complex():
        value = value.detach().cpu().to_dense().double()
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu":
        raise TwinLensError(f"{name} must be real numbers, in one vector or in vectors of one width.")
    return array.astype(np.float64)


def _tensors_for(name: str, content: object, layers: Sequence[int]) -> object:
    """Pick these layers' tensors out of a file of named tensors, or take its only tensor if the name gives no layer."""
    if not isinstance(content, Mapping):
        return content
    tensors = {str(key): value for key, value in content.items() if not _is_metadata(value)}
    stated = content.get("layer")
    if stated is not None and _is_metadata(stated) and list(map(str, layers)) != [f"{stated}"]:
        raise TwinLensError(
            f"{name} states layer = {stated}, and is asked for at {listed(layers)}. Use that layer; or, to try the "
            "direction elsewhere, save the vector alone."
        )
    layer_by_name = {key: _layer_named(key) for key in tensors}
    named_layers = [layer for layer in layer_by_name.values() if layer is not None]
    if len(tensors) == 1 and not named_layers:
        return _tensors_for(name, next(iter(tensors.values())), layers)
    if min(named_layers, default=0) < -1:
        raise TwinLensError(
            f"{name} counts layers from the end, as in {min(named_layers)}. Here -1 is the input of layer 0, so "
            "name each tensor by its layer's number from 0."
        )
    if all(named_layers.count(layer) == 1 for layer in layers):
        by_layer = {layer: tensors[key] for key, layer in layer_by_name.items()}
        return [by_layer[layer] for layer in layers]
    choose = (
        f"Choose layer from {listed(sorted(named_layers))}, or save"
        if 0 < len(named_layers) == len(set(named_layers))
        else "Save"
    )
    raise TwinLensError(
        f"{name} holds the tensors {listed(list(tensors))}, which are not one for each layer of {listed(layers)}. "
        f"{choose} the direction alone."
    )


def _is_metadata(value: object) -> bool:
    """Return whether a file's entry is metadata, such as the model's name or a single number, and not a vector."""
    return value is None or isinstance(value, str | int | float) or getattr(value, "ndim", None) == 0


def _layer_named(key: str) -> int | None:
    """Return the layer whose output a tensor's name refers to, or None. `hook_resid_pre` of layer n
    means layer n − 1.
    """
    if (layer := layer_of(site_of(key))) is not None:
        return layer
    if not (match := _LAYER_IN_NAME.search(key)):
        return None
    return int(match[1]) - 1 if "resid_pre" in key else int(match[1])


def _as_matrix(name: str, array: np.ndarray, d_model: int) -> np.ndarray:
    vectors, shape = np.atleast_2d(array.squeeze()), list(array.shape)
    if d_model not in shape:
        raise TwinLensError(
            f"{name} has the shape {shape}, but the model has the width {d_model}. A direction is [{d_model}], or "
            f"[layers, {d_model}]. Was it made on another model?"
        )
    if vectors.ndim > 2 or vectors.shape[1] != d_model:
        remedy = (
            "Choose one entry of each other axis, such as one token's position"
            if vectors.ndim > 2
            else "Transpose it"
        )
        raise TwinLensError(
            f"{name} has the shape {shape}, and its axes must be [{d_model}] or [layers, {d_model}]. {remedy}."
        )
    return vectors


def _rows_for(name: str, vectors: np.ndarray, layers: Sequence[int], n_layers: int) -> np.ndarray:
    """Pick a matrix's row for each of `layers`, or likewise one of a stack of matrices.

    A matrix with one more row than the model has layers begins with the embeddings, as `hidden_states` does.
    """
    if len(vectors) in (1, len(layers)):
        return np.broadcast_to(vectors, (len(layers), *vectors.shape[1:]))
    first = n_layers - len(vectors)
    if first in (0, -1) and first <= min(layers):
        return vectors[[layer - first for layer in layers]]
    one, many = ("vector", "vectors") if vectors.ndim == 2 else ("matrix", "matrices")
    subspace = (
        f" If the rows span a subspace, test it with rank = {len(vectors)}." if vectors.ndim == 2 else ""
    )
    raise TwinLensError(
        f"{name} holds {len(vectors)} {many}, and layer lists {len(layers)}. Give one {one}, one for each listed "
        f"layer, or one for each of the model's {n_layers} layers. For layer -1, the embeddings' comes before those."
        f"{subspace}"
    )


def orthonormal(rows: torch.Tensor) -> torch.Tensor:
    """Orthonormalise the rows of matrices [..., rank, width] in their order, as the Gram-Schmidt process does."""
    q, r = torch.linalg.qr(rows.mT)
    return q.mT * torch.where(r.diagonal(dim1=-2, dim2=-1) < 0, -1, 1)[..., None]
