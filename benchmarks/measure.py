"""Timing ours and a baseline in turns, and reporting it the same way everywhere."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import torch

from compute.lens.cost import flops_per_second
from compute.model.language_model import LanguageModel

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """All work returns its result on the CPU, so a GPU has finished when it does."""
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def peak_gigabytes(device: torch.device | None = None) -> float:
    if device is not None and device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def machine(lm: LanguageModel) -> str:
    where = (
        torch.cuda.get_device_name(lm.device)
        if lm.device.type == "cuda"
        else f"{torch.get_num_threads()} CPU threads"
    )
    return f"{lm.source.name}, {str(lm.dtype).removeprefix('torch.')}, {where}"


def report(lm: LanguageModel, ours: list[float], theirs: list[float], error: float, flops: float) -> None:
    ratios = [slow / fast for fast, slow in zip(ours, theirs, strict=True)]
    rate = max(flops_per_second(lm.device, lm.dtype) for _ in range(10))
    print(f"ours {statistics.median(ours):.2f} s, baseline {statistics.median(theirs):.2f} s")
    print(
        f"ratio {statistics.median(ratios):.2f}x, from {min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} turns"
    )
    print(f"largest error {error:.1e}; peak memory {peak_gigabytes(lm.device):.2f} GB")
    print(
        f"ours runs at {flops / statistics.median(ours) / rate:.0%} of the measured {rate / 1e9:.0f} GFLOP/s\n"
    )
