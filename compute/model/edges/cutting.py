"""Cutting sets of edges, as writes for the engine.

To cut an edge, its reader is given the writer's output on the counterfactual in place of its output in this pass,
before the reader's norm. So a reader's input is the residual stream plus, for each of its cut edges, the writer's
difference: its counterfactual output minus its output in this pass. If all edges are cut except a few, the input is
instead the counterfactual's stream minus the differences of those few. Either way a set costs one forward pass.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from compute.model.capture import Values
from compute.model.edges.graph import EdgeGraph, Readers, Writers
from compute.model.language_model import LanguageModel
from compute.model.places import Place, module_at, residual_factor, weight_at
from compute.model.writes import Notes, Write

Shift = Callable[[Tensor, Sequence[int]], Tensor]
"""A function that gives what is added to each reader's input, as [rows, readers, positions, d_model].

It is given the residual stream [rows, positions, d_model], and the indices of those rows within the edit.
"""


def outputs_of(lm: LanguageModel, writers: Writers, value: Tensor) -> Tensor:
    """Turn the activation [..., tokens, width] at some writers' place into what each adds to the residual stream,
    without biases: fp32 [..., writers, tokens, d_model].
    """
    place = writers.place
    if place.site == "head":
        weight = weight_at(lm, place).unflatten(0, (len(writers.numbers), -1))
        by_head = value.to(weight).unflatten(-1, (len(weight), -1))
        outputs = torch.einsum("...thi,hid->...htd", by_head, weight).float()
    else:
        outputs = value.unsqueeze(-3)
    factor = 1 if place.site == "resid" else residual_factor(lm, place.layer)
    return outputs if factor == 1 else outputs * factor


def weights_of(lm: LanguageModel, readers: Readers) -> Tensor:
    """Return the part of an attention projection's weight that each of its readers has: [readers, d_model, width]."""
    return weight_at(lm, readers.place).unflatten(1, (len(readers.names), -1)).transpose(0, 1)


def shifted_inputs(
    lm: LanguageModel, readers: Readers, positions: tuple[int, ...], shift: Shift, notes: Notes | None = None
) -> Write:
    """Build the write that gives each of some readers an input of its own: the residual stream plus its `shift`."""

    def operation(stream: Tensor, rows: Sequence[int]) -> Tensor:
        added = shift(stream, rows).to(stream.device)
        if readers.place == readers.stream:
            return added[:, 0]
        # Not through the module's call, which would run the hooks that are on it.
        norm, weights = module_at(lm, readers.stream).forward, weights_of(lm, readers)
        shifted = norm(added.add_(stream[:, None]).to(lm.dtype))
        change = shifted.sub_(norm(stream.to(lm.dtype))[:, None])
        return torch.einsum("nrtd,rdh->ntrh", change, weights).flatten(2).float()

    return Write(readers.place, positions, operation, readers.stream, notes)


