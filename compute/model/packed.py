"""The fast path for edits.

An edit changes nothing before its first written block L and its first written token p. So each sequence is run
clean once, and its edited rows run only from L on the tokens from p on, against the clean
keys and values of the tokens before p. Only scored positions are unembedded.

The rows of many branches are laid end to end as one long sequence, without padding, and sent through the
model's own modules. Only the token mixers are replaced: they alone need to know where a row ends.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import AttentionInterface

from compute.model.language_model import LanguageModel
from compute.model.patches import replaced
from compute.model.places import Place, tap
from compute.model.plain import LOGITS_PER_TOKEN
from compute.model.products import ReusingHead, quick_linears
from compute.model.source import Ids
from compute.model.writes import Branch, places_of

MODEL_TYPES = frozenset(
    {"gemma2", "gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3", "qwen3_5_text"}
)
"""The architectures that the tests hold against the plain twin. A short check at run time would not
notice, say, an attention window that is applied in some other way."""

_ATTENTION = "twinlens_packed"

T = TypeVar("T")


@dataclass
class _Clean:
    """What the clean pass of one sequence leaves for its edited rows."""

    residuals: dict[int, Tensor] = field(default_factory=dict)
    """Layer -> [tokens, d_model]."""
    mixer_inputs: dict[int, Tensor] = field(default_factory=dict)
    """Block -> keys and values [2, 1, kv heads, tokens, head_dim], or a recurrent mixer's input."""


@dataclass
class _Span:
    """`rows` copies of the tokens from `start` to `end`. A span with `records` set is the clean pass."""

    rows: int
    start: int
    end: int
    clean: _Clean
    records: bool = False
    _biases: dict[tuple[int | None, torch.device], Tensor] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.rows * (self.end - self.start)

    def bias(self, window: int | None, like: Tensor) -> Tensor:
        """What causality and a sliding window add to attention's scores: [end - start, end]."""
        if (key := (window, like.device)) not in self._biases:
            places = torch.arange(self.end, device=like.device)
            back = places[self.start :, None] - places
            hidden = (back < 0) | (back >= (window or self.end))
            self._biases[key] = like.new_zeros(back.shape).masked_fill_(hidden, -torch.inf)
        return self._biases[key]

    def with_prefix(self, block: int, own: Tensor) -> Tensor:
        """A mixer's inputs [..., tokens, width] for these rows, behind the clean ones of earlier tokens."""
        if self.records:
            self.clean.mixer_inputs[block] = own
            return own
        prefix = self.clean.mixer_inputs[block][..., : self.start, :]
        return torch.cat([prefix.expand(*own.shape[:-2], -1, -1), own], dim=-2)


