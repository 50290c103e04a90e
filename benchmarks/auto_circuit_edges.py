"""auto-circuit's edge attribution patching, for `benchmarks.circuits`. It runs in an environment of its own.

It takes the model, the threads and a JSON file of pairs as arguments, and prints one line of JSON: its seconds, its
peak memory, and each edge's estimate under our names. A short search chooses its batch size first.
"""

import json
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path

import torch
from auto_circuit.data import PromptDataLoader, PromptDataset
from auto_circuit.experiment_utils import load_tl_model
from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores
from auto_circuit.utils.graph_utils import patchable_model

BATCH_SIZES = (2, 4, 8)

name, threads, file = sys.argv[1:]
torch.set_num_threads(int(threads))
cpu = torch.device("cpu")
plain = load_tl_model(name.rpartition("/")[2], cpu)
columns = [
    [torch.tensor(plain.tokenizer.encode(text, add_special_tokens=False)) for text in column]
    for column in zip(*json.loads(Path(file).read_text()), strict=True)
]
model = patchable_model(plain, factorized=True, slice_output="last_seq", separate_qkv=True, device=cpu)


def estimate(n_pairs: int, batch_size: int) -> tuple[float, dict]:
    loader = PromptDataLoader(
        PromptDataset(*(each[:n_pairs] for each in columns)), None, 0, batch_size=batch_size
    )
    model.zero_grad()
    began = time.perf_counter()
    scores = mask_gradient_prune_scores(model, loader, None, "logit", "avg_diff", mask_val=0.0)
    return time.perf_counter() - began, scores


def our_name(theirs: str) -> str:
    ends = {"Resid Start": "embed", "Resid End": "logits"}
    return ends.get(theirs) or theirs.removeprefix("A").replace("MLP ", "mlp").lower()


estimate(1, 1)
best = min(BATCH_SIZES, key=lambda size: estimate(size, size)[0] / size)
seconds, scores = estimate(len(columns[0]), best)
# Its scores are gradients of minus the logit difference, summed over the batches.
factor = -best / len(columns[0])
edges = [
    (our_name(e.src.name), our_name(e.dest.name), factor * float(e.prune_score(scores))) for e in model.edges
]
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
label = f"auto-circuit {version('auto-circuit')}, in batches of {best}"
print(json.dumps({"name": label, "seconds": seconds, "gigabytes": peak, "edges": edges}))
