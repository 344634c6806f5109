"""One row of features inside a kernel, whichever form they have.

A table has 1-D ``indices``; tiles have only ``indices``; dense features only ``values``. Each
kernel is compiled for the form that it is given, and the other branches vanish. Weights are
``(features, columns)``, with a column for each action or only one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.jit import helper


@helper
def width(indices: Any, values: Any) -> np.uint64:
    if values is not None:
        return np.uint64(values.shape[1])
    if indices is None:  # never so, but Numba drops a branch only for the argument that it tests
        return np.uint64(0)
    return np.uint64(1 if indices.ndim == 1 else indices.shape[-1])


@helper
def index_at(indices: Any, row: Any, j: Any) -> np.uint64:
    if indices is None:
        return np.uint64(j)
    if indices.ndim == 1:
        return np.uint64(indices[row])
    return np.uint64(indices[row, j])


@helper
def value_at(values: Any, row: Any, j: Any) -> float:
    if values is None:
        return 1.0
    value: float = values[row, j]
    return value


@helper
def dot(weights: Floats, column: Any, indices: Any, values: Any, row: Any) -> float:
    total: float = -0.0  # adding to this, unlike 0.0, can be left out
    for j in range(width(indices, values)):
        total += weights[index_at(indices, row, j), column] * value_at(values, row, j)
    return total


@helper
def nudge(
    weights: Floats, column: Any, indices: Any, values: Any, row: Any, aimed: Floats, error: float
) -> None:
    """Move the row's weights by ``error`` times the direction that `aim` has written."""
    for j in range(width(indices, values)):
        weights[index_at(indices, row, j), column] += error * aimed[j]
