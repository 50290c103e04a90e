"""Saying which extra to install when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from store.errors import TwinLensError

_EXTRA_OF = {
    "torch": "compute",
    "transformers": "compute",
    "safetensors": "compute",
    "huggingface_hub": "compute",
    "psutil": "compute",
    "ray": "ray",
}


def missing_extra(module: str) -> TwinLensError:
    extra = _EXTRA_OF[module]
    return TwinLensError(
        f"This needs {module}, which is not installed. It comes with the {extra!r} extra: "
        f'run pip install ".[{extra}]" in the TwinLens checkout.'
    )


@contextmanager
def naming_missing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_OF:
            raise
        raise missing_extra(error.name) from error
