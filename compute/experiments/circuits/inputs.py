"""Reading a `[[circuit]]` section: tokenising its pairs, splitting them in two, and checking the model's layout."""

import logging
from dataclasses import dataclass

from compute.claims.choosing import halves
from compute.claims.positions import why_left_out
from compute.experiments.tests.inputs import with_mirror_images_as_one
from compute.inputs.columns import PAIR_FIELDS
from compute.model.edges.graph import EdgeGraph
from compute.model.language_model import LanguageModel
from compute.model.quantised import check_differentiable
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import read_cases
from store.errors import TwinLensError
from store.experiments.circuits.request import SHARES_KEPT, Circuit

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class CircuitSearch:
    """A request for a circuit, with its pairs tokenised and split, and the graph of its model."""

    request: Circuit
    graph: EdgeGraph
    cases: list[Case]
    """All pairs in the user's file, including those that cannot be run."""
    choosing: list[Case]
    """The pairs that rank the edges and choose the circuit's size."""
    held_out: list[Case]
    unused_columns: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.request.label

    @property
    def sizes(self) -> list[int]:
        """The numbers of edges that are kept along the faithfulness curve, in rising order."""
        return sorted({max(1, round(share * self.graph.n_edges)) for share in SHARES_KEPT})


def prepare_circuit(prepared: PreparedStudy, request: Circuit) -> CircuitSearch:
    """Read and check a request's pairs, and split them at random into two halves. No weights are loaded."""
    check_differentiable(prepared.source)
    graph = EdgeGraph(LanguageModel.shell(prepared.source))
    by_task = read_cases(prepared, request, PAIR_FIELDS)
    cases = with_mirror_images_as_one(list(by_task.values()))
    faults = [
        f"{task.where}: the prompt and its counterfactual have {reason}"
        for task, case in by_task.items()
        if (reason := why_left_out(case, "all"))
    ]
    usable = [case for case in cases if not why_left_out(case, "all")]
    choosing, held_out = halves(usable, "circuit", prepared.study.seed)
    if not choosing:
        raise TwinLensError(
            "".join(f"{fault}. " for fault in faults[:1])
            + "A circuit needs one pair to choose its edges and another to test them, and twelve for more than an "
            "anecdote. Give more pairs whose two prompts differ and line up token for token. A pair and its mirror "
            "image count as one."
        )
    if faults:
        log.warning("%s, so the pair is left out (%d of %d in all).", faults[0], len(faults), len(cases))
    return CircuitSearch(request, graph, cases, choosing, held_out, next(iter(by_task)).unused)
