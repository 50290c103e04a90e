"""Edges as the subject of a claim, scoring sets of them on pairs, and drawing the random circuits that are controls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from compute.claims.in_step import Measuring
from compute.claims.positions import PositionRule
from compute.model.capture import Values
from compute.model.chat import content_positions
from compute.model.edges.check import checked_graph
from compute.model.edges.cutting import Cuts
from compute.model.edges.graph import EdgeGraph
from compute.model.engine import Batch, Effects, Engine
from compute.model.places import Place
from compute.study.cases import Case
from compute.study.context import UnitContext
from store.grading.rules import CUT, KEPT_EDGES, RANDOM_NULLS
from store.hashing import stable_hash, stable_seed


@dataclass(frozen=True, eq=False)
class Edges:
    """A set of edges that is cut or, with `keep`, that stays while all other edges are cut.

    A cut is graded against random vectors of the same lengths, added to the same readers' inputs. A kept set's effect
    is measured from the score with every edge cut, so a rise supports the claim, and its controls are random circuits.
    """

    context: UnitContext
    numbers: tuple[int, ...]
    """The edges' numbers in the model's `EdgeGraph`, in rising order."""
    keep: bool = False

    mode: ClassVar[str] = CUT
    coefficient: ClassVar[None] = None

    @property
    def graph(self) -> EdgeGraph:
        return checked_graph(self.context.lm)

    @property
    def mask(self) -> Tensor:
        return self.graph.mask(self.numbers)

    @property
    def places(self) -> list[Place]:
        """The residual stream of each layer that has one of the edges' readers."""
        mask = self.mask
        return sorted({Place(each.place.layer) for each in self.graph.readers if mask[each.edges].any()})

    @property
    def identity(self) -> object:
        return "edges", stable_hash(self.numbers)

    @property
    def takes_away(self) -> bool:
        return not self.keep

    @property
    def nulls(self) -> tuple[str, ...]:
        return (KEPT_EDGES,) if self.keep else RANDOM_NULLS

    def random_circuits(self, n: int) -> Tensor:
        """Draw up to n distinct other sets of edges, as bool [n, n_edges]. Set j does not depend on n.

        Each has as many edges as the subject from the writers of each layer. It may share some with the subject, so a
        subject that was itself drawn in this way is equally likely to have any rank.
        """
        graph, own = self.graph, self.mask
        seed, layers = (
            stable_seed(self.context.study.seed, "test", KEPT_EDGES, self.identity),
            graph.writer_layers(),
        )
        pools = [
            ((layers == layer).nonzero()[:, 0].numpy(), size) for layer, _, size in _by_layer(graph, own)
        ]
        drawn, n_wanted = {own.numpy().tobytes(): own}, n_other_circuits(graph, own, n)
        for attempt in count():
            if len(drawn) > n_wanted:
                break
            generator = np.random.default_rng([seed, attempt])
            mask = graph.mask(
                np.concatenate([generator.choice(*pool, replace=False) for pool in pools]).tolist()
            )
            drawn.setdefault(mask.numpy().tobytes(), mask)
        return torch.stack(list(drawn.values()))[1:]


def n_other_circuits(graph: EdgeGraph, edges: Tensor, most: int) -> int:
    """Count the random circuits that differ from a set of edges and can be its controls, up to `most`."""
    # The count only grows up to half of a pool, so a few terms show that it is large.
    sizes = (
        (n_all, min(size, n_all - size, most.bit_length())) for _, n_all, size in _by_layer(graph, edges)
    )
    return min(most, math.prod(math.comb(*each) for each in sizes) - 1)


def _by_layer(graph: EdgeGraph, edges: Tensor) -> Iterator[tuple[int, int, int]]:
    """Yield each layer whose writers have some of these edges, with how many they have in all and in the set."""
    layers = graph.writer_layers() + 1
    in_all, in_set = layers.bincount().tolist(), layers[edges].bincount().tolist()
    return ((layer - 1, in_all[layer], size) for layer, size in enumerate(in_set) if size)


class PairValues(NamedTuple):
    """A task with the tokens at which its edges are cut, and both its prompts' unedited activations there."""

    case: Case
    positions: tuple[int, ...]
    clean: Values
    counterfactual: Values

    def batch(self, cuts: Cuts) -> Batch:
        writes = cuts.writes(self.positions, self.clean, self.counterfactual)
        return Batch(
            self.case.ids, writes, [differ_by(self.case, self.positions[-1])] * cuts.n_rows, self.case.metric
        )


def pair_values(
    engine: Engine, cases: Sequence[Case], places: Sequence[Place], rule: PositionRule = "all"
) -> list[PairValues]:
    """Run both prompts of each task unedited, and keep their activations at these places and at the rule's tokens."""
    others = engine.clean_values([(case.other_ids, case.metric) for case in cases], places)
    cleans = engine.clean_values([(case.ids, case.metric) for case in cases], places)
    pairs = []
    for case, clean, other in zip(cases, cleans, others, strict=True):
        positions = cut_positions(case, rule)
        # Counted from the end, so that prompts of any lengths line up.
        index = engine.lm.send(torch.tensor(positions) - len(case.ids))
        at_positions = (
            {place: value[index.to(value.device)].float() for place, value in values.items()}
            for values in (clean, other)
        )
        pairs.append(PairValues(case, positions, *at_positions))
    return pairs


def cut_positions(case: Case, rule: PositionRule) -> tuple[int, ...]:
    """Return the tokens that a rule covers, from the prompts' first difference on.

    Attention sinks are among them, since cutting all edges must give the counterfactual.
    """
    ids = case.ids
    if isinstance(rule, tuple):
        covered = sorted({position % len(ids) for position in rule})
    else:
        covered = {"all": list(range(len(ids))), "content": content_positions(ids), "last": [len(ids) - 1]}[
            str(rule)
        ]
    return tuple([position for position in covered if differ_by(case, position)] or covered)


def differ_by(case: Case, position: int) -> bool:
    """Whether a task's two prompts differ at or before a position. If they do not, a cut there changes nothing."""
    ids, other = case.ids, case.other_ids
    return len(ids) != len(other) or ids[: position + 1] != other[: position + 1]


def cut_effects(pairs: Sequence[PairValues], edits: Sequence[Cuts]) -> Measuring[list[list[Effects]]]:
    """Score each of these edits on each pair, and return the results by pair and then by edit."""
    results = iter((yield [pair.batch(cuts) for pair in pairs for cuts in edits]))
    return [[next(results) for _ in edits] for _ in pairs]


class Recovery(NamedTuple):
    """What some circuits recover of one pair's score, over keeping no edge."""

    none_kept: float
    """The score with every edge cut. If that is at every token, it is the counterfactual's."""
    whole: float
    """What keeping every edge recovers."""
    recovered: list[float]


def recoveries(
    engine: Engine, cases: Sequence[Case], circuits: Tensor, rule: PositionRule = "all"
) -> Measuring[list[Recovery]]:
    """Keep each of these circuits, bool [n, n_edges], and cut all other edges, on each task."""
    graph = checked_graph(engine.lm)
    cuts = Cuts(engine.lm, graph, torch.cat([graph.mask(())[None], circuits]), keep=True)
    # All places, so that later circuits on these tasks find the same unedited passes.
    results = yield from cut_effects(pair_values(engine, cases, graph.places, rule), [cuts])
    return [
        Recovery(scores[0], -effects[0], [effect - effects[0] for effect in effects[1:]])
        for [(_, scores, effects)] in results
    ]
