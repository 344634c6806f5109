"""How learning went, in a few dozen points however long it took."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Ints

_FIRST_STRETCH = 64


class Curve(NamedTuple):
    """A learning curve.

    Attributes:
        steps: The steps seen by the end of each stretch. Stretches grow with the steps.
        values: The measure, averaged over each stretch.
        measure: What is measured, as a label for an axis.
    """

    steps: Ints
    values: Floats
    measure: str


def next_edge(done: int) -> int:
    """Return where the stretch ends that follows ``done`` steps: two to each doubling."""
    length = max(1 << max(done.bit_length() - 2, 0), _FIRST_STRETCH)
    return (done // length + 1) * length


def blocks(done: int, count: int, longest: int) -> Iterator[slice]:
    """Cut ``count`` more steps into blocks, none of which spans two stretches."""
    start = 0
    while start < count:
        stop = min(next_edge(done + start) - done, start + longest, count)
        yield slice(start, stop)
        start = stop


class Tally:
    """Sums for a `Curve`, stretch by stretch."""

    def __init__(self) -> None:
        self.done = 0
        self._edge = 0
        self._rows: list[tuple[int, float, float]] = []

    def add(self, steps: int, total: float, count: float) -> None:
        """Record one block of `blocks`."""
        if self.done >= self._edge:
            self._edge = next_edge(self.done)
            self._rows.append((0, 0.0, 0.0))
        self.done += steps
        self._rows[-1] = self.done, self._rows[-1][1] + total, self._rows[-1][2] + count

    @property
    def at_edge(self) -> bool:
        return self.done == self._edge

    def recent(self) -> float:
        """The mean over the last two stretches, of which the last may have just begun."""
        rows = self._rows[-2:]
        return sum(row[1] for row in rows) / max(sum(row[2] for row in rows), 1)

    def curve(self, measure: str, power: float = 1.0) -> Curve:
        steps, totals, counts = np.array([row for row in self._rows if row[2]]).reshape(-1, 3).T
        return Curve(steps.astype(np.int64), (totals / counts) ** power, measure)
