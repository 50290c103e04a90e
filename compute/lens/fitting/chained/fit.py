"""Fitting a chained lens: summing each sublayer's slopes over the prompts, then multiplying the mean Jacobians."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from compute.lens.fitting.chained.check import check
from compute.lens.fitting.chained.means import Sums, add_batch, batches, mean_jacobian
from compute.lens.fitting.chained.sublayers import Block, Sublayer, blocks_up_to
from compute.lens.fitting.plan import FitPlan
from compute.lens.fitting.result import Fit, Method
from compute.lens.fitting.stopping import stop_if_asked
from compute.lens.lens import Lens
from compute.model.language_model import LanguageModel
from compute.model.memory import retry_halving
from compute.model.products import linear, quick_linears
from compute.model.quantised import dequantising
from compute.model.source import Ids
from compute.model.torch_state import own_torch_state
from compute.progress import SILENT, Progress
from store.errors import TwinLensError
from store.lens_methods import CHAINED

SumsOfPrompts = tuple[int, dict[Sublayer, Sums]]
"""The number of some prompts, and each sublayer's sums over them."""


@own_torch_state()
def fit_chained(lm: LanguageModel, plan: FitPlan, halves: bool = False, progress: Progress = SILENT) -> Fit:
    """Fit a chained lens, after checking its arithmetic against autograd on this model.

    With `halves`, a lens is also fitted on each half of the prompts, from the same passes.
    """
    began, blocks, prompts = time.monotonic(), blocks_up_to(lm, plan.target_layer), plan.prompts
    middle = len(prompts) // 2
    groups = [prompts[:middle], prompts[middle:]] if halves and middle else [prompts]
    progress.start("Fitting the chained lens", len(prompts) + len(blocks))
    error = check(lm, blocks, max(prompts, key=len), plan.skip_first)
    sums = [
        retry_halving(partial(_sums, lm, blocks, group, plan.skip_first, progress), lm.pass_tokens())[0]
        for group in groups
    ]
    whole, *of_halves = _products(lm, blocks, sums, progress)
    if not all(matrix.isfinite().all() for matrix in whole.values()):
        raise TwinLensError(
            f"The chained lens is not finite in {plan.dtype}. Check the model's weights, and fit in float32."
        )
    record = plan.provenance() | dequantising(plan.source) | {"fit_methods": [CHAINED]}
    lenses = [
        Lens(matrices, len(group), record | {"input_ids": list(map(list, group))})
        for matrices, group in zip(of_halves, groups, strict=False)
    ]
    seconds = time.monotonic() - began
    lens = Lens(whole, len(prompts), record | {"fit_seconds": seconds})
    return Fit(lens, (lenses[0], lenses[1]) if lenses else None, Method(CHAINED, error), seconds)


def _sums(
    lm: LanguageModel,
    blocks: Sequence[Block],
    prompts: Sequence[Ids],
    skip: int,
    progress: Progress,
    most_tokens: int,
) -> SumsOfPrompts:
    sums: dict[Sublayer, Sums] = defaultdict(Sums)
    for batch in batches(prompts, most_tokens):
        with quick_linears(lm):
            add_batch(lm, blocks, batch, skip, lambda sublayer, *terms: sums[sublayer].add(*terms))
        progress.advance(len(batch))
    return len(prompts), sums


def _products(
    lm: LanguageModel, blocks: Sequence[Block], groups: Sequence[SumsOfPrompts], progress: Progress
) -> list[dict[int, Tensor]]:
    """Multiply the blocks' mean Jacobians from the target down, and return the matrices of all prompts' lens by layer.

    If there are several groups of prompts, the matrices of each group's own lens follow.
    """
    total = sum(count for count, _ in groups)
    identity = torch.eye(lm.d_model, device=lm.device)
    products = [identity] * (1 if len(groups) == 1 else 1 + len(groups))
    lenses: list[dict[int, Tensor]] = [{} for _ in products]

    def means_of(sublayer: Sublayer) -> list[Tensor]:
        own = [mean_jacobian(sublayer, sums.pop(sublayer), count).to(lm.device) for count, sums in groups]
        weighted = [mean * (count / total) for mean, (count, _) in zip(own, groups, strict=True)]
        return own if len(own) == 1 else [torch.stack(weighted).sum(0), *own]

    for block in reversed(blocks):
        stop_if_asked()
        with lm.holding(block.mlp.layer):
            means = zip(means_of(block.mixer), means_of(block.mlp), strict=True)
        for n, (mixer, mlp) in enumerate(means):
            for mean in [mlp + mixer] if block.side_by_side else [mlp, mixer]:
                products[n] = products[n] + linear(products[n], mean.T)
            lenses[n][block.mlp.layer - 1] = products[n].cpu()
        progress.advance()
    return lenses
