"""TransformerLens's fitter, for `benchmarks.lens_fit`. It runs in the peers' environment, and imports nothing of ours.

It takes the model, dtype, threads, tokens, skip and text as arguments, and a file's path on each line of stdin.
To each file it writes the token ids, the seconds and the Jacobian of one fit, and then prints `done`.
"""

import sys
import time
from contextlib import suppress
from functools import partial
from unittest.mock import patch

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis import JacobianLens

name, dtype, threads, tokens, skip, text = sys.argv[1:]
torch.set_num_threads(int(threads))
model = TransformerBridge.boot_transformers(name, device="cpu", dtype=getattr(torch, dtype)).eval()
options = {"max_seq_len": int(tokens), "skip_first_positions": int(skip), "show_progress": False}
fit = partial(JacobianLens.fit, model, [text], corpus="benchmark", **options)


def seconds_per_row(batch: int) -> float:
    """Of the quickest of a few backward passes."""
    starts, grad = [], torch.autograd.grad

    def counted(*args: object, **kwargs: object) -> object:
        starts.append(time.perf_counter())
        if len(starts) > 3:
            raise InterruptedError
        return grad(*args, **kwargs)

    with patch("torch.autograd.grad", counted), suppress(InterruptedError):
        fit(dim_batch=batch)
    return torch.tensor(starts, dtype=torch.float64).diff().min().item() / batch


costs = {batch: seconds_per_row(batch) for batch in (1, 2, 4, 8, 16)}
print("TransformerLens, ms a row by batch:", {b: round(1000 * s) for b, s in costs.items()}, file=sys.stderr)
for line in sys.stdin:
    began = time.perf_counter()
    lens = fit(dim_batch=min(costs, key=costs.__getitem__))
    seconds = time.perf_counter() - began
    jacobian = torch.stack([lens.jacobians[layer].float() for layer in sorted(lens.jacobians)])
    torch.save((model.to_tokens(text)[0, : int(tokens)].tolist(), seconds, jacobian), line.strip())
    print("done", flush=True)
