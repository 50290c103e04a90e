"""JSON and JSON Lines. Numbers keep the text that they were written in."""

import json
from collections.abc import Sequence
from pathlib import Path

from compute.inputs.files import check_json_shape, check_rows, read_text, shown
from compute.inputs.row import Row, column_name
from store.errors import TwinLensError


def read_document(path: Path, required: Sequence[str]) -> list[Row]:
    """A list of objects, alone or as a field of one object, as in {"items": [...]}."""
    text = read_text(path)
    check_json_shape(path, text)
    records = _records(path, _parse(path, text, first_line=1), required)
    return _rows(path, {f"record {number}": each for number, each in enumerate(records, 1)}, required)


def read_lines(path: Path, required: Sequence[str]) -> list[Row]:
    text = read_text(path)
    check_rows(path, text.count("\n"))
    check_json_shape(path, text)
    lines = enumerate(text.split("\n"), 1)
    return _rows(path, {f"line {n}": _parse(path, line, n) for n, line in lines if line.strip()}, required)


def _parse(path: Path, text: str, first_line: int) -> object:
    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        fields: dict[str, object] = {}
        for key, value in pairs:
            if (name := column_name(key)) in fields:
                raise TwinLensError(f"{path.name}: an object has the field {shown(name)} twice. Delete one.")
            fields[name] = value
        return fields

    try:
        # NaN is how pandas and Python write an empty cell.
        return json.loads(
            text,
            parse_int=str,
            parse_float=str,
            parse_constant=lambda name: None if name == "NaN" else name,
            object_pairs_hook=without_repeats,
        )
    except json.JSONDecodeError as error:
        raise TwinLensError(
            f"{path.name}, line {first_line + error.lineno - 1}, column {error.colno} is not valid JSON "
            f"({error.msg}). Use double quotes and no comments or trailing commas; a .json file holds one "
            "list, and a .jsonl file one object a line."
        ) from error


def _records(path: Path, document: object, required: Sequence[str]) -> list[object]:
    if isinstance(document, list):
        return document
    fields = document if isinstance(document, dict) else {}
    lists = {
        name: value
        for name, value in fields.items()
        if isinstance(value, list) and any(isinstance(each, dict) for each in value)
    }
    if len(lists) > 1:
        lists = {
            name: value
            for name, value in lists.items()
            if any(isinstance(each, dict) and each.keys() >= set(required) for each in value)
        }
    if len(lists) != 1:
        found = f"several lists of records ({', '.join(lists)})" if lists else "no list of records"
        raise TwinLensError(
            f"{path.name} has {found}. It needs one list of objects with the fields {', '.join(required)}."
        )
    return next(iter(lists.values()))


def _rows(path: Path, records: dict[str, object], required: Sequence[str]) -> list[Row]:
    rows = []
    for place, record in records.items():
        if not isinstance(record, dict):
            raise TwinLensError(
                f"{path.name}, {place} is {shown(record)}. It must be an object with {', '.join(required)}."
            )
        if any(value not in (None, "") for value in record.values()):
            rows.append(Row(f"{path.name}, {place}", record))
    for column in required:
        if rows and not any(column in row.cells for row in rows):
            found = ", ".join(map(shown, list(rows[0].cells)[:12]))
            raise TwinLensError(
                f"{path.name} has no field {column!r}; found {found}. Records need {', '.join(required)}."
            )
    return rows
