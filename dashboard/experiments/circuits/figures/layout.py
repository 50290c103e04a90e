"""Placing a circuit's nodes: a row for each layer's heads and one for its MLP, and columns that keep edges legible."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from store.edge_names import EMBEDDING, head_of, layer_of

FEWEST_COLUMNS = 13
HALF_WIDTH, HALF_HEIGHT = 0.36, 0.24
"""Half of a node's box, in columns and in rows."""

_CROSSING_COST, _PULL_TO_CENTRE, _MOST_SWEEPS = 6.0, 0.05, 8
"""An edge that runs behind another node costs as much as `_CROSSING_COST` columns of length, since it seems to end
there."""


class Link(NamedTuple):
    """An edge between two nodes, with its strength from 0 to 1 and its offset from the centre of the node it enters."""

    start: str
    end: str
    strength: float
    port: float


class Layout(NamedTuple):
    """The column and the row of each node. The embedding's row is the lowest."""

    cells: dict[str, tuple[int, int]]
    n_columns: int
    n_rows: int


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
    """Place the nodes of these links. Each in turn takes its best column, until none can improve."""
    nodes = sorted(
        {node for link in links for node in link[:2]}, key=lambda node: (_depth(node), head_of(node))
    )
    depths = sorted(set(map(_depth, nodes)))
    rows = np.array([depths.index(_depth(node)) for node in nodes])
    n_columns = max(FEWEST_COLUMNS, *Counter(rows.tolist()).values())
    starts, ends = (np.array([nodes.index(link[side]) for link in links]) for side in (0, 1))
    weights, ports = (
        np.array([0.3 + link.strength for link in links]),
        np.array([link.port for link in links]),
    )
    passing, passed = np.nonzero((rows[starts, None] < rows) & (rows < rows[ends, None]))
    heights = (rows[ends] - rows[starts] - 2 * HALF_HEIGHT)[passing]
    # Where each edge is as it passes the bottom and the top of a node's box.
    shares = (
        np.stack([rows[passed] - rows[starts[passing]] - edge for edge in (2 * HALF_HEIGHT, 0)]) / heights
    )

    def cost(columns: np.ndarray) -> float:
        first, last = columns[starts], columns[ends] + ports
        gaps = along(first[passing], last[passing], shares) - columns[passed]
        is_behind = (gaps.min(0) < HALF_WIDTH + 0.1) & (gaps.max(0) > -HALF_WIDTH - 0.1)
        return float(
            weights @ np.abs(last - first) ** 1.2 / 4
            + _CROSSING_COST * weights[passing] @ is_behind
            + _PULL_TO_CENTRE * np.abs(columns - n_columns // 2).sum()
        )

    columns = np.zeros(len(nodes), dtype=int)
    for row in range(len(depths)):
        (members,) = np.nonzero(rows == row)
        columns[members] = (np.arange(len(members)) + 0.5) * n_columns // len(members)
    for _ in range(_MOST_SWEEPS):
        before = columns
        for node in range(len(nodes)):
            columns = min([columns, *(_moved(columns, rows, node, to) for to in range(n_columns))], key=cost)
        if columns is before:
            break
    cells = {node: (int(column), int(row)) for node, column, row in zip(nodes, columns, rows, strict=True)}
    return Layout(cells, n_columns, len(depths))


def _moved(columns: np.ndarray, rows: np.ndarray, node: int, to: int) -> np.ndarray:
    """Return the columns with one node moved within its row. A node that was there takes its place."""
    moved = np.where((rows == rows[node]) & (columns == to), columns[node], columns)
    moved[node] = to
    return moved
