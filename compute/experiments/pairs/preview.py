"""What `twinlens check` prints of a study's prompt pairs: their tokens, and whether the model tells them apart."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from compute.experiments.pairs.inputs import PairSet
from compute.experiments.pairs.patch_map import unpatched_scores
from compute.model.engine import Engine
from compute.model.language_model import LanguageModel
from compute.study.prepared import PreparedStudy
from store.findings.metrics import after_number
from store.findings.words import counted
from store.grading.metrics import is_told_apart

_TRIED_PAIRS, _TRIED_BYTES = 64, 3e9
"""`twinlens check` scores at most `_TRIED_PAIRS` pairs, and only with a model of at most `_TRIED_BYTES` bytes."""


def preview_pairs(prepared: PreparedStudy, pair_sets: Sequence[PairSet]) -> Iterator[str]:
    """Yield the lines that `twinlens check` prints for the pair sets: their aligned tokens, and a
    trial of the model.
    """
    source = prepared.source
    for pair_set in pair_sets:
        yield f"Pairs {pair_set.request.label}: tokens that differ stand in [ | ]"
        for pair in pair_set.all_pairs:
            answers = pair.case.scored_in_words(source.spelled_out)
            prompt_tokens, counterfactual_tokens = (
                source.each_spelled_out(ids) for ids in (pair.case.ids, pair.counterfactual_ids)
            )
            if pair.left_out:
                both = f"{' '.join(prompt_tokens)}  |  {' '.join(counterfactual_tokens)}"
                yield f"  {pair.case.task}: left out, {pair.left_out}: {both}"
            else:
                lined_up = (
                    a if a == b else f"[{a} | {b}]"
                    for a, b in zip(prompt_tokens, counterfactual_tokens, strict=True)
                )
                yield f"  {pair.case.task}: {' '.join(lined_up)}  ->  {answers}"
    yield from _trial_lines(prepared, pair_sets)


def _trial_lines(prepared: PreparedStudy, pair_sets: Sequence[PairSet]) -> Iterator[str]:
    """Score some pairs, and yield a line for each set that says whether the model tells the two prompts apart.

    This is the only place where `twinlens check` runs the model, and it runs only a small one that needs no
    download.
    """
    source, model = prepared.source, prepared.study.model
    if not source.has_weights_here or LanguageModel.shell(source, model.dtype).resident_bytes > _TRIED_BYTES:
        yield "The model is large or not yet downloaded, so only `run` can say whether it tells the prompts apart."
        return
    engine = Engine(LanguageModel.load(source, model.dtype, model.device))
    for pair_set in pair_sets:
        sample = pair_set.pairs[:: math.ceil(len(pair_set.pairs) / _TRIED_PAIRS)]
        score, counterfactual_score = np.mean(unpatched_scores(engine, sample), axis=0)
        metric = sample[0].case.metric_name
        text = f"On {counted(len(sample), 'pair')} of {pair_set.request.label}, the mean score is {score:.3g}"
        text += f"{after_number(metric)}, and {counterfactual_score:.3g} on the counterfactuals."
        yield (
            text
            if is_told_apart(metric, counterfactual_score - score)
            else f"Warning: {text} The model does not tell the two prompts apart."
        )
