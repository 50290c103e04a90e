"""Rebuilding a residual-stream vector as a non-negative mix of a few lens words.

A word's direction is Jᵀ·W_U[token] minus its mean over the vocabulary, at length 1. Adding one vector to every row of
W_U changes no probability, so that common part must not choose the words. The words are found by non-negative
orthogonal matching pursuit: add the word nearest to what is still unexplained, then fit all weights again by
non-negative least squares. That search is greedy, so another set of words may explain more.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from compute.lens.lens import Lens
from compute.model.language_model import LanguageModel
from store.errors import TwinLensError

_VOCABULARY_SLICE = 8192
_SMALLEST_WEIGHT = 1e-5
"""A word that would add less than this to a unit vector only fits rounding errors, and is left out."""


@dataclass(frozen=True)
class Mix:
    """The words that rebuild a unit vector, the heaviest first."""

    token_ids: list[int]
    weights: list[float]
    inside: np.ndarray
    """The weighted sum of the words' directions [d_model]."""
    outside: np.ndarray
    """The vector minus `inside` [d_model]. It is orthogonal to each of the words."""

    @property
    def share(self) -> float:
        """The share of the vector's squared length that the words explain."""
        return float(self.inside @ self.inside)


class LensWords:
    """The directions of all tokens under a lens at one layer. None is the logit lens.

    They are never held all at once: only their lengths are, and the unembedding is read in slices.
    """

    @torch.no_grad()
    def __init__(self, lm: LanguageModel, lens: Lens | None, layer: int) -> None:
        if lens is not None:
            lens.check_fits(lm.source)
        # A vocabulary may be padded with rows that no token has.
        self._head = lm.head.weight[: len(lm.source.tokenizer)]
        self._lens, self._layer = lens if lens and layer in lens.stored else None, layer
        self._sign = 1 if lm.scaling.scale > 0 else -1
        slices = self._head.split(_VOCABULARY_SLICE)
        self._mean = torch.stack([rows.float().sum(0) for rows in slices]).sum(0) / len(self._head)
        matrix = self._matrix()
        lengths = torch.cat([self._directions(rows, matrix).norm(dim=-1) for rows in slices])
        if not lengths.isfinite().all():
            raise TwinLensError(f"The unembedding of {lm.source.name} is not finite. Run it in float32.")
        self._inverse_lengths = torch.where(lengths > 0, 1 / lengths, 0)

    @torch.no_grad()
    def mixes(self, vectors: np.ndarray, n_words: int) -> list[Mix]:
        """Find up to `n_words` words for each of some vectors [n, d_model], which are first scaled to length 1.

        A vector of zeros gets no words.
        """
        lengths = np.linalg.norm(vectors := vectors.astype(np.float64), axis=-1, keepdims=True)
        targets, matrix = vectors / np.where(lengths > 0, lengths, 1), self._matrix()
        tokens, weights = np.zeros((len(targets), 0), int), np.zeros((len(targets), 0))
        directions, insides = np.zeros((len(targets), 0, targets.shape[1])), np.zeros_like(targets)
        for _ in range(n_words):
            nearest = self._nearest(targets - insides, matrix)
            added = self._directions(self._head[nearest], matrix) * self._inverse_lengths[nearest, None]
            tokens = np.column_stack([tokens, nearest.cpu().numpy()])
            directions = np.concatenate([directions, added.cpu().numpy()[:, None]], axis=1)
            # With nothing left to explain a word may come up again, and must not split its weight.
            directions[(tokens[:, :-1] == tokens[:, -1:]).any(1), -1] = 0
            weights = np.stack(
                [nnls(own.T, target)[0] for own, target in zip(directions, targets, strict=True)]
            )
            weights[weights < _SMALLEST_WEIGHT] = 0
            insides = np.einsum("nk,nkd->nd", weights, directions)
        orders = [np.argsort(-row, kind="stable")[: np.count_nonzero(row)] for row in weights]
        return [
            Mix(tokens[n, order].tolist(), weights[n, order].tolist(), insides[n], targets[n] - insides[n])
            for n, order in enumerate(orders)
        ]

    def _matrix(self) -> Tensor | None:
        return self._lens.matrix(self._layer, self._head.device) if self._lens else None

    def _directions(self, head_rows: Tensor, matrix: Tensor | None) -> Tensor:
        centred = (head_rows.float() - self._mean) * self._sign
        return centred if matrix is None else centred @ matrix

    def _nearest(self, vectors: np.ndarray, matrix: Tensor | None) -> Tensor:
        """Return for each vector the token whose direction has the largest cosine with it."""
        rows = torch.from_numpy(vectors).float().to(self._head.device) * self._sign
        rows = rows if matrix is None else rows @ matrix.T
        products = torch.cat([rows @ part.float().T for part in self._head.split(_VOCABULARY_SLICE)], dim=1)
        return products.sub_((rows @ self._mean)[:, None]).mul_(self._inverse_lengths).argmax(1)
