"""Reading the views from their `.sql` files.

A file begins with comments: what a row is, then a line `name: description` for each column that the view adds or whose
meaning it changes. Any other column keeps the description that it has where it came from. The comments `-- @kept` and
`-- @live_twin` set the fields of `View` that have those names.

A view need not know the experiments that have rows for it. Each puts a query in `views/rows_for/<view>.sql` in its own
folder. The view's file has the line `-- @rows_from_experiments` where each of these is added by `UNION ALL BY NAME`.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path

from store.hashing import stable_hash
from store.views.parsing import read_by

_STORE = Path(__file__).parents[1]
_KEPT, _LIVE_TWIN, _ROWS_FROM_EXPERIMENTS = "-- @kept", "-- @live_twin", "-- @rows_from_experiments"


@dataclass(frozen=True)
class View:
    """A SQL view, as its file declares it."""

    name: str
    description: str
    notes: dict[str, str]
    """The description of each column that the view adds, or whose meaning it changes."""
    source_sql: str
    """The SQL in the view's file, with the experiments' queries added and without comments."""
    kept: bool
    """Whether a reader of one run computes the view's rows once and keeps them. That suits a view that many queries
    read, with about one row for each feature or edit: they would spend longer planning it than running it. One that
    reads live jobs' rows is kept until the next job ends."""
    live_twin: bool
    """Whether the view `live_<name>` exists, which runs the same SQL on the rows of each live job."""

    @cached_property
    def sql(self) -> str:
        """The SQL that defines the view in a database, with that of each private view that it reads written in."""
        return without_private_views(self.source_sql)

    @property
    def sources(self) -> tuple[str, ...]:
        """The tables and public views that this view reads, itself or through a private view."""
        return read_by(self.sql) or ()

    @property
    def named_sources(self) -> tuple[str, ...]:
        """The tables and views, private ones too, that the SQL in the view's file names."""
        return read_by(self.source_sql) or ()

    @cached_property
    def digest(self) -> str:
        """A hash of the view's SQL and of that of every view that it reads. Comments and indentation do not count."""
        lines = [line.strip() for line in self.sql.splitlines() if line.strip()]
        return stable_hash(lines, [views()[name].digest for name in self.sources if name in views()])[:16]


@cache
def views() -> dict[str, View]:
    """The public views, which users can query, by name."""
    return _read_all("views")


@cache
def private_views() -> dict[str, View]:
    """The views that only our own code can query, by name."""
    return _read_all("views/private")


@cache
def all_views() -> dict[str, View]:
    return private_views() | views()


def find_view(name: str) -> View | None:
    return all_views().get(name)


def require_declared(sql: str, declared: Collection[str]) -> None:
    """Raise if the SQL of a unit or a job reads a view that is not among those that it has declared.

    Only declared views are hashed into its name, so its rows would outlive a change to any other.
    """
    names = read_by(sql)
    for name in views() if names is None else names:
        if find_view(name) and name not in declared:
            raise ValueError(f"this step reads the view {name}: add it to the step's `reads`")


def private_views_in(sql: str) -> list[View]:
    return [private_views()[name] for name in read_by(sql) or () if name in private_views()]


def without_private_views(sql: str) -> str:
    """The same query, with a WITH clause that defines each private view that it names.

    So a private view never has to exist in a database that a user can query.
    """
    if not (to_define := private_views_in(sql)):
        return sql
    definitions = ", ".join(f"{view.name} AS (\n{view.sql}\n)" for view in to_define)
    return f"WITH {definitions}\nFROM (\n{sql.strip()}\n)"


def _read_all(folder: str) -> dict[str, View]:
    """The views in this folder of the store's package, and in the same folder of each experiment."""
    files = [*_STORE.glob(f"{folder}/*.sql"), *_STORE.glob(f"experiments/*/{folder}/*.sql")]
    return {file.stem: _read(file) for file in sorted(files, key=lambda file: file.stem)}


def _read(file: Path) -> View:
    lines = file.read_text(encoding="utf-8").splitlines()
    comments = takewhile(lambda line: line.startswith("--"), lines)
    header = "\n".join(line.removeprefix("-- ") for line in comments if line not in (_KEPT, _LIVE_TWIN))
    description, *notes = (" ".join(part.split()) for part in re.split(r"\n(?=\w+: )", header))
    sql = "\n".join(
        _rows_from_experiments(file.stem) if line.strip() == _ROWS_FROM_EXPERIMENTS else line
        for line in lines
    )
    return View(
        name=file.stem,
        description=description,
        notes=dict(note.split(": ", 1) for note in notes),
        source_sql=re.sub(r"(?m)^\s*--.*\n", "", sql),
        kept=_KEPT in lines,
        live_twin=_LIVE_TWIN in lines,
    )


def _rows_from_experiments(view: str) -> str:
    """The SQL that adds every experiment's rows to a view. It is empty if none has any."""
    files = sorted(_STORE.glob(f"experiments/*/views/rows_for/{view}.sql"))
    return "\n".join(f"UNION ALL BY NAME (\n{file.read_text(encoding='utf-8').strip()}\n)" for file in files)
