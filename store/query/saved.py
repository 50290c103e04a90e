"""Where the rows of a large run's `@kept` views are saved, so that no page has to compute them from the raw rows."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from store.disk.runs import Run, StoredFile, files_of
from store.hashing import stable_hash
from store.query.catalog import live_views, with_sources
from store.tables.schema import tables
from store.views.view import all_views, find_view

FEWEST_ROWS = 500_000
"""A view over fewer raw rows than this is quick to compute, and is not saved."""


def folder(run: Run) -> Path:
    return run.cache / "views"


@cache
def kept_views() -> frozenset[str]:
    return frozenset(name for name, view in all_views().items() if view.kept)


def saved_files(run: Run) -> dict[str, Path]:
    """The file for each view of the run that is worth saving, after those of the views that it reads.

    The files need not exist yet.
    """
    files = files_of(run.units())
    if sum(file.rows for file in files) < FEWEST_ROWS:
        return {}
    names = (name for name in with_sources(sorted(kept_views()), private=True) if name in kept_views())
    return {name: file for name in names if (file := _saved_file(run, name, files))}


def _saved_file(run: Run, name: str, files: Sequence[StoredFile]) -> Path | None:
    """The file for a view's rows, or None if the view is quick to compute or reads labels or live jobs' rows.

    The file's name hashes the view's SQL and every file that it reads, so an outdated one is never read.
    """
    sources = with_sources([name])
    source_files = [file for file in files if file.table in sources]
    reads_users_rows = any(tables()[source].by_users for source in sources if source in tables())
    is_quick = sum(file.rows for file in source_files) < FEWEST_ROWS
    if is_quick or reads_users_rows or live_views().keys() & sources:
        return None
    sql = [view.sql for view in map(find_view, sources) if view]
    key = stable_hash(run.name, sql, sorted((file.path, file.sha256) for file in source_files))
    return folder(run) / f"{name}-{key[:24]}.parquet"
