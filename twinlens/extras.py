"""Saying which extra to install when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from store.errors import TwinLensError

_EXTRA_OF = {
    "torch": "compute",
    "transformers": "compute",
    "safetensors": "compute",
    "huggingface_hub": "compute",
}


@contextmanager
def naming_missing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (extra := _EXTRA_OF.get(error.name or "")) is None:
            raise
        raise TwinLensError(
            f"This needs {error.name}, which is not installed. It comes with the {extra!r} extra: "
            f'run pip install ".[{extra}]" in the TwinLens checkout.'
        ) from error
