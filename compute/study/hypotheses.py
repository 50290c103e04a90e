"""A `[[test]]` with its files read and checked against the model. No weights are loaded."""

import logging
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from compute.builtin import DATA
from compute.inputs.files import listed, shown
from compute.inputs.repeats import counted_once
from compute.inputs.tasks import Task, read_test_tasks, warn_of_near_copies
from compute.model.language_model import LanguageModel
from compute.model.places import Place, all_heads, module_at
from compute.model.source import Ids
from compute.study.cases import Case
from compute.study.directions import read_direction
from compute.study.passages import read_passages
from compute.study.sections import DEFAULT_CONTROLS
from store.errors import TwinLensError
from store.jobs.on_tasks import file_name
from store.jobs.requests.hypothesis import Hypothesis

if TYPE_CHECKING:
    from compute.study.prepared import PreparedStudy

log = logging.getLogger(__name__)

SHIPPED_REFERENCE = DATA / "reference.txt"


class Reference(NamedTuple):
    name: str
    passages: tuple[Ids, ...]


@dataclass(frozen=True, eq=False)
class PreparedHypothesis:
    asked: Hypothesis
    cases: list[Case]
    direction: np.ndarray | None
    """Unit vectors [blocks, d_model], in the order of `asked.layers`."""
    controls: int
    reference: Reference


def prepare_hypothesis(prepared: "PreparedStudy", asked: Hypothesis, family: int) -> PreparedHypothesis:
    """`family` is the number of tests that are corrected together."""
    try:
        _check_subject(prepared, asked)
        direction = None
        if asked.direction is not None:
            with prepared.opened(asked.direction) as path:
                direction = read_direction(path, asked.layers, prepared.source.d_model)
        cases = _cases(prepared, asked)
        reference = _reference(prepared, asked, cases)
    except TwinLensError as error:
        raise TwinLensError(f"Test {asked.name!r}: {error}" if asked.name else str(error)) from error
    controls = max(DEFAULT_CONTROLS, 20 * family - 1) if asked.controls is None else asked.controls
    if asked.heads:
        n_others = len(all_heads(LanguageModel.shell(prepared.source))) - len(asked.heads)
        controls = min(controls, math.comb(n_others, len(asked.heads)))
    return PreparedHypothesis(asked, cases, direction, controls, reference)


def warn_of_few_controls(family: list[PreparedHypothesis]) -> None:
    for test in family:
        if test.controls < (needed := 20 * len(family) - 1):
            log.warning(
                "The test %r will be graded untested: with %d test(s), a grade needs %d controls, and it has %d.",
                test.asked.label,
                len(family),
                needed,
                test.controls,
            )


def shipped_reference(prepared: "PreparedStudy") -> tuple[Ids, ...]:
    return tuple(each.token_ids for each in read_passages(prepared, SHIPPED_REFERENCE))


def _check_subject(prepared: "PreparedStudy", asked: Hypothesis) -> None:
    source = prepared.source
    if (asked.features or asked.concept or asked.screen) and not prepared.dictionaries:
        raise TwinLensError(
            f"{'A screen needs' if asked.screen else 'Features need'} a dictionary, and there is none. Add [sae] "
            "to the study."
        )
    for layer, feature in asked.placed_features:
        if layer not in prepared.dictionaries:
            raise TwinLensError(
                f"There is no dictionary for layer {layer}. Choose from {list(prepared.dictionaries)}."
            )
        if feature not in range(width := prepared.dictionaries[layer].width):
            raise TwinLensError(
                f"There is no feature {feature} at layer {layer}. Choose from 0 to {width - 1}."
            )
    if asked.concept and asked.concept not in (known := sorted({name for name, _ in prepared.labelled})):
        remedy = f"Choose from {listed(known)}." if known else "Add [concepts] to the study, and run it."
        raise TwinLensError(f"No labelled prompt has the concept {shown(asked.concept)}. {remedy}")
    places = [Place(layer, asked.site) for layer in asked.layers]
    places += [Place(block, "head") for block, _ in asked.heads or ()]
    for place in places:
        source.check_layer(place.layer)
    if parts := [place for place in places if place.site != "resid"]:
        shell = LanguageModel.shell(source)
        for place in parts:
            module_at(shell, place)
        for block, head in asked.heads or ():
            if (block, head) not in all_heads(shell):
                raise TwinLensError(
                    f"Block {block} has no head {head}. Choose from 0 to {source.config.num_attention_heads - 1}."
                )


