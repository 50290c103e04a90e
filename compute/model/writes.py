"""Edits to a model's activations, and the hooks that apply them during a forward pass.

An edit is a list of writes. Each write adds something to the activation at one place, at some tokens. An edit can
have many variants, called rows, such as one for each random control: its operations are told which rows they are
computing. Scoring, capturing, generating and taking gradients all apply writes through `applied`, so any edit can
be used in any of them.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.memory import sent
from compute.model.places import Place, as_place, tap

Operation = Callable[[Tensor, Sequence[int]], Tensor]
"""A function that returns what a write adds to some activations.

It is given the activations, as fp32 [rows, positions, width], and the indices of those rows within the edit.
"""


_NEVER = 2**31
"""A position beyond any sequence."""


@dataclass(frozen=True, eq=False)
class Addition:
    """An operation that does not read the activations: at its j-th position, row i adds `amounts[i, j]` times the
    vector `vectors[choices[i, j]]`.

    The additions of all tasks in a forward pass are made in one step, and a row begins at its first amount that is
    not zero. Any other operation is called once for each task.
    """

    vectors: np.ndarray
    choices: np.ndarray
    amounts: np.ndarray

    def __call__(self, value: Tensor, rows: Sequence[int]) -> Tensor:
        added = self.amounts[list(rows), :, None] * self.vectors[self.choices[list(rows)]]
        return sent(added, value.device)


@dataclass(frozen=True, eq=False)
class Notes:
    """Tensors that the operations of one edit leave for each other during a forward pass, and that end with it."""

    bytes_per_token: int
    """The memory that they take for each token of the pass. The engine plans its passes so that they fit."""
    by_rows: dict[tuple[int, ...], Tensor] = field(default_factory=dict)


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
    notes: Notes | None = None
    """What the edit's earlier writes have left for this one, if its operation needs that."""

    @classmethod
    def adding(cls, where: int | Place, positions: int | Iterable[int], deltas: Tensor) -> "Write":
        """Build a write that adds fixed vectors, of shape [rows, width] or [rows, positions, width].

        If `where` is a layer's number, they are added to that layer's output.
        """
        vectors = _on_host(deltas if deltas.ndim == 3 else deltas[:, None])
        choices = np.arange(vectors[..., 0].size).reshape(vectors.shape[:2])
        return cls._of_vectors(
            where, positions, vectors.reshape(-1, vectors.shape[-1]), choices, np.asarray(vectors.any(-1))
        )

    @classmethod
    def along(
        cls, where: int | Place, positions: Iterable[int], lengths: Tensor, directions: Tensor
    ) -> "Write":
        """Build a write in which row i adds `lengths[j]` times `directions[i]` at the j-th position."""
        choices = np.arange(len(directions))[:, None]
        return cls._of_vectors(where, positions, _on_host(directions), choices, _on_host(lengths)[None])

    @classmethod
    def one_token_each(cls, where: int | Place, positions: Iterable[int], deltas: Tensor) -> "Write":
        """Build a write in which row i adds `deltas[i]` at the i-th position, and nothing at the others."""
        vectors = _on_host(deltas)
        choices = np.arange(len(vectors))[:, None]
        return cls._of_vectors(where, positions, vectors, choices, np.diag(vectors.any(-1)))

    @classmethod
    def _of_vectors(
        cls,
        where: int | Place,
        positions: int | Iterable[int],
        vectors: np.ndarray,
        choices: np.ndarray,
        amounts: np.ndarray,
    ) -> "Write":
        listed = (positions,) if isinstance(positions, int) else tuple(positions)
        shape = len(choices), len(listed)
        addition = Addition(vectors, np.broadcast_to(choices, shape), np.broadcast_to(amounts, shape))
        return cls(as_place(where), listed, addition)

    @cached_property
    def position_array(self) -> np.ndarray:
        return np.array(self.positions, dtype=np.int64)

    def first_changed(self, rows: Sequence[int], start: int = 0) -> np.ndarray:
        """Return the first position from `start` on that each of these rows may change, or one beyond any sequence."""
        first = bisect_left(self.positions, start)
        positions = self.position_array[None, first:]
        if isinstance(self.operation, Addition):
            positions = np.where(self.operation.amounts[list(rows), first:] != 0, positions, _NEVER)
        return np.broadcast_to(positions.min(axis=1, initial=_NEVER), len(rows))

    @property
    def input_place(self) -> Place:
        """The place in the model whose activation the write's operation is given."""
        return self.reads or self.place

    def added(self, arriving: Tensor, rows: Sequence[int] = (0,)) -> Tensor:
        """Return what the write adds in these rows, given the activations at its input place and its positions."""
        return self.operation(arriving.float(), rows).to(arriving.device)

    def index(self, start: int, end: int, device: torch.device) -> slice | Tensor | None:
        """Return an index that selects the written tokens among those from `start` to `end`, or None if none is."""
        within = (
            self.position_array[bisect_left(self.positions, start) : bisect_left(self.positions, end)] - start
        )
        if not len(within):
            return None
        return (
            slice(within[0], within[-1] + 1) if within[-1] - within[0] < len(within) else sent(within, device)
        )


