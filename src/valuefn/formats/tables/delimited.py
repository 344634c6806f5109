"""Tables from CSV files and their kin. pandas parses blocks of rows, on several threads."""

from __future__ import annotations

import contextlib
import csv
import io
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from valuefn.core.threads import thread_count
from valuefn.formats.tables.frames import as_piece
from valuefn.formats.tables.headings import Headings, Schema, find_headings
from valuefn.formats.tables.interning import WIDEST, Interner
from valuefn.formats.tables.numbers import Notation
from valuefn.formats.tables.spelling import Coded, read_labels
from valuefn.formats.tables.table import Pieces, Table, listed_faults
from valuefn.formats.tables.text import BLOCK_BYTES, text_blocks

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_MOST_THREADS = 8  # beyond this they would wait for the one that numbers the labels
# Before 3.1, pandas rounds floats correctly only on request.
_ROUNDS_WELL = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_PRECISION: dict[str, Any] = {} if _ROUNDS_WELL else {"float_precision": "round_trip"}
_Columns = dict[int, NDArray[Any]]


def read_delimited(path: str, schema: Schema) -> Table:
    with open(path, "rb") as file:
        blocks = text_blocks(file, path)
        head = next(blocks, b"").decode()
        found = {each: find_headings(_rows(head, each), schema, path) for each in _SEPARATORS}
        separator = max(found, key=lambda each: found[each][1].merit)
        index, headings = found[separator]
        headings.require()
        lines = io.StringIO(head, newline="")
        deque(islice(_rows(lines, separator), index + 1), maxlen=0)
        body = lines.read()
        parser = _Parser(headings, separator, list(islice(_rows(body, separator), _SAMPLE_ROWS)))
        parsed = _in_order(parser.parse, chain([body.encode()], blocks))
        return _collect(parsed, parser, path, first_row=index + 2)


class _Column:
    """Gathers blocks end to end in one array, so that their memory is used again at once."""

    def __init__(self) -> None:
        self._done: Pieces = []
        self._buffer: NDArray[Any] = np.empty(0)
        self._size = 0

    def extend(self, block: NDArray[Any], blocks_left: int) -> None:
        if block.dtype != self._buffer.dtype or self._size + block.size > self._buffer.size:
            self._done = self.pieces()
            # Pages that are never written cost nothing, unless they are to hold objects.
            room = block.size * (1 if block.dtype == object else 2 * max(blocks_left, 1))
            self._buffer, self._size = np.empty(room, block.dtype), 0
        self._buffer[self._size : self._size + block.size] = block
        self._size += block.size

    def pieces(self) -> Pieces:
        return [*self._done, self._buffer[: self._size]] if self._size else self._done


def _collect(parsed: Iterable[_Columns], parser: _Parser, path: str, first_row: int) -> Table:
    groups = [(group, Interner()) for group in parser.headings.label_groups()]
    gathered = {column: _Column() for column in (*parser.labels, *parser.numbers, *parser.spare)}
    end, n_blocks = first_row, os.path.getsize(path) // BLOCK_BYTES + 1
    try:
        for done, columns in enumerate(parsed):
            for group, interner in groups:
                columns |= {column: interner.add(columns[column]) for column in group}
            for column, block in columns.items():
                gathered[column].extend(block, n_blocks - done)
            end += columns[parser.labels[0]].size
    except _BadRows as error:
        lines = [f"row {end + row}: {fault}" for row, fault in error.args[0]]
        raise listed_faults(path, lines, len(lines)) from None
    coded = {}
    for group, interner in groups:
        spellings, labels = read_labels(interner.texts(), from_file=True)
        for column in group:
            parts = gathered.pop(column).pieces()
            joined = (
                parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int32), *parts])
            )
            coded[column] = Coded(
                joined if len(labels) == spellings.size else spellings[joined], labels
            )
    rows, pieces = range(first_row, end), {key: gathered[key].pieces() for key in gathered}
    spare = {column: pieces.pop(column) for column in parser.spare}
    return Table(path, parser.headings, rows, coded, pieces, parser.notation, True, spare)


class _BadRows(Exception):
    """Carries faults, each with the index of its row within a block."""


