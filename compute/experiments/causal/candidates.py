"""From a task's candidates to what they do: triage, the controlled screen, then cross-target profiles.

Each step ablates single features at one token. Which ones is a query over the views of the step before, which the
batch puts to the store and a live job to the rows that it has so far.
"""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from compute.analysis.discovery import Record, Site, at_site, discover
from compute.edits.edit import Edit, feature_edit, score_edits
from compute.model.source import Ids
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import TASKS_PER_UNIT, PlannedUnit, Stage, chunks
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from store.findings.words import TO_PROFILE
from store.query.unsaved import query_unsaved
from store.tables.schema import Rows

TRIAGED, SCREENED, PROFILED = 5, 3, 2
"""The most features that each step takes for a task."""

TO_TRIAGE = f"FROM candidates WHERE mode = 'causal_ready' AND rank <= {TRIAGED}"
TO_SCREEN = f"""
FROM concordance WHERE active
QUALIFY row_number() OVER (
    PARTITION BY task ORDER BY least(discovery_rank, effect_rank, js_rank) = 1 DESC, effect_rank
) <= {SCREENED}"""
"""The best by discovery, by |effect| and by divergence, topped up by |effect|."""


def triage_edits(
    context: UnitContext, case: Case, layer: int, position: int, features: Sequence[int]
) -> list[Edit]:
    """Each feature ablated alone, without controls."""
    return [feature_edit(context, "triage", case, layer, position, [feature]) for feature in features]


def screen_edits(
    context: UnitContext, case: Case, layer: int, position: int, features: Sequence[int], controls: int
) -> list[Edit]:
    """Each feature ablated alone, beside isotropic controls of its own."""
    return [feature_edit(context, "screen", case, layer, position, [f], controls=controls) for f in features]


def cross_target_edits(
    context: UnitContext, case: Case, layer: int, position: int, features: Sequence[int]
) -> list[Edit]:
    """Each feature ablated alone, against the case's target and its alternatives. One target gives no profile."""
    targets = [case.target, *{t.ids: t for t in case.alternatives if t.ids != case.target.ids}.values()]
    if len(targets) < 2:
        return []
    return [
        feature_edit(context, "cross_target", case, layer, position, [f], targets=targets) for f in features
    ]


def discovery_rows(
    context: UnitContext, task: str, concept: str, ids: Ids, layer: int, position: int
) -> dict[str, list[Record]]:
    """One prompt's shortlists for a concept, in each mode."""
    tokens, features, codes = (part.numpy() for part in context.read(ids)[layer].unmasked)
    activations = pl.DataFrame({"position": tokens, "feature": features, "activation": codes})
    site = Site(task, position, context.prepared.source.decode([ids[position]]), activations)
    return discover(context.reader, context.study.seed, layer, at_site(concept, site))


def triage_rows(context: UnitContext, case: Case, layer: int, position: int) -> dict[str, list[Record]]:
    """Discovery for the case's concept, then triage of what it finds."""
    if case.concept is None:
        raise TwinLensError("Candidates are found for a concept. Choose one.")
    rows = discovery_rows(context, case.task, case.concept, case.ids, layer, position)
    chosen = query_unsaved(rows, _by_site(TO_TRIAGE))
    return rows | {"effects": _score(context, [case], chosen, triage_edits)}


def screen_rows(context: UnitContext, case: Case, layer: int, position: int, controls: int) -> Rows:
    """Discovery and triage, then the controlled screen."""
    if controls < 1:
        raise TwinLensError(f"A controlled screen needs at least one control, and got {controls}. Try 8.")
    rows = triage_rows(context, case, layer, position)
    chosen = query_unsaved(rows, _by_site(TO_SCREEN))
    rows["effects"] += _score(context, [case], chosen, partial(screen_edits, controls=controls))
    return rows


def profile_rows(
    context: UnitContext, case: Case, layer: int, position: int, features: Sequence[int]
) -> Rows:
    """These features against the case's target and its alternatives."""
    if not (edits := cross_target_edits(context, case, layer, position, features)):
        raise TwinLensError(
            f"A profile needs a feature, and a target whose tokens differ from {case.target.text!r}. Add one."
        )
    return {"effects": score_edits(context, edits)}


def _by_site(choices: str) -> str:
    return f"SELECT task, layer, position, list(feature ORDER BY feature) FROM ({choices}) GROUP BY ALL ORDER BY task"


def _score(
    context: UnitContext, cases: Sequence[Case], chosen: pl.DataFrame, list_edits: Callable[..., list[Edit]]
) -> list[Record]:
    by_task = {case.task: case for case in cases}
    sites = [(by_task[task], *site) for task, *site in chosen.rows() if task in by_task]
    return score_edits(context, [edit for site in sites for edit in list_edits(context, *site)])


def _run(
    context: UnitContext, cases: Sequence[Case], choices: str, list_edits: Callable[..., list[Edit]]
) -> Rows:
    return {"effects": _score(context, cases, context.reader.query(_by_site(choices)), list_edits)}


def _plan_triage(prepared: PreparedStudy) -> list[PlannedUnit]:
    return [
        PlannedUnit(
            ([case.key for case in cases], prepared.sae_key),
            partial(_run, cases=cases, choices=TO_TRIAGE, list_edits=triage_edits),
            len(cases) * (TRIAGED + 1),
        )
        for cases in chunks(prepared.cases, TASKS_PER_UNIT)
    ]


def _plan_screen(prepared: PreparedStudy) -> list[PlannedUnit]:
    if prepared.study.causal is None:
        return []
    controls = prepared.study.causal.screen_controls
    return [
        PlannedUnit(
            ([case.key for case in cases], controls, prepared.study.seed, prepared.sae_key),
            partial(
                _run, cases=cases, choices=TO_SCREEN, list_edits=partial(screen_edits, controls=controls)
            ),
            len(cases) * (SCREENED * (controls + 1) + 1),
        )
        for cases in chunks(prepared.cases, TASKS_PER_UNIT)
    ]


def _plan_cross_target(prepared: PreparedStudy) -> list[PlannedUnit]:
    return [
        PlannedUnit(
            ([(case.key, case.alternatives) for case in cases], prepared.sae_key),
            partial(_run, cases=cases, choices=TO_PROFILE, list_edits=cross_target_edits),
            sum((1 + len(case.alternatives)) * (PROFILED + 1) for case in cases),
        )
        for cases in chunks(prepared.cases, TASKS_PER_UNIT)
    ]


TRIAGE = Stage(
    name="triage",
    summary="Ablate each task's best candidates",
    version=1,
    needs=("task_discovery",),
    plan=_plan_triage,
)
SCREEN = Stage(
    name="screen",
    summary="Ablate the best of them beside controls",
    version=1,
    needs=("task_discovery", "triage"),
    plan=_plan_screen,
)
CROSS_TARGET = Stage(
    name="cross_target",
    summary="Ablate the most specific of them against several targets",
    version=1,
    needs=("screen",),
    plan=_plan_cross_target,
)
