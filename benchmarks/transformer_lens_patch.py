"""TransformerLens's patching, for `benchmarks.patching`. It runs in the peers' environment and imports nothing of ours.

It takes the model, the threads and a JSON file of pairs as arguments, and `resid` or `head` on each line of stdin.
For each it prints one line of JSON: the seconds, and the mean score under each patch.
"""

import json
import sys
import time
from pathlib import Path

import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

name, threads, file = sys.argv[1:]
torch.set_num_threads(int(threads))
torch.set_grad_enabled(False)
model = TransformerBridge.boot_transformers(name, device="cpu").eval()
model.enable_compatibility_mode(disable_warnings=True, no_processing=True)
prompts, others, targets, foils = (
    torch.tensor([model.tokenizer.encode(text, add_special_tokens=False) for text in column])
    for column in zip(*json.loads(Path(file).read_text()), strict=True)
)
MAPS = {"resid": patching.get_act_patch_resid_pre, "head": patching.get_act_patch_attn_head_out_all_pos}


def score(logits: torch.Tensor) -> torch.Tensor:
    return (logits[:, -1].gather(1, targets) - logits[:, -1].gather(1, foils)).mean()


for line in sys.stdin:
    began = time.perf_counter()
    _, cache = model.run_with_cache(others, names_filter=lambda hook: hook.endswith(("resid_pre", "hook_z")))
    patched = MAPS[line.strip()](model, prompts, cache, score) - score(model(prompts))
    print("map", json.dumps([time.perf_counter() - began, patched.tolist()]), flush=True)
