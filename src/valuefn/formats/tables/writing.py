"""Write a table as CSV, TSV, Parquet or an Excel workbook."""

from __future__ import annotations

import codecs
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from html import escape
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from valuefn.core.errors import ModelError
from valuefn.core.labels import label_text
from valuefn.formats.disk import replacing, suffix
from valuefn.formats.tables.spelling import Coded, shielded

#: Labels, or numbers with NaN for an empty cell.
Columns = Mapping[str, Coded | NDArray[Any]]

_ROWS_AT_ONCE = 2**16
_SHEET_ROWS = 2**20
_OFFICE = "http://schemas.openxmlformats.org"
_SHEET_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_LINK = (
    f'<Relationships xmlns="{_OFFICE}/package/2006/relationships"><Relationship Id="rId1" '
    f'Type="{_OFFICE}/officeDocument/2006/relationships/{{}}" Target="{{}}"/></Relationships>'
)
_WORKBOOK_PARTS = {
    "[Content_Types].xml": (
        f'<Types xmlns="{_OFFICE}/package/2006/content-types"><Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{_SHEET_TYPE}.sheet.main+xml"/>'
        '<Override PartName="/xl/worksheets/sheet1.xml" '
        f'ContentType="{_SHEET_TYPE}.worksheet+xml"/></Types>'
    ),
    "_rels/.rels": _LINK.format("officeDocument", "xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": _LINK.format("worksheet", "worksheets/sheet1.xml"),
    "xl/workbook.xml": (
        f'<workbook xmlns="{_OFFICE}/spreadsheetml/2006/main" '
        f'xmlns:r="{_OFFICE}/officeDocument/2006/relationships">'
        '<sheets><sheet name="Sheet1" sheetId="1" r:id="rId1"/></sheets></workbook>'
    ),
}


def write_table(columns: Columns, path: str) -> None:
    with replacing(path) as file:
        if suffix(path) == ".xlsx":
            _write_workbook(columns, file)
        elif suffix(path) == ".parquet":
            _write_parquet(columns, file)
        else:
            _write_delimited(columns, file, "\t" if suffix(path) == ".tsv" else ",")


def rendered_rows(
    columns: Columns, label: Callable[[Any], str], number: Callable[[Any], str], empty: str
) -> Iterator[Iterator[tuple[str, ...]]]:
    """Yield the rows as text, some thousands at a time. Each label is rendered once."""
    texts = {
        name: np.array([*map(label, column.labels), empty], dtype=object)
        for name, column in columns.items()
        if isinstance(column, Coded)
    }

    def cells(name: str, rows: slice) -> list[str]:
        column = columns[name]
        if isinstance(column, Coded):
            return list(texts[name][column.codes[rows]])
        return [empty if x != x else number(x) for x in column[rows].tolist()]

    for start in range(0, _length(columns), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        yield zip(*(cells(name, rows) for name in columns), strict=True)


def _length(columns: Columns) -> int:
    first = next(iter(columns.values()))
    return len(first.codes if isinstance(first, Coded) else first)


def _write_delimited(columns: Columns, file: BinaryIO, separator: str) -> None:
    def quoted(label: Any) -> str:
        text = shielded(label_text(label), runs_formulas=True)
        # Every separator is quoted, since a spreadsheet may split at another than ours.
        return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]', text) else text

    coded = [column for column in columns.values() if isinstance(column, Coded)]
    texts = chain(columns, *(column.labels for column in coded))
    if not all(str(text).isascii() for text in texts):
        file.write(codecs.BOM_UTF8)  # without it, Excel assumes the local code page
    file.write(f"{separator.join(map(quoted, columns))}\n".encode())
    for rows in rendered_rows(columns, quoted, repr, ""):
        file.write(("\n".join(map(separator.join, rows)) + "\n").encode())


def _write_parquet(columns: Columns, file: BinaryIO) -> None:
    from valuefn.formats.tables.frames import import_pyarrow

    arrow = import_pyarrow()

    def array(column: Coded | NDArray[Any]) -> Any:
        if not isinstance(column, Coded):
            return arrow.array(column, from_pandas=True)
        labels = list(column.labels)
        if not all(map(_is_small_integer, labels)):
            labels = [shielded(label_text(label), runs_formulas=False) for label in labels]
        return arrow.array(labels).take(arrow.array(column.codes, mask=column.codes < 0))

    table = arrow.table({name: array(column) for name, column in columns.items()})
    arrow.parquet.write_table(table, file, write_page_checksum=True)


def _write_workbook(columns: Columns, file: BinaryIO) -> None:
    if _length(columns) >= _SHEET_ROWS:
        raise ModelError(
            f"The table has {_length(columns):,} rows, and a sheet holds {_SHEET_ROWS - 1:,}. "
            "Write it as .csv or .parquet."
        )
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name, content in _WORKBOOK_PARTS.items():
            book.writestr(name, content)
        with book.open("xl/worksheets/sheet1.xml", "w") as sheet:
            sheet.write(
                f'<worksheet xmlns="{_OFFICE}/spreadsheetml/2006/main"><sheetData>'.encode()
            )
            sheet.write(f"<row>{''.join(map(_label_cell, columns))}</row>".encode())
            for rows in rendered_rows(columns, _label_cell, _number_cell, "<c/>"):
                sheet.write("".join(f"<row>{''.join(row)}</row>" for row in rows).encode())
            sheet.write(b"</sheetData></worksheet>")


def _label_cell(label: Any) -> str:
    if _is_small_integer(label):
        return _number_cell(label)
    text = escape(shielded(label_text(label), runs_formulas=False), quote=False)
    # The format's own escape, for what XML cannot hold and for text that looks like the escape.
    text = re.sub(
        r"[\0-\x08\x0b-\x1f]|_(?=x[0-9A-Fa-f]{4}_)", lambda c: f"_x{ord(c[0]):04X}_", text
    )
    return f'<c t="inlineStr"><is><t>{text}</t></is></c>'


def _number_cell(number: float) -> str:
    return f"<c><v>{number!r}</v></c>" if math.isfinite(number) else _label_cell(number)


def _is_small_integer(label: Any) -> bool:
    return type(label) is int and abs(label) < 10**15  # a spreadsheet keeps 15 digits
