"""Attention and recurrent layers for a forward pass in which many edited sequences are packed end to end.

A mixer is the part of a block that moves information between tokens. Each packed row holds one sequence from its
first edited token on. It sees only itself and the unedited tokens before it, which come from the clean pass. The
tokens are gathered into the padded tiles of `layout.py`, mixed in one call, and gathered back.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function

from compute.model.language_model import LanguageModel
from compute.model.layout import PREFIX, Layout
from compute.model.memory import sent
from compute.model.patches import attending_by, replaced

_ATTENTION = "twinlens_packed"
_QUERIES_AT_ONCE = 256
"""Under a mask, a tile's queries attend in blocks of this many, so that memory grows only linearly with its length."""

MixerInputs = dict[nn.Module, Sequence[Tensor]]
"""For each attention module, its keys and values [tokens, kv heads, head_dim]. For a recurrent layer, its input."""


class _Queries(NamedTuple):
    """The queries of all tiles, as tensors on one device."""

    tokens: Tensor
    """The token of the pass in each slot: [tiles, queries]."""
    slot_of: Tensor
    """For each token of the pass, its index among all slots."""
    of_queries: Tensor
    """Each query's position, its row, and that row's start: [3, tiles, queries, 1]."""
    of_keys: Tensor
    """Each key's position and its row: [2, tiles, 1, keys]."""
    blocks: list[tuple[slice, int]]
    """Each block of queries, with the number of keys up to the last that any of them may read."""


@dataclass(eq=False)
class Packing:
    """What the mixers of one packed pass need: its layout, and their own inputs in the unedited pass."""

    layout: Layout
    clean_inputs: MixerInputs
    recorded: Container[nn.Module] = ()
    """In the unedited pass itself, these mixers store their inputs in `clean_inputs`."""
    wanted: np.ndarray | None = None
    """The only tokens that the `last_block` has to compute, if not all."""
    last_block: Container[nn.Module] = ()
    _by_device: dict[tuple[object, ...], Any] = field(default_factory=dict)

    def with_prefix(self, mixer: nn.Module, inputs: Sequence[Tensor], sources: Tensor) -> list[Tensor]:
        """Gather a mixer's inputs [tokens, ...] and those of the unedited pass into tiles: [tiles, keys, ...]."""
        if mixer in self.recorded:
            self.clean_inputs[mixer] = [each.clone() for each in inputs]  # a view would keep the queries too
        elif self.layout.starts.any():
            inputs = [torch.cat(both) for both in zip(inputs, self.clean_inputs[mixer], strict=True)]
        return [_gathered(each, sources) for each in inputs]

    def once(self, make: Callable[..., Any], *arguments: object) -> Any:
        """Return `make(self, *arguments)`, which is worked out at the first layer that asks for it."""
        if (key := (make, *arguments)) not in self._by_device:
            self._by_device[key] = make(self, *arguments)
        return self._by_device[key]


@contextmanager
def within_rows(lm: LanguageModel, packing: Packing) -> Iterator[None]:
    """Patch the model during a `with` block so that no packed row attends to, or takes state from, another.

    The backbone must then be called with the keyword argument `packing`.
    """
    with attending_by(lm.backbone, _ATTENTION), ExitStack() as stack:
        for mixer in recurrent_mixers(lm):
            stack.enter_context(replaced(mixer, partial(_recur, mixer, mixer.forward, packing)))
        yield


def recurrent_mixers(lm: LanguageModel) -> list[nn.Module]:
    return [mixer for block in lm.blocks if (mixer := getattr(block, "linear_attn", None)) is not None]


def _gathered(values: Tensor, index: Tensor) -> Tensor:
    return values.index_select(0, index.flatten()).unflatten(0, index.shape)


