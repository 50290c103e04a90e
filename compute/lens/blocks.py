"""What a lens's matrices say of it: how much is the logit lens, and how well the prompts determine the rest."""

import torch
from torch import Tensor

from compute.lens.lens import Lens


def identity_share(matrix: Tensor) -> float | None:
    """The share of ‖J‖² in J's projection on the identity: tr(J)² / (d·‖J‖²). The logit lens has 1."""
    cosine = _cosine(matrix, torch.eye(len(matrix)))
    return None if cosine is None else cosine**2


def half_agreement(first: Lens, second: Lens) -> dict[int, dict[str, float | None]]:
    """By block, the cosine of two lenses' matrices. The identity that all share flatters it, so also without."""
    found = {}
    for layer in first.source_layers:
        a, b = first.matrix(layer), second.matrix(layer)
        found[layer] = {
            "half_cosine": _cosine(a, b),
            "half_cosine_off_identity": _cosine(_off_identity(a), _off_identity(b)),
        }
    return found


def _off_identity(matrix: Tensor) -> Tensor:
    return matrix - matrix.diagonal().mean() * torch.eye(len(matrix))


def _cosine(a: Tensor, b: Tensor) -> float | None:
    a, b = a.double(), b.double()
    norms = float(a.norm() * b.norm())
    return float((a * b).sum()) / norms if norms else None
