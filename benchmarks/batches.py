"""How well a claim would fill a GPU, counted on torch's meta device at the shape of Qwen3-1.7B. Nothing is computed.

python -m benchmarks.batches

The claim has 64 tasks of 8 to 24 tokens, and 199 controls a null, which are drawn in the rounds of a claim that passes.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.random_models import QWEN3_1_7B, random_model
from compute.claims.controls import EditLengths, control_rows
from compute.claims.in_step import Measuring, measured
from compute.claims.stopping import until_settled
from compute.model.engine import Engine
from compute.model.head import Scaling
from compute.model.language_model import _GPU_PASS_TOKENS, LanguageModel
from compute.model.places import Place
from compute.study.cases import Case, Target
from store.grading.rules import RANDOM_NULLS

FEWEST_ROWS = 4096
_PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)


class Counter(TorchDispatchMode):
    """Counts torch's operator calls, on the device and on the host, and notes the rows of each product with weights."""

    def __init__(self) -> None:
        super().__init__()
        self.calls, self.rows = 0, list[int]()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        if operation in _PRODUCTS:
            self.rows.append(len(args[-2]))
        return operation(*args, **kwargs or {})


@contextmanager
def counting_engine(lm: LanguageModel) -> Iterator[Engine]:
    """Yield an engine for a model on the meta device, where the self-check cannot run and results read as zeros."""
    lm.scaling, engine = Scaling(), Engine(lm, fast=False)
    engine.fast, engine.pass_tokens = True, _GPU_PASS_TOKENS
    with patch("compute.model.pass_runner._checked_finite", lambda measures: np.zeros(measures.shape)):
        yield engine


def edits(n_tasks: int, layer: int, positions: str = "all") -> list[EditLengths]:
    """Return the lengths of a made-up edit on tasks that are scored by a target's log probability."""
    generator, lengths = np.random.default_rng(0), []
    for number, n in enumerate(np.linspace(8, 24, n_tasks).round().astype(int).tolist()):
        case = Case(
            str(number), None, "", tuple(generator.integers(1, 500, n).tolist()), Target("", (number,))
        )
        edited = tuple(range(1 if positions == "all" else n - 1, n))
        lengths.append(EditLengths(case, edited, {Place(layer): torch.ones(len(edited))}))
    return lengths


def controls(lengths: list[EditLengths], d_model: int, numbers: range) -> Measuring[Any]:
    directions = torch.ones(len(numbers), d_model)
    return control_rows([each.along(directions, "isotropic", numbers) for each in lengths])


def rows_of_products(lm: LanguageModel, layer: int, positions: str) -> list[int]:
    """List the rows of every product in a claim's unedited pass, its edit and its controls."""
    draw = partial(controls, edits(64, layer, positions), lm.d_model)
    with counting_engine(lm) as engine, Counter() as counter:
        measured(engine, draw(range(1)))
        for _ in RANDOM_NULLS:
            measured(engine, until_settled(draw, lambda _: [False], 199))
    return counter.rows


def calls_in_a_pass(lm: LanguageModel, layer: int, n_tasks: int) -> int:
    """Count the operator calls of one pass with 640 rows, which belong to this many tasks."""
    calls, run = [], Engine._measured

    def counted(*arguments: Any) -> Any:
        with Counter() as counter:
            result = run(*arguments)
        calls.append(counter.calls)
        return result

    draw = partial(controls, edits(n_tasks, layer), lm.d_model, range(640 // n_tasks - 1))
    with counting_engine(lm) as engine:
        measured(engine, draw())  # the unedited pass is then kept
        with patch.object(Engine, "_measured", counted):
            measured(engine, draw())
    [in_the_pass] = calls
    return in_the_pass


def main() -> None:
    lm = random_model(QWEN3_1_7B, "bfloat16", "meta")
    means = {}
    for layer, positions in [(4, "all"), (14, "all"), (26, "all"), (14, "last")]:
        means[layer, positions] = fmean(rows := rows_of_products(lm, layer, positions))
        print(
            f"layer {layer}, {positions} tokens: {len(rows):,} products of {fmean(rows):,.0f} rows on average"
        )
    calls = {n_tasks: calls_in_a_pass(lm, 14, n_tasks) for n_tasks in (4, 16, 64)}
    print(
        "operator calls in a pass:", ", ".join(f"{n:,} for {n_tasks} tasks" for n_tasks, n in calls.items())
    )
    if means[14, "all"] < FEWEST_ROWS or calls[64] > calls[4]:
        sys.exit("The batches are too small, or their calls grow with the tasks.")


if __name__ == "__main__":
    main()
