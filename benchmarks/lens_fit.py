"""One prompt's whole Jacobian: the fast path against a baseline at its best batch size.

python -m benchmarks.lens_fit [--peer PYTHON] [--model M] [--tokens N] [--dtype D] [--turns N]

The baseline is our plain batched autograd or, with --peer, the TransformerLens of that interpreter.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.measure import machine, print_profile, report, timed
from compute.lens.fitting.autograd import TOLERANCE, autograd_rows
from compute.lens.fitting.cost import flops, flops_per_second
from compute.lens.fitting.fast import fast_rows
from compute.lens.fitting.jacobian import choose_method, prompt_jacobian, relative_error
from compute.model.language_model import LanguageModel
from compute.model.out_of_memory import is_out_of_memory
from compute.model.source import Ids, ModelSource

Baseline = Callable[[], tuple[Ids, float, Tensor]]
"""One fit: the ids that it read, its seconds and its Jacobian."""

SKIP = 16
TEXT = (
    "The river rises in the northern hills and reaches the sea after some four hundred kilometres. Mills "
    "once lined its banks, and barges carried grain, timber and salt between the market towns until the "
    "railway came. "
)


def seconds_per_row(lm: LanguageModel, ids: Ids, target: int, batch: int) -> float:
    """Of a few backward passes. The forward pass, which a whole Jacobian pays only once, is left out."""
    starts: list[float] = []

    def note_backward_passes(residual: Tensor) -> None:
        residual.register_hook(lambda _: starts.append(time.perf_counter()))

    rows = [row % lm.d_model for row in range(4 * batch)]
    with lm.tap(target, note_backward_passes):
        autograd_rows(lm, ids, target, SKIP, rows, batch)
    return torch.tensor(starts, dtype=torch.float64).diff().min().item() / batch


def best_batch(lm: LanguageModel, ids: Ids, target: int) -> int:
    """Double the batch until a doubling gains nothing, but at least to 8, lest noise end the search."""
    costs: dict[int, float] = {}
    batch = 1
    while batch <= lm.d_model:
        try:
            costs[batch] = seconds_per_row(lm, ids, target, batch)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            break
        print(f"autograd, batch {batch}: {costs[batch] * 1000:.1f} ms a row", flush=True)
        if batch >= 8 and costs[batch] > min(costs.values()):
            break
        batch *= 2
    return min(costs, key=costs.__getitem__)


def plain(lm: LanguageModel, ids: Ids) -> Baseline:
    target = lm.n_layers - 1
    batch = best_batch(lm, ids, target)

    def fit() -> tuple[Ids, float, Tensor]:
        jacobian, seconds = timed(lambda: autograd_rows(lm, ids, target, SKIP, range(lm.d_model), batch))
        return ids, seconds, jacobian

    return fit


@contextmanager
def peer(args: argparse.Namespace) -> Iterator[Baseline]:
    script = Path(__file__).with_name("transformer_lens_fit.py")
    settings = (args.model, args.dtype, torch.get_num_threads(), args.tokens, SKIP, TEXT * args.tokens)
    command = [args.peer, "-P", script, *map(str, settings)]
    with (
        tempfile.NamedTemporaryFile() as file,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
    ):

        def fit() -> tuple[Ids, float, Tensor]:
            print(file.name, file=process.stdin, flush=True)
            if "done\n" not in process.stdout:
                sys.exit("The peer stopped.")
            ids, seconds, jacobian = torch.load(file.name)
            return tuple(ids), seconds, jacobian

        yield fit


def compare(lm: LanguageModel, baseline: Baseline, turns: int) -> float:
    """Print the comparison, and return the largest relative error of a block."""
    target, ours, theirs, error = lm.n_layers - 1, [], [], 0.0
    for _ in range(turns):
        ids, slow, expected = baseline()
        method, check = timed(lambda ids=ids: choose_method(lm, ids, target, SKIP))
        if method.notice:
            sys.exit(method.notice)
        found, seconds = timed(lambda ids=ids, method=method: prompt_jacobian(lm, ids, target, SKIP, method))
        ours, theirs, error = [*ours, seconds], [*theirs, slow], max(error, relative_error(found, expected))
    print(f"the check against autograd, once a fit, takes {check:.1f} s")
    report(lm, ours, theirs, error, flops(lm, [len(ids)], target, SKIP, lm.d_model))
    print_profile(lm, lambda: prompt_jacobian(lm, ids, target, SKIP, method))
    return error


def half_precision_errors(lm: LanguageModel, ids: Ids) -> None:
    """On a few rows and a short prompt, since a CPU may only emulate the dtype."""
    site = (ids[: SKIP + 9], lm.n_layers - 1, SKIP, range(0, lm.d_model, lm.d_model // 4))
    exact = autograd_rows(LanguageModel.load(lm.source), *site, 4)
    ours, theirs = (
        relative_error(rows, exact) for rows in (fast_rows(lm, *site, 4, 4), autograd_rows(lm, *site, 4))
    )
    print(f"error against fp32 autograd: ours {ours:.1e}, autograd in the same dtype {theirs:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--turns", type=int, default=2)
    args = parser.parse_args()
    lm = LanguageModel.load(ModelSource(args.model), args.dtype, "cpu")
    ids = lm.source.encode(TEXT * args.tokens, bos=False)[: args.tokens]
    print(
        f"Lens fit on {len(ids)} tokens against {'TransformerLens' if args.peer else 'autograd'}: {machine(lm)}"
    )
    if lm.dtype != torch.float32:
        half_precision_errors(lm, ids)
        if flops_per_second(lm.device, lm.dtype) < flops_per_second(lm.device, torch.float32):
            print(f"This CPU has no {args.dtype} units, so the fit is not timed.")
            return
    with peer(args) if args.peer else nullcontext(plain(lm, ids)) as baseline:
        if not compare(lm, baseline, args.turns) <= TOLERANCE[lm.dtype]:
            sys.exit("The two paths disagree.")


if __name__ == "__main__":
    main()
