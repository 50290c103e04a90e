"""The rows of a steering: each prompt's continuations under each direction and strength, with their scores."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from torch import Tensor

from compute.experiments.steering import judging
from compute.experiments.steering.directions import (
    concept_baselines,
    probed_layer,
    steered_features,
    steered_layers,
)
from compute.experiments.steering.edits import Condition, edited_positions, edits_of, removed_norm
from compute.experiments.steering.inputs import Steering
from compute.experiments.steering.positions import masked_sinks, steered_tokens
from compute.model.generate import Chooser, generate_many, greedy, sampler
from compute.model.source import Ids
from compute.model.texts import ReadText, read_texts
from compute.study.context import UnitContext
from store.experiments.steering.grading import CHARTED_CONTROLS, chosen_strength
from store.experiments.steering.request import REMOVED
from store.hashing import stable_seed
from store.jobs.task_request import features_in_words
from store.tables.lenses import LOGIT_LENS
from store.tables.schema import Rows

_GREEDY = 1e-20
"""At this temperature or below, decoding is greedy, because dividing the logits by it could overflow."""

Texts = dict[tuple[Condition, int], Ids | None]
"""One prompt's continuations, by condition and sample number. A text is None if its logits were not finite."""


def _generate_texts(
    context: UnitContext, steering: Steering, prompts: Sequence[Ids], conditions: Sequence[Condition]
) -> list[Texts]:
    """Generate the continuations of these prompts under these conditions, in shared batches."""
    request, source = steering.request, context.prepared.source
    n_distinct = request.samples if request.temperature else 1
    rooms = [min(request.max_tokens, source.max_tokens - len(ids)) for ids in prompts]
    row_prompts, edits, seeds = list[Ids](), [], []
    for ids, room in zip(prompts, rooms, strict=True):
        own = edits_of(context, steering, conditions, edited_positions(context, steering, ids, room))
        row_prompts += [ids] * (len(own) * n_distinct)
        edits += [edit for edit in own for _ in range(n_distinct)]
        seeds += [
            stable_seed(context.study.seed, "steer", ids, sample) for sample in range(n_distinct)
        ] * len(own)

    def chooser_for(rows: Sequence[int]) -> Chooser:
        is_sampled = request.temperature > _GREEDY
        return sampler([seeds[row] for row in rows], request.temperature) if is_sampled else greedy

    written = iter(
        generate_many(context.lm, row_prompts, max(rooms), edits, context.engine.fast, chooser_for)
    )
    by_prompt = []
    for room in rooms:
        samples = {
            each: [text and text[:room] for text in islice(written, n_distinct)] for each in conditions
        }
        by_prompt.append(
            {(each, n): samples[each][n % n_distinct] for each in conditions for n in range(request.samples)}
        )
    return by_prompt


def _successes(
    context: UnitContext, steering: Steering, prompt: Ids, texts: dict[Ids, str], residuals: Sequence[Tensor]
) -> Sequence[float | None]:
    """Score the success of a prompt's texts, given by their ids, and with their residuals after the prompt's.

    Success is whether a text has one of the request's words, the number that its function gives, or a probe's mean
    probability of the concept that it names as its judge. It is None if the request has none of these.
    """
    request = steering.request
    if request.words:
        return list(map(float, map(judging.word_matcher(request.words), texts.values())))
    if not (request.judge and texts):
        return [None] * len(texts)
    if request.judge_function:
        return judging.function_scores(request.judge_function, list(texts.values()))
    _, probe = concept_baselines(context, probed_layer(context, steering))
    column = list(probe.classes_).index(request.judge)

    def mean_probability(ids: Ids, residual: Tensor) -> float:
        """Average the probe's probability over the text's non-sink tokens, or return 0 if it has none."""
        generated = residual[len(prompt) :][~masked_sinks(context, (*prompt, *ids), residual)[len(prompt) :]]
        if not len(generated):
            return 0.0
        return float(probe.predict_proba(generated.double().numpy())[:, column].mean())

    return list(map(mean_probability, texts, residuals))


