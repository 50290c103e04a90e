"""Changing or watching what a module computes, for a while."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def replaced(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Within this, calling the module calls `forward`."""
    own = vars(module).get("forward")  # accelerate sets one on the instance
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        if own is None:
            del vars(module)["forward"]
        else:
            vars(module)["forward"] = own


Visit = Callable[[Tensor], Tensor | None]
"""Is shown a tensor. What it returns replaces it."""


def on_output(module: nn.Module, visit: Visit) -> AbstractContextManager[Any]:
    """Within this, `visit` sees the module's output, or the first of several."""

    def after(_: nn.Module, __: Any, output: Any) -> Any:
        if not isinstance(output, tuple | list):
            return visit(output)
        new = visit(output[0])
        return None if new is None else (new, *output[1:])

    return module.register_forward_hook(after)


def on_input(module: nn.Module, visit: Visit) -> AbstractContextManager[Any]:
    """Within this, `visit` sees the module's first argument."""

    def before(_: nn.Module, args: tuple[Any, ...]) -> Any:
        new = visit(args[0])
        return None if new is None else (new, *args[1:])

    return module.register_forward_pre_hook(before)
