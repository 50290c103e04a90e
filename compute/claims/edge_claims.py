"""Measuring a claim about edges on its tasks, and scoring its controls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from compute.chunks import chunks
from compute.claims import controls, nulls
from compute.claims.claim import Claim, Row, task_row
from compute.claims.edges import Edges, cut_effects, cut_positions, differ_by, pair_values, recoveries
from compute.claims.in_step import Measuring
from compute.claims.positions import why_left_out
from compute.claims.stopping import against_each_null
from compute.model.capture import capture_at
from compute.model.edges.cutting import Cuts, shifted_inputs
from compute.model.edges.graph import Readers
from compute.model.engine import Batch
from compute.model.language_model import LanguageModel
from compute.model.writes import Edit, rows_of
from compute.study.cases import Case
from store.grading.rules import KEPT_EDGES
from store.tables.schema import Rows

PAIRS_CAPTURED_TOGETHER = 32


class _Edited(NamedTuple):
    """The outcome of a claim's own edit on one task."""

    case: Case
    positions: tuple[int, ...]
    before: float
    effect: float
    whole_effect: float
    norm: float | None
    """The size of a cut, or zero if the edit changes nothing. It is None for a kept set that changes something."""
    lengths: dict[Readers, Tensor]
    """For a cut, the length [readers, positions] of what it adds to each reader's input."""


def measure_tasks(claim: Claim, subject: Edges, cases: Sequence[Case]) -> Measuring[tuple[Rows, bool]]:
    """Measure a claim about edges, and its controls, on these tasks. Return the rows, and whether it may still beat
    the controls.
    """
    source, measure = subject.context.prepared.source, _kept if subject.keep else _cut
    tasks = {
        case.task: task_row(source, case) | {"left_out": why_left_out(case, claim.positions)}
        for case in cases
    }
    runnable = [case for case in cases if not tasks[case.task]["left_out"]]
    edited = list[_Edited]()
    for part in chunks(runnable, PAIRS_CAPTURED_TOGETHER):
        edited += yield from measure(claim, subject, part)
    references, edits = list[Row](), list[Row]()
    for case, positions, before, effect, whole_effect, norm, _ in edited:
        tasks[case.task] |= {"positions": positions, "sinks": [], "whole_effect": whole_effect}
        references.append(
            {"task": case.task, "condition": "reference", "score": before, "effect": 0.0, "norm": 0.0}
        )
        edits.append(
            {"task": case.task, "condition": "edit", "score": before + effect, "effect": effect, "norm": norm}
        )
    control_rows, may_pass = list[Row](), False
    if active := [each for each in edited if each.norm != 0]:
        scorer = _random_circuits if subject.keep else _random_directions
        control_rows, may_pass = yield from against_each_null(
            claim, edits, partial(scorer, claim, subject, active)
        )
    rows = {"claim_tasks": list(tasks.values()), "claim_effects": references + edits + control_rows}
    return {
        table: [{"claim": claim.id} | row for row in records] for table, records in rows.items()
    }, may_pass


def _kept(claim: Claim, subject: Edges, cases: Sequence[Case]) -> Measuring[list[_Edited]]:
    results = yield from recoveries(subject.context.engine, cases, subject.mask[None], claim.positions)
    edited = []
    for case, (none_kept, whole, [recovered]) in zip(cases, results, strict=True):
        positions = cut_positions(case, claim.positions)
        norm = None if differ_by(case, positions[-1]) else 0.0
        edited.append(_Edited(case, positions, none_kept, recovered, whole, norm, {}))
    return edited


def _cut(claim: Claim, subject: Edges, cases: Sequence[Case]) -> Measuring[list[_Edited]]:
    engine, lm = subject.context.engine, subject.context.lm
    cuts = Cuts(lm, subject.graph, subject.mask[None])
    pairs = pair_values(engine, cases, cuts.places, claim.positions)
    results = yield from cut_effects(pairs, [cuts])
    others = yield [Batch.unedited(lm, case.other_ids, case.metric) for case in cases]
    # A cut edge changes its reader, and so what that reader writes along any later cut edge.
    in_pass = capture_at(
        lm, [case.ids for case in cases], cuts.places, [Edit(pair.batch(cuts).writes) for pair in pairs]
    )
    lengths = [
        cuts.lengths(
            {at: rows_of(value, pair.positions, value.device) for at, value in values.items()},
            pair.counterfactual,
        )
        for pair, values in zip(pairs, in_pass, strict=True)
    ]
    norms = torch.stack([torch.cat(list(each.values())).norm() for each in lengths]).tolist()
    edited = []
    for pair, [(before, _, [effect])], other, of_readers, norm in zip(
        pairs, results, others, lengths, norms, strict=True
    ):
        size = norm if differ_by(pair.case, pair.positions[-1]) else 0.0
        edited.append(
            _Edited(
                pair.case,
                pair.positions,
                before,
                effect if size else 0.0,
                other.unedited - before,
                size,
                of_readers,
            )
        )
    return edited


def _random_circuits(
    claim: Claim, subject: Edges, active: Sequence[_Edited], _: str
) -> Callable[[range], Measuring[list[Row]]]:
    """Return the function that keeps the random circuits with some numbers in the subject's place, and gives rows."""
    circuits = subject.random_circuits(claim.controls)

    def rows(numbers: range) -> Measuring[list[Row]]:
        found, drawn = [], circuits[numbers.start : numbers.stop]
        for cases in chunks([each.case for each in active], PAIRS_CAPTURED_TOGETHER):
            results = yield from recoveries(subject.context.engine, cases, drawn, claim.positions)
            for case, (none_kept, _, recovered) in zip(cases, results, strict=True):
                shared = {"task": case.task, "condition": "control", "null_kind": KEPT_EDGES}
                found += [
                    shared | {"control_index": number, "score": none_kept + effect, "effect": effect}
                    for number, effect in zip(numbers, recovered, strict=False)
                ]
        return found

    return rows


def _random_directions(
    claim: Claim, subject: Edges, active: Sequence[_Edited], null: str
) -> Callable[[range], Measuring[list[Row]]] | None:
    """Return the function that adds the cut's lengths along the random directions with some numbers, and gives rows."""
    context = subject.context
    texts = nulls.pool_texts(context.prepared, (case.ids for case in claim.cases), claim.reference.passages)
    directions = nulls.random_directions(subject, null, claim.controls, texts)

    def rows(numbers: range) -> Measuring[list[Row]]:
        drawn = directions[numbers.start : numbers.stop]
        batches = [
            controls.ControlBatch(each.case, _along(context.lm, each, drawn), null, numbers, each.norm)
            for each in active
        ]
        return controls.control_rows(batches)

    return rows if len(directions) else None


def _along(lm: LanguageModel, edited: _Edited, directions: Tensor) -> Batch:
    """Build a batch whose row i adds the cut's lengths to its readers' inputs, along the unit `directions[i]`."""

    def shift(lengths: Tensor, _: Tensor, rows: Sequence[int]) -> Tensor:
        return lengths[..., None] * rows_of(directions, rows, lm.device)[:, None, None]

    writes = tuple(
        shifted_inputs(lm, readers, edited.positions, partial(shift, lengths))
        for readers, lengths in edited.lengths.items()
    )
    return Batch(edited.case.ids, writes, [True] * len(directions), edited.case.metric)
