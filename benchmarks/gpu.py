"""Each fast path on one device: checked against its twin, and timed against its baseline, in bf16 and fp32.

python -m benchmarks.gpu [--device D] [--tiny]

It uses random weights in the shapes of published models, downloads nothing, and prints a table for the manual. It fails
if a fast path is beyond rounding from its twin. With --tiny it only tries itself out, in seconds on a CPU.

To add a fast path, write a function that returns its `Case`, and list it in `CASES`.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import plain
from benchmarks.measure import device_name, timed
from benchmarks.random_models import QWEN3_1_7B, QWEN3_6_27B_START, Shape, narrowed, random_model
from compute.lens import readout
from compute.lens.fitting.autograd import TOLERANCE, autograd_rows
from compute.lens.fitting.chained.fit import fit_chained
from compute.lens.fitting.cost import sizes
from compute.lens.fitting.fast import fast_rows
from compute.lens.fitting.plan import FitPlan
from compute.model.agreement import AGREEMENT, relative_error
from compute.model.capture import capture, capture_at
from compute.model.edges.check import checked_graph
from compute.model.edges.cutting import Cuts
from compute.model.edges.estimates import ScoredPair, summed_estimates
from compute.model.engine import Batch, Engine
from compute.model.generate import Chooser, generate_many, sampler
from compute.model.language_model import LanguageModel, resolve_device
from compute.model.metrics import Metric
from compute.model.source import Ids
from compute.model.texts import read_texts
from compute.model.torch_state import own_torch_state
from compute.model.writes import Edit, Write
from store.errors import TwinLensError
from store.lens_methods import CHAINED

ANSWERS, SKIP = (7, 9), 4
_SOME_LOGITS = 256


class Case(NamedTuple):
    """A fast path, its plain twin and its baseline, on the same inputs. Each returns when the device has finished."""

    fast: Callable[[], Tensor]
    twin: Callable[[], Tensor] | None
    """It gives what `fast` does. Without one, `fast` checks itself and returns its error."""
    baseline: Callable[[], object] | None = None
    """What a user would run without TwinLens, if that is not the twin."""
    tolerances: dict[torch.dtype, float] = AGREEMENT


class Inputs:
    """A model's two engines, and seeded random inputs. In a trial, every amount of work is small."""

    def __init__(self, lm: LanguageModel, is_trial: bool) -> None:
        self.lm, self.layer, self._is_trial = lm, lm.n_layers // 2, is_trial
        self.engine, self.plain_engine = Engine(lm), Engine(lm, fast=False)
        if not self.engine.fast:
            sys.exit("The self-check has switched the fast path off on this device.")
        self._generator = torch.Generator().manual_seed(0)

    def many(self, n: int) -> int:
        return min(n, 2) if self._is_trial else n

    def prompts(self, n: int, length: int) -> list[Ids]:
        shape = self.many(n), min(length, 24) if self._is_trial else length
        return list(map(tuple, torch.randint(1, 300, shape, generator=self._generator).tolist()))

    def vectors(self, *shape: int) -> Tensor:
        """Draw vectors of about the size of a residual's coordinates."""
        [residuals] = capture(self.lm, self.prompts(1, 8), [self.layer])
        return float(residuals[self.layer][1:].std()) * torch.randn(
            *shape, self.lm.d_model, generator=self._generator
        )


def scored(inputs: Inputs, batches: Sequence[Batch], baseline: Callable[[], object] | None = None) -> Case:
    def scores(engine: Engine) -> Tensor:
        engine.forget()
        return torch.tensor([score for result in engine.effects(batches) for score in result.scores])

    return Case(partial(scores, inputs.engine), partial(scores, inputs.plain_engine), baseline)


def edits(inputs: Inputs, n_tasks: int, length: int, first: int) -> Case:
    """An edit with 39 controls at the middle layer, at the tokens from `first` on."""
    prompts, directions = inputs.prompts(n_tasks, length), inputs.vectors(inputs.many(40))
    positions, amounts = range(len(prompts[0]))[first:], torch.zeros(len(prompts[0]))
    amounts[first:] = 1
    write, metric = Write.along(inputs.layer, positions, amounts[first:], directions), _logit_difference()
    ids = torch.tensor(prompts).repeat_interleave(len(directions), dim=0)
    rows = amounts.expand_as(ids), directions.repeat(len(prompts), 1)[:, None]
    return scored(
        inputs,
        [Batch(prompt, (write,), [True] * len(directions), metric) for prompt in prompts],
        partial(plain.logit_differences, inputs.lm, ids, inputs.layer, *rows, ANSWERS),
    )


