"""The SQL views of `store/views`, and the description of every column that a query can see.

A view's file begins with comments: what a row is, then a line `name: description` for each column that it
adds or whose meaning it changes. Any other column keeps the description that it has where it came from.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from store.schema import tables


@dataclass(frozen=True)
class View:
    name: str
    description: str
    notes: dict[str, str]
    sql: str

    @property
    def sources(self) -> list[str]:
        return [name for name in names_in(self.sql) if name != self.name]


@cache
def views() -> dict[str, View]:
    return {file.stem: _read_view(file) for file in sorted((Path(__file__).parent / "views").glob("*.sql"))}


def _read_view(file: Path) -> View:
    lines = file.read_text(encoding="utf-8").splitlines()
    header = [line.removeprefix("-- ") for line in takewhile(lambda line: line.startswith("--"), lines)]
    description, *notes = (" ".join(part.split()) for part in re.split(r"\n(?=\w+: )", "\n".join(header)))
    body = re.sub(r"(?m)^\s*--.*\n", "", "\n".join(lines))
    return View(file.stem, description, dict(note.split(": ", 1) for note in notes), body)


def names_in(sql: str) -> list[str]:
    """The tables and views that some SQL may read, in order of mention. It errs on the side of too many."""
    words = dict.fromkeys(re.findall(r"\w+", sql.lower()))
    return [word for word in words if word in tables() or word in views()]


def with_sources(names: Iterable[str]) -> list[str]:
    """These tables and views and all that they read, each after its sources."""
    ordered: dict[str, None] = {}
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for source in views()[name].sources if name in views() else ():
                visit(source)
            ordered[name] = None

    for name in names:
        visit(name)
    return list(ordered)


def describe(relation: str, column: str) -> str | None:
    """A column's description, from the view itself or else from the nearest source that has it."""
    queue = [relation]
    for name in queue:
        if name in tables():
            found = {c.name: c.description for c in tables()[name].columns}.get(column)
        else:
            found = views()[name].notes.get(column)
            queue += [source for source in views()[name].sources if source not in queue]
        if found:
            return found
    return None
