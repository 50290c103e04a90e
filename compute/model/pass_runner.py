"""Running token sequences, with and without edits, in forward passes that fit the device's memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from compute.model import packed, plain
from compute.model.capture import Values, capture_at, split_by_sequence
from compute.model.clean_passes import CleanPasses, SequenceGroup
from compute.model.language_model import LanguageModel
from compute.model.measures import Scored
from compute.model.memory import free_bytes, retry_halving
from compute.model.metrics import Metric
from compute.model.passes import Branch, Pass, Piece, most_logits
from compute.model.places import Place
from compute.model.products import ReusingHead
from compute.model.saved_passes import saved_passes
from compute.model.self_check import fast_path_holds
from compute.model.source import Ids
from store.errors import TwinLensError
from store.hashing import stable_hash

T = TypeVar("T")

Measure = Callable[[list[Scored], Tensor], Tensor]
"""A function from some pieces, and what their pass gives for them, to measures of each token: [tokens, columns]."""


class PassRunner:
    """Cuts work into forward passes, and runs them: packed if a self-check shows that to be exact, else ordinary.

    It keeps the unedited passes from which edits resume, and makes its passes smaller if memory runs out. What is
    measured of a pass is up to its caller.
    """

    def __init__(self, lm: LanguageModel, fast: bool = True) -> None:
        self.lm = lm
        self.fast = fast and fast_path_holds(lm)
        self.pass_tokens = lm.pass_tokens()
        self.clean_passes = CleanPasses(lm)

    @cached_property
    def head(self) -> ReusingHead:
        return ReusingHead(self.lm)

    def between_units(self) -> None:
        """Forget how earlier calls grouped their prompts, so that a new unit's rounding does not depend on earlier
        units, and give back most of the memory that their unedited passes took.
        """
        self.clean_passes.planned.clear()
        self.clean_passes.cache.shrink()

    def plan_clean(
        self, prompts: Sequence[tuple[Ids, Metric]], places: Sequence[Place]
    ) -> list[SequenceGroup]:
        """Put these prompts into shared unedited passes, from which edits at these places or at the last layer's
        output can resume. Nothing is run yet. Return the group of each prompt with each of its continuations.
        """
        kept = {*places, *(Place(place.resume_layer) for place in places), Place(self.lm.n_layers - 1)}
        needs = [(prompt + rest, kept) for prompt, metric in prompts for rest in metric.continuations()]
        return self.clean_passes.groups_for(needs, self.pass_tokens)

    def clean_values(self, prompts: Sequence[tuple[Ids, Metric]], places: Sequence[Place]) -> list[Values]:
        """Return each prompt's unedited activations at these places.

        On the fast path, later edits at these places or at the last layer's output resume from the same forward
        pass, so each prompt is run unedited only once.
        """
        if not self.fast:
            return list(capture_at(self.lm, [prompt for prompt, _ in prompts], places))

        def in_passes() -> dict[Ids, Values]:
            groups = {id(group): group for group in self.plan_clean(prompts, places)}
            return {
                ids: values for group in groups.values() for ids, values in self._values_of(group, places)
            }

        by_sequence = self._within_memory(in_passes)
        longest = (by_sequence[prompt + next(iter(metric.continuations()))] for prompt, metric in prompts)
        return [
            {place: value[: len(prompt)] for place, value in values.items()}
            for (prompt, _), values in zip(prompts, longest, strict=True)
        ]

    def _values_of(self, group: SequenceGroup, places: Sequence[Place]) -> Iterable[tuple[Ids, Values]]:
        """Pair each sequence of a group with its unedited activations at these places, from a saved
        pass if there is one.
        """

        def run() -> dict[str, Tensor]:
            values = self.clean_passes.cache(group).values
            return {str(n): values[place].to(torch.float32, copy=True) for n, place in enumerate(places)}

        saved = saved_passes()
        joined = saved.once(saved.name("clean", group, places, is_edited=False), run)
        return zip(group.sequences, split_by_sequence(self.lm, joined, group.sequences, places), strict=True)

    def _within_memory(self, work: Callable[[], T]) -> T:
        """Do some work, in smaller forward passes from now on if memory runs out."""

        def attempt(tokens: int) -> T:
            if tokens < self.pass_tokens:
                self.pass_tokens = tokens
                self.clean_passes.planned.clear()
                self.clean_passes.cache.shrink()
            return work()

        return retry_halving(attempt, self.pass_tokens)[0]

    def passes(self, branches: Sequence[Branch]) -> list[Pass]:
        """Plan the forward passes that run these branches."""
        tokens = self.pass_tokens
        if noted := max((w.notes.bytes_per_token for b in branches for w in b.writes if w.notes), default=0):
            tokens = max(1, min(tokens, free_bytes(self.lm.device) // 4 // noted))
        if self.fast:
            return packed.passes(self.lm, branches, tokens, self.clean_passes)
        return plain.passes(self.lm, branches, tokens)

    def run_branches(
        self, branches: Sequence[Branch], n_rows: Sequence[int], measure: Measure, unembed: bool, call: str
    ) -> list[np.ndarray]:
        """Run the branches, and apply `measure` to their logits or, without `unembed`, to the final norm's output.

        `n_rows` has the number of rows of each branch's edit, run or not, and `call` names the passes that are saved.
        Return, for each branch, fp64 [2, 1 + rows, steps, columns]: first each row's own measures, and then those of
        the unedited row that it is to be compared with. A row that was not run has the unedited ones.
        """
        saved = saved_passes()

        def in_passes() -> list[tuple[Pass, Tensor]]:
            run = partial(self._measured, branches, measure, self.head if self.fast and unembed else None)
            return [
                (each, saved.once(f"{call} {stable_hash(each.pieces)[:24]}", partial(run, each))["measures"])
                for each in self.passes(branches)
            ]

        # Nothing is read back until every pass is queued, so a GPU does not wait for the host.
        tables: dict[int, np.ndarray] = {}
        for each, measured in self._within_memory(in_passes):
            values = _checked_finite(measured)
            for (index, rows), scored in zip(each.pieces, _located(each.pieces, branches), strict=True):
                own = values[scored.tokens].reshape(scored.n_rows, scored.n_steps, -1)
                if index not in tables:
                    tables[index] = np.tile(own[0].astype(np.float64), (2, 1 + n_rows[index], 1, 1))
                places = [1 + row for row in rows]
                tables[index][0, places], tables[index][1, places] = own[1:], own[0]
        return [tables[index] for index in range(len(branches))]

    @torch.no_grad()
    def _measured(
        self, branches: Sequence[Branch], measure: Measure, head: ReusingHead | None, each: Pass
    ) -> dict[str, Tensor]:
        """Run one pass and measure it. With a `head`, it is unembedded in as many parts as its logits need."""
        outputs, parts = each.run(), []
        most = most_logits(self.lm, self.pass_tokens) if head else len(outputs)
        for first, pieces in _in_parts(_located(each.pieces, branches), most):
            part = outputs[first : first + pieces[-1].tokens.stop]
            parts.append(measure(pieces, head(part) if head else part))
        return {"measures": torch.cat(parts)}


def _located(pieces: Sequence[Piece], branches: Sequence[Branch]) -> Iterator[Scored]:
    """Yield where each piece's scored tokens lie in what its pass gives."""
    first = 0
    for index, rows in pieces:
        yield (scored := Scored(index, first, 1 + len(rows), branches[index].n_scored))
        first = scored.tokens.stop


def _in_parts(pieces: Iterable[Scored], most: int) -> list[tuple[int, list[Scored]]]:
    """Group whole pieces into parts of at most so many tokens. Return each part's first token, and its pieces as
    they lie within it.
    """
    parts: list[tuple[int, list[Scored]]] = []
    for piece in pieces:
        if not parts or piece.tokens.stop - parts[-1][0] > most:
            parts.append((piece.first, []))
        parts[-1][1].append(piece._replace(first=piece.first - parts[-1][0]))
    return parts


def _checked_finite(measured: Tensor) -> np.ndarray:
    values = measured.cpu().numpy()
    if not np.isfinite(values).all():
        raise TwinLensError(
            "The model gave a log probability that is not finite, so nothing was stored for this step. "
            'Use dtype = "float32", or a smaller edit.'
        )
    return values
