"""The fast way to score edits, which reuses an unedited forward pass and packs many edited rows into one sequence.

An edit changes nothing before its first written block L and its first written token p. So each sequence is run
clean once, and its edited rows run only from L on the tokens from p on, against the clean keys and values of the
tokens before p. The last block computes only the scored tokens, and only those are unembedded.

The rows of many branches are laid end to end as one long sequence, without padding, and sent through the
model's own modules. Only the token mixers are replaced: they alone need to know where a row ends. Nothing here
knows an architecture by name. `compute.model.self_check` decides whether it serves a model.

Rounding depends on the shape of a pass. So rows are measured from an unedited row that begins at the same token, in
the same pass or in one of the same shape. Rows that begin at different tokens have no such twin, and are measured
from the clean pass.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from compute.model.clean_passes import Clean, CleanPasses, SequenceGroup
from compute.model.language_model import LanguageModel
from compute.model.layout import Layout
from compute.model.mixers import Packing, recurrent_mixers, run_packed
from compute.model.passes import MOST_REPEATED, Branch, Pass, Piece, most_logits
from compute.model.patches import replaced
from compute.model.places import Place, has, module_at
from compute.model.products import quick_linears
from compute.model.writes import Addition, EditedRows, applied

_MOST_PADDING = 3
"""Attention pads a pass's rows to the longest. They may then have this many times the tokens that it is planned for."""


class _Part(NamedTuple):
    """Some rows of one branch that lie together in a pass: first any unedited ones, and then those of the piece."""

    piece: Piece
    branch: Branch
    starts: np.ndarray
    """The first token of each row."""

    @property
    def n_unedited(self) -> int:
        return len(self.starts) - len(self.piece.rows)

    @property
    def lengths(self) -> np.ndarray:
        return len(self.branch.ids) - self.starts


