"""Building the control edits that a claim's edit is compared with: random directions or subspaces, and other
features or heads.
"""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from compute.claims.in_step import Measuring
from compute.claims.positions import EditedPass
from compute.claims.subjects import Features, Head, Heads, Subject, Subspace, head_places
from compute.model.engine import Batch
from compute.model.memory import sent
from compute.model.places import Place, all_heads
from compute.model.writes import Write, rows_of
from compute.study.cases import Case
from store.grading.rules import RANDOM_SUBSPACE
from store.hashing import stable_seed

MOST_RIVALS = 32
"""A claim's features are ranked among at most this many other features, and its heads among as many sets of heads."""

Row = dict[str, Any]


class ControlBatch(NamedTuple):
    """Several control edits of one kind on one task, as a batch for the engine to score."""

    case: Case
    batch: Batch
    null: str
    """The kind of control, such as `isotropic` or `other_heads`. It is stored as `null_kind`."""
    numbers: Sequence[int]
    """The control index of each row of the batch."""
    norm: float | None
    """The norm of what each control adds, over all places and tokens. It is None if the controls' norms differ."""


@dataclass(frozen=True)
class EditLengths:
    """The length of the vector that an edit adds at each place and token of one task, which controls must match."""

    case: Case
    positions: tuple[int, ...]
    by_place: dict[Place, Tensor]
    """The lengths [positions] at each place. They are signed if the edit is along a single direction. A subspace
    has a signed length for each vector of its basis: [positions, rank].
    """

    @classmethod
    def of(cls, subject: Subject, edited: EditedPass) -> "EditLengths":
        """Measure the lengths of the vectors that the subject's edit adds on one task."""
        lengths = {
            subject.controlled_at(place): subject.lengths(place, delta).cpu()
            for place, delta in edited.deltas.items()
        }
        return cls(edited.case, edited.positions, lengths)

    @property
    def norm(self) -> float:
        """The Euclidean norm of everything that the edit adds, over all places and tokens."""
        return math.hypot(*(float(lengths.norm()) for lengths in self.by_place.values()))

    def along(self, directions: Tensor, null: str, numbers: Sequence[int]) -> ControlBatch:
        """Build controls that add vectors of the edit's lengths along each of the unit `directions`
        [controls, width], or for a subspace along each basis [controls, rank, width].
        """

        def in_bases(lengths: Tensor, value: Tensor, rows: Sequence[int]) -> Tensor:
            return sent(lengths, value.device) @ rows_of(directions, rows, value.device)

        writes = tuple(
            Write(place, self.positions, partial(in_bases, lengths))
            if directions.ndim == 3
            else Write.along(place, self.positions, lengths, directions)
            for place, lengths in self.by_place.items()
        )
        norm = self.norm
        batch = Batch(self.case.ids, writes, [norm > 0] * len(directions), self.case.metric)
        return ControlBatch(self.case, batch, null, numbers, norm)


def control_rows(control_batches: Sequence[ControlBatch]) -> Measuring[list[Row]]:
    """Score batches of control edits, and return one row of the table `claim_effects` for each control."""
    results, rows = (yield [each.batch for each in control_batches]), []
    for controls, (_, scores, effects) in zip(control_batches, results, strict=True):
        shared = {"task": controls.case.task, "condition": "control", "null_kind": controls.null}
        for number, score, effect in zip(controls.numbers, scores, effects, strict=True):
            rows.append(
                shared | {"control_index": number, "score": score, "effect": effect, "norm": controls.norm}
            )
    return rows


