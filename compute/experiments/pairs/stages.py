"""Planning the pairs experiment: the units that score the pairs, patch them, and trace their behaviour to features."""

import logging
from collections.abc import Sequence
from functools import partial

from compute.chunks import chunks
from compute.claims.measuring import shared_inputs
from compute.experiments.pairs import differences, top_features
from compute.experiments.pairs.behaviour import behaviour_rows, pair_columns
from compute.experiments.pairs.inputs import Pair, PairSet, prepare_pairs
from compute.experiments.pairs.patch_map import patch_map
from compute.experiments.pairs.preview import preview_pairs
from compute.experiments.pairs.tracing import trace_rows
from compute.model.quantised import why_no_gradients
from compute.running import input_warnings
from compute.running.metric_units import metric_units
from compute.running.stages import PlannedUnit
from compute.running.task_experiment import TaskExperiment
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.experiments.pairs.request import Pairs
from store.grading.rules import controls_for
from store.tables.schema import Rows

log = logging.getLogger(__name__)

CONTROLS = 59
"""The number of random controls from each null for a layer's top feature, unless grading many layers needs more."""
_PAIRS_PER_UNIT = 32


def _map_rows(context: UnitContext, pair_set: PairSet, pairs: Sequence[Pair]) -> Rows:
    """Patch these pairs at each of the set's places, and return the rows of the table `patch_map`."""
    cells = patch_map(context.engine, pairs, pair_set.places)
    return {"patch_map": [pair_columns(pair_set.request.label, pair) | cell for pair, cell in cells]}


def _units(prepared: PreparedStudy, pair_set: PairSet) -> list[PlannedUnit]:
    """Plan a pair set's units: one that scores the pairs, a patching map for each part of them, and one trace."""
    name, pairs, choosing_groups = pair_set.request.label, pair_set.pairs, sorted(pair_set.choosing_groups)
    n_heads = getattr(prepared.source.config, "num_attention_heads", 0)
    behaviour_inputs = ("behaviour", name, [pair.key for pair in pair_set.all_pairs], choosing_groups)
    needs_gradient = bool(pair_set.layers) and not why_no_gradients(prepared.source)
    units = metric_units(
        "pairs", name, pair_set.request.metric, [pair.case for pair in pairs], needs_gradient
    )
    units += [PlannedUnit(behaviour_inputs, partial(behaviour_rows, pair_set=pair_set), 2 * len(pairs))]
    for part in chunks(pairs, _PAIRS_PER_UNIT):
        n_rows = sum(
            n_heads if place.site == "head" else len(p.positions) for p in part for place in pair_set.places
        )
        key = ("map", name, [pair.key for pair in part], pair_set.places)
        units.append(PlannedUnit(key, partial(_map_rows, pair_set=pair_set, pairs=part), n_rows))
    units += input_warnings.units(
        prepared, "pairs", name, [pair.case for pair in pairs], pair_set.unused_columns
    )
    if not pair_set.layers:
        return units
    if reason := why_no_gradients(prepared.source):
        log.warning("The pairs %r get only their map: %s", name, reason)
        return units
    n_graded = sum(layer in prepared.dictionaries for layer in pair_set.layers)
    controls = controls_for(n_graded, None, CONTROLS)
    trace_inputs = (
        "trace",
        name,
        [pair.key for pair in pairs],
        choosing_groups,
        pair_set.layers,
        prepared.sae_key,
        (controls, pair_set.request.stop_early, shared_inputs(prepared)),
    )
    rows_per_curve = 1 + 4 * len(top_features.patch_counts(differences.MOST_PATCHED))
    rows_per_pair = len(pair_set.layers) * rows_per_curve + n_graded * (1 + 2 * controls)
    trace = partial(trace_rows, pair_set=pair_set, n_controls=controls)
    return [*units, PlannedUnit(trace_inputs, trace, len(pair_set.half(first=False)) * rows_per_pair)]


PAIRS = TaskExperiment(Pairs, prepare_pairs)
STAGE = PAIRS.stage(
    _units,
    name="pairs",
    summary="Patch each pair by layer and token, and trace the features that carry it",
    preview=lambda prepared: preview_pairs(prepared, PAIRS.in_study(prepared)),
    priority=23,
)