def passes(lm: LanguageModel, branches: Sequence[Branch], tokens: int, cleans: CleanPasses) -> list[Pass]:
    """Plan the packed passes, of about this many tokens each, that run these branches.

    Each pass gives the final norm's output [scored tokens, d_model].
    """
    groups = cleans.groups_for([(branch.ids, [Place(branch.layer)]) for branch in branches], tokens)
    members: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, (branch, group) in enumerate(zip(branches, groups, strict=True)):
        members[id(group), branch.layer].append(index)
    repeats_prefix, planned = bool(recurrent_mixers(lm)), []

    def most_rows(longest_row: int, longest_sequence: int, padding: int = 1) -> int:
        by_row = padding * tokens // longest_row
        return max(1, min(by_row, MOST_REPEATED * tokens // longest_sequence) if repeats_prefix else by_row)

    order = {
        id(group): number for number, group in enumerate(groups)
    }  # a clean pass is used up before the next
    for _, indices in sorted(members.items(), key=lambda item: order[item[0][0]]):
        run, parts = partial(_run, lm, cleans, groups[indices[0]]), []
        for index in indices:
            for part in _parts(lm, index, branches[index], tokens, most_rows):
                most = most_rows(part.lengths.max(initial=1), len(part.branch.ids))
                if len(part.starts) > most:
                    planned += _in_equal_passes(part, most, run)
                else:
                    parts.append(part)
        planned += [
            Pass([part.piece for part in pack], partial(run, pack))
            for pack in _packs(parts, tokens, most_rows)
        ]
    return planned


def _parts(
    lm: LanguageModel, index: int, branch: Branch, tokens: int, most_rows: Callable[..., int]
) -> Iterator[_Part]:
    """Cut a branch into parts whose logits fit in memory, and give an unedited row to each that can have one."""
    starts, done = branch.first_tokens(lm), 0
    if not len(starts):
        yield _Part(Piece(index, ()), branch, starts)
    has_twin = branch.needs_twin and len(set(starts.tolist())) == 1
    while done < len(starts):
        size = max(1, most_logits(lm, tokens) // branch.n_scored - 1)
        if not has_twin:
            size = min(size, most_rows(len(branch.ids) - starts[done:].min(), len(branch.ids)))
        own = starts[done : done + size]
        piece = Piece(index, branch.rows[done : done + size])
        yield _Part(piece, branch, np.append(own[0], own) if has_twin else own)
        done += size


def _packs(parts: list[_Part], tokens: int, most_rows: Callable[..., int]) -> Iterator[list[_Part]]:
    """Group parts into passes, so that rows of similar lengths lie together."""
    pack, n_tokens, n_rows, longest = list[_Part](), 0, 0, 0
    for part in sorted(parts, key=lambda part: part.lengths.max(initial=1)):
        size, longest = part.lengths.sum(), max(longest, len(part.branch.ids))
        most = most_rows(part.lengths.max(initial=1), longest, _MOST_PADDING)
        if pack and (n_tokens + size > tokens or n_rows + len(part.starts) > most):
            yield pack
            pack, n_tokens, n_rows, longest = [], 0, 0, len(part.branch.ids)
        pack.append(part)
        n_tokens, n_rows = n_tokens + size, n_rows + len(part.starts)
    if pack:
        yield pack


def _in_equal_passes(part: _Part, most: int, run: Callable[[list[_Part]], Tensor]) -> list[Pass]:
    """Spread a part over passes of one shape, with at most `most` rows each.

    Only the first has unedited rows, as many as fill it. With long prompts, one in each pass could double the work.
    """
    (index, rows), n_passes = part.piece, ceil(len(part.starts) / most)
    size, n_scored = ceil(len(part.starts) / n_passes), part.branch.n_scored
    first, *later = (
        _Part(Piece(index, rows[max(0, end - size) : end]), part.branch, part.starts[:size])
        for end in range(len(rows) - (n_passes - 1) * size, len(rows) + 1, size)
    )
    run_first = cache(partial(run, [first]))

    def run_later(each: _Part) -> Tensor:
        return torch.cat([run_first()[:n_scored], run([each])[n_scored:]])

    return [Pass([first.piece], run_first), *(Pass([each.piece], partial(run_later, each)) for each in later)]


def _run(lm: LanguageModel, cleans: CleanPasses, group: SequenceGroup, parts: list[_Part]) -> Tensor:
    """Run parts that resume at the same layer of one clean pass, and return what their `Pass` gives."""
    clean, counts = cleans.cache(group), [len(part.starts) for part in parts]
    origins = [clean.origins[part.branch.ids] for part in parts]
    ends, n_scored = np.array([(len(part.branch.ids), part.branch.n_scored) for part in parts]).T
    layout = Layout(
        np.repeat(origins, counts), np.concatenate([p.starts for p in parts]), ends.repeat(counts)
    )
    normed, picks, done = [clean.normed], [], len(clean.normed)
    if layout.n_tokens:
        normed.append(_run_edited(lm, clean, parts, layout, layout.last_tokens(n_scored.repeat(counts))))
    for part, end, n in zip(parts, origins + ends, n_scored, strict=True):
        reference = done if part.n_unedited else end - n
        edited, done = done + part.n_unedited * n, done + len(part.starts) * n
        picks += [np.arange(reference, reference + n), np.arange(edited, done)]
    return torch.cat(normed).index_select(0, lm.send(np.concatenate(picks)))


def _run_edited(
    lm: LanguageModel, clean: Clean, parts: list[_Part], layout: Layout, scored: np.ndarray
) -> Tensor:
    """Run the rows of some parts, and return the final norm's output at the `scored` tokens: [tokens, d_model]."""
    layer, last, wanted = parts[0].branch.layer, lm.n_layers - 1, lm.send(scored)
    residual = clean.values[Place(layer)].to(lm.device).index_select(0, lm.send(layout.in_clean_pass))[None]
    edited, row = [], 0
    for part in parts:
        first, row = row + part.n_unedited, row + len(part.starts)
        if part.piece.rows:
            where = int(layout.offsets[first]), layout.starts[first:row], len(part.branch.ids)
            edited.append(EditedRows(part.branch.writes, part.piece.rows, *where))
    # No token reads another after the last attention. But a write that reads a value is to be given all its tokens,
    # and so is one between the MLP's own layers.
    writes = (write for part in parts for write in part.branch.writes)
    whole_until = max(
        (w.place.order for w in writes if not isinstance(w.operation, Addition) or "neuron" in w.place.site),
        default=Place(-1).order,
    )
    packing, trimmed = Packing(layout, clean.mixer_inputs), list[nn.Module | None]()
    if len(scored) < layout.n_tokens and whole_until <= Place(last, "mlp_in").order:
        trimmed.append(getattr(lm.blocks[last], "mlp", None))
        if whole_until < Place(last, "head").order and has(lm, Place(last, "head")):
            attention = module_at(lm, Place(last, "attn"))
            trimmed += [getattr(attention, "q_proj", None), module_at(lm, Place(last, "head"))]
            packing.wanted, packing.last_block = scored, {attention}
    with quick_linears(lm), ExitStack() as stack:
        for block in lm.blocks[: layer + 1]:
            stack.enter_context(replaced(block, lambda hidden, *_, **__: hidden))
        stack.enter_context(lm.tap(layer, lambda _: residual))
        stack.enter_context(applied(lm, [part.branch.writes for part in parts], lambda _: edited))
        for module in trimmed:
            if module is not None:
                stack.enter_context(replaced(module, partial(_only_at, wanted, module.forward)))
        return run_packed(lm, packing, inputs_embeds=residual).index_select(0, wanted)


def _only_at(tokens: Tensor, forward: Callable[[Tensor], Any], hidden: Tensor) -> Any:
    """Run a module that treats each token by itself only at these tokens, and give zeros elsewhere."""
    tokens = tokens.to(hidden.device)
    output = forward(hidden.index_select(1, tokens))

    def spread(values: Tensor) -> Tensor:
        return values.new_zeros(*hidden.shape[:2], values.shape[-1]).index_copy_(1, tokens, values)

    # A mixture of experts may give its router's scores as well.
    return (spread(output[0]), *output[1:]) if isinstance(output, tuple) else spread(output)
