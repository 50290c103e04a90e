"""Diagnostics of a Jacobian lens's matrices: how close each is to the logit lens, and how well
the prompts determine it.
"""

import torch
from torch import Tensor

from compute.lens.lens import Lens


def identity_share(matrix: Tensor) -> float | None:
    """Measure how much of a Jacobian J is a multiple of the identity: tr(J)² / (d·‖J‖²), which
    is 1 for the logit lens.
    """
    cosine = _cosine(matrix, torch.eye(len(matrix)))
    return None if cosine is None else cosine**2


def cosines(first: Lens, second: Lens, layer: int) -> dict[str, float | None]:
    """Compute the cosine between two lenses' matrices for one layer.

    The identity component that all Jacobians share inflates it, so it is also given with that component removed.
    """
    a, b = first.matrix(layer), second.matrix(layer)
    return {"cosine": _cosine(a, b), "cosine_off_identity": _cosine(_off_identity(a), _off_identity(b))}


def half_agreement(first: Lens, second: Lens) -> dict[int, dict[str, float | None]]:
    """Compare, at each layer, two lenses that were fitted on separate halves of the prompts."""
    return {
        layer: {f"half_{name}": value for name, value in cosines(first, second, layer).items()}
        for layer in first.source_layers
    }


def _off_identity(matrix: Tensor) -> Tensor:
    return matrix - matrix.diagonal().mean() * torch.eye(len(matrix))


def _cosine(a: Tensor, b: Tensor) -> float | None:
    a, b = a.double(), b.double()
    norms = float(a.norm() * b.norm())
    return float((a * b).sum()) / norms if norms else None
