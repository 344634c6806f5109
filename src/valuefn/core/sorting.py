"""Sort small whole numbers in linear time."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Indices, Ints
from valuefn.core.jit import kernel


def counting_order(keys: Ints, size: int) -> tuple[Indices, Indices]:
    """Return the stable order of keys below ``size``, and where each key's run starts in it."""
    order, cursors = np.empty(keys.size, np.uint32), np.zeros(size + 2, np.uint32)
    _sort(np.require(keys, np.int64, ["C", "W"]), cursors, order)
    return order, cursors[:-1]


@kernel
def _sort(keys: Ints, cursors: Indices, order: Indices) -> None:
    for key in keys:
        cursors[key + 2] += 1
    for key in range(2, cursors.size):
        cursors[key] += cursors[key - 1]
    for row in range(keys.size):
        order[cursors[keys[row] + 1]] = row
        cursors[keys[row] + 1] += 1
