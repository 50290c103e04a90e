"""Narrowing down a task's candidate features by ablating each alone at one token, in three steps.

Triage ablates the best of the shortlist without controls. The controlled triage ablates those with the largest
effects again, beside random controls. The profile scores the most specific of these on several targets. A view over
the rows of the step before chooses each step's features: a study queries the store, and a live job its unsaved rows.
"""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from compute.edits.one_token import TokenEdit, feature_edit, score_edits
from compute.edits.site import Site
from compute.experiments.featurelens.summary.discovery import Record, TaskToken, at_site, discover
from compute.running.by_task import plan_by_task
from compute.running.prompt_experiment import PromptExperiment
from compute.running.stages import PlannedUnit
from compute.study.cases import Case
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from store.experiments.featurelens.request import ControlledTriage, Discovery, ForConcept, Profile, Triage
from store.query.unsaved import query_unsaved
from store.tables.schema import Rows

TRIAGED, CONTROLLED, PROFILED = 5, 3, 2
"""The views `to_triage`, `to_screen` and `to_profile` choose at most this many features for a task."""

ListEdits = Callable[[UnitContext, Site, Sequence[int]], list[TokenEdit]]


def triage_edits(context: UnitContext, site: Site, features: Sequence[int]) -> list[TokenEdit]:
    """List an ablation of each feature alone, without controls."""
    return [feature_edit(context, "triage", site, [feature]) for feature in features]


def controlled_edits(
    context: UnitContext, site: Site, features: Sequence[int], controls: int
) -> list[TokenEdit]:
    """List an ablation of each feature alone, each with `controls` random directions of the
    same norm as its baseline.
    """
    return [feature_edit(context, "screen", site, [feature], controls=controls) for feature in features]


def cross_target_edits(context: UnitContext, site: Site, features: Sequence[int]) -> list[TokenEdit]:
    """List an ablation of each feature alone, scored on the task's target and on its alternatives.

    The list is empty if the task has no alternative whose tokens differ from the target's.
    """
    case = site.case
    targets = [case.target, *{t.ids: t for t in case.alternatives if t.ids != case.target.ids}.values()]
    if len(targets) < 2:
        return []
    return [feature_edit(context, "cross_target", site, [feature], targets=targets) for feature in features]


def shortlist_rows(context: UnitContext, site: Site, request: ForConcept) -> dict[str, list[Record]]:
    """Shortlist candidate features for a concept at one token of a prompt, once for each way of scoring them."""
    ids = site.case.ids
    tokens, features, codes = (part.numpy() for part in context.read(ids)[site.layer].unmasked)
    activations = pl.DataFrame({"position": tokens, "feature": features, "activation": codes})
    token = TaskToken(
        site.case.task, site.position, context.prepared.source.decode([ids[site.position]]), activations
    )
    return discover(context.reader, context.study.seed, site.layer, at_site(str(request.concept), token))


def triage_rows(context: UnitContext, site: Site, request: ForConcept) -> dict[str, list[Record]]:
    """Shortlist candidate features for a concept at one token, and then ablate the best of them without controls."""
    rows = shortlist_rows(context, site, request)
    features_by_site = query_unsaved(rows, _features_by_site_sql("to_triage"))
    return rows | {"effects": _score(context, [site.case], features_by_site, triage_edits)}


def controlled_rows(context: UnitContext, site: Site, request: ControlledTriage) -> Rows:
    """Shortlist and triage candidate features at one token, and then ablate the strongest beside random controls."""
    rows = triage_rows(context, site, request)
    features_by_site = query_unsaved(rows, _features_by_site_sql("to_screen"))
    rows["effects"] += _score(
        context, [site.case], features_by_site, partial(controlled_edits, controls=request.controls)
    )
    return rows


def _profile_edits(context: UnitContext, site: Site, request: Profile) -> list[TokenEdit]:
    if not (edits := cross_target_edits(context, site, request.features)):
        raise TwinLensError(
            f"A profile needs a feature, and a target whose tokens differ from {site.case.target.text!r}. Add one."
        )
    return edits


def _features_by_site_sql(view: str) -> str:
    return (
        f"SELECT task, layer, position, list(feature ORDER BY feature) FROM {view} GROUP BY ALL ORDER BY task"
    )


def _score(
    context: UnitContext, cases: Sequence[Case], features_by_site: pl.DataFrame, list_edits: ListEdits
) -> list[Record]:
    by_task = {case.task: case for case in cases}
    edits = [
        edit
        for task, layer, position, features in features_by_site.rows()
        if task in by_task
        for edit in list_edits(context, Site(by_task[task], layer, position), features)
    ]
    return score_edits(context, edits)


def _runner_for_view(view: str, list_edits: ListEdits) -> Callable[[UnitContext, Sequence[Case]], Rows]:
    return lambda context, cases: {
        "effects": _score(context, cases, context.reader.query(_features_by_site_sql(view)), list_edits)
    }


def _plan_controlled(prepared: PreparedStudy) -> list[PlannedUnit]:
    if prepared.study.causal is None:
        return []
    controls = prepared.study.causal.screen_controls
    run = _runner_for_view("to_screen", partial(controlled_edits, controls=controls))
    return plan_by_task(prepared, run, CONTROLLED * (controls + 1) + 1, controls, prepared.study.seed)


def _plan_cross_target(prepared: PreparedStudy) -> list[PlannedUnit]:
    return plan_by_task(
        prepared,
        _runner_for_view("to_profile", cross_target_edits),
        lambda case: (1 + len(case.alternatives)) * (PROFILED + 1),
        key=lambda case: (case.key, case.alternatives),
    )


DISCOVERY = PromptExperiment(Discovery, rows=shortlist_rows)
TRIAGE = PromptExperiment(Triage, rows=triage_rows)
CONTROLLED_TRIAGE = PromptExperiment(ControlledTriage, rows=controlled_rows)
PROFILE = PromptExperiment(Profile, edits=_profile_edits)

TRIAGE_STAGE = TRIAGE.stage(
    summary="Ablate each task's best candidates",
    needs=("task_discovery",),
    plan=lambda prepared: plan_by_task(prepared, _runner_for_view("to_triage", triage_edits), TRIAGED + 1),
)
CONTROLLED_STAGE = CONTROLLED_TRIAGE.stage(
    summary="Ablate the best of them beside controls",
    needs=("task_discovery", "triage"),
    plan=_plan_controlled,
)
PROFILE_STAGE = PROFILE.stage(
    "cross_target",
    ("to_profile",),
    summary="Ablate the most specific of them against several targets",
    needs=("screen",),
    plan=_plan_cross_target,
)
