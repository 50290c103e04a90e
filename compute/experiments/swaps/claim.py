"""The graded claim of a swap: that swapping in the intended word moves the answer more than swapping in other words.

The two answers' own directions are first projected out of the words'. A plain swap could otherwise write the new
answer directly, since " Italy" and " Italian" have nearly the same direction.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from compute.chunks import chunks
from compute.claims.claim import task_row
from compute.claims.controls import ControlBatch, control_rows
from compute.claims.direct import direct_effects
from compute.claims.in_step import in_step, measured
from compute.claims.measuring import edit_rows, shared_inputs
from compute.claims.positions import EditedPass, editable_positions, with_deltas
from compute.claims.reference import OrdinaryText, damage
from compute.experiments.swaps.inputs import SwapCase, SwapSet
from compute.experiments.swaps.writes import project_out, swap_writes
from compute.lens.directions import leading_token, token_rows
from compute.model.engine import Batch
from compute.model.places import Place
from compute.model.writes import Write
from compute.running.stages import PlannedUnit
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import read_reference
from store.findings.words import layers_text
from store.grading.rules import MIN_EFFECT, claim_id
from store.tables.lenses import LOGIT_LENS
from store.tables.schema import Rows

NULL = "other_word"
_ITEMS_PER_UNIT = 32


def units(prepared: PreparedStudy, swaps: SwapSet) -> list[PlannedUnit]:
    """Plan the units that measure a swap set's claim: one for its settings and damage, and those for its items."""
    shared = (
        "claim",
        swaps.request.label,
        swaps.lens,
        swaps.band,
        _n_controls(swaps),
        shared_inputs(prepared),
    )
    return [
        PlannedUnit(
            (shared, "settings", [case.key for case in swaps.cases]), partial(_settings, swaps=swaps)
        ),
        *(
            PlannedUnit(
                (shared, [case.key for case in cases]),
                partial(_measure_items, swaps=swaps, cases=cases),
                (5 + _n_controls(swaps)) * len(cases),
            )
            for cases in chunks(swaps.cases, _ITEMS_PER_UNIT)
        ),
    ]


def _family(swaps: SwapSet) -> str:
    return f"swap {swaps.request.label}"


def _layers(swaps: SwapSet) -> range:
    return range(swaps.band[0], swaps.band[1] + 1)


def _n_controls(swaps: SwapSet) -> int:
    """Return the number of control words: as many as were asked for, or fewer if some item has fewer other words."""
    return min(swaps.request.controls, *(len(case.other_words) for case in swaps.cases))


def _answer_free_directions(
    context: UnitContext, swaps: SwapSet, case: SwapCase, words: Sequence[int]
) -> dict[int, Tensor]:
    """Pair the intermediate word's lens direction with each of these words', with the answers'
    directions projected out.

    The result has a tensor [words, 2, d_model] for each layer of the swap.
    """
    lens = context.lens_named(swaps.lens)
    answers = [leading_token(context.prepared.source, answer) for answer in case.answers]
    by_layer = {}
    for layer in _layers(swaps):
        rows = token_rows(context.lm, lens, layer, [*answers, case.words[0], *words])
        intermediate, *others = project_out(rows[2:], rows[:2])
        by_layer[layer] = torch.stack([torch.stack([intermediate, other]) for other in others])
    return by_layer


def _measure_items(context: UnitContext, swaps: SwapSet, cases: Sequence[SwapCase]) -> Rows:
    """Measure the swap and its control words on these items, and return the rows of `claim_tasks`
    and `claim_effects`.
    """
    n_controls, source = _n_controls(swaps), context.prepared.source
    prompts = [(case.ids, case.as_task.metric) for case in cases]
    cleans = context.engine.clean_values(prompts, [Place(layer) for layer in _layers(swaps)])
    passes, edits, controls = [], [], []
    for case, clean in zip(cases, cleans, strict=True):
        task, positions = case.as_task, editable_positions(context, case.ids, clean)
        sinks = tuple(position for position in range(1, len(case.ids)) if position not in positions)
        passes.append(EditedPass(task, positions, clean, sinks=sinks))
        directions = _answer_free_directions(
            context, swaps, case, [case.words[1], *case.other_words[:n_controls]]
        )
        intended_swap = swap_writes(positions, clean, {layer: rows[:1] for layer, rows in directions.items()})
        edits.append(intended_swap)
        if n_controls:
            writes = swap_writes(positions, clean, {layer: rows[1:] for layer, rows in directions.items()})
            batch = Batch(case.ids, writes, [True] * n_controls, task.metric)
            controls.append(ControlBatch(task, batch, NULL, range(n_controls), None))
    passes = with_deltas(context, passes, edits)
    norms = [math.hypot(*(float(delta.norm()) for delta in edited.deltas.values())) for edited in passes]
    measurements = [direct_effects(context.lm, passes), edit_rows(passes, norms), control_rows(controls)]
    directs, own_rows, other_rows = measured(context.engine, in_step(measurements))
    claim = {"claim": claim_id(_family(swaps))}
    tasks = [
        task_row(source, edited.case)
        | {"positions": edited.positions, "sinks": source.tokens([edited.case.ids[p] for p in edited.sinks])}
        | {"direct_effect": direct}
        for edited, direct in zip(passes, directs, strict=True)
    ]
    effects = own_rows + other_rows
    return {"claim_tasks": [claim | row for row in tasks], "claim_effects": [claim | row for row in effects]}


def _settings(context: UnitContext, swaps: SwapSet) -> Rows:
    """Return the claim's row of `claim_settings`. Its damage is measured with one item's swap on
    each reference text.
    """

    def items_in_turn(text: OrdinaryText) -> Sequence[Write]:
        case = swaps.cases[text.number % len(swaps.cases)]
        return swap_writes(
            text.positions, text.clean, _answer_free_directions(context, swaps, case, case.words[1:])
        )

    reference = read_reference(context.prepared, None, (case.as_task for case in swaps.cases))
    lens = "the logit lens" if swaps.lens == LOGIT_LENS else f"the lens {swaps.lens}"
    row = {
        "claim": claim_id(_family(swaps)),
        "name": swaps.request.label,
        "source": "swap",
        "family": _family(swaps),
        "subject": f"each item's intermediate under {lens} at {layers_text(*swaps.band)}",
        "layers": list(_layers(swaps)),
        "features": [],
        "mode": "swap",
        "position_rule": "all",
        "metric": "logprob",
        "takes_away": False,
        "min_effect": MIN_EFFECT,
        "nulls": [NULL],
        "planned_controls": _n_controls(swaps),
        "stop_early": False,
        "reference": reference.name,
        "damage": damage(context, reference.passages, list(map(Place, _layers(swaps))), items_in_turn),
    }
    return {"claim_settings": [row]}
