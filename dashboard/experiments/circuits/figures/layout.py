"""Placing a circuit's nodes: a row for each layer's heads and one for its MLP, and columns that keep edges legible."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from store.edge_names import EMBEDDING, head_of, layer_of

FEWEST_COLUMNS = 13
HALF_WIDTH, HALF_HEIGHT = 0.36, 0.27
"""Half of a node's box, in columns and in rows."""

_CROSSING_COST, _PULL_TO_CENTRE, _MOST_SWEEPS, _ATTEMPTS = 6.0, 0.05, 8, 8
"""An edge that runs behind another node costs as much as `_CROSSING_COST` columns of length, since it seems to end
there."""
_BUSY_ROW = 8
"""A row gets more room below it the more edges end in it, up to twice as much for this many."""


class Link(NamedTuple):
    """An edge between two nodes, with its strength from 0 to 1 and its offset from the centre of the node it enters."""

    start: str
    end: str
    strength: float
    port: float


class Layout(NamedTuple):
    """The column and the height of each node. Heights are in rows, from 0 for the earliest node."""

    cells: dict[str, tuple[int, float]]
    n_columns: int
    top: float


def along(start: np.ndarray, end: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return an edge's column at some share of its height. It leaves and enters its nodes upright."""
    return start + (end - start) * share * share * (3 - 2 * share)


def _depth(node: str) -> tuple[float, bool]:
    """Return a key that sorts nodes in the order of the forward pass. A layer's heads share one."""
    if (layer := layer_of(node)) is None:
        return (-1 if node == EMBEDDING else np.inf), False
    return layer, head_of(node) is None


@lru_cache(maxsize=32)
def lay_out(links: tuple[Link, ...]) -> Layout:
    """Place the nodes of these links. From a few seeded starts, each node in turn takes its best column."""
    nodes = sorted(
        {node for link in links for node in link[:2]}, key=lambda node: (_depth(node), head_of(node))
    )
    depths = sorted(set(map(_depth, nodes)))
    levels = np.array([depths.index(_depth(node)) for node in nodes])
    n_columns = max(FEWEST_COLUMNS, *Counter(levels.tolist()).values())
    starts, ends = np.array([(nodes.index(link.start), nodes.index(link.end)) for link in links]).T
    weights, ports = (
        np.array([0.3 + link.strength for link in links]),
        np.array([link.port for link in links]),
    )
    arriving = np.bincount(levels[ends], minlength=len(depths))
    rows = (np.cumsum(1 + np.minimum(1, arriving / _BUSY_ROW)) - 1)[levels]
    passing, passed = np.nonzero((rows[starts, None] < rows) & (rows < rows[ends, None]))
    heights = (rows[ends] - rows[starts] - 2 * HALF_HEIGHT)[passing]
    # Where each edge is as it passes the bottom and the top of a node's box.
    shares = (
        np.stack([rows[passed] - rows[starts[passing]] - edge for edge in (2 * HALF_HEIGHT, 0)]) / heights
    )

    def cost(columns: np.ndarray) -> np.ndarray:
        """Score several placements: [placements, nodes] -> [placements]."""
        first, last = columns[:, starts], columns[:, ends] + ports
        gaps = along(first[:, passing], last[:, passing], shares[:, None]) - columns[:, passed]
        is_behind = (gaps.min(0) < HALF_WIDTH + 0.1) & (gaps.max(0) > -HALF_WIDTH - 0.1)
        return (
            np.abs(last - first) ** 1.2 @ weights / 4
            + _CROSSING_COST * (is_behind @ weights[passing])
            + _PULL_TO_CENTRE * np.abs(columns - n_columns // 2).sum(1)
        )

    def settled(seed: int) -> np.ndarray:
        columns, generator = np.zeros(len(nodes), dtype=int), np.random.default_rng(seed)
        for level in range(len(depths)):
            columns[levels == level] = generator.permutation(n_columns)[: np.sum(levels == level)]
        for _ in range(_MOST_SWEEPS):
            before = columns
            for node in range(len(nodes)):
                choices = np.vstack([columns, _moves(columns, levels, node, n_columns)])
                columns = choices[cost(choices).argmin()]
            if (columns == before).all():
                break
        return columns

    attempts = np.stack([settled(seed) for seed in range(_ATTEMPTS)])
    best = attempts[cost(attempts).argmin()]
    best += (n_columns - 1 - best.min() - best.max()) // 2
    cells = {node: (int(column), float(row)) for node, column, row in zip(nodes, best, rows, strict=True)}
    return Layout(cells, n_columns, float(rows.max()))


def _moves(columns: np.ndarray, levels: np.ndarray, node: int, n_columns: int) -> np.ndarray:
    """Return the columns [n_columns, nodes] with one node moved to each column. A node there takes its place."""
    to = np.arange(n_columns)[:, None]
    moved = np.where((levels == levels[node]) & (columns == to), columns[node], columns)
    moved[:, node] = to[:, 0]
    return moved
