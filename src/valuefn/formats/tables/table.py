"""A table that has been read, whatever from, and the faults that are found in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.formats.tables.headings import Headings
from valuefn.formats.tables.numbers import Notation, is_blank
from valuefn.formats.tables.spelling import EMPTY, Coded, locate

_MOST_LISTED, _FIRST_LOOK = 10, 200
#: Stretches of a column: floats, with NaN for an empty cell, or any objects.
Pieces = list[NDArray[Any]]


@dataclass(eq=False)
class Table:
    """The columns that a schema asks for. Arrays leave out the rows that are blank.

    Faults are noted as they are found, so that `check` can list several at once.

    Attributes:
        row_names: What the user calls each row, blank ones included.
        from_file: Whether labels are text, as in a file, or any objects, as in a DataFrame.
        spare: Columns with no role. They have no say in the decimal mark, or in what is blank.
    """

    source: str
    headings: Headings
    row_names: Sequence[Any]
    coded: dict[int, Coded]
    pieces: dict[int, Pieces]
    notation: Notation
    from_file: bool
    spare: dict[int, Pieces] = field(default_factory=dict)
    _faults: list[tuple[int, str]] = field(default_factory=list)
    _n_faults: int = 0

    def __contains__(self, role: str) -> bool:
        return role in self.headings

    def __len__(self) -> int:
        kept = self._kept
        return len(self.row_names) if isinstance(kept, slice) else kept.size

    def labels(self, role: str, *, may_be_empty: bool = False) -> Coded:
        column = self.headings.column(role)
        codes, labels = self.coded[column]
        codes = codes[self._kept]
        if not may_be_empty and codes.min(initial=0) == EMPTY:
            self.note(np.flatnonzero(codes == EMPTY), column, "the cell is empty")
        return Coded(codes, labels)

    def indices(self, role: str, known: Labels, *, may_be_empty: bool = False) -> Ints:
        """Return each row's index into labels that are known already."""
        codes, labels = self.labels(role, may_be_empty=may_be_empty)
        found: Ints = np.append(locate(labels, known), EMPTY)[codes]

        def unknown(row: int) -> str:
            label = labels[codes[row]]
            return f"there is no {known.kind} {label!r}. {known.hint(label)}"

        self.note(np.flatnonzero((found == EMPTY) & (codes != EMPTY)), role, unknown)
        return found

    def numbers(self, column: str | int, *, empty: float | None = None) -> Floats:
        """Return a column. An empty cell is a fault, unless ``empty`` says what it means."""
        column = self._column(column)
        values, reasons = self.parsed(column)
        if reasons:
            self.note(np.array(list(reasons)), column, reasons.__getitem__)
        if np.isnan(values.min(initial=0)):
            gaps = np.isnan(values)
            gaps[list(reasons)] = False
            if empty is None:
                self.note(np.flatnonzero(gaps), column, "the cell is empty")
            else:
                values = np.where(gaps, empty, values)
        return values

    def parsed(self, column: int) -> tuple[Floats, dict[int, str]]:
        """Return a column with NaN where there is no number, and why not for each filled cell."""
        stretches, reasons, done = [], {}, 0
        for piece in self.pieces[column]:
            if piece.dtype == object:
                codes, cells = distinct_cells(piece)
                numbers, bad = np.full(len(cells) + 1, np.nan), {}
                for code, cell in enumerate(cells):
                    try:
                        numbers[code] = self._notation.read(cell)
                    except ValueError as error:
                        bad[code] = str(error)
                for row in np.flatnonzero(np.isin(codes, list(bad))).tolist():
                    reasons[done + row] = bad[codes[row]]
                piece = numbers[codes]
            stretches.append(piece)
            done += piece.size
        if reasons and not isinstance(self._kept, slice):
            rows = np.searchsorted(self._kept, list(reasons)).tolist()
            is_kept = np.isin(list(reasons), self._kept).tolist()
            reasons = dict(compress(zip(rows, reasons.values(), strict=True), is_kept))
        joined = stretches[0] if len(stretches) == 1 else np.concatenate(stretches)
        return joined[self._kept], reasons

    def spare_columns(self, but: tuple[str, ...]) -> list[int]:
        """Return the columns that nothing has used. A ``period`` is one, unless in ``but``."""
        harmless = {"period"} - set(but)
        idle = (c for c in self.pieces if not self.headings.roles_of(c) - harmless)
        return sorted({*self.spare, *idle} - self.headings.disowned)

    def spare_numbers(self, column: int) -> Floats:
        """Return a spare column, with NaN where it is empty. Raise if it has anything else."""
        pieces = (self.pieces | self.spare)[column]
        notation, kept = self._notation, self._kept
        # A column of remarks shows itself at once, and is not worth reading to its end.
        for part in [pieces[0][:_FIRST_LOOK]], pieces:
            size = sum(piece.size for piece in part)
            own = replace(self, pieces={column: part}, notation=notation, _faults=[], _n_faults=0)
            vars(own)["_kept"] = kept if isinstance(kept, slice) else kept[kept < size]
            values = own.numbers(column, empty=np.nan)
            own.note(np.flatnonzero(np.isinf(values)), column, "the number must be finite")
            own.check()
        return values

    def row_name(self, row: int) -> str:
        return _row_name(self.row_names, self._kept, row)

    def row_namer(self) -> Callable[[int], str]:
        """Return `row_name` as a function that does not keep the table alive."""
        return partial(_row_name, self.row_names, self._kept)

    def note(self, rows: Ints, column: str | int | None, fault: str | Callable[[int], str]) -> None:
        """Record a fault in each of ``rows``. Only the few that can be listed are described."""
        for row in np.sort(rows)[:_MOST_LISTED].tolist():
            where = "" if column is None else f", column {self.headings.name(self._column(column))}"
            text = fault if isinstance(fault, str) else fault(row)
            end = "" if text.endswith((".", "?")) else "."
            self._faults.append((row, f"row {self.row_name(row)}{where}: {text}{end}"))
        self._n_faults += rows.size

    @property
    def has_faults(self) -> bool:
        return bool(self._faults)

    def check(self) -> None:
        """Raise if any fault has been noted."""
        lines = [line for _, line in sorted(self._faults, key=lambda fault: fault[0])]
        if lines:
            raise listed_faults(self.source, lines, self._n_faults)

    def _column(self, column: str | int) -> int:
        return self.headings.column(column) if isinstance(column, str) else column

    @cached_property
    def _notation(self) -> Notation:
        return self.notation.informed_by(self._typed_cells())

    def _typed_cells(self) -> Iterator[Any]:
        for pieces in self.pieces.values():
            for piece in pieces:
                if piece.dtype == object:
                    yield from distinct_cells(piece)[1]

    @cached_property
    def _kept(self) -> Ints | slice:
        """The rows that are neither blank nor a remark."""
        if all(codes.min(initial=0) > EMPTY for codes, _ in self.coded.values()):
            return slice(None)
        first, *others = (self.coded[column] for column in sorted(self.coded))
        bare = np.ones(len(self.row_names), np.bool_)
        for codes, _ in others:
            bare &= codes == EMPTY
        for pieces in self.pieces.values():
            bare &= np.concatenate(list(map(_blanks, pieces)))
        blank = bare & (first.codes == EMPTY)
        # A remark is alone in its row: after a #, or below the table and a gap.
        footer = np.logical_and.accumulate(bare[::-1])[::-1] & blank
        skipped = blank | np.logical_or.accumulate(footer)
        for row in np.flatnonzero(bare & ~skipped).tolist():
            skipped[row] = str(first.labels[first.codes[row]]).startswith("#")
        return np.flatnonzero(~skipped)


