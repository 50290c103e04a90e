"""Measuring a claim: the effect of its edit on each task, the effects of its controls, and its damage to other text."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from compute.chunks import chunks
from compute.claims import controls, edge_claims, keeping, nulls, reference
from compute.claims.claim import Claim, Row, task_row
from compute.claims.direct import direct_effects
from compute.claims.edges import Edges
from compute.claims.in_step import Measuring, in_step, measured
from compute.claims.positions import (
    EditedPass,
    PositionRule,
    at_outliers,
    at_peaks,
    captured_places,
    edited_passes,
    why_left_out,
)
from compute.claims.stopping import against_each_null
from compute.claims.subjects import Direction, Features, Heads, KeptHeads, Subject, Subspace, head_places
from compute.model.engine import Batch, Engine
from compute.model.language_model import LanguageModel
from compute.model.source import Ids
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import shipped_reference
from store.grading.rules import RANDOM_SUBSPACE
from store.hashing import stable_hash
from store.tables.schema import Rows

TASKS_CAPTURED_TOGETHER = 64


def shared_inputs(prepared: PreparedStudy) -> str:
    """Hash what all claims of a study depend on: the seed, `mask_sinks`, and the texts that controls are drawn from."""
    return prepared.once(_shared_inputs)


def _shared_inputs(prepared: PreparedStudy) -> str:
    texts = [ids for _, ids in prepared.labelled], prepared.corpus, shipped_reference(prepared)
    return stable_hash(prepared.study.seed, prepared.study.model.mask_sinks, texts)


def run_claims(*claims: Claim) -> Rows:
    """Measure claims on all of their tasks, in shared forward passes, and return their rows by table.

    An edit's damage to ordinary text is not measured if its claim is already known not to beat its controls.
    """
    engine, rows_by_table = claims[0].subject.context.engine, defaultdict[str, list[Any]](list)
    _share_clean_passes(engine, claims)
    results = measured(engine, in_step([_measure_tasks(claim, claim.cases) for claim in claims]))
    for claim, (rows, may_pass) in zip(claims, results, strict=True):
        for table, records in {**rows, **settings_rows(claim, with_damage=may_pass)}.items():
            rows_by_table[table] += records
    return dict(rows_by_table)


def _share_clean_passes(engine: Engine, claims: Sequence[Claim]) -> None:
    """Put the prompts of several claims into the same unedited passes, so that their edits can share passes too.

    Claims with many tasks fill passes by themselves, and capture only some of their tasks at a time.
    """
    if len(claims) > 1 and all(len(claim.cases) <= TASKS_CAPTURED_TOGETHER for claim in claims):
        places = [
            place
            for claim in claims
            if isinstance(claim.subject, Subject)
            for place in (*captured_places(claim.subject), *claim.shared_places)
        ]
        paired = (case for claim in claims if claim.subject.mode == "interchange" for case in claim.cases)
        engine.plan_clean([(case.ids, case.metric) for claim in claims for case in claim.cases], places)
        engine.plan_clean([(case.other_ids, case.metric) for case in paired], places)


def edit_rows(passes: Sequence[EditedPass], norms: Sequence[float]) -> Measuring[list[Row]]:
    """Score an edit, and return two rows of `claim_effects` for each task: one without the edit and one with it."""
    results, rows = (yield [edited.batch() for edited in passes]), list[Row]()
    for edited, norm, (before, [after], [effect]) in zip(passes, norms, results, strict=True):
        task = {"task": edited.case.task}
        rows += [
            task | {"condition": "reference", "score": before, "effect": 0.0, "norm": 0.0},
            task | {"condition": "edit", "score": after, "effect": effect, "norm": norm},
        ]
    return rows


def unedited_scores(lm: LanguageModel, prompts: Sequence[tuple[Case, Ids]]) -> Measuring[list[float]]:
    """Score each task's answer without any edit, after the prompt that is paired with it (such as
    its counterfactual).
    """
    results = yield [Batch.unedited(lm, ids, case.metric) for case, ids in prompts]
    return [result.unedited for result in results]


def whole_effects(lm: LanguageModel, cases: Sequence[Case]) -> Measuring[list[float]]:
    """Return, for each task, the change in score when its whole prompt is replaced with its counterfactual."""
    scores = yield from unedited_scores(
        lm, [(case, ids) for case in cases for ids in (case.ids, case.other_ids)]
    )
    return [
        counterfactual - original for original, counterfactual in zip(scores[::2], scores[1::2], strict=True)
    ]


def run_on_tasks(claim: Claim, numbers: Sequence[int]) -> Rows:
    """Measure a claim on the consecutive tasks that have these indices, and return all rows but its settings."""
    cases = claim.cases[numbers[0] : numbers[-1] + 1]
    return measured(claim.subject.context.engine, _measure_tasks(claim, cases))[0]


def settings_rows(claim: Claim, with_damage: bool) -> Rows:
    """Return the claim's row of `claim_settings`, with the edit's damage to ordinary text if `with_damage` is set.

    An interchange or a cut has no damage, since ordinary text has no counterfactual to take activations from. Nor
    have kept heads, whose effect is a recovery from an edit that is meant to break the model.
    """
    subject, row = claim.subject, claim.settings_row()
    if with_damage and subject.mode != "interchange" and not isinstance(subject, KeptHeads | Edges):
        places, passages = list(map(subject.reads, subject.places)), claim.reference.passages
        row["damage"] = reference.damage(
            subject.context, passages, places, lambda text: subject.writes(text.positions)
        )
    return {"claim_settings": [row]}


def _measure_tasks(claim: Claim, cases: Sequence[Case]) -> Measuring[tuple[Rows, bool]]:
    """Measure a claim and its controls on these tasks. Return the rows, and whether it may still beat the controls."""
    subject, source = claim.subject, claim.subject.context.prepared.source
    if isinstance(subject, Edges):
        return (yield from edge_claims.measure_tasks(claim, subject, cases))
    tasks = {case.task: task_row(source, case) for case in cases}
    if subject.mode == "interchange":
        for case in cases:
            tasks[case.task]["left_out"] = why_left_out(case, claim.positions)
    effects, lengths = list[Row](), list[controls.EditLengths]()
    rivals, active_passes = _Rivals(claim), list[EditedPass]()
    runnable = [case for case in cases if not tasks[case.task].get("left_out")]
    for part in chunks(runnable, TASKS_CAPTURED_TOGETHER):
        passes = edited_passes(subject, claim.positions, part, [*rivals.places, *claim.shared_places])
        part_lengths = [controls.EditLengths.of(subject, edited) for edited in passes]
        if isinstance(subject, KeptHeads):
            (edits, task_columns), rival_rows = (yield from keeping.edit_rows(subject, passes)), []
        else:
            edits, task_columns, rival_rows = yield from in_step(
                [
                    edit_rows(passes, [each.norm for each in part_lengths]),
                    _measured_task_columns(subject, claim.positions, passes),
                    controls.control_rows(
                        [each for edited in passes if edited.is_active for each in rivals.on(edited)]
                    ),
                ]
            )
        for edited, columns in zip(passes, task_columns, strict=True):
            sinks = source.tokens([edited.case.ids[position] for position in edited.sinks])
            tasks[edited.case.task] |= {"positions": edited.positions, "sinks": sinks} | columns
        effects += [*edits, *rival_rows]
        lengths += part_lengths
        if isinstance(subject, Subspace | KeptHeads):  # their controls repeat the edit itself
            active_passes += [replace(edited, clean={}, deltas={}) for edited in passes if edited.is_active]
    all_edits = [row for row in effects if row["condition"] == "edit"]
    random_rows, may_pass = list[Row](), False
    if lengths and (any(each.norm for each in lengths) or not claim.stop_early):
        scorer = partial(_control_scorer, claim, subject, lengths, active_passes)
        random_rows, may_pass = yield from against_each_null(claim, all_edits, scorer)
    rows = {"claim_tasks": tasks.values(), "claim_effects": effects + random_rows}
    with_claim = {table: [{"claim": claim.id} | row for row in records] for table, records in rows.items()}
    return with_claim, may_pass


class _Rivals:
    """The other features or attention heads whose effects a claim's subject is ranked among, if it has any."""

    def __init__(self, claim: Claim) -> None:
        self._subject, self._most = claim.subject, min(controls.MOST_RIVALS, claim.controls)
        self._draws = []
        if isinstance(self._subject, Heads) and not isinstance(self._subject, KeptHeads):
            self._draws = controls.draw_other_heads(self._subject, self._most)
        self.places = head_places([head for heads in self._draws for head in heads])

    def on(self, edited: EditedPass) -> list[controls.ControlBatch]:
        """Build the control edits of the rival features or heads for one task."""
        if isinstance(self._subject, Heads):
            return controls.other_heads(self._subject, edited, self._draws)
        if isinstance(self._subject, Features):
            return controls.other_features(self._subject, edited, self._most)
        return []


