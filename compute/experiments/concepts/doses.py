"""Measuring a dose curve for each `robust` claim about one feature: the claim's own edit, made smaller and larger.

The edit is made on the claim's tasks and tokens, so a dose of 1 gives the claim's effect. There are no controls.
"""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from compute.chunks import chunks
from compute.claims.measuring import TASKS_CAPTURED_TOGETHER
from compute.claims.positions import EditedPass, edited_passes
from compute.claims.subjects import Features
from compute.experiments.concepts.dose_tasks import DoseTasks, TaskSet
from compute.model.engine import Batch
from compute.model.writes import Write
from compute.running.by_task import by_concept
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.declared import declared_by_experiments
from store.tables.schema import Rows

DOSES = (-1.0, -0.5, 0.25, 0.5, 0.75, 1.0, 1.5)
"""The multiples of the edit that are measured. For an ablation, 0.5 halves the feature and -1 doubles it."""

OF_CONCEPTS = DoseTasks(
    "concept", lambda prepared: [TaskSet(*each) for each in by_concept(prepared.cases).items()]
)

_ROBUST = """
SELECT claim, name, layers[1] AS layer, features[1] AS feature, mode, coefficient, position_rule
FROM claim_settings JOIN claim_grades USING (claim)
WHERE source = ? AND grade = 'robust' AND len(features) = 1
ORDER BY claim"""
_TASKS = "SELECT task, prompt, target FROM claim_tasks WHERE claim = ? AND left_out IS NULL"


def _dosed(edited: EditedPass) -> Batch:
    """Build a batch with a row for each dose of the edit on one task."""
    writes = tuple(
        Write.adding(place, edited.positions, torch.stack([dose * delta for dose in DOSES]))
        for place, delta in edited.deltas.items()
    )
    return Batch(edited.case.ids, writes, [True] * len(DOSES), edited.case.metric)


def _curve_rows(
    context: UnitContext, claim: dict[str, Any], sets: Sequence[TaskSet]
) -> Iterator[dict[str, Any]]:
    """Yield one claim's rows of `claim_doses`, for the tasks on which its edit changes anything."""
    stored = set(context.reader.query(_TASKS, [claim["claim"]]).rows())
    # A test and a concept may share a name, and each have a screen.
    candidates = [
        (
            [
                case
                for case in each.cases
                if (case.task, case.prompt, case.target_columns["target"]) in stored
            ],
            each,
        )
        for each in sets
        if each.name == claim["name"]
    ]
    cases, task_set = max(candidates, key=lambda candidate: len(candidate[0]))
    subject = Features(
        context, [(claim["layer"], claim["feature"])], mode=claim["mode"], coefficient=claim["coefficient"]
    ).with_means(task_set.reference)
    rule = claim["position_rule"]
    for part in chunks(cases, TASKS_CAPTURED_TOGETHER):
        passes = edited_passes(subject, tuple(json.loads(rule)) if rule.startswith("[") else rule, part)
        active = [edited for edited in passes if edited.is_active]
        for edited, result in zip(active, context.engine.effects(list(map(_dosed, active))), strict=True):
            task = {"claim": claim["claim"], "task": edited.case.task, "counts_as": edited.case.counts_as}
            for dose, effect in zip(DOSES, result.effects, strict=True):
                yield task | {"dose": dose, "effect": effect}


def _run(context: UnitContext, source: str, sets: Sequence[TaskSet]) -> Rows:
    claims = context.reader.records(_ROBUST, [source])
    rows = [row for claim in claims for row in _curve_rows(context, claim, sets)]
    return {"claim_doses": rows} if rows else {}


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    """Plan a unit for each source of claims. The units of the claims, whose names it hashes, cover their inputs."""
    return [
        PlannedUnit(
            (each.source, DOSES),
            partial(_run, source=each.source, sets=sets),
            len(DOSES) * sum(len(cases) for _, cases, _ in sets),
            needs=(f"{each.source}_grades",),
        )
        for each in _SOURCES
        if prepared.dictionaries and (sets := each.in_study(prepared))
    ]


_SOURCES = declared_by_experiments("compute", "doses", DoseTasks)
CLAIM_DOSES = Stage(
    name="claim_doses",
    summary="Make the edit of each robust claim about one feature smaller and larger",
    version=1,
    may_need=tuple(f"{each.source}_grades" for each in _SOURCES),
    plan=_plan,
    priority=45,
)