def _row_name(names: Sequence[Any], kept: Ints | slice, row: int) -> str:
    return str(names[row if isinstance(kept, slice) else kept[row]])


def listed_faults(source: str, lines: Sequence[str], count: int) -> ModelError:
    if count == 1:
        return ModelError(f"{source}, {lines[0]}")
    more = [f"and {count - _MOST_LISTED:,} more."] * (count > _MOST_LISTED)
    heading = f"{source} has {count:,} faults:"
    return ModelError("\n  ".join([heading, *lines[:_MOST_LISTED], *more]))


def distinct_cells(column: Any) -> Coded:
    """Return a column's distinct cells. A missing value is `EMPTY`."""
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        # True equals 1, and would be taken for it.
        cells = (str(cell) if isinstance(cell, bool | np.bool_) else cell for cell in column)
        column = np.fromiter(cells, object, len(column))
    try:
        codes, found = pd.factorize(column)
    except TypeError as error:
        raise ModelError(f"A cell of a table must hold one value: {error}.") from None
    return Coded(codes, found.tolist())


def _blanks(piece: NDArray[Any]) -> Bools:
    if piece.dtype != object:
        gaps: Bools = np.isnan(piece)
        return gaps
    codes, cells = distinct_cells(piece)
    blank = [isinstance(cell, str) and is_blank(cell) for cell in cells]
    found: Bools = np.take([*blank, True], codes)
    return found
