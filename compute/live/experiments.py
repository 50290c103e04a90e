"""A job's request as calls of the batch's own experiments, on one typed prompt."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from scipy.sparse import csr_array

from compute.analysis.paraphrases import similarity
from compute.edits.edit import Edit, feature_edit, score_edits
from compute.edits.greedy import greedy_texts
from compute.experiments.causal import candidates as screening
from compute.experiments.causal.additivity import additivity_edits
from compute.experiments.causal.dose import dose_edits
from compute.experiments.causal.geometry import decoder_pairs
from compute.experiments.causal.preference import preference_edits
from compute.experiments.causal.sets import active_set_edits
from compute.experiments.features.activations import text_rows
from compute.experiments.features.cues import cued_prompts, read_cues
from compute.experiments.features.texts import task_row
from compute.experiments.lens.edits import lens_edit
from compute.inputs.files import shown
from compute.lens.kept import kept_lens, refit
from compute.lens.lens import Lens
from compute.lens.reads import lens_row, read_prompt
from compute.model.source import Ids
from compute.pipeline.context import Reading, UnitContext
from compute.study.cases import Case, Target
from compute.study.sections import CUES, STEMS
from store.errors import TwinLensError
from store.jobs.job import LIVE_TASK, MAX_TOKENS, OTHER_TASK, Kind, Request
from store.tables.lens import LOGIT_LENS
from store.tables.schema import Rows


def rows_for(context: UnitContext, request: Request) -> Rows:
    """A job on features also stores its prompt's codes, so that an inactive one can be told where it fires."""
    asked = _Asked(context, request)
    if request.kind == "lens_fit":
        name = str(request.lens)
        return {"lenses": [lens_row(context.prepared.source, name, refit(context.lm, context.run, name))]}
    cases = [asked.case, *([asked.other] if request.kind == "compare" else [])]
    rows = {
        "tasks": [task_row(context.prepared, case) for case in cases],
        **_EXPERIMENTS[request.kind](asked),
    }
    if request.kind.startswith("lens") or not context.dictionaries:
        return rows
    return {**rows, **text_rows(context, "task", [(case.task, context.read(case.ids)) for case in cases])}


class _Asked:
    """A request in the model's terms. Each part raises if it is unfit."""

    def __init__(self, context: UnitContext, request: Request) -> None:
        self.context, self.request = context, request
        self.layer, self.features = request.layer or 0, list(request.features)

    @cached_property
    def case(self) -> Case:
        request = self.request
        target, *others = [self.context.prepared.target(text, "This job") for text in request.targets] or [
            _NO_TARGET
        ]
        ids = self._encode(request.prompt, max(len(each.ids) for each in (target, *others)))
        if request.concept is not None:
            known = self.context.reader.query("SELECT DISTINCT concept FROM contrast_prompts ORDER BY ALL")[
                "concept"
            ]
            if request.concept not in known:
                raise TwinLensError(
                    f"This run has no concept {shown(request.concept)}. Choose from {', '.join(known)}."
                )
        return Case(LIVE_TASK, request.concept, request.prompt, ids, target, tuple(others))

    @cached_property
    def other(self) -> Case:
        prompt = self.request.other_prompt
        return Case(OTHER_TASK, None, prompt, self._encode(prompt, 0), _NO_TARGET)

    @cached_property
    def position(self) -> int:
        given, last = self.request.position, len(self.case.ids) - 1
        if given is None:
            peak = (
                self.context.read(self.case.ids)[self.layer].peak(self.features[0]) if self.features else None
            )
            return last if peak is None else peak
        if given > last:
            raise TwinLensError(f"Position {given} is outside this prompt. Choose from 0 to {last}.")
        return given

    @property
    def site(self) -> tuple[UnitContext, Case, int, int]:
        return self.context, self.case, self.layer, self.position

    @property
    def lenses(self) -> dict[str, Lens]:
        name = self.request.lens
        return {} if name is None else {name: kept_lens(self.context.run, name)}

    def scored(self, edits: Sequence[Edit]) -> Rows:
        texts = greedy_texts(self.context, edits) if self.request.greedy_text else []
        return {"effects": score_edits(self.context, edits), "greedy_texts": texts}

    def _encode(self, prompt: str, reserve: int) -> Ids:
        ids = self.context.prepared.encode(prompt, "This job", reserve)
        if len(ids) > MAX_TOKENS and not self.request.recomputes:
            raise TwinLensError(
                f"The prompt has {len(ids)} tokens, and the limit for a live job is {MAX_TOKENS}. Shorten it."
            )
        return ids


