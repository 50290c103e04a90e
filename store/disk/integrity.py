"""Checking a run's files against its ledger and the declared schemas."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from store.disk.job_records import ended_jobs, live_path
from store.disk.runs import Run, StoredFile, files_of
from store.hashing import file_sha256
from store.query.reader import Reader
from store.tables.schema import tables


def problems(run: Run, strays: bool = True) -> list[str]:
    """One sentence for each fault in the run's files; none if they are sound. A stray is an unlisted file."""
    files = files_of(run.units())
    listed = {run.path_of(file): file for file in files}
    live = {live_path(run, file): file for job in ended_jobs(run) for file in job.files}
    found = [
        f"{path.relative_to(run.root)} {fault}."
        for path, file in (listed | live).items()
        if (fault := _fault(path, file))
    ]
    if found:
        return found
    present = {path for folder in run.table_folders() for path in folder.rglob("*.parquet")}
    for path in sorted(present - listed.keys()) if strays else ():
        found.append(f"{path.relative_to(run.root)} is not in the ledger, so a glob differs from the views.")
    for name in sorted({file.table for file in files}):
        key = ", ".join(f'"{column}"' for column in tables()[name].key)
        repeats = f"SELECT count(*) FROM (SELECT 1 FROM {name} GROUP BY {key} HAVING count(*) > 1)"
        if count := Reader(run.root, run.name).query(repeats).item():
            found.append(f"Table {name} has {count} keys ({key}) with more than one row.")
    return found


def _fault(path: Path, file: StoredFile) -> str | None:
    if file.table not in tables():
        return "belongs to a table that this TwinLens does not know"
    if not path.is_file():
        return "is missing"
    if file_sha256(path) != file.sha256:
        return "does not match its checksum"
    if tables()[file.table].by_layer != (file.layer is not None):
        return "is not in the folder that its table declares"
    try:
        rows = pq.read_metadata(path).num_rows
    except (pa.ArrowInvalid, OSError):
        return "is not a Parquet file"
    if rows != file.rows:
        return f"has {rows} rows where the ledger says {file.rows}"
    declared = {field.name: field.type for field in tables()[file.table].file_schema}
    if odd := [field.name for field in pq.read_schema(path) if declared.get(field.name) != field.type]:
        return f"has columns that differ from the declared schema: {', '.join(odd)}"
    return None
