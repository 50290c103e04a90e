"""Planning a sweep: a test for each member of a list of layers, heads, features, neurons or coefficients.

The stage `sweeps` measures every member on every task, without controls. The stage `sweep_claims` then grades them all
or, if there are more than ten, the ten that do most on one half of the tasks, on the other half.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from compute.chunks import chunks
from compute.claims.choosing import halves
from compute.claims.claim import Claim
from compute.claims.in_step import measured
from compute.claims.many import measure_each, shared_places
from compute.claims.measuring import TASKS_CAPTURED_TOGETHER, whole_effects
from compute.claims.positions import why_left_out
from compute.claims.subjects import Subject
from compute.experiments.tests.inputs import PreparedHypothesis
from compute.experiments.tests.stages import (
    MAY_NEED,
    TESTS,
    claim_of,
    describe,
    inputs_hash,
    stages_needed,
    with_notes,
)
from compute.running.claim_units import PlannedClaim, claim_units
from compute.running.stages import PlannedUnit
from compute.study.cases import Case
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from store.grading.rules import WINNERS
from store.tables.schema import Rows


@dataclass(frozen=True, eq=False)
class Sweep:
    """A test that has `over`, with its tasks divided into those that choose members and those that grade them."""

    test: PreparedHypothesis
    choosing: list[Case]
    """The tasks on which the best members are chosen. There are none if every member is graded."""
    grading: list[Case]

    @classmethod
    def of(cls, prepared: PreparedStudy, test: PreparedHypothesis) -> "Sweep":
        request = test.request
        cases = [
            c for c in test.cases if test.mode != "interchange" or not why_left_out(c, request.positions)
        ]
        if not cases:
            raise TwinLensError(
                f"No pair of the sweep {request.label!r} can be interchanged, since its two prompts are the same or "
                'differ in length. Give prompts of equal lengths, or positions = "last".'
            )
        if (n_members := len(getattr(request, str(request.over)))) <= WINNERS:
            return cls(test, [], cases)
        choosing, grading = halves(cases, "sweep", prepared.study.seed)
        if not choosing:
            raise TwinLensError(
                f"The sweep {request.label!r} has {n_members} members, so half of its tasks choose those that the "
                "other half grades, and it has only one prompt. Give at least 12, or at most ten members."
            )
        return cls(test, choosing, grading)

    @cached_property
    def members(self) -> list[PreparedHypothesis]:
        """The test of each member, in the order of the request's list, on the tasks that grade."""
        test, request, over = self.test, self.test.request, str(self.test.request.over)
        members = []
        for number, value in enumerate(getattr(request, over)):
            alone = {over: value if over == "coefficient" else (value,), "over": None, "name": request.label}
            member = replace(test, request=request.model_copy(update=alone), cases=self.grading)
            if over == "layer" and test.direction is not None:
                member = replace(member, direction=test.direction[number : number + 1])
            members.append(member)
        return members

    def claims(self, context: UnitContext) -> list[Claim]:
        """Build the claim that each member would make. They share their unedited passes, and so their sinks."""
        claims = [_member_claim(context, member) for member in self.members]
        places = shared_places(_subjects(claims))
        return [replace(claim, shared_places=places) for claim in claims]


def best_members(effects: pl.DataFrame) -> list[int]:
    """Return the numbers of the ten members with the largest absolute mean effects on the choosing half.

    `effects` has rows of `sweep_effects`. A task on which a member is inactive counts as zero, and a member that does
    nothing on that half is never chosen.
    """
    by_group = effects.filter(part="choosing").group_by("member", "counts_as").agg(pl.mean("effect"))
    sizes = by_group.sort("counts_as").group_by("member").agg(size=pl.mean("effect").abs())
    best_first = sizes.filter(pl.col("size") > 0).sort("size", "member", descending=[True, False])
    return best_first["member"].head(WINNERS).to_list()


def _member_claim(context: UnitContext, member: PreparedHypothesis) -> Claim:
    claim = claim_of(context, member)
    return replace(
        claim, source="sweep", family=f"sweep of {claim.name}", variant=member.request.coefficients
    )


