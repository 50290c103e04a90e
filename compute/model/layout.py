"""Where each token of a packed forward pass lies, and the indices that lay those tokens out for attention.

A packed pass is one long sequence of rows. A row is one sequence's tokens from some start to its end, and the tokens
before its start, its prefix, come from the unedited pass. Everything here is worked out once for a pass, in NumPy, so
that each layer needs the same few operations on the device however many prompts the pass holds.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

PREFIX, PADDING = -1, -2
"""These stand in place of a row's number, for a key from the unedited pass and for one that only fills a tile."""

_SHORT_ROW = 4
"""Rows share their prefix's keys if the prefix is at least this many times as long as they are."""
_PREFIX_PER_TOKEN, _SMALLEST_TILE = 8, 16
"""A tile of such rows holds one token for every `_PREFIX_PER_TOKEN` of the prefix, and at least `_SMALLEST_TILE`."""


class Tiles(NamedTuple):
    """The keys of a pass, cut into tiles that are padded to one length. Each array is [tiles, keys], or as it says.

    A tile is a prefix followed by one or more rows that continue it.
    """

    sources: np.ndarray
    """Each key's index among the pass's own tokens followed by those of the unedited pass."""
    positions: np.ndarray
    rows: np.ndarray
    """The row that each key belongs to, or `PREFIX` or `PADDING`."""
    tile_of: np.ndarray
    """For each token of the pass, its tile: [tokens]."""
    slot_of: np.ndarray
    """For each token of the pass, the index of its key within its tile: [tokens]."""


class Layout:
    """The rows of one packed pass. Row i holds the tokens from `starts[i]` to `ends[i]` of a sequence whose first
    token has the index `origins[i]` in the unedited pass.
    """

    def __init__(self, origins: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
        self.origins, self.starts, self.lengths = origins, starts, ends - starts
        self.offsets = np.cumsum(self.lengths) - self.lengths
        """The index of each row's first token within the pass."""
        self.row_of = np.repeat(np.arange(len(starts)), self.lengths)
        self.n_tokens = len(self.row_of)
        self.positions = np.arange(self.n_tokens) - (self.offsets - starts)[self.row_of]
        """Each token's position within its sequence."""

    @property
    def in_clean_pass(self) -> np.ndarray:
        """The index that each token has in the unedited pass."""
        return self.origins[self.row_of] + self.positions

    def last_tokens(self, counts: np.ndarray) -> np.ndarray:
        """Return the indices of the last `counts[i]` tokens of each row i, in order."""
        return np.flatnonzero(self.positions >= (self.starts + self.lengths - counts)[self.row_of])

    @cached_property
    def whole_rows(self) -> Tiles:
        """A tile for each row, in which each key lies at its own position."""
        return self._tiles(np.arange(len(self.starts)))

    @cached_property
    def tiles(self) -> Tiles:
        """Tiles in which short rows that continue the same long prefix share one copy of its keys."""
        room = max(_SMALLEST_TILE, int(self.starts.max()) // _PREFIX_PER_TOKEN)
        may_share = self.starts >= _SHORT_ROW * self.lengths
        may_join = [
            False,
            *(may_share[1:] & may_share[:-1] & (self.origins[1:] == self.origins[:-1])).tolist(),
        ]
        first_rows, used = [], 0
        for row, length in enumerate(self.lengths.tolist()):
            if not may_join[row] or used + length > room:
                first_rows.append(row)
                used = 0
            used += length
        return self._tiles(np.array(first_rows))

    def _tiles(self, first_rows: np.ndarray) -> Tiles:
        prefixes = np.maximum.reduceat(self.starts, first_rows)
        counts, firsts = np.add.reduceat(self.lengths, first_rows), self.offsets[first_rows]
        slots = np.arange((prefixes + counts).max())
        after_prefix = slots - prefixes[:, None]
        # Padding repeats a token of the same tile, so a value that is not finite cannot spread to another.
        tokens = firsts[:, None] + after_prefix.clip(0, counts[:, None] - 1)
        in_prefix, tile_of = after_prefix < 0, np.repeat(np.arange(len(counts)), counts)
        return Tiles(
            np.where(in_prefix, self.n_tokens + self.origins[first_rows, None] + slots, tokens),
            np.where(in_prefix, slots, self.positions[tokens]),
            np.select([in_prefix, after_prefix < counts[:, None]], [PREFIX, self.row_of[tokens]], PADDING),
            tile_of,
            np.arange(self.n_tokens) + (prefixes - firsts)[tile_of],
        )

    def queries(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Lay some tokens out as the queries of `tiles`, of which each must have at least one.

        Return the token in each slot [tiles, queries], and for each token of the pass its index among all slots,
        which is 0 if it has none.
        """
        tile_of = self.tiles.tile_of[tokens]
        counts = np.bincount(tile_of)
        firsts, width = np.cumsum(counts) - counts, counts.max()
        slot_of = np.zeros(self.n_tokens, dtype=np.int64)
        slot_of[tokens] = tile_of * width + np.arange(len(tokens)) - firsts[tile_of]
        return tokens[firsts[:, None] + np.minimum(np.arange(width), counts[:, None] - 1)], slot_of
