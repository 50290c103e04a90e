"""The edit of a swap: exchanging the residual stream's coordinates along two directions, over a band of layers."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from compute.model.capture import Values
from compute.model.places import Place
from compute.model.writes import Write, rows_of

_NOTHING_LEFT = 1e-6
"""If projection leaves less than this share of a direction's norm, the remainder is rounding and is taken as zero."""


def project_out(directions: Tensor, others: Tensor) -> Tensor:
    """Remove from each of the directions [m, d_model] its component in the span of `others` [n, d_model]."""
    directions, others = directions.double(), others.double()
    remainder = directions - directions @ torch.linalg.pinv(others, rtol=_NOTHING_LEFT) @ others
    return (remainder * (remainder.norm(dim=-1) > _NOTHING_LEFT * directions.norm(dim=-1))[:, None]).float()


def swap_writes(positions: tuple[int, ...], clean: Values, pairs: Mapping[int, Tensor]) -> tuple[Write, ...]:
    """Build the writes that exchange the residual stream's coordinates along two directions, at these positions.

    `pairs` has, for each layer, each row's two directions V: [rows, 2, d_model]. With coordinates c = h·V⁺, every
    layer sets c to the unedited pass's coordinates, exchanged. Exchanging the coordinates that arrive instead would
    undo the swap at every second layer.
    """
    writes = []
    for layer, directions in pairs.items():
        inverse = torch.linalg.pinv(directions.double(), rtol=_NOTHING_LEFT).float()
        wanted = (clean[Place(layer)].cpu()[list(positions)] @ inverse).flip(-1)
        writes.append(Write(Place(layer), positions, partial(_set_coordinates, directions, inverse, wanted)))
    return tuple(writes)


def _set_coordinates(
    directions: Tensor, inverse: Tensor, wanted: Tensor, h: Tensor, rows: Sequence[int]
) -> Tensor:
    directions, inverse, wanted = (rows_of(part, rows, h.device) for part in (directions, inverse, wanted))
    return (wanted - h @ inverse) @ directions
