"""Measuring heads that are kept while all others are edited: the score that they recover over keeping no head."""

import math
import random
from collections.abc import Sequence
from typing import Any

from compute.claims.controls import on_head_sets
from compute.claims.in_step import Measuring
from compute.claims.positions import EditedPass
from compute.claims.subjects import Head, KeptHeads
from compute.model.engine import Batch
from compute.model.places import all_heads
from store.grading.rules import KEPT_HEADS
from store.hashing import stable_seed

Row = dict[str, Any]


def n_other_sets(n_heads: int, n_kept: int) -> int:
    """Return how many other sets of this size a model's heads can form, which limits the number of controls."""
    return math.comb(n_heads, n_kept) - 1


def draw_kept_sets(subject: KeptHeads, n: int) -> list[tuple[Head, ...]]:
    """Draw up to `n` distinct random sets of heads, each as large as the subject's and different from it.

    They may share heads with it. So a set that was itself chosen at random is equally likely to have any rank.
    """
    heads, size = all_heads(subject.context.lm), len(subject.heads)
    generator = random.Random(stable_seed(subject.context.study.seed, "test", KEPT_HEADS, subject.identity))
    sets = {tuple(sorted(subject.heads)): None}
    while len(sets) <= min(n, n_other_sets(len(heads), size)):
        sets[tuple(sorted(generator.sample(heads, size)))] = None
    return list(sets)[1:]


def edit_rows(subject: KeptHeads, passes: Sequence[EditedPass]) -> Measuring[tuple[list[Row], list[Row]]]:
    """Score each task with no head kept, as its reference, and with the subject's heads kept.

    Return the rows of `claim_effects`, and each task's `whole_effect`, which is what keeping every head recovers.
    """
    effects, task_columns = list[Row](), list[Row]()
    for edited, result in zip(passes, (yield _batches(subject, passes, [subject.heads])), strict=True):
        (none_kept, kept), task = result.scores, {"task": edited.case.task}
        recovered, norm = result.effects[1] - result.effects[0], None if edited.is_active else 0.0
        effects += [
            task | {"condition": "reference", "score": none_kept, "effect": 0.0, "norm": 0.0},
            task | {"condition": "edit", "score": kept, "effect": recovered, "norm": norm},
        ]
        task_columns.append({"whole_effect": -result.effects[0]})
    return effects, task_columns


def control_rows(
    subject: KeptHeads, passes: Sequence[EditedPass], sets: Sequence[Sequence[Head]], numbers: range
) -> Measuring[list[Row]]:
    """Return a row of `claim_effects` for each task and each of the drawn `sets` that has one of these numbers."""
    results, rows = (yield _batches(subject, passes, sets[numbers.start : numbers.stop])), []
    for edited, (_, scores, effects) in zip(passes, results, strict=True):
        shared = {"task": edited.case.task, "condition": "control", "null_kind": KEPT_HEADS}
        for number, score, effect in zip(numbers, scores[1:], effects[1:], strict=True):
            rows.append(shared | {"control_index": number, "score": score, "effect": effect - effects[0]})
    return rows


def _batches(subject: KeptHeads, passes: Sequence[EditedPass], sets: Sequence[Sequence[Head]]) -> list[Batch]:
    """Build a batch for each task, with no head kept in row 0, and then with each of these sets kept."""
    places = subject.places
    return [on_head_sets(subject, edited, [(), *sets], places) for edited in passes]
