"""Tracing a behaviour to SAE features: choosing them on one half of the pairs, and testing them on the other."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from compute.claims.claim import Claim
from compute.claims.measuring import run_claims
from compute.claims.subjects import Features
from compute.experiments.pairs import differences, top_features
from compute.experiments.pairs.inputs import PairSet
from compute.model.engine import Batch
from compute.study.context import UnitContext
from store.jobs.task_request import features_in_words
from store.tables.schema import Rows


def trace_rows(context: UnitContext, pair_set: PairSet, n_controls: int) -> Rows:
    """Choose each layer's top features on the first half of the pairs, and measure their patches on the second half.

    Each layer's best feature also gets a claim, with `n_controls` controls from each null. If there is no second
    half, as with a single pair, there are no curves and no claims, and the edges are measured on the first.
    """
    name, layers = pair_set.request.label, pair_set.layers
    rows_by_table: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def score(patches: list[tuple[differences.Difference, Batch, list[top_features.Row]]]) -> None:
        scored = context.engine.effects([batch for _, batch, _ in patches])
        for (each, _, rows), result in zip(patches, scored, strict=True):
            where = {"task": each.pair.case.task, "layer": each.layer}
            effects = zip(rows, result.effects, strict=True)
            rows_by_table["patch_effects"] += [where | row | {"effect": effect} for row, effect in effects]

    attributions = [differences.Attribution(context, layer) for layer in layers]
    for part in differences.differences(context, pair_set.half(first=True), layers):
        for by_layer in part:
            for attribution in attributions:
                attribution.add(by_layer[attribution.layer])
        layer_differences = (each for by_layer in part for each in by_layer.values())
        whole_layer_patches = [
            (each, top_features.patch_batch(each, each.delta[None]), [{"basis": "block"}])
            for each in layer_differences
        ]
        score(whole_layer_patches)
    rows_by_table["patch_attributions"] = [row for each in attributions for row in _attribution_rows(each)]
    selections, held_out = list(map(top_features.TopComponents, attributions)), pair_set.half(first=False)
    edges = top_features.Edges(context, selections)
    for part in differences.differences(context, held_out or pair_set.pairs, layers):
        for by_layer in part:
            edges.add(by_layer)
        sites = [
            (selection, by_layer[selection.layer])
            for by_layer in part
            for selection in selections
            if held_out
        ]
        score([(each, *selection.curve(each)) for selection, each in sites])
    rows_by_table["patch_edges"] = list(edges.rows())
    rows = {table: [{"pairs": name} | row for row in records] for table, records in rows_by_table.items()}
    features = [
        (selection.layer, selection.nodes[0]) for selection in selections if selection.nodes and held_out
    ]
    claims = [_claim(context, pair_set, feature, n_controls) for feature in features]
    return {**rows, **(run_claims(*claims) if claims else {})}


def _claim(context: UnitContext, pair_set: PairSet, feature: tuple[int, int], n_controls: int) -> Claim:
    """Build the claim that a layer's top feature carries the behaviour on the pairs that were not used to choose it."""
    request = pair_set.request
    return Claim(
        source="pairs",
        family=f"pairs {request.label}",
        name=request.label,
        subject=Features(context, [feature], mode="interchange"),
        subject_in_words=features_in_words([feature]),
        cases=[pair.as_interchange for pair in pair_set.half(first=False)],
        reference=pair_set.reference,
        controls=n_controls,
        stop_early=request.stop_early,
        restores=request.patch == "restore",
    )


def _attribution_rows(attribution: differences.Attribution) -> Iterator[dict[str, Any]]:
    """Yield a layer's rows of `patch_attributions`: first the part that no feature explains, then
    each feature's mean.
    """
    if attribution.dictionary is None:
        return
    means, layer = (attribution.by_feature / attribution.n_pairs).tolist(), attribution.layer
    yield {"layer": layer, "attribution": attribution.total / attribution.n_pairs - sum(means)}
    for rank, feature in enumerate(attribution.features, 1):
        yield {"layer": layer, "feature": feature, "attribution": means[feature], "rank": rank}
