"""Features of the points in a box from ``low`` to ``high``."""

from __future__ import annotations

import math
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, as_count, as_floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import IntegerTuples, Labels
from valuefn.core.threads import run_blocks, split
from valuefn.features.base import Active, Features, as_box, as_points
from valuefn.features.recipes import (
    FOURIER,
    POLYNOMIAL,
    RADIAL,
    TILES,
    Recipe,
    fill_all_indices,
    fill_all_values,
)

MOST_TILES = 2**28
MOST_DENSE = 2**20


class BoxFeatures(Features):
    """Features that a kernel can compute from their `Recipe`.

    Attributes:
        box: The least corner, and the sides.
    """

    recipe: Recipe
    box: tuple[Floats, Floats]

    def of_model(self, states: Labels) -> Active:
        held = states.backing
        if isinstance(held, range):
            return self.active(np.arange(held.start, held.stop, held.step)[:, None])
        return self.active(held.fields if isinstance(held, IntegerTuples) else list(states))

    def active(self, states: Any) -> Active:
        points, recipe = as_points(states, self.recipe.low.size), self.recipe
        is_binary = recipe.kind == TILES
        out: Any = np.empty((len(points), recipe.table.shape[1]), "u4" if is_binary else "f8")
        blocks = split(len(points), out.size * points.shape[1], threads=1)
        fill = fill_all_indices if is_binary else fill_all_values
        run_blocks(fill, blocks, 1, recipe, points, out)
        return Active(out, None) if is_binary else Active(None, out)

    def sizes(self, sample: Active) -> Floats:
        return np.ones(self.n_features)

    def _dense(self, kind: int, low: Floats, scale: Floats, rows: Any) -> None:
        self.recipe = Recipe(kind, low, scale, np.array(np.transpose(rows), np.float64, order="C"))
        self.n_features = len(rows)


class Tiles(BoxFeatures):
    """Tile coding: shifted grids, in each of which a state lies in exactly one tile.

    A state outside the box counts as the nearest one inside.

    Args:
        tiles: How many tiles span each dimension; one number, or one for each.
        tilings: The number of grids. They are shifted by 1, 3, 5... parts along the dimensions.

    Examples:
        >>> Tiles(0, 20, tiles=4, tilings=2).active([0, 20]).indices.tolist()
        [[0, 5], [4, 9]]
    """

    def __init__(
        self, low: ArrayLike, high: ArrayLike, tiles: ArrayLike = 8, tilings: int = 8
    ) -> None:
        least, sides = self.box = as_box(low, high)
        counts, tilings = _per_axis(tiles, least.size, "tiles"), as_count(tilings, name="tilings")
        self.n_features = _limited(tilings * math.prod(n + 1 for n in counts), MOST_TILES)
        shifts = np.outer(2 * np.arange(least.size) + 1, np.arange(tilings)) % tilings / tilings
        strides = np.cumprod([1, *(n + 1 for n in counts)])
        numbers = np.array([strides, [*counts, 0]], np.uint32)
        self.recipe = Recipe(TILES, least, np.array(counts) / sides, shifts, numbers)


class Fourier(BoxFeatures):
    """``cos(pi * c @ x)`` for each ``c`` of whole numbers up to ``order``, with ``x`` in [0, 1].

    A state outside the box counts as the nearest one inside.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, order: ArrayLike = 3) -> None:
        least, sides = self.box = as_box(low, high)
        counts = [n + 1 for n in _per_axis(order, least.size, "order", least=0)]
        self._dense(FOURIER, least, 1 / sides, np.pi * _grid(counts))


class RadialBasis(BoxFeatures):
    """Gaussian bumps.

    Args:
        centers: How many are spread along each dimension, or an ``(n, dimensions)`` array.
        width: Their standard deviation, in the state's units. Default: about their spacing.
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        centers: ArrayLike = 5,
        width: ArrayLike | None = None,
    ) -> None:
        least, sides = self.box = as_box(low, high)
        if np.ndim(centers) == 2:
            places = as_points(centers, least.size) - least
            _limited(len(places), MOST_DENSE)
            spacing = sides / max(len(places) ** (1 / least.size) - 1, 1)
        else:
            counts = _per_axis(centers, least.size, "centers", least=2)
            spacing = sides / (np.array(counts) - 1)
            places = _grid(counts) * spacing
        widths = spacing if width is None else as_floats(width, name="width")
        if widths.size not in (1, least.size) or not ((widths > 0) & np.isfinite(widths)).all():
            raise ModelError(f"width must be positive: one number, or {least.size}.")
        scale = np.ones(least.size) / widths.ravel()
        self._dense(RADIAL, least, scale, places * scale)


class Polynomial(BoxFeatures):
    """All products of up to ``degree`` coordinates, the constant first.

    The box only sets the scale: it is mapped to [-1, 1], and states may lie outside it.

    Examples:
        >>> Polynomial([-1, -1], [1, 1], degree=2)([(2, 3)])
        array([[1., 2., 3., 4., 6., 9.]])
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, degree: int = 2) -> None:
        least, sides = self.box = as_box(low, high)
        degree = as_count(degree, name="degree", least=0)
        _limited(math.comb(least.size + degree, degree), MOST_DENSE)
        powers = [
            np.bincount(np.array(axes, np.intp), minlength=least.size)
            for count in range(degree + 1)
            for axes in combinations_with_replacement(range(least.size), count)
        ]
        self._dense(POLYNOMIAL, least + sides / 2, 2 / sides, powers)


def _per_axis(value: ArrayLike, dimensions: int, name: str, least: int = 1) -> list[int]:
    counts = [as_count(n, name=name, least=least) for n in np.ravel(value).tolist()]
    if len(counts) not in (1, dimensions):
        raise ModelError(f"{name} has {len(counts)} numbers for {dimensions} dimensions.")
    return counts * (dimensions // len(counts))


def _grid(counts: list[int]) -> Floats:
    size = _limited(math.prod(counts), MOST_DENSE)
    return np.array(np.unravel_index(np.arange(size), counts), np.float64).T


def _limited(count: int, most: int) -> int:
    if not 0 < count <= most:
        raise ModelError(f"That makes {count:,} features; there can be 1 to {most:,}.")
    return count
