"""Planning a circuit: the units that estimate its edges, those that measure them, and those of its claim."""

from collections.abc import Iterator
from functools import partial

from compute.chunks import chunks
from compute.claims.positions import why_left_out
from compute.experiments.circuits import rows
from compute.experiments.circuits.inputs import CircuitSearch, prepare_circuit
from compute.running import input_warnings
from compute.running.claim_units import PlannedClaim, claim_units
from compute.running.metric_units import metric_units
from compute.running.stages import PlannedUnit
from compute.running.task_experiment import TaskExperiment
from compute.study.prepared import PreparedStudy
from store.experiments.circuits.request import N_MEASURED, Circuit
from store.findings.words import counted
from store.hashing import stable_hash

_PAIRS_ESTIMATED_TOGETHER, _PAIRS_CUT_TOGETHER = 32, 8


def _inputs(prepared: PreparedStudy, search: CircuitSearch) -> str:
    """Hash all that a circuit's rows depend on, apart from the model and its claim's controls."""
    return stable_hash(
        search.name, search.request.steps, [case.whole_key for case in search.cases], prepared.study.seed
    )


def _estimating_units(prepared: PreparedStudy, search: CircuitSearch) -> list[PlannedUnit]:
    """Plan the units that describe the pairs, and one that estimates every edge for every few pairs that choose."""
    request, inputs = search.request, _inputs(prepared, search)
    return [
        *metric_units("circuit", search.name, request.metric, search.choosing, needs_gradient=True),
        PlannedUnit((inputs, "pairs"), partial(rows.pair_rows, search)),
        *input_warnings.units(prepared, "circuit", search.name, search.cases, search.unused_columns),
        *(
            PlannedUnit(
                (inputs, n), partial(rows.estimate_rows, search, n, part), len(part) * (1 + request.steps)
            )
            for n, part in enumerate(chunks(search.choosing, _PAIRS_ESTIMATED_TOGETHER))
        ),
    ]


def _cutting_units(prepared: PreparedStudy, search: CircuitSearch) -> list[PlannedUnit]:
    """Plan the units that measure the largest edges and the faithfulness curve, each on a few pairs."""
    inputs = _inputs(prepared, search)
    units = [PlannedUnit((inputs, "ranks"), partial(rows.rank_rows, search), 2 * rows.PAIRS_WITH_ATTENTION)]
    for n, part in enumerate(chunks(search.choosing, _PAIRS_CUT_TOGETHER)):
        units.append(
            PlannedUnit((inputs, "cuts", n), partial(rows.cut_rows, search, part), len(part) * N_MEASURED)
        )
    for half, cases, n_random in (
        ("choosing", search.choosing, 0),
        ("held out", search.held_out, rows.RANDOM_DRAWS),
    ):
        for n, part in enumerate(chunks(cases, _PAIRS_CUT_TOGETHER)):
            run = partial(rows.recovery_rows, search, part, n_random)
            units.append(PlannedUnit((inputs, half, n), run, len(part) * len(search.sizes) * (1 + n_random)))
    return units


def _claim_units(prepared: PreparedStudy, search: CircuitSearch) -> list[PlannedUnit]:
    claim = PlannedClaim(partial(rows.claim_of, search), _inputs(prepared, search), len(search.held_out))
    return claim_units([claim], n_controls=search.request.controls, stop_early=search.request.stop_early)


def _describe(prepared: PreparedStudy, search: CircuitSearch) -> Iterator[str]:
    """Yield the lines that `twinlens check` prints for one circuit: its sizes, and each pair's tokens and answers."""
    spelled = prepared.source.spelled_out
    yield (
        f"Circuit {search.name}: {search.graph.n_edges:,} edges are ranked on {counted(len(search.choosing), 'pair')} "
        f"in {counted(search.request.steps, 'step')}, and tested on {len(search.held_out)}"
    )
    for case in search.cases:
        reason = why_left_out(case, "all")
        outcome = f"left out, {reason}" if reason else case.scored_in_words(spelled)
        yield f"  {case.task}: {spelled(case.ids)}  |  {spelled(case.other_ids)}  ->  {outcome}"


CIRCUITS = TaskExperiment(Circuit, prepare_circuit)
ESTIMATES = CIRCUITS.stage(
    _estimating_units,
    _describe,
    name="circuit_estimates",
    summary="Estimate every edge of the model on half of each circuit's pairs",
    priority=24,
)
CUTS = CIRCUITS.stage(
    _cutting_units,
    name="circuit_cuts",
    summary="Measure each circuit's largest edges, and its faithfulness at each size",
    needs=("circuit_estimates",),
    priority=24,
)
CLAIMS = CIRCUITS.stage(
    _claim_units,
    name="circuit_claims",
    summary="Test each smallest faithful circuit on held-out pairs, beside random circuits",
    needs=("circuit_estimates", "circuit_cuts"),
    priority=24,
)
