"""Checking a run's files against its ledger and the declared schemas."""

import pyarrow.parquet as pq

from store.hashing import file_sha256
from store.reader import Reader
from store.runs import Run, StoredFile
from store.schema import tables


def problems(run: Run) -> list[str]:
    """One sentence for each fault in the run's files; none if they are sound."""
    files = [file for unit in run.units() for file in unit.files]
    found = [
        f"{run.path_of(file).relative_to(run.root)} {fault}."
        for file in files
        if (fault := _fault(run, file))
    ]
    if found:
        return found
    present = {path for folder in run.table_folders() for path in folder.rglob("*.parquet")}
    for path in sorted(present - {run.path_of(file) for file in files}):
        found.append(f"{path.relative_to(run.root)} is not in the ledger, so a glob differs from the views.")
    for name in sorted({file.table for file in files}):
        key = ", ".join(f'"{column}"' for column in tables()[name].key)
        repeats = f"SELECT count(*) FROM (SELECT 1 FROM {name} GROUP BY {key} HAVING count(*) > 1)"
        if count := Reader(run.root, run.name).query(repeats).item():
            found.append(f"Table {name} has {count} keys ({key}) with more than one row.")
    return found


def _fault(run: Run, file: StoredFile) -> str | None:
    path = run.path_of(file)
    if file.table not in tables():
        return "belongs to a table that this TwinLens does not know"
    if not path.is_file():
        return "is missing"
    if file_sha256(path) != file.sha256:
        return "does not match its checksum"
    if (rows := pq.read_metadata(path).num_rows) != file.rows:
        return f"has {rows} rows where the ledger says {file.rows}"
    declared = {field.name: field.type for field in tables()[file.table].file_schema}
    if odd := [field.name for field in pq.read_schema(path) if declared.get(field.name) != field.type]:
        return f"has columns that differ from the declared schema: {', '.join(odd)}"
    return None
