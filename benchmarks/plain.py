"""The baselines that a careful user of transformers would write: batched passes with a hook, and `generate`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.source import Ids


@torch.no_grad()
def hooked_logits(lm: LanguageModel, ids: Tensor, layer: int, added: Tensor, n_scored: int = 1) -> Tensor:
    """Run ids [rows, tokens] with `added` [rows, tokens, d_model] at a layer's output, and unembed the last few."""

    def add(_: object, __: object, h: Tensor) -> Tensor:
        return (h + added.to(h.device)).to(h.dtype)

    with lm.blocks[layer].register_forward_hook(add):
        return lm.hf(input_ids=ids.to(lm.device), use_cache=False, logits_to_keep=n_scored).logits.float()


def logit_differences(
    lm: LanguageModel, ids: Tensor, layer: int, amounts: Tensor, vectors: Tensor, answers: tuple[int, int]
) -> Tensor:
    """Score rows that add `amounts` [rows, tokens] of `vectors` [rows, 1 or tokens, d_model], in full batches."""
    size = max(1, lm.pass_tokens() // ids.shape[1])
    parts = zip(*(each.to(lm.device).split(size) for each in (ids, amounts, vectors)), strict=True)
    logits = [
        hooked_logits(lm, some, layer, amount[..., None] * vector)[:, -1] for some, amount, vector in parts
    ]
    return torch.cat([each[:, answers[0]] - each[:, answers[1]] for each in logits]).cpu()


def steered(
    lm: LanguageModel,
    prompts: Sequence[Ids],
    layer: int,
    vector: Tensor,
    new_tokens: int,
    temperature: float = 0,
) -> list[Ids]:
    """Continue prompts of one length in one `generate` call, with a vector added at every token but the first."""
    vector, calls = vector.to(lm.device), []

    def add(_: object, __: object, h: Tensor) -> Tensor:
        first = 0 if calls else 1
        calls.append(first)
        h[:, first:] += vector
        return h

    ids = torch.tensor(prompts, device=lm.device)
    sampling = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {}
    with lm.blocks[layer].register_forward_hook(add):
        output = lm.hf.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=new_tokens, pad_token_id=0, **sampling
        )
    return [tuple(row) for row in output[:, ids.shape[1] :].tolist()]
