"""Reading many texts after their prompts without an edit, as generated texts are judged. A prompt is run only once."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compute.chunks import chunks
from compute.model.capture import capture
from compute.model.clean_passes import SequenceGroup
from compute.model.engine import Batch, Engine
from compute.model.layout import Layout
from compute.model.measures import picked_logprobs
from compute.model.memory import retry_halving
from compute.model.metrics import Metric
from compute.model.mixers import Packing, run_packed
from compute.model.passes import MOST_REPEATED, most_logits
from compute.model.places import Place
from compute.model.products import quick_linears
from compute.model.saved_passes import saved_passes
from compute.model.source import Ids


class ReadText(NamedTuple):
    """What the unedited model gives when it reads a text after its prompt."""

    loss: float
    """The mean cross-entropy of the text's tokens, in nats."""
    residual: Tensor
    """The residual stream of the prompt and the text at one layer: fp32 [tokens, d_model], on the CPU."""


def read_texts(engine: Engine, pairs: Sequence[tuple[Ids, Ids]], layer: int) -> Iterator[ReadText]:
    """Read each (prompt, text), in order. One batch is in memory at a time."""
    lm, places = engine.lm, [Place(-1), Place(layer)]
    if not engine.fast:
        scores = engine.effects(
            [Batch.unedited(lm, ids, Metric.mean_log_probability(text)) for ids, text in pairs]
        )
        for score, residuals in zip(
            scores, capture(lm, [(*ids, *text) for ids, text in pairs], [layer]), strict=True
        ):
            yield ReadText(-score.unedited, residuals[layer].cpu())
        return
    groups = engine.clean_passes.groups_for([(ids, places) for ids, _ in pairs], engine.pass_tokens)
    for group, members in groupby(zip(groups, pairs, strict=True), key=lambda member: member[0]):
        together = [pair for _, pair in members]
        longest = max(max(len(text) + 1, (len(ids) + len(text)) // MOST_REPEATED) for ids, text in together)
        for batch in chunks(together, max(1, engine.pass_tokens // longest)):
            yield from _read_batch(engine, group, batch, layer)


def _read_batch(
    engine: Engine, group: SequenceGroup, pairs: Sequence[tuple[Ids, Ids]], layer: int
) -> Iterator[ReadText]:
    prompts = list(dict.fromkeys(ids for ids, _ in pairs))

    def in_passes(size: int) -> dict[str, Tensor]:
        parts = [_one_pass(engine, group, some, layer) for some in chunks(pairs, size)]
        clean = engine.clean_passes.cache(group)
        of_prompts = [clean.values[Place(layer)][clean.origins[ids] :][: len(ids) - 1] for ids in prompts]
        logprobs, residuals = map(torch.cat, zip(*parts, strict=True))
        return {"logprobs": logprobs, "residuals": residuals, "of_prompts": torch.cat(of_prompts)}

    saved = saved_passes()
    name = saved.name("texts", group, pairs, layer, is_edited=False)
    read = saved.once(name, lambda: retry_halving(in_passes, len(pairs))[0])
    logprobs, residuals, of_prompts = (
        read[key].cpu().float() for key in ("logprobs", "residuals", "of_prompts")
    )
    before = dict(zip(prompts, of_prompts.split([len(ids) - 1 for ids in prompts]), strict=True))
    lengths = [len(text) for _, text in pairs]
    by_text = zip(pairs, logprobs.split(lengths), residuals.split([n + 1 for n in lengths]), strict=True)
    for (ids, _), own, residual in by_text:
        yield ReadText(-float(own.mean()), torch.cat([before[ids], residual]))


@torch.no_grad()
def _one_pass(
    engine: Engine, group: SequenceGroup, pairs: Sequence[tuple[Ids, Ids]], layer: int
) -> tuple[Tensor, Tensor]:
    """Run a row for each text, from its prompt's last token on. Return the log probabilities of the texts' tokens,
    and the rows' residuals.
    """
    lm, clean, residuals = engine.lm, engine.clean_passes.cache(group), list[Tensor]()
    layout = Layout(
        *np.array([(clean.origins[ids], len(ids) - 1, len(ids) + len(text)) for ids, text in pairs]).T
    )
    tokens = np.concatenate([(ids[-1], *text) for ids, text in pairs])
    with quick_linears(lm), lm.tap(layer, lambda residual: residuals.append(residual[0].clone())):
        normed = run_packed(lm, Packing(layout, clean.mixer_inputs), input_ids=lm.send(tokens)[None])
    predicted, head = layout.last_tokens(layout.lengths - 1), engine.head
    parts = np.array_split(predicted, -(-len(predicted) // max(1, most_logits(lm, engine.pass_tokens))))
    logprobs = [picked_logprobs(head(normed[lm.send(part - 1)]), tokens[part, None]) for part in parts]
    return torch.cat(logprobs)[:, 0], residuals[0]
