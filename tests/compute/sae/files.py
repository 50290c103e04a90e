"""Small random dictionaries, written in each outside format without the code under test."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

D, F = 8, 24


def random_tensors(seed=0, extra=("b_enc",)):
    """In SAELens's shapes: W_enc [d, F] and W_dec [F, d]."""
    generator = torch.Generator().manual_seed(seed)
    shapes = {"W_enc": (D, F), "W_dec": (F, D), "b_dec": (D,)} | dict.fromkeys(extra, (F,))
    return {name: 0.4 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def residuals(tokens=40):
    return 1.5 * torch.randn(tokens, D, generator=torch.Generator().manual_seed(99)) + 0.7


def dense(codes, tokens, width=F):
    return torch.zeros(tokens, width).index_put_((codes.token, codes.feature), codes.value)


def keep_top(pre, k):
    return pre.relu() * (pre >= pre.sort(descending=True).values[:, k - 1 : k])


def write_saelens(folder, tensors=None, hook="blocks.2.hook_resid_post", legacy=False, **settings):
    config = {"d_in": D, "d_sae": F, "dtype": "float32"}
    if legacy:
        config["hook_point"] = hook
    else:
        config |= {"architecture": "standard", "metadata": {"sae_lens_version": "6.1.0", "hook_name": hook}}
    return _write(folder, "sae_weights.safetensors", tensors or random_tensors(), config | settings)


def write_sparsify(folder, **settings):
    t = random_tensors()
    tensors = {
        "encoder.weight": t["W_enc"].T,
        "encoder.bias": t["b_enc"],
        "W_dec": t["W_dec"],
        "b_dec": t["b_dec"],
    }
    config = {"d_in": D, "k": 3, "num_latents": 0, "expansion_factor": 3, "normalize_decoder": True}
    return _write(folder, "sae.safetensors", tensors, config | settings)


def write_qwen(folder, layer=2):
    t = random_tensors()
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(t | {"W_enc": t["W_enc"].T, "W_dec": t["W_dec"].T}, folder / f"layer{layer}.sae.pt")
    return folder


def write_gemma(folder, generation=1):
    t = random_tensors(extra=("b_enc", "threshold"))
    folder.mkdir(parents=True)
    if generation == 1:
        np.savez(folder / "params.npz", **{name: tensor.numpy() for name, tensor in t.items()})
    else:
        save_file({name.lower(): tensor for name, tensor in t.items()}, folder / "params.safetensors")
    return t


def _write(folder, name, tensors, config):
    folder.mkdir(parents=True, exist_ok=True)
    save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, folder / name)
    (folder / "cfg.json").write_text(json.dumps(config))
    return folder
