"""Rows of cells under a header, as delimited files and workbooks have them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from compute.inputs.files import MAX_COLUMNS, check_rows, shown
from compute.inputs.row import Row, column_name
from store.errors import TwinLensError

HEADER_WITHIN = 50
"""The header is among this many first rows; what stands above it is a title."""

Cells = Sequence[object]


def find_header(top: Iterable[Cells], required: Sequence[str]) -> int | None:
    """The index of the first row that names every required column."""
    return next((i for i, cells in enumerate(top) if not _lacking(cells, required)), None)


def no_header(path: Path, candidates: Iterable[Cells], required: Sequence[str]) -> TwinLensError:
    """Says what the row that comes nearest to a header lacks."""
    filled = [[cell for cell in cells if not _is_blank(cell)] for cells in candidates]
    titles_last = sorted(filter(None, filled), key=lambda cells: len(cells) == 1)
    nearest = min(titles_last, key=lambda cells: len(_lacking(cells, required)), default=None)
    remedy = f"It needs a header row that names {', '.join(required)}."
    if nearest is None:
        return TwinLensError(f"{path.name} is empty. {remedy}")
    return TwinLensError(
        f"{path.name} has no column {' or '.join(map(repr, _lacking(nearest, required)))}; "
        f"found {', '.join(map(shown, nearest[:12]))}. {remedy}"
    )


def rows_under(path: Path, grid: Iterable[Cells], header_index: int, stray_remedy: str) -> list[Row]:
    """Records below the header, numbered as a spreadsheet shows them. Empty rows are skipped."""
    rows: list[Row] = []
    names: list[str] = []
    for index, cells in enumerate(grid):
        where = f"{path.name}, row {index + 1}"
        check_rows(path, index - header_index)
        if index == header_index:
            names, header = _names(where, cells), cells
        elif index > header_index and not all(map(_is_blank, cells)) and cells != header:
            if stray := [cell for cell in cells[len(names) :] if not _is_blank(cell)]:
                raise TwinLensError(f"{where}: {shown(stray[0])} is right of the last column. {stray_remedy}")
            rows.append(Row(where, {name: cell for name, cell in zip(names, cells, strict=False) if name}))
    return rows


def _names(where: str, header: Cells) -> list[str]:
    names = [column_name(cell) for cell in header]
    while not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise TwinLensError(f"{where} has {len(names):,} columns; the limit is {MAX_COLUMNS}. Delete some.")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise TwinLensError(f"{where}: two columns are named {twice[0]!r}. Rename or delete one.")
    return names


def _lacking(cells: Cells, required: Sequence[str]) -> list[str]:
    names = {column_name(cell) for cell in cells[:MAX_COLUMNS]}
    return [column for column in required if column not in names]


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
