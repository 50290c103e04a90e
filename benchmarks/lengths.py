"""A whole `session.test` at many prompt lengths and layers, against plain batched passes with a hook.

python -m benchmarks.lengths [--models M ...] [--lengths N ...] [--most-tflop X]

Each call ablates a new direction, beside 39 controls a null and without stopping early. Our time is all that the user
waits for, with nothing kept from earlier calls. The baseline scores the same rows, and reads the same ordinary text
for covariance controls and for damage. But it is given the edit, and neither grades nor stores.
Its time does not depend on the layer, so one full batch of its rows is timed beside each call, and scaled by rows.

"Allowed" is the baseline's operations over those that cannot be skipped: one unedited pass, and each edited row from
its layer and token on, with only keys and values for the last layer's unscored tokens.

With --most-tflop, a call that needs more operations gets fewer controls, whose time is scaled by rows.
"""

import argparse
import random
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import psutil
import torch

import twinlens
from benchmarks import plain
from benchmarks.measure import machine, timed
from compute.claims import nulls
from compute.model.engine import Batch, Engine
from compute.model.language_model import LanguageModel
from compute.study.user_tasks import SHIPPED_REFERENCE
from twinlens.session import Session

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M")
CONTROLS, TOLERANCE = 39, 5e-4
ANSWERS = (" the", " and")
_TEXT_POSITION = 32


@dataclass(frozen=True)
class Operations:
    """The floating-point operations of a model's parts for one token."""

    lm: LanguageModel

    def block(self, position: float) -> float:
        weights = sum(each.numel() for each in self.lm.blocks[0].parameters())
        return 2 * weights + 4 * self.lm.d_model * position

    @property
    def head(self) -> float:
        return 2 * self.lm.head.weight.numel()

    def whole(self, length: int) -> float:
        """Those of all blocks on a whole sequence."""
        return self.lm.n_layers * length * self.block(length / 2)

    def resumed(self, length: int, layer: int, start: int) -> float:
        """Those of a row that is edited at a layer's output from a token on, and scored at its last token."""
        config, n = self.lm.source.config, length - start
        share = (
            getattr(config, "num_key_value_heads", config.num_attention_heads) / config.num_attention_heads
        )
        last_block = (n - 1) * 4 * share * self.lm.d_model**2 + self.block(length)
        return (self.lm.n_layers - layer - 2) * n * self.block((start + length) / 2) + last_block


def prompts_of(lm: LanguageModel, length: int) -> list[str]:
    """Return 8 short prompts, 2 longer ones or 1 long one, each of exactly this many tokens."""
    words = sorted(w for w in set(SHIPPED_REFERENCE.read_text().split()) if w.isalpha())
    single, generator = (
        [f" {w}" for w in words if len(lm.source.encode_target(f" {w}")) == 1],
        random.Random(0),
    )
    return [
        "".join(generator.choices(single, k=length))
        for _ in range(8 if length < 64 else 2 if length < 256 else 1)
    ]


@contextmanager
def peak_growth() -> Iterator[list[int]]:
    """Sample the process's resident memory during a block."""
    samples, done = [psutil.Process().memory_info().rss], threading.Event()

    def sample() -> None:
        while not done.wait(0.05):
            samples.append(psutil.Process().memory_info().rss)

    (thread := threading.Thread(target=sample)).start()
    yield samples
    done.set()
    thread.join()


class Call(NamedTuple):
    """A test's result, its seconds as they would be with `CONTROLS` controls, and the ordinary tokens that it read."""

    result: Any
    seconds: float
    n_pooled: int
    n_damaged: int


def our_call(session: Session, controls: int, **request: Any) -> Call:
    context, effects, in_controls = session._latest.context, Engine.effects, []

    def timing(engine: Engine, batches: Sequence[Batch]) -> Any:
        result, seconds = timed(partial(effects, engine, batches))
        in_controls.append(seconds if all(len(batch.changes) == controls for batch in batches) else 0)
        return result

    context.engine.forget()
    context._remembered.clear()
    with (
        patch.object(Engine, "effects", timing),
        patch.object(nulls, "distinct_values", wraps=nulls.distinct_values) as pooled,
        patch.object(context.engine, "divergences", wraps=context.engine.divergences) as damaged,
    ):
        result, seconds = timed(partial(session.test, controls=controls, stop_early=False, **request))
    seconds += sum(in_controls) * (CONTROLS - controls) / (1 + controls)
    n_damaged = sum(len(ids) for ids, _ in damaged.call_args.args[0])
    return Call(result, seconds, sum(map(len, pooled.call_args.args[1])), n_damaged)


