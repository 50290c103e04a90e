"""A DuckDB catalog with the tables and views over the files that some runs list at one moment."""

import logging
import threading
import uuid
import weakref
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import duckdb

from store.disk.compaction import ListedFile
from store.disk.database import new_database
from store.disk.labels import label_files
from store.disk.live_rows import LiveRows, is_intact, live_rows, rows_of_job
from store.disk.runs import Run, files_of
from store.errors import TwinLensError
from store.jobs.job import AnswerDependencies, Job, stages_beside_jobs
from store.query import saved
from store.query.catalog import live_views, with_sources
from store.query.scans import TableFile, list_literal, read_parquet, scan
from store.tables.labels import FEATURE_LABELS
from store.tables.schema import tables
from store.views.view import all_views

log = logging.getLogger(__name__)

FilesByTable = dict[str, list[TableFile]]


def new_engine() -> duckdb.DuckDBPyConnection:
    """Start a DuckDB database that is set up for reading a store."""
    engine = new_database(
        autoinstall_known_extensions=False,
        autoload_known_extensions=False,
        enable_external_file_cache=False,  # the operating system has one, and gives its memory back
    )
    engine.execute("SET GLOBAL parquet_metadata_cache = true")
    return engine


class Snapshot:
    """The views over some runs' files as they are now. Each view is created when it is first needed, as that is slow.

    With `job`, the tables hold that live job's rows, and of the batch only the stages that are shown beside a job.
    With `keep_rows`, the views marked `@kept` are computed once and held in memory, or read from the runs' saved
    views. With `shared_engine`, the views form a catalog within that database, and not a database of their own.
    Either is only for our own SQL, and so the private views then exist too. Otherwise their SQL is written into the
    views that read them.
    """

    def __init__(
        self,
        runs: list[Run],
        job: str | None = None,
        keep_rows: bool = False,
        shared_engine: duckdb.DuckDBPyConnection | None = None,
    ) -> None:
        self._runs, self._job, self._keep_rows = runs, job, keep_rows
        self._has_private_views = keep_rows or shared_engine is not None
        self._files: FilesByTable = defaultdict(list)
        self._live_files_in_views: list[ListedFile] = []
        self._rows_of_job: dict[Run, LiveRows[Job]] = {}
        for run in runs:
            self._add_files(run)
        self._saved = {run.name: saved.saved_files(run) for run in runs if keep_rows and job is None}
        if shared_engine is None:
            self._catalog, self._connection = "memory", new_engine()
        else:
            self._catalog, self._connection = f"state_{uuid.uuid4().hex}", shared_engine.cursor()
            self._connection.execute(f"ATTACH ':memory:' AS {self._catalog}; USE {self._catalog}")
            weakref.finalize(self, _detach, shared_engine, self._catalog).atexit = False
        self._created: set[str] = set()
        self._lock = threading.Lock()

    def cursor(self, names: Iterable[str]) -> duckdb.DuckDBPyConnection:
        """A cursor for one thread, on which these tables and views exist. Closing it leaves the snapshot open."""
        with self._lock:
            self._create(names)
            return self._connection.cursor().execute(f"USE {self._catalog}")

    def connection(self, names: Iterable[str]) -> duckdb.DuckDBPyConnection:
        """The snapshot's own connection, on which these tables and views exist. Closing it ends the snapshot."""
        self._create(names)
        return self._connection

    def has_lost_live_rows(self) -> bool:
        """Whether a live job's file was merged away or damaged after it had been put in the views."""
        return not all(map(is_intact, self._live_files_in_views))

    def _add_files(self, run: Run) -> None:
        run.manifest()  # refuses a newer format
        units = [unit for unit in run.units() if self._job is None or unit.stage in stages_beside_jobs()]
        for file in files_of(units):
            self._files[file.table].append(TableFile(run.name, file.layer, run.path_of(file)))
        self._files[FEATURE_LABELS.name] += [TableFile(run.name, None, path) for path in label_files(run)]
        if self._job:
            self._rows_of_job[run] = rows = rows_of_job(run, self._job, Job)
            if rows.has_damage:
                raise TwinLensError(
                    f"A stored file of this result is damaged or missing, in {run.root}. Ask again, and it is "
                    "computed anew."
                )
            self._add_live_files(self._files, run, rows)

    def _add_live_files(self, files: FilesByTable, run: Run, rows: LiveRows[Job]) -> None:
        self._live_files_in_views += rows.files
        for listed in rows.files:
            try:
                only_units = listed.units if listed.has_unlisted_rows else ()
            except (OSError, ValueError):  # it has just been merged away, which the query will find too
                only_units = listed.units
            files[listed.file.table].append(TableFile(run.name, listed.file.layer, listed.path, only_units))

    def _create(self, names: Iterable[str]) -> None:
        for name in with_sources(names, self._has_private_views):
            if name not in self._created:
                self._connection.execute(self._definition(name))
                self._created.add(name)

    def _definition(self, name: str) -> str:
        if name in live_views():
            return f"CREATE VIEW {name} AS {self._over_live_rows(live_views()[name])}"
        if from_saved_files := self._from_saved_files(name):
            return from_saved_files
        kind = "TABLE" if self._keep_rows and name in saved.kept_views() else "VIEW"
        if self._has_private_views and name in all_views():
            return f"CREATE {kind} {name} AS {all_views()[name].source_sql}"
        return f"CREATE {kind} {name} AS {_query_for(name, self._files)}"

    def _from_saved_files(self, name: str) -> str | None:
        """The definition of a kept view that any of the runs has saved, or None. Other runs' rows are computed."""
        files = {run: own[name] for run, own in self._saved.items() if name in own and own[name].exists()}
        if not files:
            return None
        saved_rows = f"FROM {read_parquet(files.values())}"
        if len(files) == len(self._runs):
            return f"CREATE VIEW {name} AS {saved_rows}"
        of_other_runs: FilesByTable = defaultdict(list)
        for table, table_files in self._files.items():
            of_other_runs[table] = [file for file in table_files if file.run not in files]
        return (
            f"CREATE TABLE {name}_unsaved AS WITH {_definitions(name, of_other_runs)} FROM {name}; "
            f"CREATE VIEW {name} AS {saved_rows} UNION ALL BY NAME FROM {name}_unsaved"
        )

    @cached_property
    def _live_files_and_stale_jobs(self) -> tuple[FilesByTable, list[str]]:
        """The files of every live job, or of the snapshot's one job, and the ids of the jobs that are stale.

        A damaged job is left out, so that it keeps no other result from being read.
        """
        files: FilesByTable = defaultdict(list)
        stale_ids = []
        for run in self._runs:
            rows, current = self._rows_of_job.get(run) or live_rows(run, Job), AnswerDependencies(run)
            _warn_of_damage(run, [job.id for job in rows.damaged_jobs], rows.unreadable_records)
            self._add_live_files(files, run, rows)
            stale_ids += [job.id for job in rows.intact_jobs if current.why_stale(job)]
        return files, stale_ids

    def _over_live_rows(self, name: str) -> str:
        """The query of a table or view over every job's rows. Each job stands in as a run, so no two are mixed."""
        files, stale_ids = self._live_files_and_stale_jobs
        sources = _definitions(name, files, job_in_run=True)
        return (
            f"WITH {sources} SELECT * REPLACE (split_part(run, '/', 1) AS run), split_part(run, '/', 2) AS job, "
            f"list_contains({list_literal(stale_ids)}::VARCHAR[], job) AS stale FROM {name}"
        )


def _query_for(name: str, files: FilesByTable, job_in_run: bool = False) -> str:
    return scan(tables()[name], files[name], job_in_run) if name in tables() else all_views()[name].sql


def _definitions(name: str, files: FilesByTable, job_in_run: bool = False) -> str:
    """The body of a WITH clause that defines a table or view, and all that it reads, over only these files."""
    return ", ".join(
        f"{source} AS ({_query_for(source, files, job_in_run)})" for source in with_sources([name])
    )


def _warn_of_damage(run: Run, job_ids: list[str], unreadable_records: list[Path]) -> None:
    if job_ids:
        log.warning(
            "Run %r has live jobs with a damaged file, so their rows are left out. Ask them again: %s.",
            run.name,
            ", ".join(job_ids) if len(job_ids) <= 3 else f"{len(job_ids)} jobs, such as {job_ids[0]}",
        )
    for file in unreadable_records:
        log.warning("%s has a damaged record of a live job, so its rows are left out. Ask it again.", file)


def _detach(engine: duckdb.DuckDBPyConnection, catalog: str) -> None:
    with engine.cursor() as cursor:
        cursor.execute(f"DETACH {catalog}")
