"""The two null distributions of random directions that an edit is compared with, and a subspace's random rotations.

An isotropic direction is a normalised Gaussian vector. A covariance direction is the difference between the
activations at two random tokens of unrelated text. Both are drawn on the CPU, so every device gets the same ones.
"""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from compute.claims.edges import Edges
from compute.claims.subjects import ProjectionInputs, Subject, Subspace
from compute.model.capture import capture_at, sink_mask
from compute.model.chat import content_positions, opening
from compute.model.places import Place, width_at
from compute.model.source import Ids
from compute.study.context import UnitContext
from compute.study.directions import orthonormal
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import shipped_reference
from store.grading.rules import RANDOM_SUBSPACE
from store.hashing import stable_seed

POOL_PROMPTS, POOL_TOKENS = 64, 64
"""Covariance controls are drawn from at most `POOL_PROMPTS` labelled prompts, each cut to `POOL_TOKENS` tokens."""
FEWEST_TOKENS = 320
"""Texts are added to the pool for covariance controls until it has this many tokens, so 256 remain without sinks."""


def random_directions(subject: Subject | Edges, null: str, n: int, pool_texts: tuple[Ids, ...]) -> Tensor:
    """Draw the unit vectors [n, width] of a subject's controls from one null distribution.

    A subspace gets an orthonormal basis for each control instead, as [n, rank, width]. Control j uses the same
    directions on every task, token and layer.
    """
    context, place = subject.context, subject.places[len(subject.places) // 2]
    place = Place(place.layer) if isinstance(subject, ProjectionInputs) else place
    seed = stable_seed(context.study.seed, "test", null, subject.identity)
    rank = subject.rank if isinstance(subject, Subspace) else 1
    if null == "isotropic":
        vectors = gaussians(seed, n * rank, width_at(context.lm, place))
    else:
        pool = context.remembered(
            ("pool", pool_texts, place), lambda: distinct_values(context, pool_texts, place)
        )
        vectors = covariance_directions(pool, n * rank, seed)
    if isinstance(subject, Subspace) and len(vectors):
        return orthonormal(vectors.unflatten(0, (n, rank)))
    return normalize(vectors)


def rotated_bases(subject: Subspace, numbers: Sequence[int]) -> dict[Place, Tensor]:
    """Turn a subspace by one uniformly random rotation for each of these controls: [controls, rank, width] by place.

    All places get the same rotation, so the bases of different layers overlap just as the subject's do.
    """
    bases = torch.cat([subject.unit_vectors[place] for place in subject.places])
    span = orthonormal(bases) if len(bases) < bases.shape[1] else torch.eye(bases.shape[1])
    seed = stable_seed(subject.context.study.seed, "test", RANDOM_SUBSPACE, subject.identity)
    coordinates, rotated = bases @ span.T, []
    for number in numbers:
        drawn = np.random.default_rng([seed, number]).standard_normal(tuple(span.shape), dtype=np.float32)
        rotated.append(coordinates @ orthonormal(torch.from_numpy(drawn)))
    return dict(zip(subject.places, torch.stack(rotated).split(subject.rank, dim=1), strict=True))


@lru_cache(maxsize=16)
def gaussians(seed: int, n: int, width: int) -> Tensor:
    """Draw standard normal vectors [n, width]. Row j depends on the seed and on j, but not on n."""
    rows = [np.random.default_rng([seed, j]).standard_normal(width, dtype=np.float32) for j in range(n)]
    return torch.from_numpy(np.array(rows, dtype=np.float32).reshape(n, width))


def covariance_directions(pool: Tensor, n: int, seed: int) -> Tensor:
    """Return the differences [n, width] of n random pairs of rows of `pool`, which have twice the pool's covariance.

    The result is empty if the pool has fewer than two rows.
    """
    if len(pool) < 2:
        return pool[:0]
    pairs = [np.random.default_rng([seed, j]).choice(len(pool), 2, replace=False) for j in range(n)]
    first, second = torch.from_numpy(np.array(pairs)).T
    return pool[first] - pool[second]


def pool_texts(prepared: PreparedStudy, edited: Iterable[Ids], reference: Iterable[Ids]) -> tuple[Ids, ...]:
    """Choose the texts from whose activations covariance controls are drawn.

    Labelled prompts that are unrelated to the `edited` prompts come first. If they have too few tokens, the
    `reference` texts are added, and then the text that ships with TwinLens.
    """
    others = unrelated((ids for _, ids in prepared.labelled), edited)
    sampled = random.Random(stable_seed(prepared.study.seed, "pool")).sample(
        others, min(len(others), POOL_PROMPTS)
    )
    return _with_enough_tokens(
        tuple(opening(ids, POOL_TOKENS) for ids in sampled),
        (ids[:POOL_TOKENS] for ids in chain(reference, shipped_reference(prepared))),
        prepared.source.special_ids,
    )


def _with_enough_tokens(
    first: Sequence[Ids], further: Iterator[Ids], special: frozenset[int]
) -> tuple[Ids, ...]:
    """Add further texts to the first until they have `FEWEST_TOKENS` ordinary tokens in distinct contexts."""

    def contexts(ids: Ids) -> set[Ids]:
        return {ids[: p + 1] for p in content_positions(ids) if p and ids[p] not in special}

    texts, seen = list(first), set[Ids]().union(*map(contexts, first))
    while len(seen) < FEWEST_TOKENS and (ids := next(further, None)):
        if ids not in texts:
            texts.append(ids)
            seen |= contexts(ids)
    return tuple(texts)


def unrelated(prompts: Iterable[Ids], edited: Iterable[Ids]) -> list[Ids]:
    """Return the distinct prompts, sorted, except those that equal, are a prefix of, or extend an `edited` prompt."""
    in_order = sorted(set(edited))
    # Without those that continue another, only a prompt's predecessor in order can be a beginning of it.
    roots: list[Ids] = []
    for ids in in_order:
        if not (roots and _is_prefix(roots[-1], ids)):
            roots.append(ids)

    def overlaps(ids: Ids) -> bool:
        after, before = bisect_left(in_order, ids), bisect_right(roots, ids)
        return (after < len(in_order) and _is_prefix(ids, in_order[after])) or (
            before > 0 and _is_prefix(roots[before - 1], ids)
        )

    return sorted(ids for ids in set(prompts) if not overlaps(ids))


def _is_prefix(start: Ids, ids: Ids) -> bool:
    return ids[: len(start)] == start


def distinct_values(context: UnitContext, prompts: Sequence[Ids], place: Place) -> Tensor:
    """Return the distinct activations [tokens, width] of the prompts at one place, on the CPU.

    Attention sinks and chat template tokens are left out. Duplicates are dropped because two equal activations
    would give a control of zero length, which any edit beats.
    """
    by_context: dict[Ids, Tensor] = {}
    output = Place(place.layer)
    for ids, values in zip(prompts, capture_at(context.lm, prompts, [place, output]), strict=True):
        value = values[place].cpu()
        sinks = sink_mask(ids, values[output].cpu(), context.prepared.source.special_ids)
        for position in content_positions(ids):
            if not sinks[position]:
                by_context.setdefault(ids[: position + 1], value[position])
    # Before the first layer, a token has the same residual in every context.
    distinct = {row.numpy().tobytes(): row for row in by_context.values()}
    return torch.stack(list(distinct.values())) if distinct else torch.empty(0, width_at(context.lm, place))
