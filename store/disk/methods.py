"""How rows were made, apart from their inputs: the versions of the code, and the SQL of the views that it read."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from store.views.view import find_view

ENGINE_VERSION = 1
"""Of all that runs the model for every experiment: loading, capture, scoring and generation. Raise it when a number
of theirs changes. Each stage that uses the model is then recomputed, and each live answer is stale."""


class Method(BaseModel, frozen=True):
    version: int
    engine: int = 1
    views: dict[str, str] = {}
    """The digest of each view that is read."""

    @classmethod
    def now(cls, version: int, reads: Iterable[str], uses_model: bool) -> "Method":
        return cls(version=version, engine=ENGINE_VERSION if uses_model else 1, views=digests(reads))

    @property
    def revisions(self) -> dict[str, object]:
        """The engine and views, as far as they differ from format 1's. So what that stored keeps its name."""
        views = {name: digest for name, digest in self.views.items() if digest != _format_1_views().get(name)}
        return ({"engine": self.engine} if self.engine != 1 else {}) | ({"views": views} if views else {})

    @property
    def redefined_views(self) -> list[str]:
        """Those whose SQL is no longer what it was."""
        now = digests(self.views)
        return [name for name, digest in self.views.items() if now.get(name) != digest]


def digests(names: Iterable[str]) -> dict[str, str]:
    return {name: view.digest for name in sorted(names) if (view := find_view(name))}


@cache
def format_1_methods() -> dict[str, Method]:
    """Format 1 did not record its methods. These are those of each of its stages, and never change."""
    stages = json.loads(Path(__file__).with_name("format_1_methods.json").read_bytes())
    return {stage: Method(**method) for stage, method in stages.items()}


@cache
def _format_1_views() -> dict[str, str]:
    return {name: digest for method in format_1_methods().values() for name, digest in method.views.items()}
