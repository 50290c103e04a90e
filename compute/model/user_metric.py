"""Calling a user's function as a metric, and checking what it returns. An exception inside it is never caught."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from store.errors import TwinLensError

_TRIAL_ROWS = 3


@dataclass(frozen=True, eq=False)
class UserMetric:
    """A user's function `metric(logits, clean, task)`, together with the one task that it is to score."""

    name: str
    function: Callable[..., Any]
    task: Mapping[str, Any]
    where: str
    """The task's place in the user's table, for error messages."""

    def __call__(self, logits: Tensor, clean: Tensor) -> Tensor:
        """Score each row of logits: [rows, vocab] and [vocab] -> [rows]."""
        # The function gets copies, since it may change them in place or keep them, and the engine reuses its own.
        scores = self.function(logits.clone(), clean.clone(), dict(self.task))
        if isinstance(scores, np.ndarray) and scores.dtype.kind in "biuf":
            scores = torch.from_numpy(scores.copy())
        if not isinstance(scores, Tensor) or scores.shape != logits.shape[:1] or scores.is_complex():
            is_tensor = isinstance(scores, Tensor)
            given = (
                f"a {scores.dtype} tensor of shape {list(scores.shape)}" if is_tensor else f"{scores!r:.60}"
            )
            raise self._fault(
                f"returned {given} for logits of shape {list(logits.shape)}. Return a tensor with one real number for "
                f"each row, of shape [{len(logits)}], as logits[:, 7] - logits[:, 9] does."
            )
        if not scores.isfinite().all():
            remedy = (
                "Return a finite number for every row."
                if logits.isfinite().all()
                else ('The logits were not finite either, so use dtype = "float32", or a smaller edit.')
            )
            raise self._fault(f"returned {'NaN' if scores.isnan().any() else 'an infinite score'}. {remedy}")
        if logits.requires_grad and not scores.requires_grad:
            raise self._fault(
                "returned scores that have no gradient, and features and edges are ranked by gradients. Compute them "
                "from the logits with differentiable torch operations, or ask for no ranking: layers = [] for pairs, "
                "and screen = false for a test."
            )
        if logits.requires_grad:
            logits.register_hook(self._check_gradient)
        return scores.float().to(logits.device)

    def try_on(self, clean: Tensor, with_gradient: bool) -> None:
        """Call the function on a task's unedited logits [vocab], so that a fault shows before any edit is run."""
        rows = clean.repeat(_TRIAL_ROWS, 1).requires_grad_(with_gradient)
        with torch.set_grad_enabled(with_gradient):
            together = self(rows, clean).detach()
        if not together.allclose(self(clean[None], clean), rtol=1e-3, atol=1e-4):
            raise self._fault(
                "gave one row of logits another score alone than beside others. Each row is a separate edit, so "
                "reduce over the vocabulary only, with dim=-1, and draw no random numbers."
            )

    def _check_gradient(self, gradient: Tensor) -> None:
        if not gradient.isfinite().all():
            raise self._fault("has a gradient that is not finite. Avoid roots and logarithms of zero in it.")

    def _fault(self, problem: str) -> TwinLensError:
        return TwinLensError(f"{self.where}: the metric {self.name} {problem}")
