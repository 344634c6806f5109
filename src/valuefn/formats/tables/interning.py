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
        codes, hashes = np.empty(len(words), np.int32), np.empty(len(words), np.uint64)
        self._count = _enter(words, hashes, self._slots, self._known, self._count, codes)
        return codes


@kernel
def _enter(
    cells: _Words, hashes: _Words, slots: _Words, known: _Words, count: int, codes: Actions
) -> int:
    """A slot holds a cell's hash, then its number plus one, in 32 bits each."""
    one, half, low = np.uint64(1), np.uint64(32), np.uint64(0xFFFFFFFF)
    mask, (size, width) = np.uint64(slots.size - 1), cells.shape
    for row in range(size):
        code = np.uint64(0)
        for word in range(width):
            if cells[row, word]:  # padding must not count, as it differs between calls
                code = (code ^ cells[row, word]) * np.uint64(0x9E3779B97F4A7C15)
                code = (code ^ (code >> half)) * np.uint64(0xBF58476D1CE4E5B9)
        hashes[row] = code >> half
    for row in range(size):
        if row + 24 < size:
            prefetch(slots, hashes[row + 24] & mask)
            prefetch(known, np.int64(slots[hashes[row + 12] & mask] & low) * known.shape[1] - 1)
        repeats = row > 0 and hashes[row] == hashes[row - 1]
        for word in range(width if repeats else 0):
            repeats &= cells[row, word] == cells[row - 1, word]
        if repeats:
            codes[row] = codes[row - 1]
            continue
        slot, found = hashes[row] & mask, False
        while slots[slot] and not found:
            if slots[slot] >> half == hashes[row]:
                number = (slots[slot] & low) - one
                found = width == known.shape[1] or known[number, width] == 0
                for word in range(width):
                    found &= known[number, word] == cells[row, word]
                codes[row] = number
            slot = slot if found else (slot + one) & mask
        if not found:
            for word in range(width):
                known[count, word] = cells[row, word]
            codes[row] = count
            count += 1
            slots[slot] = (hashes[row] << half) | np.uint64(count)
    return count
