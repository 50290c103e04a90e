"""Querying a store with DuckDB. Only files that a ledger or a job's record lists are read, never half-written ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from store.disk.atomic import Stamp, replacing, stamps
from store.disk.integrity import damage
from store.disk.job_records import job_file, merged_file, records_version
from store.disk.labels import label_files
from store.disk.runs import Run, find_run, list_runs
from store.errors import TwinLensError
from store.query import saved
from store.query.catalog import describe, live_views, names_in, relations, with_sources
from store.query.snapshot import Snapshot, new_engine
from store.tables.labels import FEATURE_LABELS
from store.tables.schema import Column
from store.views.view import all_views, private_views_in, require_declared, without_private_views

Parameters = Sequence[Any] | Mapping[str, Any] | None

_ERRORS_IN_THE_SQL = (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException)
"""Errors that the query's text causes, and for which the store's files are never blamed."""
_ERRORS_IN_THE_INPUT = (duckdb.IOException, duckdb.InvalidInputException)
"""Errors that reach users' programs as a `TwinLensError`. All others keep DuckDB's own types."""


@dataclass(frozen=True)
class Reader:
    """Runs SQL on the tables and views of one run, or of all runs in a store. Threads can share it.

    With `job`, the same tables and views hold that live job's rows, and of the run's own only its labelled prompts.
    """

    root: Path
    run: str | None = None
    job: str | None = None
    beside: str | None = None
    """The name of a second run whose rows are read too, for a comparison."""
    only_views: tuple[str, ...] | None = field(default=None, compare=False)
    """If given, a query may read only these views. A unit of work is held to the views that its name hashes."""

    def runs(self) -> list[Run]:
        if self.run is None:
            # A run that could not be upgraded was reported when the store was opened.
            return [run for run in list_runs(self.root) if not run.is_in_older_format()]
        return [find_run(self.root, name) for name in (self.run, self.beside) if name]

    @property
    def scope(self) -> str:
        """A phrase that says whose rows the views hold, such as "the run example"."""
        if self.job:
            return f"the rows of the live job {self.job}"
        if self.run:
            return " and ".join(f"the run {name}" for name in (self.run, self.beside) if name)
        return "all runs"

    def version(self, sql: str = "") -> tuple[Stamp, ...]:
        """A key for caches, which changes whenever the result of this SQL may have.

        Live jobs and labels count only if the SQL reads them.
        """
        names = names_in(sql)
        version: list[Stamp] = []
        for run in self.runs():
            version += stamps([run.ledger_file, run.manifest_file, saved.folder(run)])
            if self.job:
                version += stamps([job_file(run, self.job), merged_file(run)])
            elif live_views().keys() & with_sources(names):
                version += records_version(run)
            if FEATURE_LABELS.name in names:
                version += stamps(label_files(run))
        return tuple(version)

    def snapshot(self) -> Snapshot:
        """A new database over the files that the reader's runs list now."""
        return Snapshot(self.runs(), self.job)

    def connect(self, names: Iterable[str] | None = None) -> duckdb.DuckDBPyConnection:
        """Open a new connection with these tables and views, by default all. The caller closes it."""
        return self.snapshot().connection(relations() if names is None else names)

    def query(self, sql: str, parameters: Parameters = None, shared: bool = True) -> pl.DataFrame:
        """Run SQL and return its rows. Values go in `parameters`, never in the text.

        Our own SQL is `shared`: it runs in a database that is reused, and may name private views. A user's SQL could
        change the views, so it gets a database of its own.
        """
        if self.only_views is not None:
            require_declared(sql, self.only_views)
        sql_to_run, names = sql, names_in(sql)
        if shared:
            names += [view.name for view in private_views_in(sql)]
            sql = without_private_views(sql)
        while True:
            version = self.version(sql)
            snapshot = _shared(self, version) if shared else self.snapshot()
            try:
                with snapshot.cursor(names) as connection:
                    return connection.sql(sql_to_run, params=parameters).pl()
            except duckdb.Error as error:
                if snapshot.has_lost_live_rows():
                    _shared.cache_clear()
                elif self.version(sql) == version:  # else a writer retired a unit meanwhile: read again
                    self._raise_if_damaged(error, sql)
                    if isinstance(error, _ERRORS_IN_THE_INPUT):
                        raise TwinLensError(f"The query failed: {error}") from error
                    raise

    def _raise_if_damaged(self, error: duckdb.Error, sql: str) -> None:
        """Blame a failed query on the store, if one of the files that it reads is not as it was written."""
        names = with_sources(live_views().get(name, name) for name in with_sources(names_in(sql)))
        if not isinstance(error, _ERRORS_IN_THE_SQL) and any(damage(run, names) for run in self.runs()):
            raise TwinLensError(
                f"A file of the store cannot be read ({error}). `twinlens verify` lists the damage, "
                "and running the study again mends it."
            ) from error

    def table(self, name: str, **among: Sequence[str]) -> pl.DataFrame:
        """A table's rows, without `run` and `unit`. A keyword keeps the rows whose column has one of its values."""
        conditions = [f'list_contains(?::VARCHAR[], "{column}")' for column in among] or ["true"]
        sql = f"SELECT * EXCLUDE (run, unit) FROM {name} WHERE {' AND '.join(conditions)}"
        return self.query(sql, [list(values) for values in among.values()])

    def records(self, sql: str, parameters: Parameters = None) -> list[dict[str, Any]]:
        """Run our own SQL, and return each row as a dict."""
        return self.query(sql, parameters).to_dicts()


@lru_cache(maxsize=8)
def _engine(reader: Reader) -> duckdb.DuckDBPyConnection:
    """The one database that all of a reader's shared snapshots use. Starting DuckDB takes longer than most queries."""
    return new_engine()


@lru_cache(maxsize=8)
def _shared(reader: Reader, version: object) -> Snapshot:
    """The snapshot that a reader's own queries share for as long as `Reader.version` stays the same."""
    return Snapshot(reader.runs(), reader.job, keep_rows=bool(reader.run), shared_engine=_engine(reader))


def save_views(run: Run) -> None:
    """Bring a run's saved views up to date. Readers never write them, and compute any that is not there."""
    files = saved.saved_files(run)
    for outdated in set(saved.folder(run).glob("*.parquet")) - set(files.values()):
        outdated.unlink()
    for name, file in files.items():
        if not file.exists():
            view = all_views()[name]
            with (
                Snapshot([run], keep_rows=True).cursor(view.named_sources) as connection,
                replacing(file) as scratch,
            ):
                connection.execute(f"COPY ({view.source_sql}) TO ? (FORMAT parquet)", [str(scratch)])


def columns_of(connection: duckdb.DuckDBPyConnection, name: str) -> list[Column]:
    """The name, type and description of each column of a table or view."""
    columns = connection.execute(f"DESCRIBE {name}").fetchall()
    return [Column(column, kind, describe(name, column) or "") for column, kind, *_ in columns]
