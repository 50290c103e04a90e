"""TransformerLens's edge attribution patching, for `benchmarks.circuits`. It runs in the peers' environment.

It takes the model, the threads and a JSON file of pairs as arguments, and prints one line of JSON: its seconds, its
peak memory, and each edge's estimate under our names. It gives an estimate for each token, and summing those is not
timed.
"""

import json
import resource
import sys
import time
from collections import Counter
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import (
    EdgeAttributionConfig,
    Node,
    attribution_patch,
)

NAMES = {
    "embed": "embed",
    "logits": "logits",
    "mlp_out": "mlp{0}",
    "mlp_in": "mlp{0}",
    "attn_head_out": "{0}.{1}",
}

name, threads, file = sys.argv[1:]
torch.set_num_threads(int(threads))
model = TransformerBridge.boot_transformers(name, device="cpu").eval()
pairs = json.loads(Path(file).read_text())


def our_name(node: Node) -> str:
    return NAMES.get(node.kind, "{0}.{1}." + node.kind[0]).format(node.layer, node.head)


def logit_difference(target: int, foil: int, logits: torch.Tensor) -> torch.Tensor:
    return logits[0, -1, target] - logits[0, -1, foil]


seconds, totals = 0.0, Counter()
for pair in pairs:
    prompt, other, target, foil = (
        torch.tensor([model.tokenizer.encode(t, add_special_tokens=False)]) for t in pair
    )
    began = time.perf_counter()
    # It takes the gradient on its `corrupt` prompt, and moves towards its `clean` one.
    result = attribution_patch(
        model,
        clean=other,
        corrupt=prompt,
        metric_fn=partial(logit_difference, int(target), int(foil)),
        config=EdgeAttributionConfig(granularity="edge"),
    )
    seconds += time.perf_counter() - began
    for (writer, reader), score in result.edge_scores.items():
        totals[our_name(writer), our_name(reader)] += score / len(pairs)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
edges = [(*edge, estimate) for edge, estimate in totals.items()]
label = f"TransformerLens {version('transformer-lens')}"
print(json.dumps({"name": label, "seconds": seconds, "gigabytes": peak, "edges": edges}))
