"""Between directions of the residual and tokens, through a lens. With no lens, J is the identity."""

import math

import torch
from torch import Tensor

from compute.lens.lens import Lens
from compute.model.language_model import LanguageModel


def token_direction(lm: LanguageModel, lens: Lens | None, layer: int, token: int) -> Tensor:
    """v = Jᵀ·W_U[token], without the norm's gain, at unit length: fp32 [d_model] on the CPU.

    It raises the token's logit, so it is turned round where the model's scale is negative.
    """
    row = lm.head.weight[token].float().cpu() * math.copysign(1, lm.scaling.scale)
    if lens is not None and layer in lens.stored:
        row = row @ lens.matrix(layer)
    return torch.nn.functional.normalize(row, dim=0)


@torch.no_grad()
def direction_logits(lm: LanguageModel, lens: Lens | None, layer: int, directions: Tensor) -> Tensor:
    """The lens's logits for directions [n, d_model], less their mean over the vocabulary: fp32 [n, vocab].

    A bias of the norm or of the head is the same for every direction, so it is left out. The model's scale
    is applied. Its cap is not: that acts on a whole residual's logits, not on one direction's share of them.
    """
    rows = directions.to(lm.device)
    rows = (rows if lens is None else lens.transport(rows, layer)).to(lm.dtype)
    normed = (lm.final_norm(rows) - lm.final_norm(-rows)) / 2
    logits = (normed.to(lm.head.weight.device) @ lm.head.weight.T).float() * lm.scaling.scale
    return logits - logits.mean(-1, keepdim=True)
