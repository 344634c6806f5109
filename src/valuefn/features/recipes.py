"""Compute one state's features inside a kernel."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Floats, Indices
from valuefn.core.jit import helper, kernel

#: LOOKUP reads the row of a numbered state, and GIVEN takes the state for its own features.
TILES, FOURIER, RADIAL, POLYNOMIAL, LOOKUP, GIVEN = range(6)


class Recipe(NamedTuple):
    """Features as arrays. A state ``x`` is first placed at ``(x - low) * scale``.

    Attributes:
        table: For each dimension, the shifts, frequencies, centres or powers; or for each state
            the values of its features.
        numbers: The strides and sides of a tiling, or for each state its features' indices.
    """

    kind: int
    low: Floats = NO_FLOATS
    scale: Floats = NO_FLOATS
    table: Floats = np.empty((0, 0))
    numbers: Indices = np.empty((0, 0), np.uint32)


@helper
def fill_indices(recipe: Recipe, point: Floats, out: Indices, row: int) -> None:
    if recipe.kind == LOOKUP:
        for j in range(out.shape[1]):
            out[row, j] = recipe.numbers[int(point[0]), j]
        return
    for tiling in range(out.shape[1]):
        out[row, tiling] = tiling * recipe.numbers[0, point.size]
    for axis in range(point.size):
        place = (point[axis] - recipe.low[axis]) * recipe.scale[axis]
        place = min(max(place, 0.0), float(recipe.numbers[1, axis]))
        stride = recipe.numbers[0, axis]
        for tiling in range(out.shape[1]):
            out[row, tiling] += stride * np.uint32(np.int32(place + recipe.table[axis, tiling]))


@helper
def fill_values(recipe: Recipe, point: Floats, out: Floats, row: int) -> None:
    kind, table, size = recipe.kind, recipe.table, out.shape[1]
    if kind >= LOOKUP:
        for j in range(size):
            out[row, j] = point[j] if kind == GIVEN else table[int(point[0]), j]
        return
    for j in range(size):
        out[row, j] = 1.0 if kind == POLYNOMIAL else 0.0
    for axis in range(point.size):
        place = (point[axis] - recipe.low[axis]) * recipe.scale[axis]
        for j in range(size):
            if kind == FOURIER:
                out[row, j] += table[axis, j] * min(max(place, 0.0), 1.0)
            elif kind == RADIAL:
                out[row, j] += (place - table[axis, j]) ** 2
            else:
                out[row, j] *= place ** int(table[axis, j])
    if kind != POLYNOMIAL:
        for j in range(size):
            out[row, j] = math.cos(out[row, j]) if kind == FOURIER else math.exp(-0.5 * out[row, j])


@kernel
def fill_all_indices(low: int, high: int, recipe: Recipe, points: Floats, out: Indices) -> None:
    for row in range(low, high):
        fill_indices(recipe, points[row], out, row)


@kernel
def fill_all_values(low: int, high: int, recipe: Recipe, points: Floats, out: Floats) -> None:
    for row in range(low, high):
        fill_values(recipe, points[row], out, row)
