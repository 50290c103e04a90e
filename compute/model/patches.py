"""Context managers that hook a torch module's input or output, or replace its forward function, for a while."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def replaced(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Make calls to a module run `forward` instead of its own forward function, during a `with` block."""
    previous = vars(module).get("forward")  # accelerate sets one on the instance
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        if previous is None:
            del vars(module)["forward"]
        else:
            vars(module)["forward"] = previous


@contextmanager
def attending_by(backbone: Any, name: str) -> Iterator[None]:
    """Make a model use the attention that is registered with transformers under this name, during a `with` block."""
    config = backbone.config
    previous, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = previous


Visit = Callable[[Tensor], Tensor | None]
"""This is a hook function. It is called with an activation, and returns either a replacement for it or None."""


def on_output(module: nn.Module, visit: Visit) -> AbstractContextManager[Any]:
    """Hook a module's output (the first, if it has several) during a `with` block. `visit` may return a replacement."""

    def after(_: nn.Module, __: Any, output: Any) -> Any:
        if not isinstance(output, tuple | list):
            return visit(output)
        new = visit(output[0])
        return None if new is None else (new, *output[1:])

    return module.register_forward_hook(after)


def on_input(module: nn.Module, visit: Visit) -> AbstractContextManager[Any]:
    """Hook a module's first argument during a `with` block. `visit` may return a replacement."""

    def before(_: nn.Module, args: tuple[Any, ...]) -> Any:
        new = visit(args[0])
        return None if new is None else (new, *args[1:])

    return module.register_forward_pre_hook(before)
