"""The one reader of users' tables: CSV, TSV, JSON, JSON Lines and .xlsx."""

from collections.abc import Sequence
from pathlib import Path

from compute.inputs import delimited, json_records, workbook
from compute.inputs.files import check_file
from compute.inputs.row import Row
from store.errors import TwinLensError

_READERS = {
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".txt": delimited.read,  # what Excel calls its tab-separated files
    ".json": json_records.read_document,
    ".jsonl": json_records.read_lines,
    ".ndjson": json_records.read_lines,
    ".xlsx": workbook.read,
}


def read_table(path: Path, required: Sequence[str]) -> list[Row]:
    """The records, in file order and at least one, of a table that has the `required` columns."""
    check_file(path)
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise TwinLensError(
            f"{path.name} has the ending {path.suffix!r}. Save it as .csv, .tsv, .json, .jsonl or .xlsx."
        )
    if not (rows := reader(path, required)):
        raise TwinLensError(f"{path.name} has no records. Add rows with {', '.join(required)}.")
    return rows


def check_unique(rows: Sequence[Row], column: str, values: Sequence[str]) -> None:
    """Refuse two rows with the same value of an id or a name."""
    first: dict[str, Row] = {}
    for row, value in zip(rows, values, strict=True):
        if first.setdefault(value, row) is not row:
            raise TwinLensError(
                f"{row.where}: {column} {value!r} is also that of {first[value].where}. "
                f"Give each row its own {column}."
            )
