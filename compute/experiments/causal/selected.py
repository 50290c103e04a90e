"""The causal test: ablate and double each concept's selected feature on its tasks, beside random controls."""

from collections.abc import Sequence
from functools import partial

from compute.edits.edit import FINAL_TOKEN, MAX_ACTIVATION, Edit, Mode, feature_edit, position_by, score_edits
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import TASKS_PER_UNIT, PlannedUnit, Stage, chunks
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows

POLICIES = (FINAL_TOKEN, MAX_ACTIVATION)
MODES: tuple[Mode, ...] = ("ablate", "scale")


def with_selected_feature(context: UnitContext, cases: Sequence[Case]) -> list[tuple[Case, int, int]]:
    """Each case with its concept's layer and feature. If no feature could be scored at all, there are none."""
    chosen = {
        row["concept"]: (row["layer"], row["feature"])
        for row in context.reader.records("FROM selected_features")
    }
    return [(case, *chosen[case.concept]) for case in cases if case.concept in chosen]


def causal_edits(context: UnitContext, cases: Sequence[Case], controls: int) -> list[Edit]:
    """Every policy and mode, each with `controls` isotropic controls."""
    edits = []
    for case, layer, feature in with_selected_feature(context, cases):
        for policy in POLICIES:
            site = (case, layer, position_by(policy, context, case, layer, feature), [feature])
            edits += [
                feature_edit(context, "causal", *site, mode, policy=policy, controls=controls)
                for mode in MODES
            ]
    return edits


def _run(context: UnitContext, cases: Sequence[Case], controls: int) -> Rows:
    return {"effects": score_edits(context, causal_edits(context, cases, controls))}


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    if prepared.study.causal is None:
        return []
    controls = prepared.study.causal.controls
    return [
        PlannedUnit(
            ([case.key for case in cases], controls, prepared.study.seed, prepared.sae_key),
            partial(_run, cases=cases, controls=controls),
            len(cases) * len(POLICIES) * len(MODES) * (controls + 2),
        )
        for cases in chunks(prepared.cases, TASKS_PER_UNIT)
    ]


CAUSAL = Stage(
    name="causal",
    summary="Ablate and double the selected features, beside controls",
    version=1,
    needs=("selection",),
    plan=_plan,
    priority=20,
)
