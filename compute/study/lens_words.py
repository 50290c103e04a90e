"""The lens words of vectors and of SAE features, beside those of random vectors. Sessions and stages share this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from compute.lens.lens import Lens
from compute.lens.words import LensWords
from compute.model.places import residual_directions
from compute.study.context import UnitContext
from store.findings.lens_words import N_RANDOM, share_sentence
from store.hashing import stable_seed


@dataclass(frozen=True, eq=False, repr=False)
class Words:
    """The few lens words whose non-negative mix rebuilds a vector, which is first scaled to length 1."""

    lens: str
    layer: int
    tokens: list[str]
    """The words, the heaviest first."""
    token_ids: list[int]
    weights: list[float]
    """The length of each word's part of the mix."""
    share: float
    """The share of the vector's squared length that the mix explains."""
    random_share: float
    """The median share for random Gaussian vectors, each rebuilt from its own words in the same way."""
    random_low: float
    random_high: float
    """`random_low` and `random_high` are the smallest and the largest share of the random vectors."""
    inside: np.ndarray
    """The mix [d_model]. Give it, or `outside`, to `test` or `steer` as `direction`."""
    outside: np.ndarray
    """The vector minus the mix [d_model]. It is orthogonal to each of the words."""

    @property
    def rows(self) -> pl.DataFrame:
        """A frame with the columns token, token_id and weight."""
        schema = {"token": pl.String, "token_id": pl.Int64, "weight": pl.Float64}
        return pl.DataFrame([self.tokens, self.token_ids, self.weights], schema, orient="col")

    def __repr__(self) -> str:
        mix = " + ".join(f"{w:.2f} {token!r}" for token, w in zip(self.tokens, self.weights, strict=True))
        return f"{mix}\n{share_sentence(vars(self))}".lstrip()


def feature_vectors(context: UnitContext, layer: int, features: Sequence[int]) -> np.ndarray:
    """Return the directions [features, d_model] that these features write to the residual stream."""
    written = context.dictionaries[layer].directions(features)
    return residual_directions(context.lm, context.placement(layer).writes, written).float().cpu().numpy()


def words_of(
    context: UnitContext, name: str, lens: Lens | None, layer: int, vectors: np.ndarray, n_words: int
) -> list[Words]:
    """Find the words of some vectors [n, d_model] under the lens of this name."""
    key, source = ("lens words", name, lens and lens.sha256, layer), context.prepared.source
    vocabulary = context.remembered(key, lambda: LensWords(context.lm, lens, layer))

    def random_shares() -> list[float]:
        generator = np.random.default_rng(stable_seed(context.study.seed, "lens words"))
        drawn = generator.standard_normal((N_RANDOM, source.d_model))
        return [mix.share for mix in vocabulary.mixes(drawn, n_words)]

    shares = context.remembered((*key, n_words), random_shares)
    return [
        Words(
            lens=name,
            layer=layer,
            tokens=source.tokens(mix.token_ids),
            token_ids=mix.token_ids,
            weights=mix.weights,
            share=mix.share,
            random_share=float(np.median(shares)),
            random_low=min(shares),
            random_high=max(shares),
            inside=mix.inside.astype(np.float32),
            outside=mix.outside.astype(np.float32),
        )
        for mix in vocabulary.mixes(vectors, n_words)
    ]
