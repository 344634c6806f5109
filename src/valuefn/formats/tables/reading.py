"""Read a table from wherever it is."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import pandas as pd

from valuefn.core.errors import ModelError
from valuefn.formats.disk import Path, reading, suffix
from valuefn.formats.tables.delimited import read_delimited
from valuefn.formats.tables.frames import read_frame, read_parquet
from valuefn.formats.tables.headings import Schema
from valuefn.formats.tables.table import Table

_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"


def read_table(
    source: pd.DataFrame | Path | Any,
    schema: Schema,
    name: str,
    *,
    sheet: str | None = None,
    suits: Callable[[Table], bool] = lambda table: True,
) -> Table:
    """Read the columns of ``schema``. A file of no known ending is taken for text.

    Args:
        name: What messages call a DataFrame.
        sheet: The sheet of a workbook.
        suits: Picks the sheet, where several have the required columns.
    """
    if isinstance(source, pd.DataFrame):
        table = read_frame(source, schema, name, from_file=False)
    elif isinstance(source, str | os.PathLike):
        with reading(source) as path:
            table = _read_file(path, schema, sheet, suits)
    else:
        raise ModelError(f"{name} must be a path or a DataFrame, not {type(source).__name__}.")
    if not len(table):
        raise ModelError(f"{table.source} has no rows.")
    return table


def _read_file(
    path: str, schema: Schema, sheet: str | None, suits: Callable[[Table], bool]
) -> Table:
    if suffix(path) in _WORKBOOKS:
        from valuefn.formats.tables.workbook import read_workbook

        return read_workbook(path, schema, sheet, suits)
    if sheet is not None:
        raise ModelError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
    return (read_parquet if suffix(path) in (".parquet", ".pq") else read_delimited)(path, schema)
