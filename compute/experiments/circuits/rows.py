"""The rows that a circuit's units compute: estimates, measured edges, recoveries, attention, and the claim."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from compute.claims.claim import Claim
from compute.claims.edges import Edges, cut_effects, n_other_circuits, pair_values, recoveries
from compute.claims.in_step import measured
from compute.claims.positions import why_left_out
from compute.experiments.circuits.inputs import CircuitSearch
from compute.experiments.circuits.one_prompt import attention_rows
from compute.experiments.circuits.summary import choose_size
from compute.model.attention import attention_weights
from compute.model.chat import template_rows
from compute.model.edges.check import checked_graph
from compute.model.edges.cutting import Cuts
from compute.model.edges.estimates import ScoredPair, summed_estimates
from compute.study.cases import Case
from compute.study.context import UnitContext
from compute.study.user_tasks import Reference
from store.edge_names import head_of
from store.experiments.circuits.request import N_LISTED, N_MEASURED
from store.jobs.metric_choice import metric_name
from store.jobs.task_request import KEPT_ALONE
from store.tables.schema import Rows

RANDOM_DRAWS = 3
"""The curve has this many random circuits of each size."""
PAIRS_WITH_ATTENTION = 4

Row = dict[str, Any]


class Ranking(NamedTuple):
    """All edges by the size of their estimates, the largest first."""

    numbers: np.ndarray
    estimates: np.ndarray

    @classmethod
    def of(cls, context: UnitContext, search: CircuitSearch) -> "Ranking":
        """Rank the edges by their mean estimates, from the rows of the stage `circuit_estimates`."""
        parts = context.earlier_rows.table("circuit_estimates", circuit=[search.name]).sort("part")
        means = sum(sums.to_numpy().astype(float) for sums in parts["sums"]) / np.sum(
            parts["n_pairs"].to_numpy()
        )
        order = np.argsort(-np.abs(means), kind="stable")
        return cls(order, means[order])

    def top(self, context: UnitContext, k: int) -> Edges:
        """Return the circuit of the first k edges."""
        return Edges(context, tuple(sorted(self.numbers[:k].tolist())), keep=True)


def pair_rows(search: CircuitSearch, context: UnitContext) -> Rows:
    """Return the rows that describe a circuit's settings and its pairs."""
    graph, name, tokens = search.graph, search.name, context.prepared.source.tokens
    halves = {case.task: True for case in search.choosing} | {case.task: False for case in search.held_out}
    pairs = [
        {
            "circuit": name,
            "task": case.task,
            "prompt": case.prompt,
            "counterfactual": case.counterfactual and case.counterfactual.text,
            "target": case.target_columns["target"],
            "foil": case.foil and case.foil.text,
            "counts_as": case.counts_as,
            "left_out": why_left_out(case, "all"),
            "chooses": halves.get(case.task),
            "tokens": tokens(case.ids),
            "counterfactual_tokens": tokens(case.other_ids),
        }
        for case in search.cases
    ]
    settings = {"steps": search.request.steps, "n_edges": graph.n_edges, "heads_per_key": graph.heads_per_key}
    return {
        "circuit_settings": [{"circuit": name} | settings],
        "circuit_pairs": pairs,
        **template_rows("circuit", ((f"{name}/{case.task}", case.ids) for case in search.cases)),
    }


def estimate_rows(search: CircuitSearch, part: int, cases: Sequence[Case], context: UnitContext) -> Rows:
    """Estimate every edge on some of the pairs that choose."""
    pairs = [ScoredPair(case.ids, case.other_ids, case.metric) for case in cases]
    sums = summed_estimates(context.engine, checked_graph(context.lm), pairs, search.request.steps)
    return {
        "circuit_estimates": [
            {"circuit": search.name, "part": part, "n_pairs": len(cases), "sums": sums.numpy()}
        ]
    }


