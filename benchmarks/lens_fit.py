"""One prompt's whole Jacobian: the fast path against plain batched autograd at its best batch size.

python -m benchmarks.lens_fit [--model M] [--tokens N] [--dtype D] [--target-layer N]
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor

from compute.lens.autograd import autograd_rows
from compute.lens.jacobian import TOLERANCE, choose_method, prompt_jacobian, relative_error
from compute.model.language_model import LanguageModel
from compute.model.source import Ids, ModelSource

SKIP = 16
TEXT = (
    "The river rises in the northern hills and reaches the sea after some four hundred kilometres. Mills "
    "once lined its banks, and barges carried grain, timber and salt between the market towns until the "
    "railway came. "
)


def timed(work: Callable[[], Tensor]) -> tuple[Tensor, float]:
    """Both paths return on the CPU, so a GPU has finished when they do."""
    began = time.perf_counter()
    return work(), time.perf_counter() - began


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
        except torch.OutOfMemoryError:
            break
        print(f"autograd, batch {batch}: {costs[batch] * 1000:.1f} ms a row", flush=True)
        if batch >= 8 and costs[batch] > min(costs.values()):
            break
        batch *= 2
    return min(costs, key=costs.__getitem__)


def peak_gigabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--target-layer", type=int, help="by default the last block")
    args = parser.parse_args()
    lm = LanguageModel.load(ModelSource(args.model), args.dtype)
    ids = lm.source.encode(TEXT * args.tokens, bos=False)[: args.tokens]
    target = args.target_layer or lm.n_layers - 1
    print(f"{args.model}, {args.dtype}, {len(ids)} tokens, {lm.device}, {torch.get_num_threads()} threads")

    began = time.perf_counter()
    method = choose_method(lm, ids, target, SKIP)
    if method.notice:
        sys.exit(method.notice)
    print(f"check against autograd, once a fit: {time.perf_counter() - began:.1f} s")
    ours, fast = timed(lambda: prompt_jacobian(lm, ids, target, SKIP, method))
    print(f"fast path: {fast:.1f} s, peak memory {peak_gigabytes(lm.device):.2f} GB", flush=True)

    batch = best_batch(lm, ids, target)
    plain, slow = timed(lambda: autograd_rows(lm, ids, target, SKIP, range(lm.d_model), batch))
    print(f"autograd, batch {batch}: {slow:.1f} s, peak memory of the run {peak_gigabytes(lm.device):.2f} GB")
    error = relative_error(ours, plain)
    print(f"ratio {slow / fast:.2f}x, largest relative error of a block {error:.1e}")
    if not error <= TOLERANCE[lm.dtype]:
        sys.exit("The two paths disagree.")


if __name__ == "__main__":
    main()
