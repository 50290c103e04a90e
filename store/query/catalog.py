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

from store.tables.schema import tables

LIVE_PREFIX = "live_"
_WITH_LIVE_TWIN = ("activations", "edit_stats", "effects", "lens_ranks")
_LIVE_NOTES = {
    "job": "The live job that wrote the row.",
    "stale": "Whether the run's model, dictionaries or lenses have changed since the job ran.",
}

KEPT_VIEWS = frozenset(
    {
        "causal_comparisons",
        "causal_robustness",
        "causal_summary",
        "concept_association",
        "concordance",
        "confirmations",
        "controlled_screen",
        "corpus_rates",
        "cross_target_effects",
        "detection_baselines",
        "edit_stats",
        "feature_catalog",
        "feature_hints",
        "feature_list",
        "firing_features",
        "lens_gate",
        "rank_correlations",
        "selected_features",
        "signed_summary",
        "task_effects",
        "verdict_tests",
        "verdicts",
    }
)
"""Views whose rows a reader of one run works out once and holds. Each has about a row for a feature or an edit, and
is read by many queries, which would spend longer planning it than running it."""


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
    return {
        file.stem: _read_view(file) for file in sorted((Path(__file__).parents[1] / "views").glob("*.sql"))
    }


@cache
def live_views() -> dict[str, str]:
    """Each view over live jobs' rows, with the batch view whose columns it has."""
    return {LIVE_PREFIX + name: name for name in _WITH_LIVE_TWIN if name in tables() or name in views()}


def relations() -> list[str]:
    """The name of everything that a query can read."""
    return sorted([*tables(), *views(), *live_views()])


def summary(relation: str) -> str:
    """What one row of a table or view is."""
    if relation in live_views():
        return f"As `{live_views()[relation]}`, for live jobs. These rows never enter a run's own tables."
    return (tables()[relation] if relation in tables() else views()[relation]).description


def _read_view(file: Path) -> View:
    lines = file.read_text(encoding="utf-8").splitlines()
    header = [line.removeprefix("-- ") for line in takewhile(lambda line: line.startswith("--"), lines)]
    description, *notes = (" ".join(part.split()) for part in re.split(r"\n(?=\w+: )", "\n".join(header)))
    body = re.sub(r"(?m)^\s*--.*\n", "", "\n".join(lines))
    return View(file.stem, description, dict(note.split(": ", 1) for note in notes), body)


def names_in(sql: str) -> list[str]:
    """The tables and views that some SQL may read, in order of mention. It errs on the side of too many."""
    words = dict.fromkeys(re.findall(r"\w+", sql.lower()))
    return [word for word in words if word in tables() or word in views() or word in live_views()]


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
    if relation in live_views():
        return _LIVE_NOTES.get(column) or describe(live_views()[relation], column)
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