def _whole_rows(packing: Packing, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return, for tiles of one row each, the source of each key, a token to stand as its query, and each token's
    index among all slots. The prefix has no queries, so the row's first token stands in there.
    """
    layout, tiles = packing.layout, packing.layout.whole_rows
    queries = np.where(tiles.rows == PREFIX, layout.offsets[:, None], tiles.sources)
    slot_of = tiles.tile_of * tiles.sources.shape[1] + tiles.slot_of
    return sent(tiles.sources, device), sent(queries, device), sent(slot_of, device)


def _key_sources(packing: Packing, device: torch.device) -> Tensor:
    return sent(packing.layout.tiles.sources, device)


def _queries(packing: Packing, device: torch.device, only_wanted: bool) -> _Queries:
    layout, tiles = packing.layout, packing.layout.tiles
    wanted = packing.wanted if only_wanted and packing.wanted is not None else np.arange(layout.n_tokens)
    tokens, slot_of = layout.queries(wanted)
    rows = layout.row_of[tokens]
    blocks = [slice(at, at + _QUERIES_AT_ONCE) for at in range(0, tokens.shape[1], _QUERIES_AT_ONCE)]
    return _Queries(
        sent(tokens, device),
        sent(slot_of, device),
        sent(np.stack([layout.positions[tokens], rows, layout.starts[rows]])[..., None], device),
        sent(np.stack([tiles.positions, tiles.rows])[:, :, None], device),
        [(block, int(tiles.slot_of[tokens[:, block]].max()) + 1) for block in blocks],
    )


class _Mask:
    """An attention mask that is built from the model's own masking rule, so that any sliding window is respected."""

    def __init__(self, *, mask_function: Callable[..., Tensor], **_: Any) -> None:
        self._reads = mask_function
        self.is_causal = mask_function is causal_mask_function
        self._last: tuple[object, Tensor] | None = None

    def bias(self, queries: _Queries, block: slice, n_keys: int, group: int, dtype: torch.dtype) -> Tensor:
        """Return what the mask adds to the scores of a block of queries: 0 where one may attend, else -inf.

        Each query is repeated for the `group` of heads that share a key head: [tiles, 1, queries * group, keys].
        """
        if self._last is None or self._last[0] != (id(queries), block, group):
            position, row, start = queries.of_queries[:, :, block]
            key_position, key_row = queries.of_keys[..., :n_keys]
            may_attend = torch.where(key_row == PREFIX, key_position < start, key_row == row)
            zero = position.new_zeros(1)
            may_attend &= self._reads(zero, zero, position, key_position)
            bias = torch.where(may_attend, 0.0, -torch.inf).to(dtype)
            self._last = (
                (id(queries), block, group),
                bias[:, None, :, None].expand(-1, 1, -1, group, -1).flatten(2, 3),
            )
        return self._last[1]


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Mask,
    *,
    packing: Packing,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Compute attention separately within each packed row: [1, heads, tokens, head_dim] ->
    [1, tokens, heads, value width].

    `s_aux` [heads] is the score of a learned attention sink, which takes a share of each head's attention and has no
    value.
    """
    if unknown := [name for name in others if isinstance(others[name], Tensor) and name != "position_ids"]:
        raise NotImplementedError(f"attention takes {unknown[0]}")
    query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
    layout, scale, group = packing.layout, scaling or query.shape[-1] ** -0.5, query.shape[1] // key.shape[1]
    is_plain, only_wanted = not softcap and s_aux is None, module in packing.last_block
    # The causal kernels are the quickest, but they compute the prefix's queries too.
    mostly_queries = 2 * (layout.starts + layout.lengths).max() <= 3 * layout.lengths.max()
    if is_plain and attention_mask.is_causal and mostly_queries and not only_wanted:
        sources, tokens, slot_of = packing.once(_whole_rows, query.device)
        keys, values = (
            each[:, :, :, None].expand(-1, -1, -1, group, -1).flatten(2, 3).transpose(1, 2)
            for each in packing.with_prefix(module, (key, value), sources)
        )
        mixed = scaled_dot_product_attention(
            _gathered(query, tokens).transpose(1, 2), keys, values, is_causal=True, scale=scale
        )
        return _gathered(mixed.transpose(1, 2).flatten(0, 1), slot_of)[None], None
    queries: _Queries = packing.once(_queries, query.device, only_wanted)
    sources = packing.once(_key_sources, query.device)
    keys, values = (each.transpose(1, 2) for each in packing.with_prefix(module, (key, value), sources))
    blocks = []
    for block, n_keys in queries.blocks:
        # Heads that share a key head are stacked as queries: [tiles, kv heads, queries * group, head_dim].
        q = _gathered(query, queries.tokens[:, block]).unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
        k, v = keys[:, :, :n_keys], values[:, :, :n_keys]
        bias = attention_mask.bias(queries, block, n_keys, group, q.dtype)
        if is_plain:
            mixed = scaled_dot_product_attention(q, k, v, bias, scale=scale)
        else:
            mixed = _weights((q * scale) @ k.mT, bias, softcap, s_aux).to(v.dtype) @ v
        blocks.append(mixed.unflatten(2, (-1, group)).transpose(1, 2))
    return _gathered(torch.cat(blocks, dim=1).flatten(0, 1).flatten(1, 2), queries.slot_of)[None], None


def _weights(scores: Tensor, bias: Tensor, softcap: float | None, s_aux: Tensor | None) -> Tensor:
    """Turn scores [tiles, kv heads, queries * group, keys] into attention weights, with a soft cap or a sink.

    torch's kernels have neither.
    """
    scores = (softcap * torch.tanh(scores / softcap) if softcap else scores) + bias
    weights = scores.softmax(-1, dtype=torch.float32)
    if s_aux is None:
        return weights
    sinks = s_aux.view(scores.shape[1], 1, -1)
    totals = scores.float().logsumexp(-1).unflatten(2, (-1, sinks.shape[-1]))
    return weights * torch.sigmoid(totals - sinks).flatten(2)[..., None]


AttentionInterface.register(_ATTENTION, _attend)
AttentionMaskInterface.register(_ATTENTION, _Mask)


def _recur(
    mixer: nn.Module, forward: Callable[[Tensor], Tensor], rows: Packing, hidden_states: Tensor, **_: Any
) -> Tensor:
    """Run a recurrent layer on packed rows. It keeps no state for each token, so each row's prefix is run again."""
    sources, _queries, slot_of = rows.once(_whole_rows, hidden_states.device)
    [whole] = rows.with_prefix(mixer, [hidden_states[0]], sources)
    return _gathered(forward(whole).flatten(0, 1), slot_of)[None]


def run_packed(lm: LanguageModel, packing: Packing, **inputs: Tensor) -> Tensor:
    """Run the model without its head on packed rows, and return the output of the final norm: [tokens, d_model]."""
    positions = lm.send(packing.layout.positions)[None]
    # Given no padding mask, transformers would look for the rows' ends itself, and write them into its masks.
    unpadded = torch.ones_like(positions, dtype=torch.bool)
    with within_rows(lm, packing):
        output = lm.backbone(
            **inputs, position_ids=positions, attention_mask=unpadded, use_cache=False, packing=packing
        )
    return output.last_hidden_state[0].to(lm.device)
