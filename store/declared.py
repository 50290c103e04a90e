"""Finding what a package's modules declare, so that adding a file is all it takes to add a table or stage."""

import importlib
import pkgutil
from typing import TypeVar

T = TypeVar("T")


def declared_in(package: str, kind: type[T]) -> list[T]:
    """The module-level instances of `kind` in a package's modules and folders, each once, by module name."""
    found: dict[int, T] = {}
    for info in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        module = importlib.import_module(info.name)
        found |= {id(value): value for value in vars(module).values() if isinstance(value, kind)}
    return list(found.values())
