"""Planning screens of a whole dictionary, and the claims that test each screen's strongest features.

A screen ablates every active feature by itself, without controls, on the study's causal tasks or on those of a test
that asks for it. The ten features with the largest effects on one half of the tasks are then tested on the other.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from compute.chunks import chunks
from compute.claims.choosing import halves
from compute.claims.claim import Claim
from compute.claims.measuring import shared_inputs
from compute.claims.subjects import Features
from compute.experiments.screens import ablations as screen
from compute.experiments.tests.inputs import PreparedHypothesis
from compute.experiments.tests.stages import TESTS
from compute.running.by_task import TASKS_PER_UNIT, by_concept, plan_by_task
from compute.running.claim_units import PlannedClaim, claim_units
from compute.running.stages import PlannedUnit, Stage
from compute.study.cases import Case
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import read_reference
from store.disk.methods import CLAIM_VERSION
from store.grading.rules import WINNERS, controls_for
from store.hashing import stable_hash
from store.jobs.task_request import features_in_words
from store.tables.schema import Rows

_PEAKS = (
    "SELECT task, layer, feature, effect FROM screen_peaks WHERE test IS NOT DISTINCT FROM ? ORDER BY ALL"
)


class Winner(NamedTuple):
    """A feature with one of the largest ablation effects in a screen, and the held-out tasks on which it is tested."""

    name: str
    """The name of the concept or the test on whose tasks the feature was chosen."""
    layer: int
    feature: int
    tested_on: Sequence[Case]


def winners(peaks: pl.DataFrame, cases_by_name: dict[str, Sequence[Case]], seed: int) -> list[Winner]:
    """Pick the features with the largest absolute mean ablation effects on the choosing half of each set of tasks.

    A task on which a feature is inactive counts as zero. Each concept's best feature comes before any concept's
    second. A winner must also fire on the testing half, but its effects there play no part in the choice.
    """
    ranked = []
    for name, cases in cases_by_name.items():
        choosing, testing = halves(cases, name, seed)
        on_choosing, on_testing = (
            peaks.filter(pl.col("task").is_in([case.task for case in half])) for half in (choosing, testing)
        )
        sizes = (
            on_choosing.join(on_testing, on=["layer", "feature"], how="semi", maintain_order="left")
            .group_by("layer", "feature")
            .agg(size=pl.col("effect").cast(pl.Float64).sum().abs() / max(1, len(choosing)))
            .filter(pl.col("size") > 0)
            .sort("size", "layer", "feature", descending=[True, False, False])
        )
        for rank, (layer, feature, size) in enumerate(sizes.head(WINNERS).rows()):
            ranked.append(((rank, -size, name), Winner(name, layer, feature, testing)))
    return [winner for _, winner in sorted(ranked, key=lambda pair: pair[0])[:WINNERS]]


def screen_units(prepared: PreparedStudy, test: PreparedHypothesis) -> list[PlannedUnit]:
    """Plan the units that ablate every active feature on a test's tasks. There are none unless it asks for a screen."""
    name = test.request.label
    return [
        PlannedUnit(
            (name, screen.KEY, prepared.sae_key, [case.whole_key for case in cases]),
            partial(_screen_tasks, cases=cases, test=name),
            screen.EXACT_UP_TO * len(cases),
        )
        for cases in chunks(test.cases if test.request.screen else [], TASKS_PER_UNIT)
    ]


def winner_units(prepared: PreparedStudy, test: PreparedHypothesis | None = None) -> list[PlannedUnit]:
    """Plan the claims of the winners of a test's screen or, without a test, of the screen of the
    study's causal tasks.
    """
    if not (test.request.screen if test else prepared.cases):
        return []
    section = test.request if test else prepared.study.causal
    assert section is not None
    cases_by_name: dict[str, Sequence[Case]] = (
        {test.request.label: test.cases} if test else by_concept(prepared.cases)
    )
    # A test's own number of controls is meant for a family of another size.
    n_controls = controls_for(WINNERS, None if test else section.controls)
    name, family = (test.request.label, f"screen of {test.request.label}") if test else (None, "screen")

    def claim_of(rank: int, context: UnitContext) -> Claim | None:
        all_winners = winners(context.earlier_rows.query(_PEAKS, [name]), cases_by_name, prepared.study.seed)
        if rank >= len(all_winners):
            return None
        winner = all_winners[rank]
        return Claim(
            source="screen",
            family=family,
            name=winner.name,
            subject=Features(context, [(winner.layer, winner.feature)]),
            subject_in_words=features_in_words([(winner.layer, winner.feature)]),
            cases=winner.tested_on,
            reference=test.reference if test else read_reference(prepared, None, winner.tested_on),
            controls=n_controls,
            stop_early=section.stop_early,
            positions="peak",
        )

    keys = {name: [case.whole_key for case in cases] for name, cases in cases_by_name.items()}
    inputs = stable_hash(family, keys, test and test.reference, prepared.sae_key, shared_inputs(prepared))
    most_tasks = max(
        len(halves(cases, name, prepared.study.seed)[1]) for name, cases in cases_by_name.items()
    )
    return claim_units(
        [PlannedClaim(partial(claim_of, rank), (inputs, rank), most_tasks) for rank in range(WINNERS)],
        n_controls=n_controls,
        stop_early=section.stop_early,
        needs=("test_screens",) if test else ("whole_screen",),
    )


def _screen_tasks(context: UnitContext, cases: Sequence[Case], test: str | None = None) -> Rows:
    return {"screen_effects": [row | {"test": test} for row in screen.screen_rows(context, cases)]}


def _all_winner_units(prepared: PreparedStudy) -> list[PlannedUnit]:
    """Plan the claims of the winners of every screen in a study: the causal tasks' first, and then each test's."""
    of_tests = [unit for test in TESTS.in_study(prepared) for unit in winner_units(prepared, test)]
    return [*winner_units(prepared), *of_tests]


WHOLE_SCREEN = Stage(
    name="whole_screen",
    summary="Ablate every active feature at each token of the causal tasks",
    version=1,
    plan=lambda prepared: plan_by_task(prepared, _screen_tasks, screen.EXACT_UP_TO, screen.KEY),
    priority=36,
)
TEST_SCREENS = TESTS.stage(
    screen_units,
    name="test_screens",
    summary="Ablate every active feature on the tasks of each test that asks for it",
    version=1,
    priority=36,
)
SCREEN_WINNERS = TESTS.stage(
    winner_units,
    name="screen_winners",
    summary="Test each screen's best ten features on the tasks that did not choose them",
    version=CLAIM_VERSION,
    may_need=("whole_screen", "test_screens"),
    reads=("screen_peaks",),
    plan=_all_winner_units,
    priority=40,
)
