"""Reading arithmetic items through a lens and the logit lens, against plain passes that unembed every cell.

python -m benchmarks.lens_reads [--items N]

Our time includes building the rows. The lens is random, since the time does not depend on its values.
"""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from benchmarks.measure import machine, print_profile, timed
from compute.experiments.lens.reading import SpellingsByItem, read_variants, sought_spellings
from compute.experiments.lens.rows import item_rows
from compute.lens.items.arithmetic import generate_items
from compute.lens.items.variants import Variant, variants
from compute.lens.items.vocabulary import spelling_ids
from compute.lens.lens import Lens
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource

MODEL = "HuggingFaceTB/SmolLM2-135M"


@torch.no_grad()
def plain_reads(
    lm: LanguageModel, matrices: Mapping[int, Tensor], prompts: Sequence[Variant], sought: SpellingsByItem
) -> dict[tuple[str, str, str], tuple[Tensor, Tensor]]:
    """Return the top probabilities [layers, tokens, 8] and the ranks, by lens, item and variant."""
    results = {}
    for v in prompts:
        outputs: list[Tensor] = []
        with lm.tap(lm.n_layers - 1, outputs.append):
            ids = torch.tensor([v.ids], device=lm.device)
            states = torch.cat([*lm.backbone(ids, output_hidden_states=True).hidden_states[1:-1], *outputs])
        carried = torch.stack([h @ matrices[n].T if n in matrices else h for n, h in enumerate(states)])
        tokens = [i for text in sought[v.item.item_set, v.item.name] for i in spelling_ids(lm.source, text)]
        for name, residuals in (("random", carried), ("logit", states)):
            logits = lm.head(lm.final_norm(residuals))
            scored = logits[:, v.position]
            ranks = torch.stack([1 + (scored > scored[:, [token]]).sum(-1) for token in tokens])
            results[name, v.item.name, v.name] = logits.softmax(-1).topk(8).values.cpu(), ranks.cpu()
    return results


def main(n_items: int) -> None:
    lm = LanguageModel.load(ModelSource(MODEL))
    items = generate_items(lambda _: True, 0, "arithmetic", []).items[:n_items]
    prompts = [
        v for item in items for v in variants(item, partial(lm.source.encode, bos=False), lm.source.decode)
    ]
    sought = sought_spellings(item_rows(items)["lens_concepts"])
    noise = torch.randn(lm.n_layers - 1, lm.d_model, lm.d_model, generator=torch.Generator().manual_seed(0))
    lens = Lens(dict(enumerate((torch.eye(lm.d_model) + noise / lm.d_model**0.5).half())), 1)
    read = partial(read_variants, lm, {"random": lens})
    read(prompts[:1], sought, without_grid=items)  # the first read checks the model and lists its tokens
    matrices = {layer: lens.matrix(layer, lm.device) for layer in lens.source_layers}

    expected, plain = timed(lambda: plain_reads(lm, matrices, prompts, sought))
    rows, ours = timed(lambda: read(prompts, sought))
    _, scored_only = timed(lambda: read(prompts, sought, without_grid=items))
    error = max(
        (
            expected[r["lens"], r["item"], r["variant"]][0][r["layer"], r["position"]]
            - torch.tensor(r["top_probs"])
        )
        .abs()
        .max()
        for r in rows["lens_grid"]
    )
    print(f"{machine(lm)}: {len(prompts)} prompts, {sum(len(v.ids) for v in prompts)} tokens, two lenses")
    print(f"plain {plain:.2f} s; ours {ours:.2f} s ({plain / ours:.1f}x), largest error {error:.1e}")
    print(f"without grids {scored_only:.2f} s ({plain / scored_only:.1f}x)")
    print_profile(lm, lambda: read(prompts, sought))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=6)
    main(parser.parse_args().items)
