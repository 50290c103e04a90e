"""Ablating every active SAE feature at every token of some tasks, one at a time, for the table `screen_effects`.

A gradient at the unedited activations is nearly zero where the model is sure of its answer, however much an
ablation would change. So effects are measured exactly if they are few, and are otherwise estimated by integrated
gradients.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compute.claims.in_step import Measuring, in_step, measured
from compute.model.engine import Batch
from compute.model.gradients import shifted_gradients
from compute.model.quantised import why_no_gradients
from compute.study.cases import Case
from compute.study.context import UnitContext

EXACT_UP_TO = 1000
"""If a task has at most this many single-feature ablations, all of them are measured exactly."""
STRONGEST, LONGEST = 128, 64
"""On a long task, only some ablations are measured exactly: the `STRONGEST` with the largest estimated effects, and
the `LONGEST` that change the activation by the largest norm.
"""
STEPS, GROUPS = 4, 4
"""Effects are estimated by integrated gradients with `STEPS` points. Each path ablates all features at every
`GROUPS`-th token, and leaves the other tokens unedited.
"""

KEY = (EXACT_UP_TO, STRONGEST, LONGEST, STEPS, GROUPS)
"""The settings that affect a screen's rows, for hashing into its units' names."""


def screen_rows(
    context: UnitContext, cases: Sequence[Case], exact_up_to: int = EXACT_UP_TO
) -> list[dict[str, Any]]:
    """Return a row for each active feature at each token of these tasks, with its ablation's measured or
    estimated effect.
    """
    context.will_read(case.ids for case in cases)
    by_task = measured(context.engine, in_step([_screen(context, case, exact_up_to) for case in cases]))
    return [row for rows in by_task for row in rows]


def _screen(context: UnitContext, case: Case, exact_up_to: int) -> Measuring[list[dict[str, Any]]]:
    readings, tokens = context.read(case.ids), context.prepared.source.tokens(case.ids)
    rows: list[dict[str, Any]] = []
    for layer, reading in readings.items():
        names = {"task": case.task, "layer": layer, "dictionary": context.dictionary_id(layer)}
        rows += [
            names
            | {"concept": case.concept, "position": p, "token": tokens[p], "feature": f, "activation": z}
            for p, f, z in zip(*(part.tolist() for part in reading.unmasked), strict=True)
        ]
    to_measure = set(range(len(rows)))
    if len(rows) > exact_up_to:
        lengths = torch.cat([_deltas(context, case, layer).norm(dim=-1) for layer in readings])
        to_measure = _largest(lengths, STRONGEST + LONGEST)
        if not why_no_gradients(context.prepared.source):
            estimates = torch.cat([_estimates(context, case, layer) for layer in readings])
            to_measure = _largest(lengths, LONGEST) | _largest(estimates, STRONGEST)
            for row, estimate in zip(rows, estimates.tolist(), strict=True):
                row["estimate"] = estimate
    yield from _measure(context, case, [rows[index] for index in sorted(to_measure)])
    return rows


def _largest(values: Tensor, n: int) -> set[int]:
    """Return the indices of the n values with the largest magnitudes."""
    return set(values.abs().topk(min(n, len(values))).indices.tolist())


def _deltas(context: UnitContext, case: Case, layer: int) -> Tensor:
    """Return the vector that each single-feature ablation at a layer adds: [ablations, d_model], on the CPU."""
    return _ablation_deltas(
        context, case, layer, *(part.tolist() for part in context.read(case.ids)[layer].unmasked)
    )


def _ablation_deltas(
    context: UnitContext,
    case: Case,
    layer: int,
    positions: list[int],
    features: list[int],
    codes: list[float],
) -> Tensor:
    """Return the vectors [ablations, d_model] that ablate these features, which have these
    activations at these tokens.
    """
    dictionary = context.dictionaries[layer]
    scale = dictionary.scale(context.read(case.ids)[layer].residual).cpu()[positions]
    return -(scale * torch.tensor(codes))[:, None] * dictionary.directions(features).cpu()


def _estimates(context: UnitContext, case: Case, layer: int) -> Tensor:
    """Estimate the effect of each single-feature ablation at a layer, by integrated gradients with the midpoint rule.

    Each path ablates only every few tokens, so that most of a token's context stays unedited.
    """
    lm, deltas, positions = (
        context.lm,
        _deltas(context, case, layer),
        context.read(case.ids)[layer].unmasked.token,
    )
    delta_by_token = torch.zeros(len(case.ids), deltas.shape[1]).index_add_(0, positions, deltas)
    in_group = (torch.arange(len(case.ids)) % GROUPS == torch.arange(GROUPS)[:, None]).repeat(STEPS, 1)
    shares = ((torch.arange(STEPS) + 0.5) / STEPS).repeat_interleave(GROUPS)[:, None] * in_group
    place = context.placement(layer).writes
    gradients = shifted_gradients(lm, case.ids, case.metric, place, shares[..., None] * delta_by_token)
    mean = (gradients * (shares > 0)[..., None]).sum(0) / STEPS
    return (mean[positions] * deltas).sum(-1)


def _measure(context: UnitContext, case: Case, rows: list[dict[str, Any]]) -> Measuring[None]:
    """Run the ablation that each row describes, and put its exact effect into the row."""
    rows_by_site: dict[tuple[int, int], list[dict[str, Any]]] = {}
    for row in rows:
        rows_by_site.setdefault((row["layer"], row["position"]), []).append(row)
    batches = []
    for (layer, position), site_rows in rows_by_site.items():
        columns = ([row[name] for row in site_rows] for name in ("position", "feature", "activation"))
        deltas = _ablation_deltas(context, case, layer, *columns)
        place = context.placement(layer).writes
        batches.append(Batch.at_token(case.ids, place, position, deltas, case.metric))
    for site_rows, result in zip(rows_by_site.values(), (yield batches), strict=True):
        for row, effect in zip(site_rows, result.effects, strict=True):
            row["effect"] = effect