def _measured_task_columns(
    subject: Subject, rule: PositionRule, passes: Sequence[EditedPass]
) -> Measuring[list[Row]]:
    """Measure, for each task, the columns of `claim_tasks` that need the model, such as the direct effect."""
    lm = subject.context.lm
    columns: dict[str, Measuring[Any]] = {"direct_effect": direct_effects(lm, passes)}
    if subject.mode == "interchange":
        columns["whole_effect"] = whole_effects(lm, [each.case for each in passes])
    elif isinstance(subject, Direction) and subject.mode != "inject" and _takes_several_tokens(rule):
        # Zero is no neutral amount of a direction, so removing it everywhere can mostly move tokens that lack it.
        columns["peak_effect"] = _effects(at_peaks(subject, passes))
        columns["outlier_effect"] = _effects(at_outliers(subject, passes))
    by_column = yield from in_step(list(columns.values()))
    return [dict(zip(columns, values, strict=True)) for values in zip(*by_column, strict=True)]


def _effects(passes: Sequence[EditedPass]) -> Measuring[list[float]]:
    results = yield [edited.batch() for edited in passes]
    return [result.effects[0] for result in results]


def _takes_several_tokens(rule: PositionRule) -> bool:
    return rule in ("all", "content") or (isinstance(rule, tuple) and len(rule) > 1)


