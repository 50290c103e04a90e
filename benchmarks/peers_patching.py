"""Patch maps of GPT-2 by TransformerLens and nnsight, for `benchmarks.patching`. It runs in the peers' environment.

It takes the model, the threads and a JSON file of pairs as arguments, and a method and `resid` or `head` on each line
of stdin. For each it prints one line of JSON: the seconds, and the mean effect of each patch.

Each library is used as an expert would, which is several times quicker than its tutorial: all of a layer's patches
share one batch, tokens before the pairs' first difference are not patched, and only the last token is unembedded. The
method `nnsight-skipping` also skips the layers below the patch. TransformerLens's `start_at_layer` still runs them.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import torch
from nnsight import NNsight
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

name, threads, file = sys.argv[1:]
torch.set_num_threads(int(threads))
torch.set_grad_enabled(False)
bridge = TransformerBridge.boot_transformers(name, device="cpu").eval()
traced = NNsight(AutoModelForCausalLM.from_pretrained(name).eval())
prompts, others, targets, foils = (
    torch.tensor([bridge.tokenizer.encode(text, add_special_tokens=False) for text in column])
    for column in zip(*json.loads(Path(file).read_text()), strict=True)
)
N_LAYERS, N_HEADS, D_MODEL = bridge.cfg.n_layers, bridge.cfg.n_heads, bridge.cfg.d_model
FIRST = int((prompts != others).any(0).nonzero()[0])
MASKS = {
    "resid": torch.eye(prompts.shape[1])[FIRST:, None, :, None],
    "head": torch.eye(N_HEADS).repeat_interleave(D_MODEL // N_HEADS, dim=1)[:, None, None],
}
"""Where each patch of a layer takes the other prompt's values: [patches, pairs, tokens, width], to be broadcast."""


def patched(site: str, source: Tensor, value: Tensor, hook: object = None) -> Tensor:
    by_patch = value.reshape(len(MASKS[site]), *prompts.shape, -1)
    return torch.lerp(by_patch, source.reshape(*prompts.shape, -1), MASKS[site]).view(value.shape)


def scores(logits: Tensor) -> Tensor:
    by_patch = logits.view(-1, len(prompts), logits.shape[-1])
    pairs = torch.arange(len(prompts))
    return (by_patch[:, pairs, targets[:, 0]] - by_patch[:, pairs, foils[:, 0]]).mean(-1)


def by_transformer_lens(site: str) -> Tensor:
    def run(ids: Tensor, hooks: list) -> Tensor:
        residual = bridge.run_with_hooks(ids, fwd_hooks=hooks, stop_at_layer=N_LAYERS)
        return scores(bridge.unembed(bridge.ln_final(residual[:, -1:])))

    names = [f"blocks.{n}.{'hook_resid_post' if site == 'resid' else 'attn.hook_z'}" for n in range(N_LAYERS)]
    _, cache = bridge.run_with_cache(others, names_filter=names, stop_at_layer=N_LAYERS)
    batch = prompts.repeat(len(MASKS[site]), 1)
    return torch.stack([run(batch, [(each, partial(patched, site, cache[each]))]) for each in names]) - run(
        prompts, []
    )


def by_nnsight(site: str, skipping: bool) -> Tensor:
    blocks, n, sources, residuals, by_layer = traced.transformer.h, len(MASKS[site]), [], [], []
    with traced.trace(torch.cat([others, prompts]), logits_to_keep=1, use_cache=False):
        for block in blocks:
            heads = block.attn.c_proj.input
            sources.append((block.output if site == "resid" else heads)[: len(others)])
            residuals.append(block.output[len(others) :])
        clean = traced.lm_head.output[len(others) :].save()
    for layer in range(N_LAYERS):
        n_skipped = (layer + (site == "resid")) * skipping
        resumed = residuals[n_skipped - 1].repeat(n, 1, 1)
        if n_skipped > layer:
            resumed = patched(site, sources[layer], resumed)
        with traced.trace(prompts.repeat(n, 1), logits_to_keep=1, use_cache=False):
            for block in list(blocks)[:n_skipped]:
                block.skip(resumed)
            if site == "head":
                blocks[layer].attn.c_proj.input = patched(
                    site, sources[layer], blocks[layer].attn.c_proj.input
                )
            elif not skipping:
                blocks[layer].output = patched(site, sources[layer], blocks[layer].output)
            logits = traced.lm_head.output.save()
        by_layer.append(scores(logits))
    return torch.stack(by_layer) - scores(clean)


METHODS = {
    "TransformerLens": by_transformer_lens,
    "nnsight": partial(by_nnsight, skipping=False),
    "nnsight-skipping": partial(by_nnsight, skipping=True),
}

for line in sys.stdin:
    method, site = line.split()
    began = time.perf_counter()
    effects = METHODS[method](site)
    print("map", json.dumps([time.perf_counter() - began, effects.tolist()]), flush=True)
