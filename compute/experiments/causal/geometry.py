"""Decoder geometry: whether features' ablations point the same way, before any later block acts on them."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from compute.edits.edit import feature_edit
from compute.edits.peaks import group_at, peaks, plan_by_task
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import Stage
from compute.study.cases import Case
from store.tables.schema import Rows


def decoder_pairs(
    context: UnitContext, case: Case, layer: int, position: int, features: Sequence[int]
) -> list[dict[str, Any]]:
    """Rows of `decoder_pairs`: each pair's cosine, and the lengths of its two ablations at this token."""
    directions = context.dictionaries[layer].directions(features).cpu().double()
    lengths = directions.norm(dim=-1)
    ablations = [feature_edit(context, "geometry", case, layer, position, [feature]) for feature in features]
    shared = {
        "task": case.task,
        "concept": case.concept,
        "prompt": case.prompt,
        "layer": layer,
        "dictionary": context.dictionary_id(layer),
        "position": position,
        "token": context.prepared.source.decode([case.ids[position]]),
        "features": tuple(features),
    }
    rows = []
    for a, b in combinations(range(len(features)), 2):
        product = lengths[a] * lengths[b]
        pair = {
            "feature_a": features[a],
            "feature_b": features[b],
            "cosine": float(directions[a] @ directions[b] / product) if product else None,
            "norm_a": float(ablations[a].delta.norm()),
            "norm_b": float(ablations[b].delta.norm()),
        }
        rows.append(shared | pair)
    return rows


def _run(context: UnitContext, cases: Sequence[Case]) -> Rows:
    found = (decoder_pairs(context, *peak.site, group_at(context, peak)) for peak in peaks(context, cases))
    return {"decoder_pairs": [row for rows in found for row in rows]}


GEOMETRY = Stage(
    name="geometry",
    summary="Compare the decoder directions of features that fire together",
    version=1,
    needs=("selection",),
    plan=lambda prepared: plan_by_task(prepared, _run, 1),
    priority=30,
)
