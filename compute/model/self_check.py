"""Checking on each loaded model that the fast, packed way of running edits matches ordinary full forward passes."""

import logging

import torch
from torch import Tensor

from compute.model import packed, plain
from compute.model.agreement import AGREEMENT, relative_error
from compute.model.clean_passes import CleanPasses
from compute.model.language_model import LanguageModel
from compute.model.out_of_memory import is_out_of_memory
from compute.model.passes import Branch, Pass
from compute.model.products import ReusingHead
from compute.model.source import ModelSource
from compute.model.writes import Write
from store.errors import TwinLensError

log = logging.getLogger(__name__)

_TRIAL_TOKENS = 1024
"""The trials are planned for passes of this many tokens, so that each is one piece, however little memory is free."""

_MISFITS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError, TwinLensError)
"""These errors mean that the fast path does not work on a model.

It relies on transformers' internals, which differ between families, and on being able to rebuild the logits from the
last layer.
"""


def fast_path_holds(lm: LanguageModel) -> bool:
    """Whether edits on this model can run in packed passes. If they cannot, a warning gives the reason."""
    if reason := _depends_on_length(lm.source) or _differs(lm):
        log.warning("Edits on %s run on full passes, which is exact but slower: %s.", lm.source.name, reason)
    return not reason


def _depends_on_length(source: ModelSource) -> str | None:
    """Explain why a sequence's results would depend on the others packed into its pass, or return None.

    This is read from the configuration, because a short trial cannot show it.
    """
    if getattr(source.config, "attn_temperature_tuning", False):
        return "its attention is scaled by a token's place in the pass"
    rope = getattr(source.config, "rope_parameters", None) or {}
    for settings in filter(lambda each: isinstance(each, dict), (rope, *rope.values())):
        if (
            settings.get("rope_type") == "longrope"
            and settings["original_max_position_embeddings"] < source.max_tokens
        ):
            return "its rotary frequencies change with the longest prompt of a pass"
    return None


@torch.no_grad()
def _differs(lm: LanguageModel) -> str | None:
    """Run trial edits on both the packed and the plain path, and describe any disagreement.

    None means that they agree.
    """
    trials, head, some_ids = _trials(lm), ReusingHead(lm), lm.send(torch.arange(min(lm.vocab_size, 256)))
    expected = _compared_rows(trials, plain.passes(lm, trials, _TRIAL_TOKENS))
    try:
        errors = []
        for index, normed in _compared_rows(
            trials, packed.passes(lm, trials, _TRIAL_TOKENS, CleanPasses(lm))
        ).items():
            errors.append(relative_error(head(normed), expected[index]))
            errors.append(
                relative_error(head.of_tokens(normed, some_ids), expected[index][:, : len(some_ids)])
            )
    except _MISFITS as error:
        if is_out_of_memory(error):  # that says nothing about the model
            raise
        return f"the fast path failed on its layers with {type(error).__name__}"
    if (worst := float(torch.tensor(errors).max())) <= AGREEMENT[lm.dtype]:
        return None
    return f"the fast path differs from a full pass by {worst:.1e}"


def _compared_rows(trials: list[Branch], passes: list[Pass]) -> dict[int, Tensor]:
    """Run the passes, and return what they give for the first and the last row of each trial, by its index."""
    compared = {}
    for each in passes:
        sizes = [(1 + len(piece.rows)) * trials[piece.branch].n_scored for piece in each.pieces]
        for (index, _), scored in zip(each.pieces, each.run().split(sizes), strict=True):
            compared[index] = torch.cat([scored[: trials[index].n_scored], scored[-trials[index].n_scored :]])
    return compared


def _trials(lm: LanguageModel) -> list[Branch]:
    """Build trial edits that make a pass resume at the first, a middle and the last block.

    All three are tried because blocks may pass each other more than the residual. One edit in each branch adds NaN.
    That spoils the row packed behind it if anything but the replaced mixers reads across tokens, however faintly and
    in any dtype. So only each branch's first and last row are compared.
    """
    ids = lm.source.encode("The two paths must give the same answer.", None)[:8]
    other, n = ids[:1] + ids[:0:-1], lm.n_layers
    deltas = torch.randn(2, lm.d_model, generator=torch.Generator().manual_seed(0))
    deltas[0] = torch.nan
    middle, last = len(ids) // 2, len(ids) - 1
    return [
        Branch(ids, 2, (Write.adding(-1, last - 1, deltas),), (0, 1)),
        Branch(
            other, 2, (Write.adding(n // 3, middle, deltas), Write.adding(2 * n // 3, last, deltas)), (1,)
        ),
        Branch(ids, 2, (Write.adding(n - 2, middle, deltas),), (1,)),
    ]