def patch_map(inputs: Inputs) -> Case:
    """A patch at each token and layer of some prompts."""
    lm, prompts = inputs.lm, inputs.prompts(4, 14)
    deltas, length = inputs.vectors(len(prompts[0])), len(prompts[0])
    writes = [Write.one_token_each(layer, range(length), deltas) for layer in range(lm.n_layers)]
    ids = torch.tensor(prompts).repeat_interleave(length, dim=0)
    rows = torch.eye(length).repeat(len(prompts), 1), deltas.expand(len(ids), -1, -1)
    return scored(
        inputs,
        [
            Batch(prompt, (write,), [True] * length, _logit_difference())
            for prompt in prompts
            for write in writes
        ],
        lambda: [plain.logit_differences(lm, ids, layer, *rows, ANSWERS) for layer in range(lm.n_layers)],
    )


def _logit_difference() -> Metric:
    return Metric.logit_difference(ANSWERS[:1], ANSWERS[1:])


def steering(inputs: Inputs) -> Case:
    """Prompts of two lengths, under 16 vectors, with 4 samples of 32 tokens.

    Rounding could change a sampled token and all that follows. So each token is drawn but a fixed one is fed, and the
    logits are compared.
    """
    lm, vectors, new_tokens, samples = (
        inputs.lm,
        inputs.vectors(inputs.many(16)),
        inputs.many(32),
        inputs.many(4),
    )
    groups, writes = (
        [inputs.prompts(4, length) for length in (8, 12)],
        [Write.adding(inputs.layer, range(1, 64), vectors)],
    )
    rows = [(ids, Edit(writes, row)) for group in groups for ids in group for row in range(len(vectors))]
    prompts, applied = zip(*(row for row in rows for _ in range(samples)), strict=True)

    def last_logits(share: bool) -> Tensor:
        by_batch = {}

        def chooser_for(batch: Sequence[int]) -> Chooser:
            draw = sampler(batch)

            def choose(logits: Tensor) -> Tensor:
                by_batch[batch[0]] = logits[:, :_SOME_LOGITS].clone()
                return draw(logits).fill_(ANSWERS[0])

            return choose

        generate_many(lm, prompts, new_tokens, applied, share, chooser_for)
        return torch.cat(list(by_batch.values())).cpu()

    def by_generate() -> object:
        return [
            plain.steered(lm, group * samples, inputs.layer, vector, new_tokens, 1.0)
            for group in groups
            for vector in vectors
        ]

    return Case(partial(last_logits, True), partial(last_logits, False), by_generate)


def judging(inputs: Inputs) -> Case:
    """The loss of 16 texts of 32 tokens after each of two prompts of 256."""
    pairs = [(ids, text) for ids in inputs.prompts(2, 256) for text in inputs.prompts(16, 32)]

    def losses(engine: Engine) -> Tensor:
        engine.forget()
        return torch.tensor([each.loss for each in read_texts(engine, pairs, inputs.layer)])

    def by_full_passes() -> Tensor:
        ids, n = torch.tensor([(*ids, *text) for ids, text in pairs]), len(pairs[0][1]) + 1
        return plain.hooked_logits(inputs.lm, ids, 0, torch.zeros(()), n).logsumexp(-1).cpu()

    return Case(partial(losses, inputs.engine), partial(losses, inputs.plain_engine), by_full_passes)


def lens_reads(inputs: Inputs) -> Case:
    """The logit lens's likeliest tokens at every layer and token of 16 prompts."""
    lm = inputs.lm
    captured = list(capture(lm, inputs.prompts(16, 16), range(lm.n_layers)))

    def fast() -> Tensor:
        read = readout.read(lm, None, [readout.Query(residuals, -1) for residuals in captured], grid=True)
        return torch.stack([torch.from_numpy(each.grid.probs) for each in read if each.grid])

    def twin() -> Tensor:
        logits = (lm.unembed(torch.stack(list(residuals.values()))) for residuals in captured)
        return torch.stack([each.softmax(-1).topk(8).values for each in logits]).cpu()

    return Case(fast, twin)


def exact_fit(inputs: Inputs) -> Case:
    """128 rows of one prompt's Jacobians, against batched autograd."""
    lm, [ids] = inputs.lm, inputs.prompts(1, 64)
    site, size = (
        (lm, ids, lm.n_layers - 1, SKIP, range(inputs.many(128))),
        sizes(lm, lm.device, len(ids), lm.n_layers - 1),
    )
    fast = partial(fast_rows, *site, size.chunk, size.block_batch)
    return Case(fast, partial(autograd_rows, *site, size.batch), tolerances=TOLERANCE)


def chained_fit(inputs: Inputs) -> Case:
    """A whole chained lens on 64 prompts, which checks itself against autograd. Its baseline is one forward pass."""
    lm, prompts = inputs.lm, inputs.prompts(64, 64)
    plan = _RandomPlan(lm.source, tuple(prompts), (), lm.n_layers - 1, SKIP, False, _dtype_name(lm), CHAINED)
    return Case(
        lambda: torch.tensor(fit_chained(lm, plan).method.error),
        None,
        lambda: plain.hooked_logits(lm, torch.tensor(prompts), 0, torch.zeros(())).cpu(),
        TOLERANCE,
    )


