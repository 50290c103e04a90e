"""The Workbench's two looks inside one forward pass: direct logit attribution, and a layer's attention."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
from torch import Tensor

from compute.edits.site import Site
from compute.model.attention import attention_weights
from compute.running.prompt_experiment import PromptExperiment
from compute.study.attribution import attributions
from compute.study.context import UnitContext
from store.experiments.circuits.request import Attend, Attribute
from store.tables.schema import Rows

_MOST_POSITIONS = 32
"""Attention is stored from this many tokens at the end of a prompt, since all of it grows with the length squared."""


def attention_rows(weights: dict[int, Tensor], heads: Iterable[tuple[int, int]]) -> Iterator[dict[str, Any]]:
    """Yield a row for each of these heads and each stored position, from weights [heads, position, source] by layer."""
    for layer, head in heads:
        pattern = weights[layer][head].numpy()
        for position in range(len(pattern))[-_MOST_POSITIONS:]:
            yield {
                "layer": layer,
                "head": head,
                "position": position,
                "weights": pattern[position, : position + 1],
            }


def _attribution_rows(context: UnitContext, site: Site, request: Attribute) -> Rows:
    case = site.case
    foil = (
        context.prepared.target_after(case.ids, request.foil, "The foil", case.prompt)
        if request.foil
        else None
    )
    rows = attributions(context, case.ids, case.target, foil, request.by)
    return {"logit_attributions": rows.with_columns(task=pl.lit(case.task))}


def _layer_rows(context: UnitContext, site: Site, request: Attend) -> Rows:
    context.prepared.source.check_layer(layer := request.heads_of)
    weights = attention_weights(context.lm, site.case.ids, [layer])
    rows = attention_rows(weights, [(layer, head) for head in range(len(weights[layer]))])
    return {"attention_weights": [{"task": site.case.task} | row for row in rows]}


ATTRIBUTE = PromptExperiment(Attribute, rows=_attribution_rows)
ATTEND = PromptExperiment(Attend, rows=_layer_rows)
