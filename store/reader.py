"""Reading a store with DuckDB. Only files that a ledger lists are read, so no half-written unit is seen."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from store.catalog import describe, names_in, views, with_sources
from store.errors import TwinLensError
from store.runs import Run, find_run, list_runs
from store.schema import Column, Table, tables

Parameters = Sequence[Any] | Mapping[str, Any] | None

_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


@dataclass(frozen=True)
class Reader:
    """The views over one run, or over all. Each query has a connection of its own, so threads can share this."""

    root: Path
    run: str | None = None

    def runs(self) -> list[Run]:
        return list_runs(self.root) if self.run is None else [find_run(self.root, self.run)]

    def version(self) -> tuple[tuple[str, int, int], ...]:
        """Changes whenever the rows may have: a key for caches."""
        stats = [(run.name, run.ledger_file.stat()) for run in self.runs() if run.ledger_file.exists()]
        return tuple((name, stat.st_mtime_ns, stat.st_size) for name, stat in stats)

    def connect(self, names: Iterable[str] | None = None) -> duckdb.DuckDBPyConnection:
        """A connection with these tables and views, by default all. Making a view takes milliseconds."""
        files = self._files()
        connection = duckdb.connect(config=_OFFLINE)
        for name in with_sources([*tables(), *views()] if names is None else names):
            body = _scan(tables()[name], files[name]) if name in tables() else views()[name].sql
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

    def _files(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for run in self.runs():
            run.manifest()  # refuses a newer format
            for unit in run.units():
                for file in unit.files:
                    files[file.table].append(run.path_of(file))
        return files


def _scan(table: Table, files: list[Path]) -> str:
    """The declared columns of these files. One that a file from an earlier release lacks is null."""
    empty = "SELECT " + ", ".join(f'NULL::{c.type} AS "{c.name}"' for c in table.columns) + " WHERE false"
    if not files:
        return empty
    paths = ", ".join("'" + glob.escape(str(file.absolute())).replace("'", "''") + "'" for file in files)
    # DuckDB's own hive reading would also obey a folder above the store, such as `sweep/layer=9/`.
    from_path = "parse_path(filename)[-2][5:] AS run"
    if table.by_layer:
        from_path = "parse_path(filename)[-3][5:] AS run, parse_path(filename)[-2][7:]::INTEGER AS layer"
    options = "hive_partitioning = false, filename = true, union_by_name = true"
    scan = f"SELECT *, {from_path} FROM read_parquet([{paths}], {options})"
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    return f"SELECT {names} FROM (({empty}) UNION ALL BY NAME ({scan}))"


def columns_of(connection: duckdb.DuckDBPyConnection, name: str) -> list[Column]:
    """The name, type and description of each column of a table or view."""
    found = connection.execute(f"DESCRIBE {name}").fetchall()
    return [Column(column, kind, describe(name, column) or "") for column, kind, *_ in found]
