"""A fit that reads one block at a time against one that holds the model, each in a process of its own.

python -m benchmarks.streamed_fit [--model M] [--tokens N]
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks.lens_fit import SKIP, TEXT
from benchmarks.measure import peak_gigabytes, timed
from compute.lens.fitting.jacobian import choose_method, prompt_jacobian, relative_error
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource
from compute.model.streamed import StreamedModel


def fit(model: str, tokens: int, streamed: bool) -> object:
    lm = (StreamedModel if streamed else LanguageModel.load)(ModelSource(model))
    site = (lm.source.encode(TEXT * tokens, False)[:tokens], lm.n_layers - 1, SKIP)
    method = choose_method(lm, *site)
    jacobian, seconds = timed(lambda: prompt_jacobian(lm, *site, method))
    print(
        f"{'streamed' if streamed else 'in memory'}: {seconds:.0f} s, peak memory {peak_gigabytes(lm.device):.2f} GB"
    )
    return jacobian.numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--tokens", type=int, default=32)
    args = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        fits = [pool.submit(fit, args.model, args.tokens, streamed).result() for streamed in (True, False)]
    print(f"largest relative difference of a block {relative_error(*map(torch.from_numpy, fits)):.1e}")


if __name__ == "__main__":
    main()
