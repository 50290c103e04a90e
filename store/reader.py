"""Reading a store with DuckDB. Only files that a ledger lists are read, so no half-written unit is seen."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from store.catalog import LIVE_PREFIX, describe, live_views, names_in, relations, views, with_sources
from store.errors import TwinLensError
from store.jobs import CONCEPT_STAGES, weights_of
from store.live import ended_job, ended_jobs, job_file, live_path
from store.runs import Run, files_of, find_run, list_runs
from store.schema import Column, Table, tables

Parameters = Sequence[Any] | Mapping[str, Any] | None
Files = dict[str, list[Path]]

_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


@dataclass(frozen=True)
class Reader:
    """The views over one run, or over all. Each query has a connection of its own, so threads can share this.

    With `job`, the same views hold that live job's rows, beside only the labelled prompts of its run.
    """

    root: Path
    run: str | None = None
    job: str | None = None
    beside: str | None = None
    """A second run, to compare with."""

    def runs(self) -> list[Run]:
        if self.run is None:
            return list_runs(self.root)
        return [find_run(self.root, name) for name in (self.run, self.beside) if name]

    @property
    def scope(self) -> str:
        """Whose rows the views hold, in words."""
        if self.job:
            return f"the rows of the live job {self.job}"
        return (
            "the run " + " and the run ".join(filter(None, (self.run, self.beside)))
            if self.run
            else "all runs"
        )

    def version(self, sql: str = "") -> tuple[tuple[str, int, int], ...]:
        """Changes whenever the rows may have: a key for caches. Live jobs count only for SQL that reads them."""
        paths = [run.ledger_file for run in self.runs()]
        if self.job:
            paths += [job_file(run, self.job) for run in self.runs()]
        elif LIVE_PREFIX in sql:
            paths += [path for run in self.runs() for path in (run.folder / "jobs", run.manifest_file)]
        stats = [(path, path.stat()) for path in paths if path.exists()]
        return tuple((str(path), stat.st_mtime_ns, stat.st_size) for path, stat in stats)

    def connect(self, names: Iterable[str] | None = None) -> duckdb.DuckDBPyConnection:
        """A connection with these tables and views, by default all. Making a view takes milliseconds."""
        files = self._files()
        connection = duckdb.connect(config=_OFFLINE)
        for name in with_sources(relations() if names is None else names):
            body = self._live(live_views()[name]) if name in live_views() else _body(name, files, _RUN)
            connection.execute(f"CREATE VIEW {name} AS {body}")
        return connection

    def query(self, sql: str, parameters: Parameters = None) -> pl.DataFrame:
        """Run SQL of our own. Values go in `parameters`, never in the text."""
        while True:
            version = self.version()
            try:
                with self.connect(names_in(sql)) as connection:
                    return connection.sql(sql, params=parameters).pl()
            except (duckdb.IOException, duckdb.InvalidInputException) as error:
                if self.version() == version:  # else a writer retired a unit meanwhile: read again
                    raise TwinLensError(
                        f"A file of the store cannot be read ({error}). `twinlens verify` lists the damage, "
                        "and running the study again mends it."
                    ) from error

    def records(self, sql: str, parameters: Parameters = None) -> list[dict[str, Any]]:
        return self.query(sql, parameters).to_dicts()

    def _files(self) -> Files:
        files = defaultdict(list)
        for run in self.runs():
            run.manifest()  # refuses a newer format
            for file in files_of(u for u in run.units() if self.job is None or u.stage in CONCEPT_STAGES):
                files[file.table].append(run.path_of(file))
            if self.job and (job := ended_job(run, self.job)):
                for file in job.files:
                    files[file.table].append(live_path(run, file))
        return files

    def _live(self, name: str) -> str:
        """A view over every job's rows. Each job stands in as a run of its own, so the view's SQL is reused."""
        files: Files = defaultdict(list)
        stale = []
        for run in self.runs():
            weights = weights_of(run.manifest())
            for job in ended_jobs(run):
                stale += [job.id] * (job.weights != weights)
                for file in job.files:
                    files[file.table].append(live_path(run, file))
        steps = ", ".join(f"{s} AS ({_body(s, files, _RUN_AND_JOB)})" for s in with_sources([name]))
        return (
            f"WITH {steps} SELECT * REPLACE (split_part(run, '/', 1) AS run), split_part(run, '/', 2) AS job, "
            f"list_contains({_literal(stale)}::VARCHAR[], job) AS stale FROM {name}"
        )


_RUN = "run_in_path"
_RUN_AND_JOB = "run_in_path || '/' || unit"


def _body(name: str, files: Files, run: str) -> str:
    return _scan(tables()[name], files[name], run) if name in tables() else views()[name].sql


def _scan(table: Table, files: list[Path], run: str) -> str:
    """The declared columns of these files. One that a file from an earlier release lacks is null."""
    empty = "SELECT " + ", ".join(f'NULL::{c.type} AS "{c.name}"' for c in table.columns) + " WHERE false"
    if not files:
        return empty
    paths = _literal([glob.escape(str(file.absolute())) for file in files])
    # DuckDB's own hive reading would also obey a folder above the store, such as `sweep/layer=9/`.
    from_path = f"parse_path(filename)[{-3 if table.by_layer else -2}][5:] AS run_in_path, {run} AS run"
    if table.by_layer:
        from_path += ", parse_path(filename)[-2][7:]::INTEGER AS layer"
    options = "hive_partitioning = false, filename = true, union_by_name = true"
    scan = f"SELECT *, {from_path} FROM read_parquet({paths}, {options})"
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    return f"SELECT {names} FROM (({empty}) UNION ALL BY NAME ({scan}))"


def _literal(texts: list[str]) -> str:
    """A list in SQL. A view cannot take bound values."""
    return "[" + ", ".join("'" + text.replace("'", "''") + "'" for text in texts) + "]"


def columns_of(connection: duckdb.DuckDBPyConnection, name: str) -> list[Column]:
    """The name, type and description of each column of a table or view."""
    found = connection.execute(f"DESCRIBE {name}").fetchall()
    return [Column(column, kind, describe(name, column) or "") for column, kind, *_ in found]