def _member_rows(sweep: Sweep, context: UnitContext) -> Rows:
    """Return the rows that say what each member edits."""
    rows = []
    for number, (member, claim) in enumerate(zip(sweep.members, sweep.claims(context), strict=True)):
        settings, request = claim.settings_row(), member.request
        indices = [index for _, index in request.listed_heads or request.neurons or ()] or settings[
            "features"
        ]
        copied = ("claim", "subject", "mode", "coefficient", "position_rule", "metric")
        rows.append(
            {name: settings[name] for name in copied}
            | {
                "test": claim.name,
                "member": number,
                "swept": sweep.test.request.over,
                "layer": _the_one(settings["layers"]),
                "index": indices[0] if len(indices) == 1 else None,
                "n_left_out": len(sweep.test.cases) - len(sweep.choosing) - len(sweep.grading),
            }
        )
    return {"sweep_members": rows}


def _subjects(claims: Sequence[Claim]) -> list[Subject]:
    """Return the subjects of a sweep's claims. Edges cannot be swept, so none is left out."""
    return [claim.subject for claim in claims if isinstance(claim.subject, Subject)]


def _the_one(values: Sequence[int]) -> int | None:
    return values[0] if len(set(values)) == 1 else None


def _effect_rows(sweep: Sweep, part: str, cases: Sequence[Case], context: UnitContext) -> Rows:
    """Measure every member on some tasks, which all belong to one part."""
    request, subjects = sweep.test.request, _subjects(sweep.claims(context))
    effects = list(measure_each(subjects, request.positions, cases))
    columns: dict[str, dict[str, Any]] = {
        case.task: {"test": request.label, "task": case.task, "counts_as": case.counts_as, "part": part}
        for case in cases
    }
    if sweep.test.mode == "interchange":
        for case, whole in zip(
            cases, measured(context.engine, whole_effects(context.lm, cases)), strict=True
        ):
            columns[case.task]["whole_effect"] = whole
    return {
        "sweep_effects": [
            columns[case.task] | {"member": number, "active": is_active, "effect": effect}
            for number, case, is_active, effect in effects
        ]
    }


def _measuring_units(prepared: PreparedStudy, test: PreparedHypothesis) -> list[PlannedUnit]:
    """Plan the units that measure every member of a sweep without controls. Any other test has none."""
    if not test.request.over:
        return []
    sweep, inputs, needs = Sweep.of(prepared, test), inputs_hash(prepared, test), stages_needed(test)
    units = [PlannedUnit((inputs, "members"), partial(_member_rows, sweep), needs=needs)]
    for part, cases in {"choosing": sweep.choosing, "grading": sweep.grading}.items():
        for number, some in enumerate(chunks(cases, TASKS_CAPTURED_TOGETHER)):
            run = partial(_effect_rows, sweep, part, some)
            units.append(
                PlannedUnit((inputs, part, number), run, len(some) * len(sweep.members), needs=needs)
            )
    return with_notes(prepared, test, sweep.members, _member_claim, units)


def _claim_units(prepared: PreparedStudy, test: PreparedHypothesis) -> list[PlannedUnit]:
    """Plan the claims of the members of a sweep that are graded. Any other test has none."""
    if not test.request.over:
        return []
    sweep, inputs = Sweep.of(prepared, test), inputs_hash(prepared, test)

    def claim_at(rank: int, context: UnitContext) -> Claim | None:
        numbers: Sequence[int] = range(len(sweep.members))
        if sweep.choosing:
            numbers = best_members(context.earlier_rows.table("sweep_effects", test=[test.request.label]))
        return sweep.claims(context)[numbers[rank]] if rank < len(numbers) else None

    ranks = range(min(len(sweep.members), WINNERS))
    return claim_units(
        [PlannedClaim(partial(claim_at, rank), (inputs, rank), len(sweep.grading)) for rank in ranks],
        n_controls=test.controls,
        stop_early=test.request.stop_early,
        needs=stages_needed(test),
    )


SWEEPS = TESTS.stage(
    _measuring_units,
    lambda prepared, test: describe(prepared, test) if test.request.over else (),
    name="sweeps",
    summary="Measure every member of each sweep, without controls",
    may_need=MAY_NEED,
    reads=("selected_features",),
    priority=6,
)
SWEEP_CLAIMS = TESTS.stage(
    _claim_units,
    name="sweep_claims",
    summary="Test each sweep's members, or its best ten, beside controls",
    needs=("sweeps",),
    may_need=MAY_NEED,
    reads=("selected_features",),
    priority=7,
)
