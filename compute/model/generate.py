"""Greedy and sampled continuations of prompts, with or without edits."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from compute.model.clean_passes import is_similar_length
from compute.model.language_model import LanguageModel
from compute.model.memory import free_bytes, retry_halving, sent
from compute.model.metrics import in_cached_parts, rows_in_cache
from compute.model.patches import attending_by
from compute.model.products import quick_linears
from compute.model.saved_passes import saved_passes
from compute.model.source import Ids
from compute.model.writes import Edit, applied_to_batch, footprint
from store.errors import TwinLensError

_TOKENS_BETWEEN_WAITS = 8
"""A GPU is asked whether all texts have ended only after so many tokens, since the host must wait for the answer."""
_TOKENS_PER_ROW = 4
"""A batch has at most one text for every so many tokens of an ordinary pass. More would be no quicker."""
_PADDED = "twinlens_padded"
_LIKELIEST = 2048
"""Nucleus sampling first sorts only this many likeliest tokens, and all tokens only if these hold too little mass."""
_AFTER_THE_END, _NOT_FINITE = -1, -2
"""Values that stand in place of a token id, after a text's stop token and where the logits were not finite."""

Chooser = Callable[[Tensor], Tensor]
"""A function that picks each row's next token id [rows] from fp32 logits [rows, vocab]."""


