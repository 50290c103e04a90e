"""Excel workbooks. A cell is read only if its text is certain."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from compute.inputs.files import MAX_COLUMNS, MAX_ROWS, check_size
from compute.inputs.grid import HEADER_WITHIN, Cells, find_header, no_header, rows_under
from compute.inputs.row import Row, Unreadable
from store.errors import TwinLensError

# What openpyxl lets through from a damaged file; XML's ParseError is a SyntaxError.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, ValueError, OSError)


def read(path: Path, required: Sequence[str]) -> list[Row]:
    import openpyxl  # slow to import, and most files are not workbooks

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it drops
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                return _read_book(path, book, required)
    except _DAMAGE as error:
        raise TwinLensError(
            f"{path.name} cannot be opened as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from error


def _read_book(path: Path, book: Any, required: Sequence[str]) -> list[Row]:
    sheets = {sheet.title: sheet for sheet in book.worksheets if sheet.sheet_state == "visible"}
    tops = {title: list(islice(_grid(sheet), HEADER_WITHIN)) for title, sheet in sheets.items()}
    found = {title: index for title, top in tops.items() if (index := find_header(top, required)) is not None}
    if not found:
        raise no_header(path, [cells for top in tops.values() for cells in top], required)
    if len(found) > 1:
        raise TwinLensError(
            f"{path.name}: the sheets {' and '.join(map(repr, found))} each have the columns "
            f"{', '.join(required)}. Keep one of them, or hide the others."
        )
    [(title, index)] = found.items()
    return rows_under(path, _grid(sheets[title]), index, "Give its column a heading, or delete it.")


def _grid(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    for number, cells in enumerate(sheet.iter_rows()):
        values = [_value(cell) for cell in cells[: MAX_COLUMNS + 1]]
        # Formatting can reach the sheet's last row, and such rows do not count against the limit.
        if number < MAX_ROWS or any(values):
            yield values


def _value(cell: Any) -> str | Unreadable | None:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return None
    if isinstance(value, str) and cell.data_type != "e":
        return unescape(value).replace("\r\n", "\n")
    if cell.data_type == "n":
        plain = f"{value:.15g}"
        if "e" not in plain and cell.number_format in ("General", "@", "0" if value == int(value) else "@"):
            return plain
    kind = {"b": "truth value", "d": "date or time", "e": "error"}.get(cell.data_type, "formatted number")
    return Unreadable(
        f"is stored as the {kind} {value}, so what was typed is lost. Format the column as Text and type it again."
    )
