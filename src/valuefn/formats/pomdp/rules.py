"""Tables given as rules with wildcards, of which the last that fits a cell decides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.formats.pomdp.preamble import ANY
from valuefn.formats.pomdp.source import MOST_ENTRIES, require_within


class Rules(NamedTuple):
    """``cells`` has a row of indices for each axis. A greater ``rank`` comes later in the file."""

    cells: Ints
    values: Floats
    ranks: Ints


class _Pattern(NamedTuple):
    """The rules that fix the same axes, one for each key, sorted by it."""

    axes: list[int]
    keys: Ints
    values: Floats
    ranks: Ints


class Table:
    """A sparse table. No wildcard is spelt out unless it sets something other than zero."""

    def __init__(self, shape: tuple[int, ...], parts: Sequence[Rules]) -> None:
        self.shape, self._patterns = shape, []
        require_within(math.prod(shape), 2**62, "cells in one table")
        cells = np.hstack([np.zeros((len(shape), 0), np.int64), *(part.cells for part in parts)])
        values = np.concatenate([np.zeros(0), *(part.values for part in parts)])
        ranks = np.concatenate([np.zeros(0, np.int64), *(part.ranks for part in parts)])
        codes = np.zeros(values.size, np.int64)
        for axis, row in enumerate(cells):
            codes += (row != ANY) << axis
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            axes = [axis for axis in range(len(shape)) if code >> axis & 1]
            rules = np.flatnonzero(codes == code)
            rules = rules[np.argsort(ranks[rules], kind="stable")]
            keys = self._keys(axes, [row[rules] for row in cells])
            order = np.argsort(keys, kind="stable")
            last = order[np.append(np.diff(keys[order]) != 0, True)]
            self._patterns.append(
                _Pattern(axes, keys[last], values[rules[last]], ranks[rules[last]])
            )

    def _keys(self, axes: list[int], cells: Sequence[Ints]) -> Ints:
        keys = np.zeros(cells[0].size, np.int64)
        for axis in axes:
            keys += cells[axis] * np.int64(math.prod(self.shape[axis + 1 :]))
        return keys

    def depends_on(self, axis: int) -> bool:
        return any(axis in pattern.axes for pattern in self._patterns)

    def at(self, *cells: Ints) -> tuple[Floats, Ints]:
        """Return the value of cells, and the rank of the rule that set each, or -1."""
        values, ranks = np.zeros(cells[0].size), np.full(cells[0].size, -1)
        for pattern in self._patterns:
            keys = self._keys(pattern.axes, cells)
            rule = np.minimum(np.searchsorted(pattern.keys, keys), pattern.keys.size - 1)
            wins = np.flatnonzero((pattern.keys[rule] == keys) & (pattern.ranks[rule] > ranks))
            values[wins], ranks[wins] = pattern.values[rule[wins]], pattern.ranks[rule[wins]]
        return values, ranks

    def nonzero(self, what: str) -> tuple[tuple[Ints, ...], Floats, Ints]:
        """Return the cells that are not zero, in order, with their values and ranks."""
        spelt, count = [np.zeros(0, np.int64)], 0
        for pattern in self._patterns:
            keys = pattern.keys[pattern.values != 0]
            free = [axis for axis in range(len(self.shape)) if axis not in pattern.axes]
            count += keys.size * math.prod(self.shape[axis] for axis in free)
            require_within(count, MOST_ENTRIES, what)
            for axis in free if keys.size else ():
                steps = np.arange(self.shape[axis]) * math.prod(self.shape[axis + 1 :])
                keys = (keys[:, None] + steps).ravel()
            spelt.append(keys)
        keys = np.sort(np.concatenate(spelt))
        cells = np.unravel_index(keys[np.diff(keys, prepend=-1) != 0], self.shape)
        values, ranks = self.at(*cells)
        kept = values != 0
        return tuple(axis[kept] for axis in cells), values[kept], ranks[kept]
