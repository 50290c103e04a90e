"""Excel workbooks. A cell is read only if its text is certain."""

import re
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
    tops = {title: list(islice(_grid(sheet, {}), HEADER_WITHIN)) for title, sheet in sheets.items()}
    found = {title: index for title, top in tops.items() if (index := find_header(top, required)) is not None}
    if not found:
        raise no_header(path, [cells for top in tops.values() for cells in top], required)
    if len(found) > 1:
        raise TwinLensError(
            f"{path.name}: the sheets {' and '.join(map(repr, found))} each have the columns "
            f"{', '.join(required)}. Keep one of them, or hide the others."
        )
    [(title, index)] = found.items()
    grid = _grid(sheets[title], _merged_down(path, sheets[title]))
    return rows_under(path, grid, index, "Give its column a heading, or delete it.")


def _merged_down(path: Path, sheet: Any) -> dict[tuple[int, int], int]:
    """Zero-based (row, column) of each cell that is merged with those below it -> its last row."""
    from openpyxl.utils import range_boundaries

    # openpyxl gives the merged ranges only of a sheet that it loads whole.
    with zipfile.ZipFile(path) as archive:
        ranges = re.findall(rb'[<:]mergeCell ref="(\w+:\w+)"', archive.read(sheet._worksheet_path))
    corners = (range_boundaries(each.decode()) for each in ranges)
    return {(top - 1, left - 1): bottom - 1 for left, top, _, bottom in corners if bottom > top}


def _grid(sheet: Any, merged_down: dict[tuple[int, int], int]) -> Iterator[Cells]:
    """A cell merged down, such as one pair id beside two wordings, counts in each row that has others."""
    carried: dict[int, tuple[str | Unreadable | None, int]] = {}
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    for number, cells in enumerate(sheet.iter_rows()):
        values = [_value(cell) for cell in cells[: MAX_COLUMNS + 1]]
        if any(values):
            values += [None] * (max(carried, default=0) + 1 - len(values))
            for column, value in enumerate(values):
                if (number, column) in merged_down:
                    carried[column] = value, merged_down[number, column]
                elif column in carried and number <= carried[column][1]:
                    values[column] = carried[column][0]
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
        f"is stored as the {kind} {value}, so what was typed is lost. "
        "Format the column as Text and type it again."
    )
