"""Versions of the code and SQL that make rows, so that rows from before a change are recomputed."""

from collections.abc import Iterable

from pydantic import BaseModel

from store.views.view import find_view

ENGINE_VERSION = 1
"""The version of the code that runs the model for every experiment: loading, capture, scoring and generation.

Raise it when any number that this code gives changes. Each stage that uses the model is then recomputed, and each live
answer becomes stale.
"""

CLAIM_VERSION = 2
"""The version of the way in which claims are measured. Every stage and request that lists claims takes it as its own
version, so raising it recomputes them all. One whose own method changes adds to it."""
LENS_FIT_VERSION = 1
"""The version of the methods that fit a lens, and of the text that ships for that. It is in a fitted lens's file name,
so raising it refits every lens. A request that can make a lens on first use adds it to its own version.
"""


class Method(BaseModel, frozen=True):
    """The versions of the code and views that made a stage's or a live job's rows."""

    version: int
    """The version of the experiment's own code."""
    engine: int | None
    """The `ENGINE_VERSION`, or None for work that does not run the model."""
    views: dict[str, str]
    """The hash of the SQL of each view that the work reads, by the view's name."""

    @classmethod
    def now(cls, version: int, reads: Iterable[str], uses_model: bool) -> "Method":
        """The method of work that would be done now, by code of this version that reads these views."""
        return cls(version=version, engine=ENGINE_VERSION if uses_model else None, views=digests(reads))

    @property
    def redefined_views(self) -> list[str]:
        """The names of the views that the work read, and whose SQL has changed since."""
        now = digests(self.views)
        return [name for name, digest in self.views.items() if now.get(name) != digest]


def digests(names: Iterable[str]) -> dict[str, str]:
    """The hash of the SQL of each of these views, by name. A name that is no view is left out."""
    return {name: view.digest for name in sorted(names) if (view := find_view(name))}