def seconds_per_plain_row(
    lm: LanguageModel, result: Any, direction: np.ndarray, layer: int
) -> tuple[float, float]:
    """Time one full batch of the baseline on the first task, with the edit in it. Return also our effect's error."""
    task = result.view("claim_tasks").row(0, named=True)
    ids, unit = torch.tensor([task["token_ids"]]), torch.tensor(direction / np.linalg.norm(direction)).float()
    answers = task["target_ids"][0], task["foil_ids"][0]
    n_rows, edited = max(1, lm.pass_tokens() // ids.shape[1]), torch.zeros(ids.shape[1], 1)
    edited[task["positions"]] = 1
    with torch.no_grad(), lm.tap(layer, lambda h: h - edited * (h @ unit)[..., None] * unit):
        began = time.perf_counter()
        logits = plain.hooked_logits(lm, ids.repeat(n_rows, 1), layer, torch.zeros(()))
        seconds = time.perf_counter() - began
    ours = result.view("claim_effects").filter(task=task["task"], condition="edit")["score"].item()
    return seconds / n_rows, abs(float(logits[0, 0, answers[0]] - logits[0, 0, answers[1]]) - ours)


def plain_seconds_per_text_token(lm: LanguageModel) -> tuple[float, float]:
    """Time a pass over ordinary text, and the divergence between an unedited and an edited one."""
    ids = torch.arange(1000, 1000 + 8 * 64).view(8, 64)

    def damage() -> float:
        before, after = (
            plain.hooked_logits(lm, ids, 0, torch.tensor(x), 64).log_softmax(-1) for x in (0.0, 0.1)
        )
        return float((before.exp() * (before - after)).sum())

    reading = partial(plain.hooked_logits, lm, ids, 0, torch.zeros(()))
    read, damaged = (min(timed(work)[1] for _ in range(2)) / ids.numel() for work in (reading, damage))
    return read, damaged


def compare(model: str, lengths: Sequence[int], most_tflop: float, store: str) -> None:
    session, generator = twinlens.load(model=model, store=store, bos=False), np.random.default_rng(0)
    lm = session._latest.context.engine.lm
    session.test(
        [("The model is loaded before", *ANSWERS)],
        layer=lm.n_layers - 1,
        direction=np.ones(lm.d_model),
        controls=1,
    )
    count, middle = Operations(lm), lm.n_layers // 2
    per_pooled, per_damaged = plain_seconds_per_text_token(lm)
    print(f"\n{machine(lm)}\n")
    print(
        "| Tokens | Tasks | Layer | Edited | Controls run | Ours, s | Plain, s | Ratio | Allowed | Share | Peak, GB |"
    )
    print("|---" * 11 + "|")
    for length in (min(each, lm.source.max_tokens - 1) for each in lengths):
        tasks = [(prompt, *ANSWERS) for prompt in prompts_of(lm, length)]
        for layer, positions in [
            (lm.n_layers // 6, "all"),
            (middle, "all"),
            (lm.n_layers - 3, "all"),
            (middle, "last"),
        ]:
            # Beside the edit and its controls, an edit of all tokens is also tried at two single tokens.
            n_rows, start = 1 + 2 * CONTROLS, 1 if positions == "all" else length - 1
            n_single = 2 if positions == "all" else 0
            of_row = count.resumed(length, layer, start)
            fitting = (n for n in (CONTROLS, 19, 7) if 2 * n * len(tasks) * of_row <= most_tflop * 1e12)
            controls, direction = next(fitting, 3), generator.standard_normal(lm.d_model)
            with peak_growth() as memory:
                request = {"tasks": tasks, "layer": layer, "direction": direction, "positions": positions}
                result, ours, n_pooled, n_damaged = our_call(session, controls, **request)
            per_row, error = seconds_per_plain_row(lm, result, direction, layer)
            if not error <= TOLERANCE:
                raise SystemExit(f"The edit's score differs from the baseline's by {error:.1e} nats.")
            n_plain = len(tasks) * (1 + n_rows + n_single)
            theirs = n_plain * per_row + n_pooled * per_pooled + n_damaged * per_damaged
            text, below = lm.n_layers * count.block(_TEXT_POSITION), (layer + 1) / lm.n_layers
            all_operations = n_plain * (count.whole(length) + count.head)
            all_operations += n_pooled * text + 2 * n_damaged * (text + count.head)
            of_task = (
                count.whole(length) + n_rows * of_row + n_single * count.resumed(length, layer, length // 2)
            )
            needed = (
                len(tasks) * of_task
                + n_pooled * below * text
                + n_damaged * ((2 - below) * text + 2 * count.head)
            )
            ratio, allowed = theirs / ours, all_operations / needed
            print(
                f"| {length:,} | {len(tasks)} | {layer} | {positions} | {controls} | {ours:.1f} | {theirs:.1f} | "
                f"{ratio:.2f} | {allowed:.2f} | {ratio / allowed:.2f} | {max(memory) / 1e9:.2f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--lengths", nargs="+", type=int, default=(12, 128, 512, 2000))
    parser.add_argument("--most-tflop", type=float, default=float("inf"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        for model in args.models:
            compare(model, args.lengths, args.most_tflop, store)


if __name__ == "__main__":
    main()