def rows_of(table: Tensor, rows: Sequence[int], device: torch.device) -> Tensor:
    """Return some rows of a tensor on a device. Indexing by a list would wait for the work that is queued there."""
    return sent(table.index_select(0, sent(np.asarray(rows), table.device)), device)


def _on_host(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()


class Edit(NamedTuple):
    """The edit to one sequence of a batch: some writes, and which of their rows to apply. The
    default changes nothing.
    """

    writes: Sequence[Write] = ()
    row: int = 0


class EditedRows(NamedTuple):
    """Some rows of an edit that lie end to end in a forward pass, when all its tokens are counted as one list."""

    writes: Sequence[Write]
    rows: Sequence[int]
    offset: int
    """The index of the first row's first token in that list."""
    starts: np.ndarray
    """The position, within its sequence, of each row's first token. They differ only if all writes are additions."""
    end: int
    """The position that follows each row's last token."""

    def view(self, flat: Tensor) -> Tensor:
        """Pick rows that begin together out of a pass's activations [tokens, width]: [rows, tokens, width]."""
        size = len(self.rows) * (self.end - int(self.starts[0]))
        return flat[self.offset : self.offset + size].unflatten(0, (len(self.rows), -1))


@contextmanager
def applied(
    lm: LanguageModel, edits: Iterable[Sequence[Write]], locate: Callable[[int], Sequence[EditedRows]]
) -> Iterator[None]:
    """Install hooks that apply these edits in every forward pass of the model within the `with` block.

    `locate` is given the length of the pass's sequences, and says where the rows of the edits lie.
    """
    writes = [write for each in edits for write in each]
    earlier_values: dict[Place, Tensor] = {}
    by_length: dict[int, dict[Place, list[list[tuple[Write, EditedRows]]]]] = {}

    def remember(place: Place, value: Tensor) -> None:
        earlier_values[place] = value.flatten(0, 1).clone()

    def change(place: Place, value: Tensor) -> Tensor:
        if (length := value.shape[1]) not in by_length:
            by_length[length] = _by_place(locate(length))
        flat = value.flatten(0, 1).clone()
        for turn in zip_longest(*by_length[length][place]):  # an edit may write twice at one place
            located = [each for each in turn if each]
            _add_together(flat, [(w, part) for w, part in located if isinstance(w.operation, Addition)])
            for write, part in located:
                if not isinstance(write.operation, Addition):
                    _apply(
                        write,
                        part,
                        flat,
                        flat if write.input_place == place else earlier_values[write.input_place],
                    )
        return flat.view(value.shape)

    with ExitStack() as hooks:
        for notes in {write.notes for write in writes if write.notes}:
            hooks.callback(notes.by_rows.clear)
        for place in {write.input_place for write in writes if write.input_place != write.place}:
            hooks.enter_context(tap(lm, place, partial(remember, place)))
        for place in sorted({write.place for write in writes}, key=lambda place: place.order):
            hooks.enter_context(tap(lm, place, partial(change, place)))
        yield


def _by_place(parts: Sequence[EditedRows]) -> dict[Place, list[list[tuple[Write, EditedRows]]]]:
    """For each place, list the parts that write there, each as its writes in their order."""
    by_place = defaultdict(list)
    for part in parts:
        own = defaultdict(list)
        for write in part.writes:
            own[write.place].append((write, part))
        for place, located in own.items():
            by_place[place].append(located)
    return by_place


def _apply(write: Write, part: EditedRows, flat: Tensor, inputs: Tensor) -> None:
    """Make one write to a pass's activations [tokens, width], from those at its input place."""
    if (index := write.index(int(part.starts[0]), part.end, flat.device)) is not None:
        arriving = part.view(inputs)[:, index if isinstance(index, slice) else index.to(inputs.device)]
        part.view(flat)[:, index] += write.added(arriving, part.rows).to(flat.device)


def _add_together(flat: Tensor, located: Sequence[tuple[Write, EditedRows]]) -> None:
    """Make the additions of many different rows to a pass's activations [tokens, width], in one step on the device."""
    indices, amounts, vectors, n_vectors = [], [], [], 0
    for write, part in located:
        addition = write.operation
        assert isinstance(addition, Addition)
        first, stop = np.searchsorted(write.position_array, [part.starts.min(), part.end])
        rows, positions = np.asarray(part.rows), write.position_array[first:stop]
        own_amounts = addition.amounts[rows, first:stop]
        i, j = np.nonzero((own_amounts != 0) & (positions >= part.starts[:, None]))
        used, choices = np.unique(addition.choices[rows[i], first + j], return_inverse=True)
        row_ends = part.offset + np.cumsum(part.end - part.starts)
        indices.append(np.stack([row_ends[i] - part.end + positions[j], n_vectors + choices]))
        amounts.append(own_amounts[i, j])
        vectors.append(addition.vectors[used])
        n_vectors += len(used)
    if n_vectors:
        tokens, chosen = sent(np.concatenate(indices, axis=1), flat.device)
        added = sent(np.concatenate(vectors), flat.device).index_select(0, chosen)
        added *= sent(np.concatenate(amounts, dtype=np.float32), flat.device)[:, None]
        flat[tokens] = (flat[tokens] + added).to(flat.dtype)


def applied_to_batch(
    lm: LanguageModel, edits: Sequence[Edit], start: int | Sequence[int] = 0
) -> AbstractContextManager[None]:
    """Install hooks that apply one edit to each sequence of an ordinary batch.

    `start` is the position of the batch's first token, or of each sequence's. It is negative after padding on the left.
    Neighbouring sequences that share the same list of writes are computed in one step.
    """
    starts = [start] * len(edits) if isinstance(start, int) else start
    runs = [
        list(run) for _, run in groupby(range(len(edits)), key=lambda i: (id(edits[i].writes), starts[i]))
    ]

    def locate(length: int) -> list[EditedRows]:
        return [
            EditedRows(
                edits[run[0]].writes,
                [edits[i].row for i in run],
                run[0] * length,
                np.full(len(run), starts[run[0]]),
                starts[run[0]] + length,
            )
            for run in runs
        ]

    return applied(lm, [edits[run[0]].writes for run in runs], locate)


def footprint(writes: Iterable[Write]) -> list[tuple[Place, int]]:
    """Return where these writes act, in brief, for the name of a saved pass: each place and a hash of its tokens."""
    return [(write.place, hash(write.positions)) for write in writes]
