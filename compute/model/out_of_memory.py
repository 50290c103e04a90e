"""Telling that memory ran out. It needs no torch, so that a worker can ask before it has loaded a model."""

_WORDS = ("out of memory", "can't allocate memory", "defaultcpuallocator", "bad_alloc", "status_alloc_failed")
"""The CPU's allocator, C++ and CUDA's libraries have no error class of their own."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(words in str(error).lower() for words in _WORDS)
