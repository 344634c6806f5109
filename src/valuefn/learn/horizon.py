"""How far ahead a value looks, which sets the default step sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba.core import cgutils

from valuefn.core.arrays import Bools, Ints
from valuefn.core.jit import instructions, kernel, prefetch

_FIRST_HORIZON = 64.0


class Horizon:
    """``1 / (1 - discount)``, or the mean number of steps left to a termination if that is less."""

    def __init__(self, discount: float) -> None:
        self.limit = 1 / (1 - discount) if discount < 1 else math.inf
        self.value = self.limit if discount < 1 else _FIRST_HORIZON
        self._steps = self._open = 0
        self._squares = 0.0

    def observe(self, terminated: Bools, next_states: Ints, ends: Bools) -> None:
        """Take in a block of rows, and mark in ``ends`` any states in which they terminate."""
        words = terminated[: terminated.size & ~7].view(np.uint64)
        self._open, squares = _measure_runs(terminated, words, next_states, ends, self._open)
        self._steps, self._squares = self._steps + terminated.size, self._squares + squares

    def observe_episodes(self, lengths: Ints, terminated: Bools) -> None:
        steps, self._open, squares = _join_runs(lengths, terminated, self._open)
        self._steps, self._squares = self._steps + steps, self._squares + squares

    @property
    def reach(self) -> float:
        """A generous count of the rewards that a value can hold."""
        return min(self.limit, 2 * self.value + self._open)

    def refresh(self) -> None:
        if self._squares or (self._steps and self.limit == math.inf):
            left = (self._squares + self._open**2) / (2 * self._steps) + 0.5
            self.value = min(left, self.limit)


@instructions(lambda context, builder, bits: builder.cttz(bits, cgutils.true_bit))
def _trailing_zeros(bits: int) -> int:
    raise NotImplementedError  # the body is the instruction above


@kernel
def _measure_runs(
    terminated: Bools, words: Any, next_states: Ints, ends: Bools, open_run: int
) -> tuple[int, float]:
    """Return the steps since the last termination, and the squares of the runs between them."""
    last, squares = -1 - open_run, 0.0
    for first in range(0, terminated.size, 64):
        bits = np.uint64(0)
        for line in range(4 if ends.size else 0):  # or each termination would wait for memory
            prefetch(next_states, first + 1024 + 16 * line)
        if first + 64 <= terminated.size:
            for part in range(8):  # the product gathers a bit from each of eight bytes
                gathered = words[first // 8 + part] * np.uint64(0x0102040810204080)
                bits |= gathered >> np.uint64(56) << np.uint64(8 * part)
        else:
            for place in range(terminated.size - first):
                bits |= np.uint64(terminated[first + place]) << np.uint64(place)
        while bits:
            row = first + _trailing_zeros(int(bits))
            squares, last = squares + float(row - last) ** 2, row
            if ends.size and next_states[row] >= 0:
                ends[next_states[row]] = True
            bits &= bits - np.uint64(1)
    return terminated.size - 1 - last, squares


@kernel
def _join_runs(lengths: Ints, terminated: Bools, open_run: int) -> tuple[int, int, float]:
    steps, squares = 0, 0.0
    for episode in range(lengths.size):
        steps, open_run = steps + lengths[episode], open_run + lengths[episode]
        if terminated[episode]:
            squares, open_run = squares + float(open_run) ** 2, 0
    return steps, open_run, squares