class Cuts:
    """Several sets of edges, one for each row of an edit. With `keep`, each row cuts all edges but those of its set.

    It holds what is the same for all prompts, and `writes` gives the edit for one.
    """

    def __init__(self, lm: LanguageModel, graph: EdgeGraph, sets: Tensor, keep: bool = False) -> None:
        """`sets` is bool [rows, n_edges]. Without `keep`, at least one of them must have an edge."""
        self._lm, self._sets, self._keep, self.n_rows = lm, sets, keep, len(sets)
        in_any = sets.any(0)
        self.readers = [each for each in graph.readers if keep or in_any[each.edges].any()]
        """The groups of readers whose inputs change in any row."""
        is_used = torch.zeros(len(graph.writer_names), dtype=torch.bool)
        for readers in self.readers:
            is_used[: readers.n_writers] |= in_any[readers.edges].view(-1, readers.n_writers).any(0)
        self.writers = [
            each for each in graph.writers if is_used[each.numbers.start : each.numbers.stop].any()
        ]
        """The groups of writers whose differences are needed."""
        numbers = [number for each in self.writers for number in each.numbers]
        self._n_slots = len(numbers)
        self._slot_of = torch.zeros(len(is_used), dtype=torch.long)
        self._slot_of[numbers] = torch.arange(len(numbers))
        starts = accumulate((len(each.numbers) for each in self.writers), initial=0)
        self._slots = {
            each: slice(n, n + len(each.numbers)) for each, n in zip(self.writers, starts, strict=False)
        }
        self._bags: dict[tuple[int, tuple[int, ...]], tuple[Tensor, Tensor]] = {}

    @property
    def places(self) -> list[Place]:
        """The places of the writers, and those at which the readers take the stream in."""
        return list(
            dict.fromkeys([*(each.place for each in self.writers), *(each.stream for each in self.readers)])
        )

    def writes(self, positions: tuple[int, ...], clean: Values, counterfactual: Values) -> tuple[Write, ...]:
        """Return the edit at these tokens of one prompt.

        `clean` and `counterfactual` have both prompts' unedited activations [positions, width] at `places`.
        """
        first_cut, notes = self.readers[0], Notes(4 * self._n_slots * self._lm.d_model)
        # No cut reaches the writers before the first reader that changes, so the pass need not repeat them.
        untouched = [each for each in self.writers if each.numbers.start < first_cut.n_writers]

        def differences(rows: Sequence[int]) -> Tensor:
            if (key := tuple(rows)) not in notes.by_rows:
                shape = len(rows), self._n_slots, len(positions), self._lm.d_model
                notes.by_rows[key] = torch.empty(shape, device=self._lm.device)
                for writers in untouched:
                    self._record(notes.by_rows[key], writers, clean[writers.place], counterfactual)
            return notes.by_rows[key]

        def record(writers: Writers, value: Tensor, rows: Sequence[int]) -> Tensor:
            self._record(differences(rows), writers, value, counterfactual)
            return torch.zeros_like(value)

        def shift(readers: Readers, stream: Tensor, rows: Sequence[int]) -> Tensor:
            summed = self._summed(readers, differences(rows), rows).to(stream.device)
            if not self._keep:
                return summed
            whole = counterfactual[readers.stream].to(stream.device) - stream
            return torch.sub(whole[:, None], summed, out=summed)

        return (
            *(
                Write(each.place, positions, partial(record, each))
                for each in self.writers
                if each not in untouched
            ),
            *(
                shifted_inputs(self._lm, each, positions, partial(shift, each), notes)
                for each in self.readers
            ),
        )

    def lengths(self, in_this_pass: Values, counterfactual: Values) -> dict[Readers, Tensor]:
        """Return the length [readers, positions] of what the first row's cut adds to each reader's input.

        `in_this_pass` has the activations [positions, width] at `places`, from a forward pass under that cut.
        """
        n_positions = len(counterfactual[self.places[0]])
        differences = torch.empty(1, self._n_slots, n_positions, self._lm.d_model, device=self._lm.device)
        for writers in self.writers:
            self._record(differences, writers, in_this_pass[writers.place], counterfactual)
        return {each: self._summed(each, differences, [0])[0].norm(dim=-1) for each in self.readers}

    def _record(self, differences: Tensor, writers: Writers, value: Tensor, counterfactual: Values) -> None:
        change = counterfactual[writers.place].to(value.device) - value
        differences[:, self._slots[writers]] = outputs_of(self._lm, writers, change).to(differences.device)

    def _summed(self, readers: Readers, differences: Tensor, rows: Sequence[int]) -> Tensor:
        """Sum, for each reader, the differences of the writers that each row's set joins to it.

        [rows, slots, positions, d_model] -> [rows, readers, positions, d_model]. Only the sets' own edges are visited.
        """
        if (key := (readers.first_edge, tuple(rows))) not in self._bags:
            joined = self._sets[list(rows), readers.edges].view(-1, readers.n_writers)
            bag, writer = joined.nonzero(as_tuple=True)
            indices = bag // len(readers.names) * self._n_slots + self._slot_of[writer]
            offsets = torch.searchsorted(bag.contiguous(), torch.arange(len(joined)))
            self._bags[key] = self._lm.send(indices), self._lm.send(offsets)
        indices, offsets = self._bags[key]
        shape = len(rows), len(readers.names), *differences.shape[2:]
        if not len(indices):
            return differences.new_zeros(shape)
        return embedding_bag(indices, differences.flatten(0, 1).flatten(1), offsets, mode="sum").view(shape)
