"""Checking on each loaded model that cuts whose results are known beforehand give those results."""

from weakref import WeakKeyDictionary

import torch

from compute.model.agreement import AGREEMENT, relative_error
from compute.model.capture import capture_at
from compute.model.edges.cutting import Cuts
from compute.model.edges.graph import EdgeGraph
from compute.model.language_model import LanguageModel
from compute.model.places import Place
from compute.model.saved_passes import saving_passes
from compute.model.writes import Edit
from store.edge_names import EMBEDDING, head_name

_checked: WeakKeyDictionary[LanguageModel, EdgeGraph] = WeakKeyDictionary()


def checked_graph(lm: LanguageModel) -> EdgeGraph:
    """Return a loaded model's graph. The first call tries some cuts, and raises an error if any goes wrong."""
    if lm not in _checked:
        graph = EdgeGraph(lm)
        with saving_passes(None):  # only a process's first unit makes these passes
            _try_cuts(lm, graph)
        _checked[lm] = graph
    return _checked[lm]


def _try_cuts(lm: LanguageModel, graph: EdgeGraph) -> None:
    ids = lm.source.encode("Cutting every edge must give the other prompt.", None)[:6]
    output, first_heads = Place(lm.n_layers - 1, "mlp_added"), Place(0, "head")
    every_edge = torch.ones(1, graph.n_edges, dtype=torch.bool)
    keep_all, cut_all = (Cuts(lm, graph, every_edge, keep) for keep in (True, False))
    clean, other = capture_at(lm, [ids, ids[:1] + ids[:0:-1]], graph.places)

    def check(cuts: Cuts, place: Place, expected: torch.Tensor, fault: str) -> None:
        writes = cuts.writes(tuple(range(len(ids))), clean, other)
        [values] = capture_at(lm, [ids], [place], [Edit(writes)])
        # The first token is the same in both prompts, and its norm would hide an error in the others.
        if not (error := relative_error(values[place][1:], expected[1:])) <= AGREEMENT[lm.dtype]:
            raise graph.refusal(f"{fault} (the relative error is {error:.1e})")

    not_a_sum = "so its residual stream is not the sum of its embedding, heads and MLPs"
    check(keep_all, output, clean[output], f"cutting no edge does not give the prompt's pass, {not_a_sum}")
    check(
        cut_all,
        output,
        other[output],
        f"cutting all edges does not give the counterfactual's pass, {not_a_sum}",
    )

    # Every reader got the same input so far. This tells the heads apart: only the last few take the other prompt in.
    heads = range(graph.n_heads - graph.heads_per_key, graph.n_heads)
    edges = graph.mask(
        graph.number(EMBEDDING, f"{head_name(0, head)}.{side}") for head in heads for side in "qkv"
    )
    split = clean[first_heads].shape[-1] // graph.n_heads * heads.start
    expected = torch.cat([clean[first_heads][:, :split], other[first_heads][:, split:]], dim=1)
    check(
        Cuts(lm, graph, edges[None]), first_heads, expected, "a cut of one head's inputs changes other heads"
    )
