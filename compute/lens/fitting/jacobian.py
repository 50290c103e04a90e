"""Computing one prompt's Jacobians: by the fast path if a trial shows that it matches autograd,
and else by autograd.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from torch import Tensor

from compute.lens.fitting.autograd import CHECKED_POSITIONS, TOLERANCE, autograd_rows
from compute.lens.fitting.chained.fit import fit_chained
from compute.lens.fitting.cost import sizes
from compute.lens.fitting.fast import fast_rows, obstacle
from compute.lens.fitting.plan import FitPlan
from compute.lens.fitting.result import Fit, Method
from compute.model.language_model import LanguageModel
from compute.model.memory import retry_halving
from compute.model.source import Ids
from compute.model.streamed import StreamedModel
from compute.progress import Progress
from store.errors import TwinLensError

CHECKED_ROWS = 4
CHECKED_WHEN_STREAMED = 2
"""A model that is read a layer at a time is checked on only this many blocks, as autograd keeps their weights."""


def choose_method(lm: LanguageModel, ids: Ids, target: int, skip: int) -> Method:
    """Decide between the fast path and autograd, by comparing a few rows of their Jacobians on
    the start of a prompt.
    """
    error, streamed = None, isinstance(lm, StreamedModel)
    target = min(target, CHECKED_WHEN_STREAMED) if streamed else target
    if (reason := obstacle(lm.blocks)) is None:
        ids, rows = ids[: skip + CHECKED_POSITIONS + 1], range(0, lm.d_model, -(-lm.d_model // CHECKED_ROWS))
        batch = sizes(lm, lm.device, len(ids), target).batch
        expected = autograd_rows(lm, ids, target, skip, rows, batch)
        try:
            error = relative_error(fast_rows(lm, ids, target, skip, rows, len(rows), batch), expected)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as failure:
            # Modules with the familiar names may be wired in any way.
            reason = f"the fast path failed on its layers with {type(failure).__name__}"
        else:
            if error <= TOLERANCE[lm.dtype]:
                return Method("fast", error)
            reason = f"the fast path differs from autograd by {error:.1e}, above {TOLERANCE[lm.dtype]:.0e}"
            error = error if math.isfinite(error) else None
    if streamed:
        raise TwinLensError(
            f"{lm.source.name} does not fit in memory, and cannot be fitted a layer at a time: {reason}. "
            "Use a larger machine, or the dtype bfloat16."
        )
    return Method(
        "autograd", error, f"{lm.source.name} is fitted by plain autograd, which is slower: {reason}."
    )


def prompt_jacobian(lm: LanguageModel, ids: Ids, target: int, skip: int, method: Method) -> Tensor:
    """Compute one prompt's Jacobians for layers 0 to target - 1: fp32 [layer, out, in] on the CPU."""
    batch_sizes, rows = sizes(lm, lm.device, len(ids), target), range(lm.d_model)
    if method.name == "fast":

        def in_chunks_of(chunk: int) -> Tensor:
            batch = max(1, batch_sizes.block_batch * chunk // batch_sizes.chunk)
            return fast_rows(lm, ids, target, skip, rows, chunk, batch)

        return retry_halving(in_chunks_of, batch_sizes.chunk)[0]
    return retry_halving(partial(autograd_rows, lm, ids, target, skip, rows), batch_sizes.batch)[0]


class Jacobians:
    """What runs the model for a fit. It uses one loaded model, and a subclass uses a Ray cluster."""

    def __init__(self, lm: LanguageModel) -> None:
        self._lm = lm

    def method(self, ids: Ids, target: int, skip: int) -> Method:
        """Decide between the fast path and autograd, by a trial on this prompt."""
        return choose_method(self._lm, ids, target, skip)

    def of(self, prompts: Sequence[Ids], target: int, skip: int, method: Method) -> Iterator[Tensor]:
        """Yield each prompt's Jacobians [layer, out, in], in the order of the prompts."""
        return (prompt_jacobian(self._lm, ids, target, skip, method) for ids in prompts)

    def chained(self, plan: FitPlan, halves: bool, progress: Progress) -> Fit:
        """Fit a whole chained lens, which is too little work to share out."""
        return fit_chained(self._lm, plan, halves, progress)


def relative_error(found: Tensor, expected: Tensor) -> float:
    """Return the largest ‖found - expected‖ / ‖expected‖ (Frobenius) over the blocks of two
    [blocks, rows, in] tensors.
    """
    return ((found - expected).norm(dim=(1, 2)) / expected.norm(dim=(1, 2))).max().item()
