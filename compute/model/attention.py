"""Reading the weights with which attention heads attend to the tokens of a prompt."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compute.model.capture import padded
from compute.model.language_model import LanguageModel
from compute.model.patches import attending_by
from compute.model.places import Place, has, module_at
from compute.model.source import Ids
from store.errors import TwinLensError


@torch.no_grad()
def attention_weights(lm: LanguageModel, ids: Ids, layers: Sequence[int]) -> dict[int, Tensor]:
    """Return each of these layers' attention weights, as fp32 [heads, position, source] on the CPU.

    They come from the model's own eager attention, so they respect its sliding windows, soft caps and learned sinks.
    """
    weights: dict[int, Tensor | None] = {}

    def keep(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        weights[layer] = output[1] if isinstance(output, tuple) and len(output) > 1 else None

    with lm.unpatched(), attending_by(lm.backbone, "eager"), ExitStack() as stack:
        for layer in layers:
            if not has(lm, Place(layer, "head")):
                raise TwinLensError(
                    f"Layer {layer} of {lm.source.name} has no attention heads. Choose another layer."
                )
            stack.enter_context(
                module_at(lm, Place(layer, "attn")).register_forward_hook(partial(keep, layer))
            )
        lm.backbone(**padded(lm, [ids]))
    patterns = {layer: each[0].float().cpu() for layer, each in weights.items() if each is not None}
    if len(patterns) < len(set(layers)):
        raise TwinLensError(
            f"The attention modules of {lm.source.name} do not give their weights, so they cannot be shown. Use "
            "another model."
        )
    if not all(each.isfinite().all() for each in patterns.values()):
        raise TwinLensError('The attention weights are not finite. Use dtype = "float32".')
    return patterns