def rank_rows(search: CircuitSearch, context: UnitContext) -> Rows:
    """Name the edges with the largest estimates, and read the attention of the heads that the measured ones join."""
    numbers, estimates = (each[:N_LISTED].tolist() for each in Ranking.of(context, search))
    edges = [search.graph.named(number) for number in numbers]
    ranks = [
        {"circuit": search.name, "rank": rank, "writer": writer, "reader": reader, "estimate": estimate}
        for rank, ((writer, reader), estimate) in enumerate(zip(edges, estimates, strict=True), 1)
    ]
    heads = sorted({head for edge in edges[:N_MEASURED] for name in edge if (head := head_of(name))})
    attention = []
    for case in [case for case in search.cases if not why_left_out(case, "all")][:PAIRS_WITH_ATTENTION]:
        for on_counterfactual, ids in ((False, case.ids), (True, case.other_ids)):
            weights = attention_weights(context.lm, ids, sorted({layer for layer, _ in heads}))
            names = {"circuit": search.name, "task": case.task, "on_counterfactual": on_counterfactual}
            attention += [names | row for row in attention_rows(weights, heads)]
    return {"circuit_ranks": ranks, "circuit_attention": attention}


def cut_rows(search: CircuitSearch, cases: Sequence[Case], context: UnitContext) -> Rows:
    """Cut each of the largest edges alone, on some of the pairs that choose."""
    graph, numbers = checked_graph(context.lm), Ranking.of(context, search).numbers[:N_MEASURED].tolist()
    # Edges into one layer share a batch, which the engine resumes from that layer.
    by_layer: dict[int, dict[int, int]] = defaultdict(dict)
    for rank, number in enumerate(numbers, 1):
        by_layer[graph.readers_of(number).stream.resume_layer][rank] = number
    edits = [
        Cuts(context.lm, graph, torch.stack([graph.mask([number]) for number in by_rank.values()]))
        for by_rank in by_layer.values()
    ]
    results = measured(context.engine, cut_effects(pair_values(context.engine, cases, graph.places), edits))
    return {
        "circuit_cuts": [
            {"circuit": search.name, "rank": rank, "task": case.task, "effect": effect}
            for case, of_pair in zip(cases, results, strict=True)
            for ranks, result in zip(by_layer.values(), of_pair, strict=True)
            for rank, effect in zip(ranks, result.effects, strict=True)
        ]
    }


def recovery_rows(search: CircuitSearch, cases: Sequence[Case], n_random: int, context: UnitContext) -> Rows:
    """Keep the top k edges at each size of the curve, and this many random circuits of each size, on some pairs."""
    ranking, labels, circuits = Ranking.of(context, search), list[Row](), []
    for k in search.sizes:
        found = ranking.top(context, k)
        for kind, masks in {"found": found.mask[None], "random": found.random_circuits(n_random)}.items():
            labels += [
                {"circuit": search.name, "kind": kind, "k": k, "draw": draw} for draw in range(len(masks))
            ]
            circuits.append(masks)
    results = measured(context.engine, recoveries(context.engine, cases, torch.cat(circuits)))
    return {
        "circuit_recoveries": [
            label
            | {"task": case.task, "counterfactual_score": none_kept, "whole": whole, "recovered": recovered}
            for case, (none_kept, whole, of_circuits) in zip(cases, results, strict=True)
            for label, recovered in zip(labels, of_circuits, strict=True)
        ]
    }


def claim_of(search: CircuitSearch, context: UnitContext) -> Claim | None:
    """Build the claim that the smallest faithful circuit carries the held-out pairs, or None if none is faithful."""
    request, reader = search.request, context.earlier_rows
    pairs, recovered = (
        reader.table(name, circuit=[search.name]) for name in ("circuit_pairs", "circuit_recoveries")
    )
    if (k := choose_size(pairs, recovered, metric_name(request.metric), context.study.seed).k) is None:
        return None
    subject = Ranking.of(context, search).top(context, k)
    return Claim(
        source="circuit",
        family=f"circuit {search.name}",
        name=search.name,
        subject=subject,
        subject_in_words=f"the top {k:,} edge{'s' if k > 1 else ''}{KEPT_ALONE}",
        cases=search.held_out,
        reference=Reference("none", ()),  # random circuits need no ordinary text
        controls=n_other_circuits(search.graph, subject.mask, request.controls),
        stop_early=request.stop_early,
    )
