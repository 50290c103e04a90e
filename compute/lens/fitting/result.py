"""What a fit gives: the lens, and how it was computed."""

from dataclasses import dataclass
from typing import NamedTuple

from compute.lens.lens import Lens


class Method(NamedTuple):
    """The way in which a fit computes its Jacobians, with the outcome of the trial that decided it."""

    name: str
    """This is `chained` or, for a Jacobian lens, `fast` for the block-by-block closed forms or `autograd`."""
    error: float | None = None
    """The relative error against autograd in the trial, or None if the trial gave no finite one."""
    notice: str | None = None
    """A message for the user on why the fast path is not used, or None if it is used."""


@dataclass(frozen=True)
class Fit:
    """The result of fitting a lens, with how its Jacobians were computed and how long that took."""

    lens: Lens
    """The fitted lens in fp32. Its file is in fp16, so load that to get the numbers that its other users will."""
    halves: tuple[Lens, Lens] | None
    """Two lenses, fitted on the first n // 2 prompts and on the rest. It is None if not asked for, or if n is 1."""
    method: Method
    seconds: float
    """The time that the fit took, including the time before any interruptions."""
