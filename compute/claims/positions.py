"""Choosing the tokens of a task at which a claim's edit is made, and computing the vectors that it adds there."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from compute.claims.reference import sinks, with_layer_outputs
from compute.claims.subjects import Direction, Subject
from compute.inputs.files import shown
from compute.model.capture import Values, capture_at
from compute.model.chat import content_positions
from compute.model.engine import Batch
from compute.model.metrics import Metric
from compute.model.places import Place, before_residual
from compute.model.source import Ids
from compute.model.writes import Edit, Write
from compute.study.cases import Case
from compute.study.context import UnitContext
from store.errors import TwinLensError

PositionRule = str | tuple[int, ...] | Mapping[str, int]
"""Which tokens to edit: `all`, `content`, `peak` or `last`; indices into every prompt; or one index
for each task id.
"""


@dataclass(frozen=True)
class EditedPass:
    """An edit on one task: the edited tokens, the unedited activations, and the vectors that the edit adds."""

    case: Case
    positions: tuple[int, ...]
    clean: Values
    """The activations [tokens, width] at each captured place, from a forward pass without the edit."""
    deltas: Values = field(default_factory=dict)
    """The vectors [positions, width] that the edit adds at each place."""
    counterfactual: Values = field(default_factory=dict)
    """For an interchange, the counterfactual prompt's activations at `positions`, with the two
    prompts' ends aligned.
    """
    sinks: tuple[int, ...] = ()
    """The positions after the first that would have been edited if they were not attention sinks."""

    @property
    def is_active(self) -> bool:
        """Whether the edit adds anything but zeros on this task."""
        return any(bool(delta.any()) for delta in self.deltas.values())

    @property
    def is_before_difference(self) -> bool:
        """Whether this is an interchange that lies wholly before the two prompts' first difference."""
        return bool(self.counterfactual) and self.positions[-1] < _first_difference(self.case)

    def batch(self) -> Batch:
        """Return the edit as a batch of one row, for the engine to score."""
        writes = tuple(
            Write.adding(place, self.positions, delta[None]) for place, delta in self.deltas.items()
        )
        return Batch(self.case.ids, writes, [self.is_active], self.case.metric)


def edited_passes(
    subject: Subject, rule: PositionRule, cases: Sequence[Case], rival_places: Sequence[Place] = ()
) -> list[EditedPass]:
    """Choose the tokens to edit in each task, as `chosen_tokens` does, and compute what the edit adds there."""
    return _with_subject_deltas(subject, chosen_tokens(subject, rule, cases, rival_places))


def chosen_tokens(
    subject: Subject, rule: PositionRule, cases: Sequence[Case], rival_places: Sequence[Place] = ()
) -> list[EditedPass]:
    """Run each task without an edit, and choose the tokens to edit. The passes have no `deltas` yet.

    The tokens are chosen from the unedited forward pass, so the edit's effect cannot bias the choice. Activations
    are also captured at `rival_places`, where other edits will be made on the same tasks.
    """
    input_places = list(map(subject.reads, subject.places))
    cleans = _clean_values(
        subject.context,
        [(case.ids, case.metric) for case in cases],
        [*captured_places(subject), *rival_places],
    )
    if subject.mode != "interchange":
        return [
            _choose_positions(subject, rule, case, clean) for case, clean in zip(cases, cleans, strict=True)
        ]
    counterfactual_places = [*with_layer_outputs(input_places), *rival_places]
    counterfactuals = _clean_values(
        subject.context, [(case.other_ids, case.metric) for case in cases], counterfactual_places
    )
    return [
        _choose_positions(subject, rule, *each) for each in zip(cases, cleans, counterfactuals, strict=True)
    ]


def captured_places(subject: Subject) -> list[Place]:
    """Return the places whose unedited activations are needed to choose a subject's tokens and to measure its edit."""
    return with_layer_outputs([*map(subject.reads, subject.places), *map(before_residual, subject.places)])