def in_subspaces(
    subject: Subspace,
    edited: EditedPass,
    bases: Mapping[Place, Tensor],
    means: Mapping[Place, Tensor],
    numbers: Sequence[int],
) -> ControlBatch:
    """Build controls that make the subject's edit in other subspaces, whose `bases` are [controls, rank, width].

    For a mean ablation, `means` has the whole mean activation at each place. Otherwise it is empty.
    """

    def operation(place: Place, value: Tensor, rows: Sequence[int]) -> Tensor:
        basis = rows_of(bases[place], rows, value.device)
        source = edited.counterfactual.get(place, means.get(place))
        wanted = None if source is None else sent(torch.atleast_2d(source), value.device) @ basis.mT
        return subject.change(value @ basis.mT, wanted) @ basis

    writes = tuple(Write(place, edited.positions, partial(operation, place)) for place in subject.places)
    batch = Batch(edited.case.ids, writes, [True] * len(numbers), edited.case.metric)
    return ControlBatch(edited.case, batch, RANDOM_SUBSPACE, numbers, None)


def other_features(subject: Features, edited: EditedPass, most: int) -> list[ControlBatch]:
    """Build controls that add the edit's lengths along the decoder directions of other SAE features.

    These are the `most` features with the largest summed activations at the edited tokens, in the middle one of the
    subject's layers. The result has one batch, or none if no other feature is active there.
    """
    place = subject.places[len(subject.places) // 2]
    dictionary = subject.context.dictionaries[place.layer]
    is_changed = torch.stack([delta.any(-1) for delta in edited.deltas.values()]).any(0)
    _, features, codes = dictionary.encode(
        edited.clean[subject.reads(place)][list(edited.positions)][is_changed]
    )
    summed_activations = Counter[int]()
    for feature, code in zip(features.tolist(), codes.tolist(), strict=True):
        summed_activations[feature] += code
    others = [feature for feature, _ in summed_activations.most_common() if feature not in subject.at(place)]
    others = others[:most]
    if not others:
        return []
    sign = -1 if len(subject.layer_features) > 1 and subject.takes_away else 1  # a set's lengths have no sign
    directions = sign * normalize(dictionary.directions(others).cpu())
    return [EditLengths.of(subject, edited).along(directions, "active_feature", range(len(others)))]


def draw_other_heads(subject: Heads, n: int) -> list[tuple[Head, ...]]:
    """Draw up to `n` distinct random sets of attention heads, each as large as the subject's set
    and disjoint from it.
    """
    others = [head for head in all_heads(subject.context.lm) if head not in subject.heads]
    size, head_sets = len(subject.heads), dict[tuple[Head, ...], None]()
    generator = random.Random(
        stable_seed(subject.context.study.seed, "test", "other_heads", subject.identity)
    )
    while len(head_sets) < min(n, math.comb(len(others), size)):
        head_sets[tuple(sorted(generator.sample(others, size)))] = None
    return list(head_sets)


def other_heads(subject: Heads, edited: EditedPass, draws: Sequence[tuple[Head, ...]]) -> list[ControlBatch]:
    """Build controls that make the subject's edit to each of the drawn sets of attention heads instead.

    Sets whose first head is in the same layer share a batch, so that the engine can resume them all from that
    layer.
    """
    control_batches = []
    by_first_head = sorted(range(len(draws)), key=draws.__getitem__)
    for _, group in groupby(by_first_head, key=lambda number: draws[number][0][0]):
        numbers = list(group)
        sets = [draws[number] for number in numbers]
        batch = on_head_sets(subject, edited, sets, head_places([head for heads in sets for head in heads]))
        control_batches.append(ControlBatch(edited.case, batch, "other_heads", numbers, None))
    return control_batches


def on_head_sets(
    subject: Heads, edited: EditedPass, sets: Sequence[Sequence[Head]], places: Sequence[Place]
) -> Batch:
    """Build a batch whose row i is the subject's edit at these places, with `sets[i]` instead of its own heads."""

    def operation(place: Place, value: Tensor, rows: Sequence[int]) -> Tensor:
        change = subject.change(value, subject.wanted(place, value, edited.counterfactual.get(place)))
        return change * subject.slices([sets[row] for row in rows], place, value)[:, None]

    writes = tuple(Write(place, edited.positions, partial(operation, place)) for place in places)
    return Batch(edited.case.ids, writes, [True] * len(sets), edited.case.metric)