_NO_TARGET = Target("", ())


def _edit(asked: _Asked) -> Rows:
    request = asked.request
    edit = feature_edit(
        asked.context,
        "edit",
        asked.case,
        asked.layer,
        asked.position,
        asked.features,
        request.mode,
        request.coefficient,
        controls=request.controls,
    )
    return asked.scored([edit])


def _preference(asked: _Asked) -> Rows:
    request = asked.request
    return asked.scored(
        preference_edits(*asked.site, asked.features, request.controls, request.mode, request.coefficient)
    )


def _cues(asked: _Asked) -> Rows:
    """The prompt is one more stem."""
    concepts = asked.context.study.concepts
    stems, cues = (concepts.stems, concepts.cues or CUES) if concepts else (STEMS, CUES)
    distinct = list(dict.fromkeys(stem.strip() for stem in [asked.case.prompt, *stems]))
    return read_cues(asked.context, cued_prompts(asked.context.prepared, distinct, cues))


def _compare(asked: _Asked) -> Rows:
    return {"pair_similarity": list(_similarities(asked.context, asked.case.ids, asked.other.ids))}


def _similarities(context: UnitContext, first: Ids, second: Ids) -> Iterator[dict[str, Any]]:
    names = {"kind": "paraphrase", "prompt_id": LIVE_TASK, "other_prompt_id": OTHER_TASK}
    for layer, dictionary in context.dictionaries.items():
        for pooling in ("profile", "final_token"):
            codes = [_pooled(context.read(ids)[layer], pooling, dictionary.width) for ids in (first, second)]
            (jaccard,), (cosine,) = similarity(*codes)
            found = {"pooling": pooling, "jaccard": jaccard, "cosine": cosine}
            yield names | {"layer": layer, "dictionary": context.dictionary_id(layer)} | found


def _pooled(reading: Reading, pooling: str, width: int) -> csr_array:
    token, feature, value = reading.unmasked
    counted = value if pooling == "profile" else value * (token == len(reading.residual) - 1)
    return csr_array(torch.zeros(width).scatter_reduce(0, feature, counted, "amax")[None].double().numpy())


def _discovery(asked: _Asked) -> Rows:
    concept = str(asked.request.concept)
    return screening.discovery_rows(
        asked.context, LIVE_TASK, concept, asked.case.ids, asked.layer, asked.position
    )


def _lens_read(asked: _Asked) -> Rows:
    case = asked.case
    return read_prompt(
        asked.context.lm, asked.lenses, case.prompt, case.ids, asked.position, [asked.request.word]
    )


def _lens_edit(asked: _Asked) -> Rows:
    context, request = asked.context, asked.request
    context.prepared.source.check_layer(asked.layer)
    if request.token_id >= context.lm.vocab_size:
        raise TwinLensError(
            f"There is no token {request.token_id}. Choose from 0 to {context.lm.vocab_size - 1}."
        )
    site = (asked.lenses, request.lens or LOGIT_LENS, asked.layer, asked.position, [request.token_id])
    edit = lens_edit(context, asked.case, *site, request.mode, request.coefficient)
    return asked.scored([edit.with_isotropic(request.controls, context.study.seed)])


_EXPERIMENTS: dict[Kind, Callable[[_Asked], Rows]] = {
    "read": lambda _: {},
    "trace": lambda _: {},
    "contrast": lambda _: {},
    "compare": _compare,
    "cues": _cues,
    "edit": _edit,
    "dose": lambda asked: asked.scored(dose_edits(*asked.site, asked.features[0])),
    "sets": lambda asked: asked.scored(active_set_edits(*asked.site, asked.request.controls)),
    "additivity": lambda asked: asked.scored(additivity_edits(*asked.site, asked.features)),
    "geometry": lambda asked: {"decoder_pairs": decoder_pairs(*asked.site, asked.features)},
    "preference": _preference,
    "discovery": _discovery,
    "triage": lambda asked: screening.triage_rows(*asked.site),
    "screen": lambda asked: screening.screen_rows(*asked.site, asked.request.controls),
    "profile": lambda asked: screening.profile_rows(*asked.site, asked.features),
    "lens_read": _lens_read,
    "lens_edit": _lens_edit,
}
