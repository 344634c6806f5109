"""Tables from DataFrames and Parquet files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from valuefn.core.errors import ModelError
from valuefn.formats.tables.headings import Headings, Schema
from valuefn.formats.tables.numbers import Notation
from valuefn.formats.tables.spelling import EMPTY, Coded, read_labels
from valuefn.formats.tables.table import Table, distinct_cells


def read_frame(frame: pd.DataFrame, schema: Schema, source: str, *, from_file: bool) -> Table:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    rows: Any = range(1, len(frame) + 1) if from_file else frame.index
    frame = frame.reset_index(named) if named else frame
    headings = Headings(frame.columns.tolist(), schema, source)
    headings.require()
    return gather(
        lambda column: frame.iloc[:, column],
        headings,
        source,
        rows,
        Notation(None, True),
        from_file,
    )


def read_parquet(path: str, schema: Schema) -> Table:
    arrow = import_pyarrow()
    with open(path, "rb") as file:
        try:
            frame = arrow.parquet.read_table(file, page_checksum_verification=True).to_pandas()
        except (arrow.ArrowException, OSError, ValueError) as error:
            raise ModelError(f"{path} is damaged, or is not a Parquet file: {error}") from None
    return read_frame(frame, schema, path, from_file=True)


def import_pyarrow() -> Any:
    try:
        return __import__("pyarrow.parquet")
    except ImportError:
        raise ModelError("Parquet files need pyarrow: pip install pyarrow") from None


def gather(
    cells_of: Callable[[int], Any],
    headings: Headings,
    source: str,
    row_names: Sequence[Any],
    notation: Notation,
    from_file: bool,
) -> Table:
    """Make a table of columns that are in memory already."""
    coded = {}
    for group in headings.label_groups():
        parts = [distinct_cells(cells_of(column)) for column in group]
        every = [cell for part in parts for cell in part.labels]
        shared, cells = distinct_cells(np.fromiter(every, object, len(every)))
        spellings, labels = read_labels(cells, from_file=from_file)
        ends = np.cumsum([len(part.labels) for part in parts])
        for column, part, own in zip(group, parts, np.split(shared, ends[:-1]), strict=True):
            coded[column] = Coded(np.append(spellings[own], np.int32(EMPTY))[part.codes], labels)
    pieces = {column: [as_piece(cells_of(column))] for column in headings.number_columns()}
    spare = {column: [as_piece(cells_of(column))] for column in headings.spare_columns()}
    return Table(source, headings, row_names, coded, pieces, notation, from_file, spare)


def as_piece(column: Any) -> NDArray[Any]:
    """Return a column of numbers as floats, and any other as objects."""
    if column.dtype.kind in "iuf":
        return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
    return np.asarray(column, dtype=object)
