"""Number the distinct cells of a column of text, without making an object of every cell."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Actions
from valuefn.core.jit import kernel, prefetch
from valuefn.formats.tables.table import distinct_cells

#: Cells of this many bytes or more are too long to be laid out at a fixed width.
WIDEST = 64
_ALIAS = b"\xff"  # begins the short stand-in for a long cell; no UTF-8 text has this byte
_FAR, _NEAR = np.uint64(48), np.uint64(24)  # how far ahead to fetch a slot, and then its cell
_Words = NDArray[np.uint64]


class Interner:
    """Gives each distinct cell the next number, the first time that it is seen."""

    def __init__(self) -> None:
        self._known: _Words = np.zeros((0, 1), np.uint64)
        self._slots: _Words = np.zeros(1, np.uint64)
        self._count = 0
        self._aliases: dict[bytes, bytes] = {}

    def add(self, cells: NDArray[Any]) -> Actions:
        """Number cells that are strings, or UTF-8 padded with zeros to a multiple of 8 bytes."""
        if cells.dtype == object:
            codes, texts = distinct_cells(cells)
            short = [self._shortened(text.encode()) for text in [*texts, ""]]
            return self.add(np.array(short, f"S{WIDEST}"))[codes]
        words = np.require(cells, requirements=["C", "W"]).view(np.uint64)
        words = words.reshape(cells.size, cells.itemsize // 8)
        room, width = self._known.shape
        if self._count + cells.size > room or words.shape[1] > width:
            known, self._count = self._known[: self._count], 0
            room = 1 << (len(known) + cells.size).bit_length()
            self._known = np.zeros((room, max(width, words.shape[1])), np.uint64)
            self._slots = np.zeros(2 * room, np.uint64)
            self._enter(known)
        return self._enter(words)

    def texts(self) -> list[str]:
        """Return the distinct cells, in the order of their numbers."""
        cells = self._known[: self._count].view(f"S{8 * self._known.shape[1]}").ravel().tolist()
        if self._aliases:
            originals = {alias: cell for cell, alias in self._aliases.items()}
            cells = [originals.get(cell, cell) for cell in cells]
        return b"\0".join(cells).decode().split("\0") if cells else []

    def _shortened(self, cell: bytes) -> bytes:
        if len(cell) < WIDEST:
            return cell
        return self._aliases.setdefault(cell, _ALIAS + b"%d" % len(self._aliases))

    def _enter(self, words: _Words) -> Actions:
        codes, fresh = np.empty(len(words), np.int32), np.empty(len(words) + 1, np.uint64)
        size = _hash_fresh(words.ravel(), words.shape[1], fresh)
        tables = self._slots, self._known.ravel(), self._known.shape[1], self._count
        self._count = _number(words.ravel(), words.shape[1], fresh[: size + 1], *tables, codes)
        return codes


@kernel
def _hash_fresh(cells: _Words, n_words: int, fresh: _Words) -> int:
    """List the rows that differ from the one above: a hash, then the row, in 32 bits each."""
    one, half, width = np.uint64(1), np.uint64(32), np.uint64(n_words)
    size, n_rows = np.uint64(0), np.uint64(fresh.size - 1)
    for row in range(n_rows):
        code, differs = np.uint64(0), row == 0
        above = np.uint64(0) if differs else width
        for place in range(row * width, (row + one) * width):
            differs |= cells[place] != cells[place - above]
            mixed = (code ^ cells[place]) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> half)) * np.uint64(0xBF58476D1CE4E5B9)
            code = mixed if cells[place] else code  # the padding differs between calls
        fresh[size] = (code >> half << half) | row
        size += np.uint64(differs)
    fresh[size] = n_rows
    return int(np.int64(size))


@kernel
def _number(
    cells: _Words,
    n_words: int,
    fresh: _Words,
    slots: _Words,
    known: _Words,
    known_words: int,
    count: int,
    codes: Actions,
) -> int:
    """A slot holds a cell's hash, then its number plus one, in 32 bits each."""
    one, half, low = np.uint64(1), np.uint64(32), np.uint64(0xFFFFFFFF)
    mask, width, stride = np.uint64(slots.size - 1), np.uint64(n_words), np.uint64(known_words)
    last = np.uint64(fresh.size - 1)
    for index in range(last):
        prefetch(slots, (fresh[min(index + _FAR, last)] >> half) & mask)
        soon = slots[(fresh[min(index + _NEAR, last)] >> half) & mask] & low
        prefetch(known, np.int64((soon - one) * stride))
        code, row = fresh[index] >> half, fresh[index] & low
        slot, number, found = code & mask, np.uint64(0), False
        while slots[slot] and not found:
            if slots[slot] >> half == code:
                number = (slots[slot] & low) - one
                found = width == stride or known[number * stride + width] == 0
                for word in range(width):
                    found &= known[number * stride + word] == cells[row * width + word]
            slot = slot if found else (slot + one) & mask
        if not found:
            number = np.uint64(count)
            count += 1
            slots[slot] = (code << half) | (number + one)
            for word in range(width):
                known[number * stride + word] = cells[row * width + word]
        for same in range(row, fresh[index + one] & low):
            codes[same] = number
    return count
