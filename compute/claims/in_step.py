"""Scoring the edits of several measurements in the same forward passes.

A measurement is written as a generator: it yields the batches that it needs scored, is sent their effects, and goes
on. So it reads as if it ran alone, while `in_step` joins what many of them yield into one call of the engine.
"""

from collections.abc import Generator, Sequence
from itertools import islice
from typing import Any, TypeVar

from compute.model.engine import Batch, Effects, Engine

T = TypeVar("T")

Measuring = Generator[list[Batch], list[Effects], T]
"""A measurement that yields batches of edits, is sent their effects, and in the end returns a `T`."""


def in_step(measurements: Sequence[Measuring[Any]]) -> Measuring[list[Any]]:
    """Join measurements into one, which returns the list of their results."""
    results: list[Any] = [None] * len(measurements)
    replies: dict[int, Any] = dict.fromkeys(range(len(measurements)))
    while True:
        requests = {}
        for index, reply in replies.items():
            try:
                requests[index] = measurements[index].send(reply)
            except StopIteration as finished:
                results[index] = finished.value
        if not requests:
            return results
        effects = iter((yield [batch for batches in requests.values() for batch in batches]))
        replies = {index: list(islice(effects, len(batches))) for index, batches in requests.items()}


def measured(engine: Engine, measurement: Measuring[T]) -> T:
    """Run a measurement to its end, and return its result."""
    effects: Any = None
    while True:
        try:
            batches = measurement.send(effects)
        except StopIteration as finished:
            return finished.value
        effects = engine.effects(batches)
