"""Every active feature of every causal task, ablated alone."""

from collections.abc import Sequence

from compute.edits import screen
from compute.pipeline.by_task import plan_by_task
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import Stage
from compute.study.cases import Case
from store.tables.schema import Rows


def _run(context: UnitContext, cases: Sequence[Case]) -> Rows:
    return {"screen_effects": [row for case in cases for row in screen.screen_rows(context, case)]}


WHOLE_SCREEN = Stage(
    name="whole_screen",
    summary="Ablate every active feature at each token: exactly, or by an estimate along the edit",
    version=1,
    plan=lambda prepared: plan_by_task(prepared, _run, screen.EXACT_UP_TO, screen.KEY),
    priority=36,
)