def greedy(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


def sampler(seeds: Sequence[int], temperature: float = 1.0, top_p: float = 1.0) -> Chooser:
    """Return a nucleus sampler with one random generator for each row, so that a row's text does
    not depend on its batch.

    A token is dropped when the mass of the more likely ones is already `top_p` or more.
    """
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def choose(logits: Tensor) -> Tensor:
        draws = torch.stack([torch.rand(1, generator=g, dtype=torch.float64) for g in generators])
        parts = sent((draws * 2**31).long(), logits.device).split(rows_in_cache(logits))
        return torch.cat(list(map(drawn, in_cached_parts(logits), parts)))

    def drawn(logits: Tensor, draws: Tensor) -> Tensor:
        """Pick each row's token, given a uniform integer below 2³¹ for each: [rows, 1]."""
        probs, order = (logits / temperature).softmax(-1), None
        if top_p < 1:
            probs, order = _nucleus(probs, top_p)
        # In fp32 a running sum would drop the unlikely tokens, and not every device has fp64. Integers are exact.
        mass = probs.mul_(2.0**52).long().cumsum(-1)
        indices = torch.searchsorted(mass, mass[:, -1:] // 2**21 * draws // 2**10, right=True)
        return (indices if order is None else order.gather(-1, indices))[:, 0]

    return choose


def _nucleus(probs: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """Return the likeliest tokens' probabilities in falling order, set to zero outside the nucleus, and their ids.

    On a CPU the whole vocabulary is sorted only if some row needs it. Either way the lower id comes first in a tie, so
    a row's draw does not depend on the other rows.
    """
    if probs.is_cpu:
        ids = probs.topk(min(_LIKELIEST, probs.shape[-1])).indices.sort().values
        top, places = probs.gather(-1, ids).sort(dim=-1, descending=True, stable=True)
        order = ids.gather(-1, places)
    if not probs.is_cpu or ((top * (top > top[:, -1:])).sum(-1) < top_p + 1e-3).any():
        top, order = probs.sort(dim=-1, descending=True, stable=True)
    return top * (top.cumsum(-1) - top < top_p), order


def generate(
    lm: LanguageModel,
    prompts: Sequence[Ids],
    new_tokens: int,
    choose: Chooser = greedy,
    edits: Sequence[Edit] = (),
    share: bool = False,
) -> list[Ids | None]:
    """Continue prompts in one batch, each under its edit if there are any.

    A text ends with its first stop token, which is kept, or at the model's context limit. If its logits are ever not
    finite, it is None, and the others are not affected. With `share`, a prompt that is given several times under the
    same edit is read once, and prompts may differ in length. That is for a model that has the engine's fast path.
    """
    generated = saved_passes().once(
        _name(prompts, new_tokens, edits),
        partial(_generate_ids, lm, prompts, new_tokens, choose, edits, share),
    )
    return _texts(generated["ids"])


def generate_many(
    lm: LanguageModel,
    prompts: Sequence[Ids],
    new_tokens: int,
    edits: Sequence[Edit],
    share: bool,
    chooser_for: Callable[[Sequence[int]], Chooser] = lambda _: greedy,
) -> list[Ids | None]:
    """Do as `generate` for any number of prompts of any lengths, in batches that are sized by the device's memory.

    `chooser_for` is given the indices of a batch's prompts.
    """
    saved, call = saved_passes(), _name(prompts, new_tokens, edits)

    def in_batches(most_rows: int) -> list[Ids | None]:
        texts, done = dict[int, Ids | None](), 0
        for rows in _batches(prompts, most_rows, share):
            own = [prompts[i] for i in rows], new_tokens, chooser_for(rows), [edits[i] for i in rows], share
            generated = saved.once(f"{call} {done} {len(rows)}", partial(_generate_ids, lm, *own))
            texts, done = texts | dict(zip(rows, _texts(generated["ids"]), strict=True)), done + len(rows)
        return [texts[i] for i in range(len(prompts))]

    # The keys and values, a copy while they are made, and the sampler's copies of the logits.
    longest = max(map(len, prompts), default=0) + new_tokens
    row_bytes = longest * lm.d_model * 4 * lm.n_layers * lm.dtype.itemsize + 32 * lm.vocab_size
    most_rows = min(lm.pass_tokens() // _TOKENS_PER_ROW, free_bytes(lm.device) // 2 // row_bytes)
    return retry_halving(in_batches, max(1, most_rows))[0]


def _batches(prompts: Sequence[Ids], most_rows: int, may_pad: bool) -> Iterator[list[int]]:
    """Group the indices of prompts that have one length or, if they may be padded, similar lengths."""
    alike: list[list[int]] = []
    for index in sorted(range(len(prompts)), key=lambda i: len(prompts[i])):
        shortest, length = len(prompts[alike[-1][0]]) if alike else 0, len(prompts[index])
        if not (alike and (is_similar_length(shortest, length) if may_pad else shortest == length)):
            alike.append([])
        alike[-1].append(index)
    for indices in alike:
        yield from (part.tolist() for part in np.array_split(indices, -(-len(indices) // most_rows)))


def _name(prompts: Sequence[Ids], new_tokens: int, edits: Sequence[Edit]) -> str:
    """Name a call for saving its texts. It counts as edited in any case, since the chooser is a function too."""
    by_writes = {id(edit.writes): edit.writes for edit in edits}
    edited_at = list(map(footprint, by_writes.values()))
    return saved_passes().name("generate", prompts, new_tokens, edited_at, is_edited=True)


def _texts(ids: Tensor) -> list[Ids | None]:
    return [
        None if _NOT_FINITE in row else tuple(i for i in row if i != _AFTER_THE_END) for row in ids.tolist()
    ]


def require_finite(texts: Sequence[Ids | None]) -> list[Ids]:
    """Return the texts from `generate`, or raise an error if any is missing because its logits were not finite."""
    if None in texts:
        raise TwinLensError(
            'The model gave logits that are not finite while it wrote. Use dtype = "float32".'
        )
    return [ids for ids in texts if ids is not None]


@torch.no_grad()
def _generate_ids(
    lm: LanguageModel,
    prompts: Sequence[Ids],
    new_tokens: int,
    choose: Chooser,
    edits: Sequence[Edit],
    share: bool,
) -> dict[str, Tensor]:
    """Generate token by token, and return the new `ids` [prompts, steps], with `_AFTER_THE_END` and
    `_NOT_FINITE` marks.
    """
    # transformers renamed this argument, and a version that does not know a name silently ignores it.
    parameters = inspect.signature(lm.hf.forward).parameters
    name = next(name for name in ("cache", "past_key_values", "cache_params") if name in parameters)
    options = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in parameters else {})
    edits, lengths, limit = (
        edits or [Edit()] * len(prompts),
        np.array(list(map(len, prompts))),
        lm.source.max_tokens,
    )
    width, n_steps = int(lengths.max()), min(new_tokens, limit + 1 - int(lengths.min()))
    is_padded = bool(lengths.min() < width)
    if is_padded and not share:
        raise ValueError("prompts of different lengths need `share`")

    def forward(ids: Tensor, rows: Sequence[int], done: int, cache: Any) -> tuple[Tensor, Any]:
        """Feed the next ids of some rows, after `done` columns. Prompts are padded on the left."""
        starts, padding = lengths[rows] - width + done, {}
        if is_padded:
            positions = lm.send(starts[:, None] + np.arange(-done, ids.shape[1]))
            padding = {
                "attention_mask": positions >= 0,
                "position_ids": positions[:, done:].clamp(0, limit - 1),
            }
        with applied_to_batch(lm, [edits[row] for row in rows], starts.tolist()):
            output = lm.hf(input_ids=ids, **{name: cache}, **options, **padding)
        return output.logits[:, -1].to(lm.device, torch.float32), getattr(output, name)

    everyone = list(range(len(prompts)))
    keys = [(prompts[i], id(edits[i].writes), edits[i].row) if share else i for i in everyone]
    read, copies = (
        list(dict(zip(keys, everyone, strict=True)).values()),
        {key: n for n, key in enumerate(dict.fromkeys(keys))},
    )
    stops, last_steps = (
        lm.send(np.array(lm.source.stop_ids, dtype=np.int64)),
        lm.send(limit - lengths[:, None]),
    )
    stopped, steps = torch.zeros_like(last_steps, dtype=torch.bool), list[Tensor]()
    with quick_linears(lm), ExitStack() as stack:
        if is_padded and lm.backbone.config._attn_implementation == "sdpa":
            stack.enter_context(attending_by(lm.backbone, _PADDED))
        ids = lm.send(torch.tensor([(0,) * (width - len(prompts[i])) + tuple(prompts[i]) for i in read]))
        logits, cache = forward(ids, read, 0, None)
        if len(read) < len(prompts):
            cache.reorder_cache(index := lm.send(np.array([copies[key] for key in keys])))
            logits = logits[index]
        if share:
            cache.layers[:] = [
                _RoomyLayer(each, n_steps) if type(each) is DynamicLayer else each for each in cache.layers
            ]
        for step in range(n_steps):
            if step:
                logits, cache = forward(ids, everyone, width + step - 1, cache)
            failed = ~logits.amax(-1, keepdim=True).isfinite()
            ids = choose(logits.masked_fill_(failed, 0))[:, None]
            # A row that has stopped runs on with the others, and what happens to it then does not count.
            steps.append(ids.masked_fill(failed, _NOT_FINITE).masked_fill(stopped, _AFTER_THE_END))
            stopped |= (ids == stops).any(-1, keepdim=True) | (last_steps <= step)
            if (
                (stopped.is_cpu or (step + 1) % _TOKENS_BETWEEN_WAITS == 0)
                and step + 1 < n_steps
                and stopped.all()
            ):
                break
    return {"ids": torch.cat(steps, dim=1)}


class _RoomyLayer(DynamicLayer):
    """A layer's keys and values, with room for those to come. transformers' own layer copies them all at each token."""

    def __init__(self, filled: Any, n_more: int) -> None:
        self.__dict__ = dict(vars(filled))
        self._buffers = [
            each.new_empty(*each.shape[:2], each.shape[2] + n_more, each.shape[3])
            for each in (filled.keys, filled.values)
        ]
        self._length = 0
        self.update(filled.keys, filled.values)
        filled.keys = filled.values = None

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, self._length = self._length, self._length + key_states.shape[2]
        for buffer, states in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[:, :, start : self._length] = states
        self.keys, self.values = keys, values = [buffer[:, :, : self._length] for buffer in self._buffers]
        return keys, values


def _mask_without_looking(**arguments: Any) -> Tensor | None:
    """Build the mask for a padded batch. transformers would first wait to see whether there is any padding."""
    return sdpa_mask(**arguments | {"allow_is_causal_skip": False})


AttentionInterface.register(_PADDED, sdpa_attention_forward)
AttentionMaskInterface.register(_PADDED, _mask_without_looking)
