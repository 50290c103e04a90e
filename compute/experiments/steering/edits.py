"""The conditions under which a steering's texts are written, and the writes that make each of them."""

from collections.abc import Sequence
from functools import partial
from math import hypot
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from compute.experiments.steering.controls import added_controls, removed_controls
from compute.experiments.steering.directions import (
    ablated_subject,
    as_subject,
    baseline_directions,
    steered_layers,
    subject_directions,
)
from compute.experiments.steering.inputs import Steering
from compute.experiments.steering.positions import steered_tokens
from compute.model.capture import capture_at
from compute.model.source import Ids
from compute.model.writes import Edit, Write, rows_of
from compute.study.context import UnitContext
from store.experiments.steering.grading import CHARTED_CONTROLS, NULL_OF
from store.experiments.steering.request import Steer


class Condition(NamedTuple):
    """One setting under which texts are generated: which direction is added or removed, and how strongly."""

    condition: str
    """The kind of direction: `edit` for the subject, `control` or `covariance` for a random one, or `baseline`."""
    control_index: int | None
    strength: float
    """The norm of the added vector, as a multiple of the prompts' median residual norm. An ablation has 1."""


def charted_conditions(request: Steer) -> list[Condition]:
    """List the conditions under which every prompt is continued.

    They are no steering at all and, at each non-zero strength, the subject, random controls and any baseline. An
    addition has its first two controls here, and an ablation all of them.
    """
    roles: list[tuple[str, int | None]] = [("edit", None)]
    if request.mode == "ablate":
        roles += [(kind, number) for kind in NULL_OF for number in range(request.controls)]
    else:
        roles += [("control", number) for number in range(min(CHARTED_CONTROLS, request.controls))]
    roles += [("baseline", None)] if request.baseline_concept else []
    steered = [Condition(*role, strength) for role in roles for strength in request.strengths if strength]
    return [Condition("edit", None, 0.0), *steered]


def edited_positions(
    context: UnitContext, steering: Steering, ids: Ids, new_tokens: int = 0
) -> tuple[int, ...]:
    """Return the positions that are edited in a prompt, and in the tokens that are written after it."""
    in_prompt = steered_tokens(context, steering, steered_layers(context, steering)).positions[ids]
    return (*in_prompt, *range(len(ids), len(ids) + new_tokens))


def edits_of(
    context: UnitContext, steering: Steering, conditions: Sequence[Condition], positions: tuple[int, ...]
) -> list[Edit]:
    """Return the edit that makes each of these conditions at these token positions."""
    build = _ablations if steering.request.mode == "ablate" else _additions
    return build(context, steering, conditions, positions)


def _additions(
    context: UnitContext, steering: Steering, conditions: Sequence[Condition], positions: tuple[int, ...]
) -> list[Edit]:
    request, layers = steering.request, steered_layers(context, steering)
    tested, tokens = subject_directions(context, steering), steered_tokens(context, steering, layers)
    directions: dict[tuple[str, int | None], Tensor] = {("edit", None): tested}
    directions |= {
        ("control", j): each for j, each in enumerate(added_controls(context, tested, request.controls))
    }
    if request.baseline_concept:
        directions["baseline", None] = baseline_directions(context, steering)

    def added(index: int, layer: int) -> Tensor:
        vectors = [
            directions[kind, number][index].double() * (strength * tokens.norm(layer))
            for kind, number, strength in conditions
        ]
        return torch.stack(vectors).float()

    writes = [Write.adding(layer, positions, added(index, layer)) for index, layer in enumerate(layers)]
    return [Edit(writes, row) for row in range(len(conditions))]


def _ablations(
    context: UnitContext, steering: Steering, conditions: Sequence[Condition], positions: tuple[int, ...]
) -> list[Edit]:
    request, subject = steering.request, ablated_subject(context, steering)
    writes = {"edit": subject.writes(positions)}
    if request.baseline_concept:
        writes["baseline"] = as_subject(context, steering, baseline_directions(context, steering)).writes(
            positions
        )
    for kind, null in NULL_OF.items() if request.controls else ():
        bases = removed_controls(subject, null, request.controls, steering.pool)
        writes[kind] = [
            Write(place, positions, partial(_without_span, basis.to(context.lm.device)))
            for place, basis in bases.items()
        ]
    return [Edit(writes[kind], number or 0) if strength else Edit() for kind, number, strength in conditions]


def _without_span(bases: Tensor, value: Tensor, rows: Sequence[int]) -> Tensor:
    """Return what removes from each row's activations their projection on that control's orthonormal basis."""
    basis = rows_of(bases, rows, value.device)
    return -(value @ basis.mT) @ basis


def removed_norm(context: UnitContext, steering: Steering, prompt: Ids, texts: Sequence[Ids]) -> float | None:
    """Measure how much an ablation removed while it wrote these texts: the mean norm, over all places and tokens.

    It is zero if the subject was never present, as a feature that does not fire, and None if there is no text.
    """
    if not texts:
        return None
    subject = ablated_subject(context, steering)
    sequences = [
        (*prompt, *text[:-1]) for text in texts
    ]  # the model never reads the last token that it writes
    edits = [
        Edit(subject.writes(edited_positions(context, steering, prompt, len(text) - 1))) for text in texts
    ]
    arrivals = capture_at(context.lm, sequences, list(map(subject.reads, subject.places)), edits)
    return fmean(
        hypot(*(float(w.added(arrived[w.input_place][None, list(w.positions)]).norm()) for w in edit.writes))
        for edit, arrived in zip(edits, arrivals, strict=True)
    )