def max_rows(lm: LanguageModel, branch: Branch, tokens: int) -> int:
    suffix = len(branch.ids) - branch.position
    by_prefix = 16 * tokens // len(branch.ids)  # each row gets its own copy of the prefix's keys
    return min(tokens // suffix, tokens * LOGITS_PER_TOKEN // (lm.vocab_size * branch.n_scored), by_prefix)


def logits(lm: LanguageModel, branches: Sequence[Branch], tokens: int) -> Iterator[tuple[int, Tensor]]:
    """Yield each branch's index and its fp32 logits [rows, n_scored, vocab], in any order.

    They may be overwritten once the next are asked for.
    """

    def share_of_pass(i: int) -> float:
        return branches[i].size / max(max_rows(lm, branches[i], tokens), 1)

    head = ReusingHead(lm)
    layers = {branch.layer for branch in branches}
    sequences = list(dict.fromkeys(branch.ids for branch in branches))
    for group in _fill(sequences, lambda ids: len(ids) / tokens):
        cleans = _run_clean(lm, group, layers)
        ready = sorted((b.layer, i) for i, b in enumerate(branches) if b.ids in cleans)
        for _, same_layer in groupby(ready, key=lambda pair: pair[0]):
            for pack in _fill([i for _, i in same_layer], share_of_pass):
                own = [branches[i] for i in pack]
                pieces = head(_run_edited(lm, own, cleans)).split([b.size * b.n_scored for b in own])
                for i, piece in zip(pack, pieces, strict=True):
                    yield i, piece.unflatten(0, (-1, branches[i].n_scored))


def _fill(items: Sequence[T], share: Callable[[T], float]) -> Iterator[list[T]]:
    """Consecutive groups whose shares add up to at most one, or that hold a single item."""
    group: list[T] = []
    total = 0.0
    for item in items:
        if group and total + share(item) > 1:
            yield group
            group, total = [], 0.0
        group.append(item)
        total += share(item)
    if group:
        yield group


def _run_clean(lm: LanguageModel, sequences: list[Ids], layers: set[int]) -> dict[Ids, _Clean]:
    spans = [_Span(1, 0, len(ids), _Clean(), records=True) for ids in sequences]

    def keep(layer: int, residual: Tensor) -> None:
        for span, part in zip(spans, residual[0].split([span.size for span in spans]), strict=True):
            span.clean.residuals[layer] = part

    with quick_linears(lm), ExitStack() as stack:
        for layer in layers:
            stack.enter_context(lm.tap(layer, partial(keep, layer)))
        _run(lm, spans, input_ids=lm.send(torch.tensor([[i for ids in sequences for i in ids]])))
    return {ids: span.clean for ids, span in zip(sequences, spans, strict=True)}


def _run_edited(lm: LanguageModel, branches: list[Branch], cleans: dict[Ids, _Clean]) -> Tensor:
    """The scored tokens of all rows after the final norm: [tokens, d_model]."""
    layer = branches[0].layer
    spans = [_Span(b.size, b.position, len(b.ids), cleans[b.ids]) for b in branches]
    starts = [span.clean.residuals[layer][span.start :].repeat(span.rows, 1) for span in spans]
    residual = torch.cat(starts)[None].to(lm.device)
    written = places_of(write for branch in branches for write in branch.writes)

    places = torch.arange(residual.shape[1]).split([span.size for span in spans])
    wanted = [own.view(b.size, -1)[:, -b.n_scored :] for b, own in zip(branches, places, strict=True)]
    scored = lm.send(torch.cat([own.flatten() for own in wanted]))

    with quick_linears(lm), ExitStack() as stack:
        for block in lm.blocks[: layer + 1]:
            stack.enter_context(replaced(block, lambda hidden, *_, **__: hidden))
        stack.enter_context(lm.tap(layer, lambda _: residual))
        for place in written:
            stack.enter_context(tap(lm, place, partial(_write, place, branches, spans)))
        if written[-1].order < Place(lm.n_layers - 1, "mlp").order:  # else a write is to see all its output
            last_mlp: Any = lm.blocks[-1].mlp
            stack.enter_context(replaced(last_mlp, partial(_only_at, scored, last_mlp.forward)))
        return _run(lm, spans, inputs_embeds=residual)[0].to(lm.device)[scored]


def _write(place: Place, branches: list[Branch], spans: list[_Span], value: Tensor) -> Tensor:
    """Make the writes at one place, on packed rows [1, tokens, width]. Each branch's first row gets none."""
    value = value.clone()
    for branch, span, part in zip(branches, spans, value[0].split([s.size for s in spans]), strict=True):
        rows = part.unflatten(0, (span.rows, -1))[1:]
        for write in branch.writes if branch.rows else ():
            if write.place == place:
                at = write.index(span.start)
                rows[:, at] += write.added(rows[:, at], branch.rows)
    return value


def _only_at(tokens: Tensor, forward: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """No token reads another after the last mixer, so the last MLP is needed only where logits are."""
    tokens = tokens.to(hidden.device)
    return torch.zeros_like(hidden).index_copy_(1, tokens, forward(hidden[:, tokens]))


def _run(lm: LanguageModel, spans: list[_Span], **inputs: Tensor) -> Tensor:
    """The backbone on packed rows: [1, tokens, d_model] after the final norm."""
    positions = lm.send(torch.cat([torch.arange(s.start, s.end).repeat(s.rows) for s in spans]))
    config = lm.backbone.config
    usual = config._attn_implementation
    with ExitStack() as stack:
        for index, block in enumerate(lm.blocks):
            if (mixer := getattr(block, "linear_attn", None)) is not None:
                stack.enter_context(replaced(mixer, partial(_recur, mixer.forward, index, spans)))
        stack.callback(setattr, config, "_attn_implementation", usual)
        config._attn_implementation = _ATTENTION
        output = lm.backbone(**inputs, position_ids=positions[None], use_cache=False, spans=spans)
    return output.last_hidden_state


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: Any,
    *,
    spans: list[_Span],
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Causal attention within each row: [1, heads, tokens, head_dim] -> [1, tokens, heads, head_dim]."""
    sizes = [span.size for span in spans]
    queries = (query[0] * (scaling or query.shape[-1] ** -0.5)).split(sizes, dim=1)
    memories = torch.cat([key, value]).split(sizes, dim=2)
    mixed = []
    for span, q, memory in zip(spans, queries, memories, strict=True):
        length = span.end - span.start
        k, v = span.with_prefix(module.layer_idx, memory.unflatten(2, (span.rows, length)).transpose(1, 2))
        # Heads that share a key head are stacked as queries: [rows, kv heads, group * length, head_dim].
        q = q.unflatten(1, (span.rows, length)).transpose(0, 1).reshape(*k.shape[:2], -1, k.shape[-1])
        scores = (q @ k.mT).unflatten(2, (-1, length))
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        scores += span.bias(sliding_window, scores)
        weights = scores.softmax(-1, dtype=torch.float32).to(v.dtype).flatten(2, 3)
        mixed.append((weights @ v).view(span.rows, -1, length, v.shape[-1]).transpose(1, 2).flatten(0, 1))
    return torch.cat(mixed)[None], None


AttentionInterface.register(_ATTENTION, _attend)


def _recur(
    forward: Callable[[Tensor], Tensor], block: int, packed: list[_Span], hidden_states: Tensor, **_: Any
) -> Tensor:
    """A recurrent mixer keeps no state for each token, so it reads each row's prefix again."""
    mixed = []
    for span, part in zip(packed, hidden_states[0].split([span.size for span in packed]), strict=True):
        whole = span.with_prefix(block, part.unflatten(0, (span.rows, -1)))
        mixed.append(forward(whole)[:, span.start :].flatten(0, 1))
    return torch.cat(mixed)[None]
