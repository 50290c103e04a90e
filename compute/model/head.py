"""What a model does to its head's product to get logits, found by trying its own code."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from compute.model.patches import replaced

_POWERS = range(-12, 13)
"""The head's product is tried at ± these powers of two, which every dtype holds exactly."""


@dataclass(frozen=True)
class Scaling:
    """logits = cap · tanh(scale · product / cap), or scale · product where there is no cap."""

    scale: float = 1.0
    cap: float | None = None

    def __call__(self, product: Tensor) -> Tensor:
        scaled = product if self.scale == 1 else product * self.scale
        return self.cap * torch.tanh(scaled / self.cap) if self.cap else scaled


class _Output:
    """Stands for any backbone's output. What else a model passes on, such as a cache, is absent."""

    def __init__(self, normed: Tensor) -> None:
        self.last_hidden_state = normed

    def __getitem__(self, index: int | slice) -> Any:
        return (self.last_hidden_state,)[index]

    def __getattr__(self, name: str) -> None:
        return None


def find_scaling(hf: Any, backbone: nn.Module, d_model: int) -> Scaling | None:
    """None if the model does something else. It reads no weights, so `hf` may be a shell.

    Families name these settings as they please, and a configuration may hold one that its model never uses.
    """
    sizes = torch.tensor([2.0**power for power in _POWERS])
    products = torch.cat([sizes, -sizes, torch.tensor([math.inf])])
    try:
        logits = _logits_of(hf, backbone, d_model, products)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):  # its way out has more parts
        return None
    scale, limit = float(logits[0, 0] / products[0]), abs(float(logits[-1, 0]))
    found = Scaling(
        1.0 if math.isclose(scale, 1, rel_tol=1e-6) else scale, limit if limit < math.inf else None
    )
    vocab_size = len(hf.get_output_embeddings().weight)
    expected = found(products)[:, None].expand(-1, vocab_size)
    holds = logits.shape == expected.shape and logits.allclose(expected, rtol=1e-5, atol=0)
    return found if holds and scale else None


@torch.no_grad()
def _logits_of(hf: Any, backbone: nn.Module, d_model: int, products: Tensor) -> Tensor:
    """The model's own forward pass, around a backbone and a head that hand these products through."""
    head, output = hf.get_output_embeddings(), _Output(products[None, :, None].repeat(1, 1, d_model))
    with ExitStack() as stack:
        for part in hf.modules():  # the backbone, and any wrapper that joins it to an image model
            if backbone in (inside := set(part.modules())) and head not in inside:
                stack.enter_context(replaced(part, lambda *_, **__: output))
        stack.enter_context(
            replaced(head, lambda normed: normed[..., :1].float().repeat(1, 1, len(head.weight)))
        )
        ids = torch.zeros(1, len(products), dtype=torch.long)
        return type(hf).forward(hf, input_ids=ids, use_cache=False).logits[0].float()