def steer_prompts(
    context: UnitContext, steering: Steering, prompts: Sequence[str], conditions: Sequence[Condition]
) -> Rows:
    """Generate and judge the continuations of these prompts under these conditions, and return their rows by table."""
    prompts = sorted(prompts, key=lambda prompt: len(steering.prompts[prompt]))
    all_ids = [steering.prompts[prompt] for prompt in prompts]
    all_texts = _generate_texts(context, steering, all_ids, conditions)
    all_distinct = [list(dict.fromkeys(text for text in texts.values() if text)) for texts in all_texts]
    pairs = [(ids, text) for ids, distinct in zip(all_ids, all_distinct, strict=True) for text in distinct]
    unsteered = read_texts(context.engine, pairs, probed_layer(context, steering))
    rows_by_table = defaultdict[str, list[Any]](list)
    for prompt, texts, distinct in zip(prompts, all_texts, all_distinct, strict=True):
        passes = dict(zip(distinct, islice(unsteered, len(distinct)), strict=True))
        for table, rows in _prompt_rows(context, steering, prompt, texts, passes).items():
            rows_by_table[table] += rows
    return dict(rows_by_table)


def _prompt_rows(
    context: UnitContext, steering: Steering, prompt: str, texts: Texts, read: dict[Ids, ReadText]
) -> Rows:
    """Judge one prompt's texts, given what the unsteered model makes of each, and return their rows by table."""
    request, source, ids = steering.request, context.prepared.source, steering.prompts[prompt]
    distinct = {each: source.decode(each[:-1] if each[-1] in source.stop_ids else each) for each in read}
    passes = read.values()
    successes = _successes(context, steering, ids, distinct, [each.residual for each in passes])
    judged: dict[Ids | None, dict[str, Any]] = {None: {}}
    for (text_ids, text), unsteered, success in zip(distinct.items(), passes, successes, strict=True):
        scores = {"success": success, "loss": unsteered.loss, "repetition": judging.repetition(text_ids)}
        judged[text_ids] = {"token_ids": text_ids, "text": text, **scores}
    shared = {"steer": request.label, "prompt": prompt}
    rows = [
        shared | each._asdict() | {"sample": sample} | judged[text_ids]
        for (each, sample), text_ids in texts.items()
    ]
    if request.mode == "add":
        return {"steering_texts": rows}
    ablated = [text for (each, _), text in texts.items() if text and each == ("edit", None, REMOVED)]
    positions = edited_positions(context, steering, ids)
    removed = {
        "norm": removed_norm(context, steering, ids, ablated),
        "sinks": source.tokens([ids[p] for p in range(1, len(ids)) if p not in positions]),
    }
    return {"steering_texts": rows, "ablated_prompts": [shared | removed]}


def settings_rows(context: UnitContext, steering: Steering) -> Rows:
    """Return a steering's row of `steering_settings` and, if that cannot hold all, its row of `steering_details`."""
    request, limit = steering.request, context.prepared.source.max_tokens
    layers, features = steered_layers(context, steering), steered_features(context, request)
    listed_layers = [layer for layer, _ in features] or list(layers)
    norms = (
        list(map(steered_tokens(context, steering, layers).norm, listed_layers))
        if request.mode == "add"
        else None
    )
    function, subject = request.judge_function, request.subject
    if request.token:
        lens = "logit lens" if steering.lens == LOGIT_LENS else f"lens {steering.lens}"
        subject += f", through the {lens},"
    row = {
        "steer": request.label,
        "subject": features_in_words(features) or subject,
        "layer": layers[0] if len(layers) == 1 else None,
        "features": [feature for _, feature in features],
        "norm": norms[0] if norms and len(layers) == 1 else None,
        "judge": function.name if function else request.judge,
        "n_prompts": len(steering.prompts),
        "n_shortened": sum(len(ids) + request.max_tokens > limit for ids in steering.prompts.values()),
        "n_left_out": steering.n_left_out,
        "n_controls": request.controls,
        "min_effect": request.min_effect,
    }
    row |= request.model_dump(include={"words", "temperature", "max_tokens"})
    if request.mode == "add" and len(layers) == 1 and not function:
        return {"steering_settings": [row]}
    details = {
        "steer": request.label,
        "mode": request.mode,
        "layers": listed_layers,
        "norms": norms,
        "judge_function": function and function.name,
        "judge_source": function and function.source,
    }
    return {"steering_settings": [row], "steering_details": [details]}


def further_control_rows(context: UnitContext, steering: Steering, prompts: Sequence[str]) -> Rows:
    """Steer some prompts with the random controls that were not charted, at the strength that was chosen for grading.

    It returns no rows if no strength was chosen.
    """
    request = steering.request
    texts = context.earlier_rows.query(
        "FROM steering_texts WHERE steer = ? AND condition = 'edit'", [request.label]
    )
    if not (best := chosen_strength(texts, request.min_effect, context.study.seed)):
        return {}
    numbers = range(CHARTED_CONTROLS, request.controls)
    return steer_prompts(
        context, steering, prompts, [Condition("control", j, best["strength"]) for j in numbers]
    )
