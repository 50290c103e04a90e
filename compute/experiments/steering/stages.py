"""Planning the steering experiment: the units that steer the prompts, and those that add more random controls."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from compute.chunks import chunks
from compute.experiments.steering.edits import charted_conditions
from compute.experiments.steering.inputs import Steering, prepare_steering
from compute.experiments.steering.texts import (
    further_control_rows,
    settings_rows,
    steer_prompts,
)
from compute.running import given_directions
from compute.running.stages import PlannedUnit
from compute.running.task_experiment import TaskExperiment
from compute.study.prepared import PreparedStudy
from store.experiments.steering.grading import (
    CHARTED_CONTROLS,
    family_of,
    grading_prompts,
)
from store.experiments.steering.request import Steer
from store.grading.rules import claim_id
from store.hashing import stable_hash
from store.tables.lenses import LOGIT_LENS

_TEXTS_PER_UNIT = 4096
"""A unit has as many prompts as give about this many texts, which is enough to fill a GPU's batch."""


def _in_units(prompts: Iterable[str], texts_per_prompt: int) -> Iterator[Sequence[str]]:
    return chunks(list(prompts), max(1, _TEXTS_PER_UNIT // texts_per_prompt))


def _inputs_hash(prepared: PreparedStudy, steering: Steering) -> str:
    """Hash everything about a steering request that affects its texts, for the names of its units."""
    request = steering.request
    vectors = None if steering.direction is None else steering.direction.flatten().tolist()
    return stable_hash(
        request.label,
        request.model_dump(mode="json", exclude={"prompts", "columns", "direction", "lens", "mode"}),
        (vectors, steering.lens),
        prepared.sae_key if request.features or request.concept else prepared.study.model.mask_sinks,
        list(steering.prompts.values()),  # together they give the norm
        prepared.study.seed,
        *steering.pool,  # an ablation always has these texts, and an addition never
    )


def _units(prepared: PreparedStudy, steering: Steering) -> list[PlannedUnit]:
    """Plan a steering's units: one that stores its settings, and those that generate its prompts' texts."""
    request, inputs = steering.request, _inputs_hash(prepared, steering)
    conditions = charted_conditions(request)
    n_texts = len(conditions) * request.samples
    needed_stages = {
        "prompts": request.baseline_concept,
        "selection": request.concept,
        "lenses": steering.lens not in (None, LOGIT_LENS),
    }
    needs = tuple(stage for stage, is_needed in needed_stages.items() if is_needed)
    return [
        PlannedUnit(
            (inputs, request.subject, steering.n_left_out),
            partial(settings_rows, steering=steering),
            needs=needs,
        ),
        *_direction_units(steering, inputs),
        *(
            PlannedUnit(
                (inputs, prompts),
                partial(steer_prompts, steering=steering, prompts=prompts, conditions=conditions),
                n_texts * len(prompts),
                needs=needs,
            )
            for prompts in _in_units(steering.prompts, n_texts)
        ),
    ]


def _direction_units(steering: Steering, inputs: str) -> list[PlannedUnit]:
    """Plan the unit that stores the user's direction, if the steering has one."""
    if steering.direction is None:
        return []
    direction = claim_id(family_of(steering.request.label)), steering.layers, steering.direction
    return [PlannedUnit((inputs, "direction"), lambda _: given_directions.rows([direction]))]


def _control_units(prepared: PreparedStudy, steering: Steering) -> list[PlannedUnit]:
    """Plan the units of further random controls, for the prompts on which an addition is graded.

    If no more controls are needed, it plans one unit that does nothing, because the summary waits for this stage.
    """
    request, inputs = steering.request, _inputs_hash(prepared, steering)
    has_more = request.mode == "add" and (request.words or request.judge)
    n_texts = (request.controls - CHARTED_CONTROLS) * request.samples if has_more else 0
    prompts = grading_prompts(steering.prompts, prepared.study.seed) if n_texts > 0 else ()
    units = [
        PlannedUnit(
            (inputs, some),
            partial(further_control_rows, steering=steering, prompts=some),
            n_texts * len(some),
        )
        for some in _in_units(prompts, max(1, n_texts))
    ]
    return units or [PlannedUnit(inputs, lambda _: {})]


def _describe(prepared: PreparedStudy, steering: Steering) -> Iterator[str]:
    """Yield the lines that `twinlens check` prints for one steering: its direction, strengths and tokenised prompts."""
    request = steering.request
    edit = (
        "removed"
        if request.mode == "ablate"
        else f"at {', '.join(f'{each:g}' for each in request.strengths)}"
    )
    yield f"Steering {request.label}: {request.subject}, {edit}"
    yield from (f"  {prepared.source.spelled_out(ids)}" for ids in steering.prompts.values())


STEERING = TaskExperiment(Steer, prepare_steering)
STAGE = STEERING.stage(
    _units,
    _describe,
    name="steering",
    summary="Continue each prompt with a direction added or removed, beside controls",
    may_need=("prompts", "selection", "lenses"),
    goes_with=("steering_controls",),
    reads=Steer.reads,
    priority=72,
)
CONTROLS = STEERING.stage(
    _control_units,
    name="steering_controls",
    summary="Add the other random directions at each steering's chosen strength",
    needs=("steering",),
    reads=Steer.reads,
    priority=72,
)
