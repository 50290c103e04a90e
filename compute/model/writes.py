"""Edits to a model's activations, and the hooks that apply them during a forward pass.

An edit is a list of writes. Each write adds something to the activation at one place, at some tokens. An edit can
have many variants, called rows, such as one for each random control: its operations are told which rows they are
computing. Scoring, capturing, generating and taking gradients all apply writes through `applied`, so any edit can
be used in any of them.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.places import Place, as_place, tap
from compute.model.source import Ids

Operation = Callable[[Tensor, Sequence[int]], Tensor]
"""A function that returns what a write adds to some activations.

It is given the activations, as fp32 [rows, positions, width], and the indices of those rows within the edit.
"""


@dataclass(frozen=True, eq=False)
class Write:
    """An addition to the activation at one place in the model, at some token positions."""

    place: Place
    positions: tuple[int, ...]
    """The token positions to change, in rising order.

    They may reach past the prompt, to tokens that the model will generate. Those arrive one at a time, so the
    operation must then treat every token alike.
    """
    operation: Operation
    reads: Place | None = None
    """An earlier place whose activation the operation is given instead of that at `place`, as a transcoder needs."""
    notes: dict[Any, Tensor] | None = None
    """What the operations of one edit leave for each other during a forward pass. It is emptied after each pass."""

    @classmethod
    def adding(cls, where: int | Place, positions: int | Iterable[int], deltas: Tensor) -> "Write":
        """Build a write that adds fixed vectors, of shape [rows, width] or [rows, positions, width].

        If `where` is a layer's number, they are added to that layer's output.
        """
        cpu_deltas = deltas.cpu() if deltas.ndim == 3 else deltas.cpu()[:, None]
        return cls(
            as_place(where),
            (positions,) if isinstance(positions, int) else tuple(positions),
            # The copy does not wait for the work that is queued on the device.
            lambda value, rows: cpu_deltas[list(rows)].to(value.device, non_blocking=True),
        )

    @property
    def input_place(self) -> Place:
        """The place in the model whose activation the write's operation is given."""
        return self.reads or self.place

    def added(self, arriving: Tensor, rows: Sequence[int] = (0,)) -> Tensor:
        """Return what the write adds in these rows, given the activations at its input place and its positions."""
        return self.operation(arriving.float(), rows).to(arriving.device)

    def index(self, start: int, n_tokens: int) -> slice | list[int]:
        """Return an index that selects the written tokens in a forward pass over `n_tokens` tokens
        from position `start`.

        It is an empty list if the pass has none of them.
        """
        first, stop = (bisect_left(self.positions, end) for end in (start, start + n_tokens))
        within = [position - start for position in self.positions[first:stop]]
        # A slice needs no copy to a GPU.
        return slice(within[0], within[-1] + 1) if within and within[-1] - within[0] < len(within) else within


class Edit(NamedTuple):
    """The edit to one sequence of a batch: some writes, and which of their rows to apply. The
    default changes nothing.
    """

    writes: Sequence[Write] = ()
    row: int = 0


class EditedRows(NamedTuple):
    """Some rows of an edit, with the means to find them in the activation tensors of a forward pass."""

    writes: Sequence[Write]
    rows: Sequence[int]
    view: Callable[[Tensor], Tensor]
    """A function that picks these rows out of an activation tensor, as a view [rows, tokens, width]."""
    start: int = 0
    """The position, within its sequence, of the first token that `view` returns."""


@contextmanager
def applied(lm: LanguageModel, parts: Sequence[EditedRows]) -> Iterator[None]:
    """Install hooks that apply these writes in every forward pass of the model within the `with` block."""
    writes = [write for part in parts for write in part.writes]
    earlier_values: dict[Place, Tensor] = {}

    def remember(place: Place, value: Tensor) -> None:
        earlier_values[place] = value.clone()

    def change(place: Place, value: Tensor) -> Tensor:
        value = value.clone()
        for part in parts:
            for write in (write for write in part.writes if write.place == place):
                changed = part.view(value)
                inputs = (
                    changed if write.input_place == place else part.view(earlier_values[write.input_place])
                )
                if index := write.index(part.start, changed.shape[1]):
                    changed[:, index] += write.added(inputs[:, index], part.rows).to(value.device)
        return value

    with ExitStack() as hooks:
        for write in writes:
            if write.notes is not None:
                hooks.callback(write.notes.clear)
        for place in {write.input_place for write in writes if write.input_place != write.place}:
            hooks.enter_context(tap(lm, place, partial(remember, place)))
        for place in places_of(writes):
            hooks.enter_context(tap(lm, place, partial(change, place)))
        yield


def applied_to_batch(
    lm: LanguageModel, edits: Sequence[Edit], start: int = 0
) -> AbstractContextManager[None]:
    """Install hooks that apply one edit to each sequence of an ordinary batch, whose first token has position `start`.

    Neighbouring sequences that share the same list of writes are computed in one step.
    """
    parts, first = [], 0
    for _, group in groupby(edits, key=lambda edit: id(edit.writes)):
        rows = [edit.row for edit in group]
        parts.append(
            EditedRows(edits[first].writes, rows, itemgetter(slice(first, first + len(rows))), start)
        )
        first += len(rows)
    return applied(lm, parts)


@dataclass(frozen=True)
class Branch:
    """One token sequence, which is run once without an edit and then once for each of some rows of an edit."""

    ids: Ids
    n_scored: int
    """The number of positions at the end of the sequence whose logits are wanted."""
    writes: tuple[Write, ...]
    rows: Sequence[int] = ()

    @property
    def size(self) -> int:
        """The number of times that the sequence is run, counting the unedited run."""
        return 1 + len(self.rows)

    @property
    def layer(self) -> int:
        """The last layer whose output can be reused from an unedited forward pass."""
        return min(write.input_place.resume_layer for write in self.writes)

    @property
    def position(self) -> int:
        """The position of the first token that the edit changes."""
        return min(write.positions[0] for write in self.writes)

    def edited_rows(self, view: Callable[[Tensor], Tensor], start: int = 0) -> EditedRows:
        """Locate the branch's edited rows in a forward pass, given a `view` that picks out all its
        rows, unedited first.
        """
        return EditedRows(self.writes if self.rows else (), self.rows, lambda value: view(value)[1:], start)


def places_of(writes: Iterable[Write]) -> list[Place]:
    """Return the distinct places that these writes change, in the order in which a forward pass reaches them."""
    return sorted({write.place for write in writes}, key=lambda place: place.order)


def footprint(writes: Iterable[Write]) -> list[tuple[Place, int]]:
    """Return where these writes act, in brief, for the name of a saved pass: each place and a hash of its tokens."""
    return [(write.place, hash(write.positions)) for write in writes]
