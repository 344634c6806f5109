"""Step sizes.

In a table, visit ``N`` takes the step ``gain / (horizon + N - 1)``, where ``horizon`` is the
number of steps that a value looks ahead. For features, ``N`` becomes the sum of the outer
products of their vectors, which makes the step blind to their units and correlations. Where
they are many or sparse, a diagonal matrix that bounds that sum stands in for it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, as_number
from valuefn.core.errors import ModelError
from valuefn.core.jit import helper
from valuefn.features.base import Active, Features
from valuefn.learn.active import index_at, value_at, width

#: Up to this many dense features keep the whole matrix.
MOST_CORRELATED = 64
# Before any data, the matrix is as if this share of a sample had been seen in every direction.
_PRIOR = 0.03


class Rate(NamedTuple):
    """A constant ``step``, or 0 for the rule above."""

    step: float
    gain: float
    horizon: float


class Memory(NamedTuple):
    """What step sizes remember, and ``aimed`` for the direction of one update.

    Attributes:
        counts: The diagonal, shaped like the weights. In a table, the visits.
        inverse: The inverse of the whole matrix for each column of weights, or empty.
    """

    counts: Floats
    inverse: Floats
    aimed: Floats

    @classmethod
    def blank(cls, shape: tuple[int, int], features: Features | None, sample: Active) -> Memory:
        inverse = np.empty((0, 0, 0))
        if features is not None and sample.indices is None and shape[0] <= MOST_CORRELATED:
            sizes = features.sizes(sample)
            sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
            inverse = np.tile(np.diag(1 / (_PRIOR * sizes**2)), (shape[1], 1, 1))
        return cls(np.zeros(shape), inverse, np.zeros(sample.width))

    def rate(
        self, step: float, horizon: float, span: float, is_table: bool, persistence: float = 1.0
    ) -> Rate:
        """``span`` is how many steps of real rewards each target takes in."""
        gain = min(max(horizon / span, 2.0), horizon)
        if is_table:
            return Rate(step, gain, horizon)
        # Features that overlap learn their differences slowly, so their steps last longer.
        size = self.aimed.size
        overlap = min(size, 256) if size == len(self.counts) else size / 4
        patience = 2 if self.inverse.size else max(persistence * overlap, 2)
        return Rate(step, patience * gain, 2 * patience * horizon)


def as_step_size(step_size: object) -> float:
    if step_size is None:
        return 0.0
    step = as_number(step_size, name="step_size")
    if not 0 < step < math.inf:
        raise ModelError(f"step_size must be positive, not {step_size!r}.")
    return step


@helper
def aim(
    rate: Rate,
    ratio: float,
    counts: Floats,
    inverse: Floats,
    aimed: Floats,
    column: Any,
    indices: Any,
    values: Any,
    row: Any,
) -> None:
    """Write the row's features, times their step sizes and ``ratio``, into ``aimed``."""
    size = width(indices, values)
    horizon = rate.horizon * (ratio if ratio > 1.0 else 1.0)  # so that no step overshoots
    if rate.step > 0:
        for j in range(size):
            aimed[j] = rate.step * ratio * value_at(values, row, j)
        counts[index_at(indices, row, 0), column] += 1.0
    elif values is not None and indices is None and inverse.size:
        _aim_correlated(rate.gain * ratio, horizon, inverse[column], aimed, values, row)
    else:
        length = -0.0
        for j in range(size):
            length += abs(value_at(values, row, j))
        for j in range(size):
            feature, value = index_at(indices, row, j), value_at(values, row, j)
            share, seen = abs(value) * length, counts[feature, column]
            aimed[j] = rate.gain * ratio * value / (horizon * share + seen) if share else 0.0
            counts[feature, column] = seen + share


@helper
def _aim_correlated(
    gain: float, horizon: float, inverse: Floats, aimed: Floats, values: Any, row: Any
) -> None:
    size, novelty = np.uint64(aimed.size), 0.0
    for j in range(size):
        aimed[j] = 0.0
    for i in range(size):
        value = value_at(values, row, i)
        for j in range(size):
            aimed[j] += inverse[i, j] * value
    for j in range(size):
        novelty += aimed[j] * value_at(values, row, j)
    shrink, step = 1 / (1 + novelty), gain / (1 + horizon * novelty)
    for i in range(size):
        own = aimed[i]
        for j in range(size):  # Sherman and Morrison, in an order that keeps the symmetry exact
            inverse[i, j] -= (own * aimed[j]) * shrink
    for j in range(size):
        aimed[j] *= step
