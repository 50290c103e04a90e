"""Measuring swaps: whether exchanging a prompt's intermediate word for another exchanges the model's answer too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from compute.chunks import chunks
from compute.claims.positions import editable_positions
from compute.experiments.swaps import claim as swap_claims
from compute.experiments.swaps.inputs import SwapCase, SwapSet, prepare_swaps
from compute.experiments.swaps.items import WORDS, SwapItem
from compute.experiments.swaps.writes import project_out, swap_writes
from compute.lens.directions import leading_token, token_rows
from compute.lens.lens import Lens
from compute.model.engine import Batch, Scores
from compute.model.metrics import Metric
from compute.model.places import Place
from compute.model.source import Ids
from compute.running.stages import PlannedUnit
from compute.running.task_experiment import TaskExperiment
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.experiments.swaps.request import Swap
from store.findings.words import layers_text
from store.tables.lenses import LOGIT_LENS
from store.tables.schema import Rows

_ITEMS_PER_UNIT = 32

Role = tuple[str, str]
"""The name of the lens and the condition, such as `swap` or `other_word`, that one row of a batch tests."""


def _directions(context: UnitContext, lens: Lens | None, case: SwapCase, layer: int) -> Tensor:
    """Return the lens directions of an item's two words, two answers and first control word, if
    any: [4 or 5, d_model].
    """
    answers = (leading_token(context.prepared.source, answer) for answer in case.answers)
    return token_rows(context.lm, lens, layer, [*case.words, *answers, *case.other_words[:1]])


def _direction_pairs(
    context: UnitContext, name: str, case: SwapCase, layer: int, directions: Tensor
) -> dict[Role, Tensor]:
    """Return the two directions that each condition exchanges at a layer, given the item's
    directions under the lens.
    """
    pairs = {
        (name, "swap"): directions[:2],
        (name, "answer_free"): project_out(directions[:2], directions[2:4]),
    }
    if case.other_words:
        pairs[name, "other_word"] = directions[[0, 4]]
    return pairs | {(LOGIT_LENS, "swap"): token_rows(context.lm, None, layer, case.words)}


def _metric(case: SwapCase) -> Metric:
    """Return a metric with three targets: the original answer, the answer after the swap, and the word swapped in."""
    return Metric((*case.answers, case.words[1:]))


def _gives_answers(
    context: UnitContext, cases: Sequence[SwapCase], batches: Sequence[Batch], scored: Sequence[list[Scores]]
) -> list[tuple[bool, list[bool]]]:
    """Check whether greedy decoding gives the whole answer: the original one unedited, and `swap_answer` in each row.

    Only the rows whose first token is right are run again. An answer that ends in a digit counts only if no further
    digit follows it.
    """
    decode, reruns = context.prepared.source.decode, []
    for case, batch, scores in zip(cases, batches, scored, strict=True):
        changes = ([False] * len(batch.changes), (scores[1].first_rank[1:] == 1).tolist())
        # The token after the answer is a stand-in, which makes the engine read one step more.
        reruns += [
            replace(batch, changes=rows, metric=Metric(((*answer, 0),)))
            for answer, rows in zip(case.answers, changes, strict=True)
        ]

    def gives(answer: Ids, likeliest: Sequence[int]) -> bool:
        goes_on = decode(answer)[-1:].isdigit() and decode(likeliest[-1:])[:1].isdigit()
        return tuple(likeliest[:-1]) == answer and not goes_on

    tokens = [each.tolist() for each in context.engine.likeliest(reruns)]
    return [
        (
            gives(case.answers[0], unedited[0]),
            [
                is_run and gives(case.answers[1], row)
                for is_run, row in zip(batch.changes, edited[1:], strict=True)
            ],
        )
        for case, batch, unedited, edited in zip(cases, reruns[1::2], tokens[::2], tokens[1::2], strict=True)
    ]


def _outcomes(
    case: SwapCase, roles: Sequence[Role], scored: list[Scores], correct: bool, flipped: list[bool]
) -> Iterator[dict[str, Any]]:
    """Yield one item's result under each condition: the change in log odds of the two answers, and
    whether it flipped.
    """
    (answer, other, word), (ids, other_ids) = scored, case.answers
    for row, (lens, condition) in enumerate(roles, 1):
        yield {
            "item": case.item.name,
            "lens": lens,
            "condition": condition,
            "correct": correct,
            "effect": other.effect[row] * len(other_ids) - answer.effect[row] * len(ids),
            "flipped": flipped[row - 1],
            "echoed": bool(word.first_rank[row] == 1),
        }


def _item_columns(swaps: SwapSet, item: SwapItem) -> dict[str, Any]:
    """Return the columns of `swap_items` that are known before the model is run."""
    named = {"swap": swaps.request.label, "item": item.name, "prompt": item.prompt, "lens": swaps.lens}
    return named | {word: getattr(item, word) for word in WORDS} | _band_columns(swaps.band)


def _band_columns(band: tuple[int, int]) -> dict[str, int]:
    return {"first_layer": band[0], "last_layer": band[1]}


def _swap(context: UnitContext, swaps: SwapSet, cases: Sequence[SwapCase], sweep: bool) -> Rows:
    """Run the swap and its control conditions on these items, over the request's band of layers or
    each band of a sweep.
    """
    lens, bands = context.lens_named(swaps.lens), swaps.swept if sweep else [swaps.band]
    layers = sorted({layer for first, last in bands for layer in range(first, last + 1)})
    prompts = [(case.ids, _metric(case)) for case in cases]
    cleans = context.engine.clean_values(prompts, [Place(layer) for layer in layers])
    items, batch_labels, batches = [], [], []
    for case, clean in zip(cases, cleans, strict=True):
        directions = {layer: _directions(context, lens, case, layer) for layer in layers}
        pairs = {
            layer: _direction_pairs(context, swaps.lens, case, layer, directions[layer]) for layer in layers
        }
        roles = list(pairs[layers[0]])
        for first, last in bands:
            band = {layer: torch.stack(list(pairs[layer].values())) for layer in range(first, last + 1)}
            positions = editable_positions(
                context, case.ids, {Place(layer): clean[Place(layer)] for layer in band}
            )
            writes = swap_writes(positions, clean, band)
            batches.append(Batch(case.ids, writes, [True] * len(roles), _metric(case)))
            batch_labels.append(
                (case, roles, _band_columns((first, last)) if sweep else {"prompt": case.item.prompt})
            )
        cosines = (
            torch.stack([cosine_similarity(each[:2], each[2:4]) for each in directions.values()])
            .mean(0)
            .tolist()
        )
        other_word = context.prepared.source.decode(case.other_words[:1]).strip() or None
        items.append(
            _item_columns(swaps, case.item)
            | {"other_word": other_word, "cosine": cosines[0], "swap_cosine": cosines[1]}
        )
    scored = context.engine.score(batches, drift_sample=0)
    answers_given = _gives_answers(context, [case for case, *_ in batch_labels], batches, scored)
    rows = [
        {"swap": swaps.request.label, **columns, **row}
        for (case, roles, columns), scores, answers in zip(batch_labels, scored, answers_given, strict=True)
        for row in _outcomes(case, roles, scores, *answers)
    ]
    return {"swap_sweep": rows} if sweep else {"swap_effects": rows, "swap_items": items}


def _units(prepared: PreparedStudy, swaps: SwapSet) -> list[PlannedUnit]:
    """Plan a swap set's units: its swaps, any sweep over layers, its claim, and the record of items
    that are left out.
    """
    shared = (swaps.request.label, swaps.lens, prepared.study.model.mask_sinks)
    needs = () if swaps.lens == LOGIT_LENS else ("lenses",)
    units = []
    for sweep, bands in ((False, [swaps.band]), (True, swaps.swept)):
        for cases in chunks(swaps.cases if bands else [], _ITEMS_PER_UNIT):
            key = [case.key for case in cases]
            run = partial(_swap, swaps=swaps, cases=cases, sweep=sweep)
            units.append(
                PlannedUnit((shared, sweep, bands, key), run, 5 * len(cases) * len(bands), needs=needs)
            )
    units += [replace(unit, needs=needs) for unit in swap_claims.units(prepared, swaps)]
    if rows := [_item_columns(swaps, item) | {"left_out": reason} for item, reason in swaps.left_out.items()]:
        units.append(PlannedUnit(rows, lambda _: {"swap_items": rows}))
    return units


def _describe(prepared: PreparedStudy, swaps: SwapSet) -> Iterator[str]:
    """Yield the lines that `twinlens check` prints for one swap set: its lens, layers and tokenised items."""
    spelled = prepared.source.spelled_out
    yield f"Swap {swaps.request.label}: the lens {swaps.lens}, {layers_text(*swaps.band)}"
    for case in swaps.cases:
        steps = (
            f"{spelled([word])} -> {spelled(answer)}"
            for word, answer in zip(case.words, case.answers, strict=True)
        )
        yield f"  {case.item.name}: {spelled(case.ids)}  :  {'  becomes  '.join(steps)}"
    yield from (f"  {item.name} is left out. {reason}" for item, reason in swaps.left_out.items())


SWAPS = TaskExperiment(Swap, prepare_swaps)
STAGE = SWAPS.stage(
    _units,
    _describe,
    name="swaps",
    summary="Exchange each item's intermediate for another word, beside controls",
    may_need=("lenses",),
    priority=71,
)
