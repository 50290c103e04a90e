"""Measuring free memory, reusing buffers and results within it, and retrying in smaller pieces when it runs out."""

import logging
import math
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from compute.model.out_of_memory import is_out_of_memory
from store.errors import TwinLensError

log = logging.getLogger(__name__)

_CGROUP = Path("/sys/fs/cgroup")
_MOST_KEPT = 2**28
"""Between units of work, a `TensorCache` holds at most this many bytes of tensors, however much memory is free."""

GRAPH_WIDTHS = 32
"""For autograd, a transformer block keeps about this many vectors of size d_model for each token."""

T = TypeVar("T")


def free_bytes(device: torch.device) -> int:
    """Return how many bytes this process could still allocate on a device, within any container's memory limit."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        unused = torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()
        allowed = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return min(allowed, psutil.virtual_memory().available + unused)  # the CPU has the same memory
    free = psutil.virtual_memory().available
    # A container sees the host's memory, and is killed at its own limit.
    if (file := _CGROUP / "memory.max").exists() and (limit := file.read_text().strip()) != "max":
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int(limit) - int(used["anon"]))
    return free


def sent(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Copy a tensor or an array to a device, without waiting for the work that is queued there."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and tensor.is_cpu:  # a copy from ordinary memory may wait after all
        tensor = tensor.contiguous().pin_memory()
    # A copy to the host must be waited for. So must one to Apple's GPU, which could else read memory that is freed.
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for the next forward pass, instead of mapping it afresh page by page.

    glibc keeps up to twice the largest block under 32 MiB that has ever been freed. So this allocates and frees one
    such block, without ever touching its pages.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


class Scratch:
    """A pool of named buffers for large temporary tensors.

    Reusing them avoids page faults, which are costly on a CPU.
    """

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def take(self, name: str, like: Tensor, *shape: int) -> Tensor:
        """Return an uninitialised tensor of this shape on the device of `like`.

        It shares memory with the last of its name.
        """
        buffer, size = self._buffers.get(name), math.prod(shape)
        if buffer is None or buffer.device != like.device or len(buffer) < size:
            buffer = self._buffers[name] = like.new_empty(size)
        return buffer[:size].view(shape)


class TensorCache(Generic[T]):
    """A least-recently-used cache around the function `make`, limited by the size of the tensors in its results.

    `tensors` lists the tensors of one result. Together they may take a small share of the free memory. A `roomy`
    cache may take a quarter of it, until `shrink` is called.
    """

    def __init__(
        self, make: Callable[..., T], tensors: Callable[[T], Iterable[Tensor]], roomy: bool = False
    ) -> None:
        self._make, self._tensors, self._roomy = make, tensors, roomy
        self._results: dict[tuple[Hashable, ...], tuple[T, int]] = {}
        self._free_bytes = 0

    def __call__(self, *key: Hashable) -> T:
        if key in self._results:
            self._results[key] = self._results.pop(key)
            return self._results[key][0]
        tensors = list(self._tensors(result := self._make(*key)))
        if not self._free_bytes and tensors:
            self._free_bytes = free_bytes(tensors[0].device)
        self._results[key] = result, sum(tensor.nbytes for tensor in tensors)
        self.shrink(self._free_bytes // 4 if self._roomy else None)
        return result

    def shrink(self, most_bytes: int | None = None) -> None:
        """Drop the oldest results, but never the newest, until they take so many bytes: by default, a small share."""
        most_bytes = most_bytes or min(_MOST_KEPT, self._free_bytes // 32)
        total = sum(size for _, size in self._results.values())
        while total > most_bytes and len(self._results) > 1:
            total -= self._results.pop(next(iter(self._results)))[1]

    def clear(self) -> None:
        self._results.clear()


def weight_bytes(module: nn.Module) -> int:
    return sum(parameter.numel() * parameter.element_size() for parameter in module.parameters())


def retry_halving(work: Callable[[int], T], size: int) -> tuple[T, int]:
    """Call `work(size)`, halving the size each time that memory runs out.

    Return the result and the size that worked.
    """
    while True:
        try:
            return work(size), size
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        if size <= 1:
            raise TwinLensError(
                "Memory ran out even on the smallest piece of the work. Free some, shorten the prompts or use "
                "the dtype bfloat16, and run the same command again."
            )
        size //= 2
        log.warning("Memory ran out, so the work goes on in pieces of half the size.")