def _control_scorer(
    claim: Claim,
    subject: Subject,
    lengths: Sequence[controls.EditLengths],
    active_passes: Sequence[EditedPass],
    null: str,
) -> Callable[[range], Measuring[list[Row]]] | None:
    """Return a function that scores the controls of one kind that have some numbers, and gives their rows.

    Return None if no such control can be drawn, because the texts have no two different activations.
    """
    context = subject.context
    if isinstance(subject, KeptHeads):
        sets = keeping.draw_kept_sets(subject, claim.controls)
        return partial(keeping.control_rows, subject, active_passes, sets)
    if isinstance(subject, Subspace) and null == RANDOM_SUBSPACE:
        means = (
            reference.mean_values(context, claim.reference.passages, subject.places) if subject.means else {}
        )

        def in_random_subspaces(numbers: range) -> Measuring[list[Row]]:
            bases = nulls.rotated_bases(subject, numbers)
            batches = [controls.in_subspaces(subject, each, bases, means, numbers) for each in active_passes]
            return controls.control_rows(batches)

        return in_random_subspaces
    texts = nulls.pool_texts(context.prepared, (case.ids for case in claim.cases), claim.reference.passages)
    directions = nulls.random_directions(subject, null, claim.controls, texts)

    def along_random_directions(numbers: range) -> Measuring[list[Row]]:
        batches = [each.along(directions[numbers.start : numbers.stop], null, numbers) for each in lengths]
        return controls.control_rows(batches)

    return along_random_directions if len(directions) else None
