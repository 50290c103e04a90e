"""Set size: ablate 1, 3 and 5 features together, each size beside controls of its own length."""

from collections.abc import Sequence
from functools import partial

from compute.edits.edit import Edit, feature_edit, score_edits
from compute.edits.peaks import READS, peaks
from compute.edits.site import Site
from compute.experiments.experiment import Experiment
from compute.pipeline.by_task import plan_by_task
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import PlannedUnit
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from store.jobs.requests.sets import Sets
from store.tables.schema import Rows

SIZES = (1, 3, 5)


def _leading(ranked: Sequence[int]) -> list[Sequence[int]]:
    return [ranked[:size] for size in SIZES if size <= len(ranked)]


def _sequences(controls: int) -> int:
    return len(SIZES) * (controls + 1) + 1


def active_set_edits(context: UnitContext, site: Site, request: Sets) -> list[Edit]:
    """The most active features at a token. A size above the number that fire there is skipped."""
    return [
        feature_edit(context, "active_set", site, features, controls=request.controls)
        for features in _leading(site.most_active(context))
    ]


def _run_top(context: UnitContext, cases: Sequence[Case], controls: int) -> Rows:
    """The concept's best predictors in its selected feature's layer, at the final token, active or not."""
    catalog = context.reader.query("SELECT concept, layer, feature FROM feature_catalog ORDER BY rank")
    edits = [
        feature_edit(context, "top_set", site, features, controls=controls)
        for site in (Site.last(peak.site.case, peak.site.layer) for peak in peaks(context, cases))
        for features in _leading(
            catalog.filter(concept=site.case.concept, layer=site.layer)["feature"].to_list()
        )
    ]
    return {"effects": score_edits(context, edits)}


def _plan_top(prepared: PreparedStudy) -> list[PlannedUnit]:
    controls = prepared.study.causal.screen_controls if prepared.study.causal else 0
    run = partial(_run_top, controls=controls)
    return plan_by_task(prepared, run, _sequences(controls), {"controls": controls}, prepared.study.seed)


SETS = Experiment(Sets, edits=active_set_edits)
ACTIVE_SET = SETS.at_peaks(
    "Ablate the 1, 3 and 5 most active features together",
    lambda request, _: _sequences(request.controls),
    name="active_set",
    at_each=lambda *_: [{}],
)
TOP_SET = SETS.stage(
    "top_set",
    (*READS, "feature_catalog"),
    summary="Ablate each concept's 1, 3 and 5 best predictors together",
    needs=("selection",),
    plan=_plan_top,
    priority=30,
)
