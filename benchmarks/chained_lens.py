"""The chained lens's time and memory, beside the exact fit and plain forward passes.

python -m benchmarks.chained_lens [--keep FOLDER] [--large]

With --keep, the exact lens is saved where `benchmarks.lens_sets` looks for it. --large measures SmolLM2-1.7B.
"""

import argparse
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.measure import machine, peak_gigabytes, timed
from compute.builtin import DATA
from compute.chunks import chunks
from compute.lens.files import save_lens
from compute.lens.fitting.cost import estimate
from compute.lens.fitting.fit import fit
from compute.lens.fitting.jacobian import Jacobians
from compute.lens.fitting.plan import SHIPPED_TEXT, FitPlan, plan_fit, read_calibration
from compute.lens.lens import Lens
from compute.model.language_model import LanguageModel
from compute.model.products import quick_linears
from compute.model.source import ModelSource
from store.lens_methods import CHAINED, JACOBIAN, FitMethod

TOKENS = 64
SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-1.7B"


def planned(source: ModelSource, n_prompts: int, method: FitMethod) -> FitPlan:
    """Plan a fit on the first prompts that fill `TOKENS` tokens: of the shipped text, then of the example's corpus."""
    texts = [*read_calibration(SHIPPED_TEXT), *read_calibration(DATA / "example" / "corpus.jsonl")]
    full = [text for text in texts if len(source.encode(str(text), False)) >= TOKENS]
    return plan_fit(source, full[:n_prompts], max_tokens=TOKENS, method=method)


def fitted(lm: LanguageModel, plan: FitPlan) -> Lens:
    with TemporaryDirectory() as folder:
        return fit(Jacobians(lm), plan, Path(folder, "checkpoint")).lens


def exact_lens_file(folder: Path, model: str) -> Path:
    return folder / f"{model.rpartition('/')[2]}.pt"


@torch.no_grad()
def forward(lm: LanguageModel, plan: FitPlan) -> None:
    """Run the prompts through the blocks, with the fit's own batches and matrix products, and no unembedding."""
    with quick_linears(lm):
        for batch in chunks(plan.prompts, lm.pass_tokens() // TOKENS):
            lm.backbone(input_ids=lm.send(torch.tensor(batch)), use_cache=False).last_hidden_state.cpu()


def small(keep: Path | None) -> None:
    lm = LanguageModel.load(source := ModelSource(SMALL))
    print(machine(lm))
    few, many = planned(source, 8, CHAINED), planned(source, 64, CHAINED)
    quick = [timed(lambda: fitted(lm, few))[1] for _ in range(3)]
    exact, slow = timed(lambda: fitted(lm, planned(source, 8, JACOBIAN)))
    if keep:
        save_lens(exact, exact_lens_file(keep, SMALL))
    print(
        f"8 prompts: chained {statistics.median(quick):.1f} s ({min(quick):.1f} to {max(quick):.1f}), "
        f"exact {slow:.0f} s: {slow / statistics.median(quick):.0f} times as fast"
    )
    for _ in range(2):
        ours, passes = timed(lambda: fitted(lm, many))[1], timed(lambda: forward(lm, many))[1]
        print(f"64 prompts: chained {ours:.1f} s, a forward pass {passes:.1f} s: {ours / passes:.2f} passes")


def large() -> None:
    source = ModelSource(LARGE)
    exact = estimate(planned(source, 16, JACOBIAN)).seconds
    lm, loading = timed(lambda: LanguageModel.load(source))
    ours = timed(lambda: fitted(lm, planned(source, 16, CHAINED)))[1]
    print(machine(lm))
    print(
        f"16 prompts: chained {ours:.0f} s after {loading:.0f} s of loading, exact an estimated {exact:,.0f} s: "
        f"1/{exact / ours:.0f}; peak memory {peak_gigabytes(lm.device):.1f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--large", action="store_true")
    args = parser.parse_args()
    if args.large:
        large()
    else:
        small(args.keep)


if __name__ == "__main__":
    main()
