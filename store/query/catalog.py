"""The names of all tables, views and `live_*` views, what each of them reads, and the description of each column."""

from collections.abc import Iterable
from functools import cache

from store.tables.schema import tables
from store.views.parsing import read_by
from store.views.view import find_view, views

LIVE_PREFIX = "live_"
_LIVE_NOTES = {
    "job": "The live job that wrote the row.",
    "stale": "Whether the run's weights, or the method or labelled prompts that the job used, have changed since.",
}


@cache
def live_views() -> dict[str, str]:
    """The name of each `live_*` view, with that of the table or view whose columns it has for live jobs' rows."""
    return {
        LIVE_PREFIX + name: name
        for name, declared in sorted((tables() | views()).items())
        if declared.live_twin
    }


def relations() -> list[str]:
    """The names of all tables and views that a user can query."""
    return sorted([*tables(), *views(), *live_views()])


def summary(relation: str) -> str:
    """The description of a table or view, which says what one of its rows is."""
    if relation in live_views():
        return f"As `{live_views()[relation]}`, for live jobs. These rows never enter a run's own tables."
    return (tables()[relation] if relation in tables() else views()[relation]).description


def names_in(sql: str) -> list[str]:
    """The tables and public views that some SQL reads, in order of mention. If that cannot be told, all of them."""
    names, all_names = read_by(sql), relations()
    return all_names if names is None else [name for name in names if name in all_names]


def with_sources(names: Iterable[str], private: bool = False) -> list[str]:
    """These tables and views and all that they read, ordered so that each comes after those that it reads.

    The private views that they read are listed only with `private`.
    """
    ordered: dict[str, None] = {}
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            if view := find_view(name):
                for source in view.named_sources if private else view.sources:
                    visit(source)
            ordered[name] = None

    for name in names:
        visit(name)
    return list(ordered)


def describe(relation: str, column: str) -> str | None:
    """A column's description, from the view itself or else from the nearest source that has it."""
    if relation in live_views():
        return _LIVE_NOTES.get(column) or describe(live_views()[relation], column)
    queue = [relation]
    for name in queue:
        if name in live_views():
            description = describe(name, column)
        elif name in tables():
            description = {c.name: c.description for c in tables()[name].columns}.get(column)
        else:
            description = views()[name].notes.get(column)
            queue += [source for source in views()[name].sources if source not in queue]
        if description:
            return description
    return None
