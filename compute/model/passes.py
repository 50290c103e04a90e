"""What the engine asks of a way of running edits, and what it gets. `packed.py` and `plain.py` are the two ways."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.source import Ids
from compute.model.writes import Addition, Write

MOST_REPEATED = 16
"""A recurrent layer runs each row's prefix again, on at most this many times the tokens that a pass is planned for."""
_LOGITS_PER_TOKEN = 2**15


@dataclass(frozen=True)
class Branch:
    """One token sequence, which is run once without an edit and then once for each of some rows of an edit."""

    ids: Ids
    n_scored: int
    """The number of positions at the end of the sequence whose logits are wanted."""
    writes: tuple[Write, ...]
    rows: Sequence[int] = ()
    needs_twin: bool = True
    """Whether the unedited row must be rounded as the others are. Otherwise an earlier pass may stand in for it."""

    @property
    def layer(self) -> int:
        """The last layer whose output can be reused from an unedited forward pass."""
        return min(write.input_place.resume_layer for write in self.writes)

    def reaching_rows(self, lm: LanguageModel) -> list[int]:
        """Return those of the rows that can change a scored token.

        What is written in the last block stays at its token, since no attention follows it.
        """
        reaches = np.zeros(len(self.rows), dtype=bool)
        for write in self.writes:
            first = len(self.ids) - self.n_scored if write.place.layer == lm.n_layers - 1 else 0
            reaches |= write.first_changed(self.rows, first) < len(self.ids)
        return [row for row, does in zip(self.rows, reaches.tolist(), strict=True) if does]

    def first_tokens(self, lm: LanguageModel) -> np.ndarray:
        """Return, for each row, the first token that has to be computed anew."""
        starts = np.full(len(self.rows), len(self.ids) - self.n_scored)
        for write in self.writes:
            if write.place.layer < lm.n_layers - 1 or not isinstance(write.operation, Addition):
                starts = np.minimum(starts, write.first_changed(self.rows))
        if all(isinstance(write.operation, Addition) for write in self.writes) or not len(starts):
            return starts
        return np.full_like(starts, starts.min())  # any other operation is given all rows as one tensor


class Piece(NamedTuple):
    """Some rows of one branch that are run in the same forward pass."""

    branch: int
    """The branch's index."""
    rows: Sequence[int]


class Pass(NamedTuple):
    """One forward pass, before it is run."""

    pieces: list[Piece]
    run: Callable[[], Tensor]
    """A function that gives one vector for each scored token, of the unedited row and then of each other row, for
    each piece in turn. The way of running says how these vectors become logits.
    """


def most_logits(lm: LanguageModel, tokens: int) -> int:
    """Return for how many tokens the logits may be held at once, in a pass that is planned for this many tokens."""
    return tokens * _LOGITS_PER_TOKEN // lm.vocab_size
