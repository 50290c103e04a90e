"""Storing the direction that a user gave for a claim, so that the claim can be asked again without its file."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from store.tables.schema import Rows


def rows(directions: Iterable[tuple[str, Sequence[int], ArrayLike | None]]) -> Rows:
    """Return the rows of `claim_directions` for each claim's id, its layers, and its vector or basis at each."""
    return {
        "claim_directions": [
            {"claim": claim, "layer": layer, "component": component, "vector": vector}
            for claim, layers, by_layer in directions
            for layer, basis in zip(layers, np.asarray(by_layer), strict=True)
            for component, vector in enumerate(np.atleast_2d(basis))
        ]
    }