def at_peaks(subject: Subject, passes: Sequence[EditedPass]) -> list[EditedPass]:
    """Restrict the edit on each task to the one edited token at which the subject is strongest."""
    peaks = []
    for edited in passes:
        in_content = sorted(set(edited.positions).intersection(content_positions(edited.case.ids)))
        candidates = in_content or edited.positions
        peaks.append(replace(edited, positions=(_peak(_strengths(subject, edited.clean), candidates),)))
    return _with_subject_deltas(subject, peaks)


def at_outliers(subject: Direction, passes: Sequence[EditedPass]) -> list[EditedPass]:
    """Restrict a direction's edit on each task to the token whose projection is farthest from the
    edited tokens' median.

    The projection is measured from that median instead of from zero, so an ablation makes the token look like the
    others. A subspace has a median for each vector of its basis.
    """
    outliers, edits = [], []
    for edited in passes:
        amounts = {
            place: subject.amounts(place, edited.clean[place])[list(edited.positions)]
            for place in subject.places
        }
        medians = {place: each.quantile(0.5, dim=0) for place, each in amounts.items()}
        distances = [(amounts[place] - medians[place]).norm(dim=-1) for place in amounts]
        farthest = torch.stack(distances).sum(0).argmax()
        outliers.append(replace(edited, positions=(edited.positions[int(farthest)],)))
        edits.append(
            [
                Write(place, outliers[-1].positions, partial(_from_median, subject, place, median))
                for place, median in medians.items()
            ]
        )
    return with_deltas(subject.context, outliers, edits)


def _from_median(subject: Direction, place: Place, median: Tensor, value: Tensor, _: Sequence[int]) -> Tensor:
    above_median = subject.amounts(place, value) - median.to(value.device)
    return subject.vector(place, subject.change(above_median), value)


def with_deltas(
    context: UnitContext, passes: Sequence[EditedPass], edits: Sequence[Sequence[Write]]
) -> list[EditedPass]:
    """Return the passes with `deltas` filled in: the vectors that each task's writes add.

    If an edit writes at several places, each write is computed from the activations that the earlier writes have
    already changed.
    """
    input_places = [write.input_place for write in edits[0]]
    arrivals: Iterable[Values] = [edited.clean for edited in passes]
    if len(input_places) > 1:
        arrivals = capture_at(
            context.lm, [edited.case.ids for edited in passes], input_places, list(map(Edit, edits))
        )

    def deltas(writes: Sequence[Write], arrived: Values) -> Values:
        return {w.place: w.added(arrived[w.input_place][None, list(w.positions)])[0] for w in writes}

    return [
        replace(edited, deltas=deltas(writes, arrived))
        for edited, writes, arrived in zip(passes, edits, arrivals, strict=True)
    ]


def editable_positions(context: UnitContext, ids: Ids, clean: Values) -> tuple[int, ...]:
    """Return the positions that an edit of "all tokens" changes: all but masked attention sinks,
    and always the last.
    """
    masked = sinks(context, ids, clean) if context.study.model.mask_sinks else [False] * len(ids)
    return tuple(p for p in range(len(ids)) if p == len(ids) - 1 or not masked[p])


def check_positions(rule: PositionRule, ids: Ids, prompt: str, where: str) -> None:
    """Raise an error if a rule lists an index that lies outside a prompt."""
    for position in rule if isinstance(rule, tuple) else ():
        if position not in range(-(n := len(ids)), n):
            raise TwinLensError(
                f"{where}: position {position} is outside the prompt {shown(prompt)}, which has {n} tokens. "
                f"Choose from {-n} to {n - 1}."
            )


def why_left_out(case: Case, rule: PositionRule) -> str | None:
    """Return the reason why a task's prompt cannot be patched from its counterfactual at these tokens, or None."""
    if case.other_ids == case.ids:
        return "the same tokens"
    indices = rule if isinstance(rule, tuple) else ()
    if rule == "last":
        indices = (-1,)
    # Positions that are counted from the end line up in prompts of any lengths.
    lined_up = indices and all(-len(case.other_ids) <= position < 0 for position in indices)
    return None if lined_up or len(case.other_ids) == len(case.ids) else "unequal token counts"


