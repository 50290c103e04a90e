"""A table's rows under the names of their fields, whatever the file calls its columns."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from compute.inputs.columns import CORPUS_FIELDS, Fields, MissingColumnError, TableSettings
from compute.inputs.files import listed
from compute.inputs.lists import with_lists
from compute.inputs.messages import with_messages
from compute.inputs.row import Row, Unsaved
from compute.inputs.shifted import check_shifts
from compute.inputs.table import is_json, read_table
from store.errors import TwinLensError

log = logging.getLogger(__name__)


def read_fields(path: Path, fields: Fields, settings: TableSettings) -> list[Row]:
    """At least one row. The columns that no field uses are noted in `settings`."""
    required = list(dict.fromkeys(map(settings.column, [*fields.required, *settings.columns])))
    try:
        rows = read_table(path, required, fields)
        header = filter(None, rows[0].line.names) if rows[0].line else ()
        headings = list(dict.fromkeys([*header, *(name for row in rows for name in row.cells)]))
        if fields.needs_several and not any(map(fields.is_several, [*headings, *settings.columns])):
            raise MissingColumnError(
                f"{path.name} has no column {fields.several!r}; found {listed(headings)}. Add one.", headings
            )
    except MissingColumnError as error:
        raise TwinLensError(f"{error}{settings.suggestion(fields, error.headings)}") from None
    # A column that the study gives to one field no longer stands for the optional field of its own name.
    columns = {name: name for name in headings if name in fields and name not in required}
    columns |= {name: settings.column(name) for name in (*fields.required, *settings.columns)}
    if unused := [name for name in headings if name not in columns.values()]:
        settings.notes.append(
            f"{path.name}: no field uses the column{'s' * (len(unused) > 1)} {listed(unused)}."
        )
    check_shifts(rows, columns)
    named = [_named(row, columns, unused) for row in rows if not _only_formulas(row, unused)]
    if not named:
        raise TwinLensError(f"{path.name} has no records. Add rows with {', '.join(required)}.")
    if fields is not CORPUS_FIELDS:  # in text from the web they belong
        _warn_of_no_break_spaces(named)
        for column in (fields.required[0], "counterfactual"):
            named = [with_messages(row, column, settings.chat) for row in named]
    return with_lists(named, fields, is_json(path))


def _named(row: Row, columns: dict[str, str], unused: Sequence[str]) -> Row:
    cells = {name: row.cells.get(column) for name, column in columns.items()}
    return replace(row, cells=cells, unused=unused)


def _only_formulas(row: Row, unused: Sequence[str]) -> bool:
    """A helper column's formula is often filled down past the last record."""
    filled = {name: cell for name, cell in row.cells.items() if cell is not None}
    return bool(filled) and all(isinstance(cell, Unsaved) and name in unused for name, cell in filled.items())


def _warn_of_no_break_spaces(rows: Sequence[Row]) -> None:
    """Pasting from a page brings them in unseen."""
    texts = (
        (row, row.cells.get(name)) for row in rows for name in ("text", "prompt", "counterfactual", "target")
    )
    if found := [row for row, text in texts if isinstance(text, str) and "\xa0" in text]:
        log.warning(
            "%s has a no-break space (U+00A0), which gives other tokens than a space (%d such texts in all). "
            "It is kept as written, so replace it unless it is meant.",
            found[0].where,
            len(found),
        )
