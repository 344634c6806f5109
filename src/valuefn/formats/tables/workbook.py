"""Tables from Excel and OpenDocument workbooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from valuefn.core.errors import ModelError
from valuefn.formats.disk import suffix
from valuefn.formats.tables.frames import gather
from valuefn.formats.tables.headings import Headings, Schema, find_headings
from valuefn.formats.tables.numbers import Notation
from valuefn.formats.tables.table import Table


def read_workbook(
    path: str, schema: Schema, sheet: str | None, suits: Callable[[Table], bool]
) -> Table:
    """Read the named sheet, or else the only one that has the right columns."""
    found: list[tuple[str, Headings, Table | None]] = []
    has_merges = suffix(path) != ".ods"  # calamine does not report them there
    with open(path, "rb") as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            for name in _sheet_names(book, sheet, path):
                source = f"{path}, sheet {name!r}"
                cells = book.get_sheet_by_name(name, load_merged_cells=has_merges)
                found.append((name, *_read_sheet(cells, schema, source, has_merges)))
        except CalamineError as error:
            raise ModelError(f"{path} is damaged, or is not a workbook: {error}") from None
    tables = {name: table for name, _, table in found if table is not None}
    if not tables:
        max((headings for _, headings, _ in found), key=lambda headings: headings.merit).require()
    if len(tables) > 1:
        tables = {name: table for name, table in tables.items() if suits(table)} or tables
    if len(tables) > 1:
        raise ModelError(
            f"{path} has such a table in each of the sheets {', '.join(map(repr, tables))}. "
            "Choose a model's with --sheet or sheet=, or keep only one."
        )
    return next(iter(tables.values()))


def _sheet_names(book: CalamineWorkbook, chosen: str | None, path: str) -> list[str]:
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if chosen is None:
        names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    else:
        names = [each.name for each in sheets if each.name.casefold() == chosen.casefold()]
    if not names:
        wanted = "that is not hidden" if chosen is None else repr(chosen)
        raise ModelError(f"{path} has no sheet {wanted}. It has {book.sheet_names}.")
    return names


def _read_sheet(
    sheet: Any, schema: Schema, source: str, has_merges: bool
) -> tuple[Headings, Table | None]:
    rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    index, headings = find_headings(rows, schema, source)
    if headings.missing:
        return headings, None
    cells = np.array(rows, dtype=object)
    merged = sheet.merged_cell_ranges if has_merges else None
    # A cell that is merged down several rows is shown beside each, but stored in the first.
    for (first, column), (last, _) in merged or []:
        first, last, column = first - top, last - top, column - left
        if index < first < len(cells) and 0 <= column < cells.shape[1]:
            cells[first : last + 1, column] = cells[first, column]
    body, numbers = cells[index + 1 :], range(top + index + 2, top + len(cells) + 1)
    notation = Notation(None, expects_points=False)
    return headings, gather(
        lambda column: body[:, column], headings, source, numbers, notation, True
    )
