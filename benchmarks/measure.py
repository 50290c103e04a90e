"""Timing ours and a baseline in turns, and reporting it the same way everywhere."""

import resource
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import torch
from torch.profiler import profile

from compute.lens.fitting.cost import flops_per_second
from compute.model.language_model import LanguageModel

_PRODUCTS = ("_linear_pointwise", "mm", "bmm", "addmm", "addmm_", "baddbmm_")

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


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{torch.get_num_threads()} CPU threads"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def machine(lm: LanguageModel) -> str:
    return f"{lm.source.name}, {str(lm.dtype).removeprefix('torch.')}, {device_name(lm.device)}"


def report(lm: LanguageModel, ours: list[float], theirs: list[float], error: float, flops: float) -> None:
    ratios = [slow / fast for fast, slow in zip(ours, theirs, strict=True)]
    rate = max(flops_per_second(lm.device, lm.dtype) for _ in range(30))
    print(f"ours {statistics.median(ours):.2f} s, baseline {statistics.median(theirs):.2f} s")
    print(
        f"ratio {statistics.median(ratios):.2f}x, from {min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} turns"
    )
    print(f"largest error {error:.1e}; peak memory {peak_gigabytes(lm.device):.2f} GB")
    print(
        f"ours runs at {flops / statistics.median(ours) / rate:.0%} of the measured {rate / 1e9:.0f} GFLOP/s"
    )


def print_profile(lm: LanguageModel, work: Callable[[], object]) -> None:
    """Where a CPU's time goes in one more turn of ours. A GPU's work is not the host's to count."""
    if lm.device.type == "cpu":
        with profile() as profiler:
            work()
        seconds = Counter[str]()
        for event in profiler.key_averages():
            name = event.key.rpartition("::")[2]
            seconds["matrix products" if name in _PRODUCTS else name] += event.self_cpu_time_total / 1e6
        shares = (f"{name} {own / seconds.total():.0%}" for name, own in seconds.most_common(6))
        print(f"profile of ours, {seconds.total():.1f} s: {', '.join(shares)}")
    print()