def edge_estimates(inputs: Inputs) -> Case:
    """The estimates of all edges on 16 pairs, against ordinary passes of the whole prompts."""
    pairs = [ScoredPair(ids, _counterfactual(ids), _logit_difference()) for ids in inputs.prompts(16, 16)]
    estimates = partial(summed_estimates, graph=checked_graph(inputs.lm), pairs=pairs, steps=1)
    return Case(
        partial(estimates, inputs.engine), partial(estimates, inputs.plain_engine), tolerances=TOLERANCE
    )


def cut_edges(inputs: Inputs) -> Case:
    """16 circuits of a thousandth of the edges, each scored on 4 pairs with all other edges cut."""
    lm, graph, batches = inputs.lm, checked_graph(inputs.lm), []
    sets = torch.rand(inputs.many(16), graph.n_edges, generator=torch.Generator().manual_seed(0)) < 1e-3
    cuts = Cuts(lm, graph, sets, keep=True)
    for ids in inputs.prompts(4, 16):
        start, both = len(ids) // 2, capture_at(lm, [ids, _counterfactual(ids)], cuts.places)
        clean, other = ({place: value[start:] for place, value in values.items()} for values in both)
        writes = cuts.writes(tuple(range(start, len(ids))), clean, other)
        batches.append(Batch(ids, writes, [True] * len(sets), _logit_difference()))
    return scored(inputs, batches)


def _counterfactual(ids: Ids) -> Ids:
    middle = len(ids) // 2
    return (*ids[:middle], ids[middle] + 1, *ids[middle + 1 :])


class _RandomPlan(FitPlan):
    def provenance(self) -> dict[str, object]:
        return {}  # random weights have no files to hash


def _dtype_name(lm: LanguageModel) -> str:
    return str(lm.dtype).removeprefix("torch.")


_SHORT_EDITS = {"Edits at all of 16 tokens": partial(edits, n_tasks=16, length=16, first=1)}
_FITS = {"Exact lens fit": exact_fit, "Chained lens fit, against a forward pass": chained_fit}
CASES: list[tuple[str, Shape, dict[str, Callable[[Inputs], Case]]]] = [
    (
        "Qwen3-1.7B",
        QWEN3_1_7B,
        {
            **_SHORT_EDITS,
            "Edits at all of 512 tokens": partial(edits, n_tasks=1, length=512, first=1),
            "Edits at the last of 512 tokens": partial(edits, n_tasks=1, length=512, first=-1),
            "Patch map": patch_map,
            "Steering": steering,
            "Judging texts": judging,
            "Edge estimates": edge_estimates,
            "Circuits": cut_edges,
            "Lens reads": lens_reads,
            **_FITS,
        },
    ),
    ("Qwen3.6-27B, 4 layers", QWEN3_6_27B_START, {**_SHORT_EDITS, "Steering": steering, **_FITS}),
]


def report(device: str, is_trial: bool) -> Iterator[tuple[str, bool]]:
    """Yield each row of the table, and whether its fast path agrees with its twin."""
    for dtype in ("bfloat16", "float32"):
        for model, shape, cases in CASES:
            inputs = Inputs(random_model(narrowed(shape) if is_trial else shape, dtype, device), is_trial)
            for name, make in cases.items():
                fast, twin, baseline, tolerances = make(inputs)
                # The check also warms up the kernels of both sides.
                error = relative_error(fast(), twin()) if twin else float(fast())
                ours, theirs = (timed(work)[1] for work in (fast, baseline or twin or fast))
                agrees = error <= tolerances[inputs.lm.dtype]
                figures = f"{ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} | {error:.1e}{'' if agrees else ', wrong'}"
                yield f"| {model} | {dtype} | {name} | {figures} |", agrees
            del inputs, fast, twin, baseline  # the next model needs the memory


@own_torch_state()
def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, mps or cpu")
    parser.add_argument("--tiny", action="store_true", help="try the script out on tiny models")
    args = parser.parse_args(arguments)
    try:
        device = resolve_device(args.device)
    except TwinLensError as error:
        sys.exit(str(error))
    print(f"{device_name(device)}, torch {torch.__version__}, random weights\n")
    print(
        "| Shape | dtype | Work | Ours, s | Baseline, s | Ratio | Error from the twin |\n" + "|---" * 7 + "|"
    )
    all_agree = True
    for row, agrees in report(args.device, args.tiny):
        print(row, flush=True)
        all_agree &= agrees
    if not all_agree:
        sys.exit("A fast path differs from its twin by more than rounding.")


if __name__ == "__main__":
    main()