def _cases(prepared: "PreparedStudy", asked: Hypothesis) -> list[Case]:
    columns = {str(field): heading for field, heading in (asked.columns or {}).items()}
    with prepared.opened(asked.tasks) as path:
        tasks = read_test_tasks(path, prepared.table_settings(columns, "under [[test]]"))
    cases = {task: _case(prepared, asked, task) for task in tasks}
    # Texts that differ can still be one to a tokenizer that normalises them.
    tasks = [task for task, *_ in counted_once(tasks, lambda t: (cases[t].ids, *cases[t].weighted))]
    foiled = [task for task in tasks if task.alternatives]
    prepared.warn_of_missing_spaces(tasks)
    prepared.warn_of_missing_spaces(task.with_foil_as_target() for task in foiled)
    warn_of_near_copies(tasks)
    if 0 < len(foiled) < len(tasks):
        log.warning(
            "%s has no foil, and %d other task(s) have one. The two are scored on different scales, which their mean "
            "mixes.",
            next(task for task in tasks if not task.alternatives).where,
            len(foiled),
        )
    return [cases[task] for task in tasks]


def _case(prepared: "PreparedStudy", asked: Hypothesis, task: Task) -> Case:
    ids = prepared.encode(task.prompt, task.where)
    target, *foil = (
        prepared.target_after(ids, text, task.where, task.prompt)
        for text in (task.target, *task.alternatives)
    )
    if foil and foil[0].ids == target.ids:
        raise TwinLensError(
            f"{task.where}: the foil is the target, {shown(task.target)}, so their difference is always zero. "
            "Give the answer that the target competes with, or no foil."
        )
    skips_sinks = asked.positions in ("all", "content", "peak")
    encode = prepared.encode_for_features if skips_sinks else prepared.encode
    encode(task.prompt, task.where, max(len(each.ids) for each in (target, *foil)))
    for position in asked.positions if isinstance(asked.positions, tuple) else ():
        if not -len(ids) <= position < len(ids):
            raise TwinLensError(
                f"{task.where}: position {position} is outside the prompt {shown(task.prompt)}, which has "
                f"{len(ids)} tokens. Choose from {-len(ids)} to {len(ids) - 1}."
            )
    return Case(task.id, None, task.prompt, ids, target, foil=foil[0] if foil else None)


def _reference(prepared: "PreparedStudy", asked: Hypothesis, cases: list[Case]) -> Reference:
    """Never the test's own tasks: a true cause is always present there, so its mean would hold it."""
    if asked.reference is not None:
        with prepared.opened(asked.reference) as path:
            name, passages = file_name(asked.reference), [p.token_ids for p in read_passages(prepared, path)]
    elif corpus := prepared.corpus:
        name, passages = "the study's corpus", [each.token_ids for each in corpus]
    else:
        name, passages = "the shipped text", list(shipped_reference(prepared))
    source = prepared.source
    texts = (text for case in cases for text in (case.prompt, case.prompt + case.target.text))
    own = {source.encode(text, prepared.bos) for text in texts}
    kept = tuple(ids for ids in passages if ids not in own and not source.special_ids.issuperset(ids[1:]))
    if not kept:
        raise TwinLensError(
            f"The reference, {name}, has no text of two tokens or more that is not one of the test's own prompts. "
            "Give ordinary text as reference."
        )
    return Reference(name, kept)
