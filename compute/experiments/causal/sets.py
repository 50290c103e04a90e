"""Set size: ablate 1, 3 and 5 features together, each size beside controls of its own length."""

from collections.abc import Callable, Sequence

from compute.edits.edit import FINAL_TOKEN, Edit, feature_edit, score_edits
from compute.edits.peaks import edits_at_peaks, most_active, plan_by_task, screen_controls
from compute.experiments.causal.selected import with_selected_feature
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import PlannedUnit, Stage
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows

SIZES = (1, 3, 5)


def _leading(ranked: Sequence[int]) -> list[Sequence[int]]:
    return [ranked[:size] for size in SIZES if size <= len(ranked)]


def active_set_edits(
    context: UnitContext, case: Case, layer: int, position: int, controls: int
) -> list[Edit]:
    """The most active features at a token. A size above the number that fire there is skipped."""
    return [
        feature_edit(context, "active_set", case, layer, position, features, controls=controls)
        for features in _leading(most_active(context, case, layer, position))
    ]


def _run_active(context: UnitContext, cases: Sequence[Case], controls: int) -> Rows:
    edits = edits_at_peaks(context, cases, lambda peak: active_set_edits(context, *peak.site, controls))
    return {"effects": score_edits(context, edits)}


def _run_top(context: UnitContext, cases: Sequence[Case], controls: int) -> Rows:
    """The concept's best predictors in its selected feature's layer, at the final token, active or not."""
    catalog = context.reader.query("SELECT concept, layer, feature FROM feature_catalog ORDER BY rank")
    edits = [
        feature_edit(
            context,
            "top_set",
            case,
            layer,
            len(case.ids) - 1,
            features,
            policy=FINAL_TOKEN,
            controls=controls,
        )
        for case, layer, _ in with_selected_feature(context, cases)
        for features in _leading(catalog.filter(concept=case.concept, layer=layer)["feature"].to_list())
    ]
    return {"effects": score_edits(context, edits)}


def _plan(prepared: PreparedStudy, run: Callable[..., Rows]) -> list[PlannedUnit]:
    controls = screen_controls(prepared)
    return plan_by_task(prepared, run, len(SIZES) * (controls + 1) + 1, controls=controls)


ACTIVE_SET = Stage(
    name="active_set",
    summary="Ablate the 1, 3 and 5 most active features together",
    version=1,
    needs=("selection",),
    plan=lambda prepared: _plan(prepared, _run_active),
    priority=30,
)
TOP_SET = Stage(
    name="top_set",
    summary="Ablate each concept's 1, 3 and 5 best predictors together",
    version=1,
    needs=("selection",),
    plan=lambda prepared: _plan(prepared, _run_top),
    priority=30,
)
