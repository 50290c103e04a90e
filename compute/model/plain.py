"""Scoring edits by ordinary full forward passes. This serves any architecture, and `packed.py` is
checked against it.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from compute.chunks import chunks
from compute.model.language_model import LanguageModel
from compute.model.passes import Branch, Pass, Piece, most_logits
from compute.model.patches import on_input
from compute.model.source import Ids
from compute.model.writes import Edit, applied_to_batch


def passes(lm: LanguageModel, branches: Sequence[Branch], tokens: int) -> list[Pass]:
    """Plan the ordinary passes, of at most this many tokens each, that run these branches.

    Each pass has one piece, with an unedited row of its own, and gives fp32 logits [scored tokens, vocab].
    """
    planned = []
    for index, branch in enumerate(branches):
        size = max(1, min(tokens // len(branch.ids), most_logits(lm, tokens) // branch.n_scored) - 1)
        for rows in chunks(branch.rows, size) if branch.rows else [()]:
            planned.append(Pass([Piece(index, rows)], partial(_run, lm, branch, rows)))
    return planned


def _run(lm: LanguageModel, branch: Branch, rows: Sequence[int]) -> Tensor:
    edits = [Edit(), *(Edit(branch.writes, row) for row in rows)]
    with applied_to_batch(lm, edits):
        logits = last_logits(lm, lm.send(torch.tensor([branch.ids] * len(edits))), branch.n_scored)
    return logits.flatten(0, 1).to(lm.device, torch.float32)


@torch.no_grad()
def next_token_logits(lm: LanguageModel, prompt: Ids) -> Tensor:
    """Return the fp32 logits [vocab] at a prompt's last token, from an ordinary pass without any edit."""
    return last_logits(lm, lm.send(torch.tensor([prompt])), 1)[0, 0].float()


def last_logits(lm: LanguageModel, ids: Tensor, n: int) -> Tensor:
    """Return the logits [rows, n, vocab] of the last n tokens. Other tokens are not unembedded, which saves memory."""
    with lm.unpatched(), on_input(lm.head, lambda normed: normed[:, -n:]):
        return lm.hf(input_ids=ids, use_cache=False).logits[:, -n:]