class _Parser:
    """Turns a block of rows into columns: labels as bytes, numbers as floats where they are."""

    def __init__(self, headings: Headings, separator: str, sample: list[list[str]]) -> None:
        self.headings, self._separator = headings, separator
        self.labels = [column for group in headings.label_groups() for column in group]
        self.numbers, self.spare = headings.number_columns(), headings.spare_columns()
        # Where every row ends in a separator too many, that is the file's habit.
        filled = [row for row in sample if any(row)]
        trailing = all(len(row) == len(headings.cells) + 1 and not row[-1] for row in filled)
        self._width = len(headings.cells) + trailing
        self._trailing = len(headings.cells) if trailing else None
        self._sizes = {
            column: max((len(row[column].encode()) for row in sample if row[column:]), default=0)
            for column in self.labels
        }
        cells = (row[column] for row in sample for column in self.numbers if column < len(row))
        self.notation = Notation(None, expects_points=separator == ",").informed_by(cells)

    def parse(self, block: bytes) -> _Columns:
        sizes = {column: 8 * (size // 8 + 1) for column, size in self._sizes.items()}
        kinds = {column: f"S{size}" if size <= WIDEST else "O" for column, size in sizes.items()}
        frame = self._frame(block, kinds)
        columns = {column: np.asarray(frame[column], kinds[column])[1:] for column in self.labels}
        cut = [column for column, cells in columns.items() if _fills_width(cells)]
        if cut:
            self._sizes = self._sizes | {column: sizes[column] for column in cut}
            return self.parse(block)
        others = *self.numbers, *self.spare
        return columns | {column: as_piece(frame[column])[1:] for column in others}

    def _frame(self, block: bytes, kinds: dict[int, str]) -> pd.DataFrame:
        unused = set(range(self._width)) - {*self.labels, *self.numbers, *self.spare}
        # With no mark known, a character that no number has leaves the doubtful ones as text.
        mark = self.notation.mark or ("." if self.notation.expects_points else "\x01")

        def read(columns: list[int] | None) -> pd.DataFrame:
            # pandas takes its count of columns from the first row, so that row is ours.
            first = (self._separator.join("0" * self._width) + "\n").encode()
            frame: pd.DataFrame = pd.read_csv(  # type: ignore[call-overload]
                _Bytes(first, block),
                sep=self._separator,
                decimal=mark,
                header=None,
                usecols=columns,
                dtype=dict.fromkeys(unused, "S1") | kinds,
                keep_default_na=False,
                na_values={column: [""] for column in (*self.numbers, *self.spare)},
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                **_PRECISION,
            )
            return frame

        with contextlib.suppress(pd.errors.ParserError):
            frame = read(None)
            if (
                self._trailing is None
                or not np.asarray(frame[self._trailing], "S1")[1:].view("u1").any()
            ):
                return frame
        n_rows = self._refuse_long_rows(block)
        try:
            return read(list(range(self._width)))
        except pd.errors.ParserError:
            raise _BadRows([(n_rows - 1, "a quotation mark is never closed.")]) from None

    def _refuse_long_rows(self, block: bytes) -> int:
        """Let pass only those whose cells cannot have shifted. Return the number of rows."""
        width, faults, index = len(self.headings.cells), [], 0
        ends_in_data = width - 1 in (*self.labels, *self.numbers)
        for index, row in enumerate(_rows(block.decode(), self._separator)):
            if "".join(row[width:]).strip() or (len(row) > self._width and not ends_in_data):
                fault = (
                    f"it has {len(row)} cells under {width} headings. Put quotation marks round "
                    f"any cell that has a {self._separator!r} in it."
                )
                faults.append((index, fault))
        if faults:
            raise _BadRows(faults)
        return index + 1


class _Bytes:
    """A file that pandas does not know to be binary, and so does not decode and encode again."""

    def __init__(self, first: bytes, rest: bytes) -> None:
        self._first, self._rest = first, io.BytesIO(rest)

    def read(self, size: int = -1) -> bytes:
        first, self._first = self._first, b""
        return first or self._rest.read(size)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")


def _rows(text: str | io.StringIO, separator: str) -> Iterator[list[str]]:
    """Yield rows of any length, which pandas cannot, up to one that is beyond reading."""
    lines = io.StringIO(text, newline="") if isinstance(text, str) else text
    try:
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)
    except csv.Error:
        yield []


def _fills_width(cells: NDArray[Any]) -> bool:
    """Whether some cell may have been cut short."""
    size = cells.itemsize
    return cells.dtype != object and bool(cells.view(np.uint8)[size - 1 :: size].any())


def _in_order(parse: Callable[[bytes], _Columns], blocks: Iterable[bytes]) -> Iterator[_Columns]:
    """Like `map`, but with a few blocks under way at once."""
    threads = min(thread_count(None), _MOST_THREADS)
    waiting: deque[Future[_Columns]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="valuefn") as pool:
        for block in blocks:
            waiting.append(pool.submit(parse, block))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