def _clean_values(
    context: UnitContext, prompts: Sequence[tuple[Ids, Metric]], places: Sequence[Place]
) -> list[Values]:
    activations = context.engine.clean_values(prompts, list(dict.fromkeys(places)))
    if not torch.stack([value.isfinite().all() for values in activations for value in values.values()]).all():
        raise TwinLensError('The residual is not finite. Use dtype = "float32".')
    return activations


def _with_subject_deltas(subject: Subject, passes: Sequence[EditedPass]) -> list[EditedPass]:
    edits = [subject.writes(edited.positions, edited.counterfactual) for edited in passes]
    return [_zeroed_before_difference(edited) for edited in with_deltas(subject.context, passes, edits)]


def _zeroed_before_difference(edited: EditedPass) -> EditedPass:
    """Zero an interchange that lies wholly before the prompts' first difference, where its deltas are only rounding."""
    if edited.is_before_difference:
        return replace(
            edited, deltas={place: torch.zeros_like(delta) for place, delta in edited.deltas.items()}
        )
    return edited


def _first_difference(case: Case) -> int:
    """Return the first position at which a prompt and its counterfactual differ, or 0 if their lengths differ."""
    if len(case.ids) != len(case.other_ids):
        return 0
    return next(p for p, (a, b) in enumerate(zip(case.ids, case.other_ids, strict=True)) if a != b)


def _choose_positions(
    subject: Subject, rule: PositionRule, case: Case, clean: Values, other: Values | None = None
) -> EditedPass:
    """Choose the tokens to edit in one task. For an interchange, `other` has the counterfactual
    prompt's activations.
    """
    length, start = len(case.ids), _first_difference(case) if other else 0
    own_rule = (rule[case.task],) if isinstance(rule, Mapping) else rule
    positions, left_out = covered_tokens(
        subject.context, own_rule, case.ids, clean, (case.other_ids, other) if other else None
    )
    positions = [position for position in positions if position >= start] or positions
    if rule == "peak":
        positions, left_out = [_peak(_strengths(subject, clean, other), positions)], []
    # Counted from the end, so that prompts of any lengths line up.
    from_the_end = [position - length for position in positions]
    counterfactual = {place: value[from_the_end] for place, value in (other or {}).items()}
    skipped_sinks = tuple(position for position in left_out if position >= max(1, start))
    return EditedPass(case, tuple(positions), clean, counterfactual=counterfactual, sinks=skipped_sinks)


def covered_tokens(
    context: UnitContext,
    rule: str | tuple[int, ...],
    ids: Ids,
    clean: Values,
    counterfactual: tuple[Ids, Values] | None = None,
) -> tuple[list[int], list[int]]:
    """Split the tokens that a position rule covers into those to use and those that are skipped as attention sinks."""
    if isinstance(rule, tuple):
        return sorted({position % len(ids) for position in rule}), []
    if rule == "last":
        return [len(ids) - 1], []
    candidates = range(len(ids)) if rule == "all" else content_positions(ids)
    allowed = set(editable_positions(context, ids, clean))
    if counterfactual:
        allowed &= set(editable_positions(context, *counterfactual))
    if allowed.isdisjoint(candidates):
        raise TwinLensError(
            f"Every token that you wrote of {context.prepared.source.decode(ids)!r:.80} is an attention sink, so "
            "none can be edited. Lengthen the prompt."
        )
    return [p for p in candidates if p in allowed], [p for p in candidates if p not in allowed]


def _strengths(subject: Subject, clean: Values, other: Values | None = None) -> list[float]:
    """Return how strongly the subject is present at each token or, for an interchange, how much the
    prompts differ in it.
    """

    def at(place: Place) -> Tensor:
        value = clean[subject.reads(place)]
        if other is None:
            return subject.strength(place, value)
        return subject.delta(place, value, other[subject.reads(place)]).norm(dim=-1)

    return torch.stack([at(place) for place in subject.places]).sum(0).tolist()


def _peak(strengths: Sequence[float], positions: Sequence[int]) -> int:
    """Return the position with the greatest strength among `positions`, or the last of them if all
    strengths are zero.
    """
    if not any(strengths[p] for p in positions):
        return positions[-1]
    return max(positions, key=strengths.__getitem__)
