"""Incomplete LU factors that differ from the matrix only on the diagonal.

With ``I - discount * P = K - L - U`` in some order of the states, the factors are
``(D - L) D^-1 (D - U)``. Because they reuse ``L`` and ``U``, multiplying by the preconditioned
matrix reads each transition once, like a plain sweep (Eisenstat, 1981).

Where only differences between values matter, a constant residual is projected away. That
removes the eigenvalue ``1 - discount``, which is the one that slows an iteration most.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Floats, Indices
from valuefn.core.jit import kernel, larger, prefetch, vector_kernel
from valuefn.mdp.chains.chain import Chain
from valuefn.mdp.chains.orderings import Order
from valuefn.mdp.storage import AHEAD, prefetch_row

# Looking for the way back costs a row's length per transition, and in long rows gains little.
_LONGEST_SEARCHED = 6
_LONG_ROWS = 6  # from this many entries to a row, a running sum per row is quicker
_LEAST_PIVOT = 1e-14


class _Triangle(NamedTuple):
    """Entries sorted by row, divided by their row's pivot."""

    rows: Indices
    columns: Indices
    weights: Floats


class Factors:
    """The factors of one chain at a time. Vectors are in the order that was given."""

    def __init__(self, n_states: int) -> None:
        self._upper_starts = np.zeros(n_states + 1, np.uint32)
        self._indices, self._weights = np.empty((4, 0), np.uint32), np.empty((2, 0))
        self._excess, self._scales, self._scratch, self._constant = np.empty((4, n_states))

    def build(self, chain: Chain, order: Order, lumping: float) -> None:
        """Factor the chain.

        ``lumping`` is the share of the dropped fill that is put on the diagonal. Near 1 it
        keeps row sums, which suits chains that diffuse, and harms those that drift.
        """
        if self._weights.shape[1] <= chain.n_entries + 2:
            room = chain.n_entries + chain.n_entries // 4 + 4
            self._indices, self._weights = np.zeros((4, room), np.uint32), np.zeros((2, room))
        lower = self._indices[0], self._indices[1], self._weights[0]
        upper = self._indices[2], self._indices[3], self._weights[1]
        sizes = 0, 0
        for low, high in chain.serial_blocks:
            sizes = _factor(
                *(low, high, *sizes, *chain.arrays, chain.discount, *order, lumping),
                *(*lower, *upper, self._upper_starts, self._scales, self._excess, self._scratch),
            )
        self._order = order
        self._lower = _Triangle(*(array[: sizes[0]] for array in lower))
        self._upper = _Triangle(*(array[: sizes[1]] for array in upper))
        self._ignored, self._ignored_square = NO_FLOATS, 1.0
        if chain.shifts_freely:
            self._ignored = self._constant
            self._ignored[:] = self._scales
            _substitute(*self._lower, False, self._ignored)
            self._ignored_square = _dot(self._ignored, self._ignored)

    def precondition(
        self, image: Floats, values: Floats, centre: float, scale: float, out: Floats
    ) -> None:
        """Write the right side for the residual ``(image - values - centre) / scale``."""
        _gather_residual(self._order.states, image, values, centre, scale, self._scales, out)
        _substitute(*self._lower, False, out)
        if self._ignored.size:
            out -= _dot(out, self._ignored) / self._ignored_square * self._ignored

    def multiply(self, vector: Floats, out: Floats, other: Floats) -> tuple[float, float, float]:
        """Write the product to ``out``; return its products with ``other``, itself, ``vector``."""
        out[:] = vector
        _substitute(*self._upper, True, out)
        _add_product(vector, self._excess, out, self._scratch)
        _substitute(*self._lower, False, self._scratch)
        return _finish(self._scratch, self._ignored, self._ignored_square, vector, other, out)

    def plain_residual(self, residual: Floats) -> tuple[float, float]:
        """Return the extremes of the residual that a preconditioned one stands for."""
        self._scratch[:] = residual
        return _undo_lower(*self._lower, residual, self._scales, self._scratch)

    def add_solution(self, solution: Floats, scale: float, values: Floats) -> None:
        """Add the correction that ``solution`` stands for to ``values``, using ``solution`` up."""
        _substitute(*self._upper, True, solution)
        _add_correction(self._order.places, solution, scale, values)


@kernel
def _factor(
    low: int,
    high: int,
    n_lower: int,
    n_upper: int,
    starts: Indices,
    stops: Indices,
    targets: Indices,
    probabilities: Floats,
    discount: float,
    states: Indices,
    places: Indices,
    lumping: float,
    lower_rows: Indices,
    lower_columns: Indices,
    lower_weights: Floats,
    upper_rows: Indices,
    upper_columns: Indices,
    upper_weights: Floats,
    upper_starts: Indices,
    scales: Floats,
    excess: Floats,
    upward: Floats,
) -> tuple[int, int]:
    """``scales`` are the reciprocal pivots, and ``excess`` is what they leave of ``K``, less 2."""
    one, ahead, last = np.uint64(1), np.uint64(AHEAD), np.uint64(states.size - 1)
    lower, upper = np.uint64(n_lower), np.uint64(n_upper)
    for row in range(np.uint64(low), np.uint64(high)):
        prefetch(starts, states[min(row + ahead + ahead, last)])
        prefetch(stops, states[min(row + ahead + ahead, last)])
        prefetch_row(starts[states[min(row + ahead, last)]], targets, probabilities)
        soon = states[min(row + np.uint64(AHEAD // 3), last)]
        if stops[soon] > starts[soon]:
            prefetch(places, targets[starts[soon]])
            prefetch(places, targets[starts[soon] + (stops[soon] - starts[soon]) // np.uint32(2)])
            prefetch(places, targets[stops[soon] - one])

        lower_begin, upper_begin, stay, up = lower, upper, 0.0, 0.0
        for entry in range(starts[states[row]], stops[states[row]]):
            # Writing to both sides and advancing one of them avoids an unpredictable branch.
            column, weight = places[targets[entry]], discount * probabilities[entry]
            lower_rows[lower], lower_columns[lower], lower_weights[lower] = row, column, weight
            upper_rows[upper], upper_columns[upper], upper_weights[upper] = row, column, weight
            lower += np.uint64(column < row)
            upper += np.uint64(column > row)
            stay += weight * (column == row)
            up += weight * (column > row)

        # The pivot loses the chance of stepping down and straight back up.
        returns = 0.0
        for entry in range(lower_begin, lower):
            column, back = lower_columns[entry], 0.0
            first, end = np.uint64(upper_starts[column]), np.uint64(upper_starts[column + one])
            if end - first <= _LONGEST_SEARCHED:
                # The first two entries are read whether or not they exist, to spare branches.
                second = first + one
                back = upper_weights[first] * ((upper_columns[first] == row) & (first < end))
                back += upper_weights[second] * ((upper_columns[second] == row) & (second < end))
                for other in range(second + one, end):
                    back += upper_weights[other] * (upper_columns[other] == row)
            returns += lower_weights[entry] * (back + lumping * (upward[column] - back))
        pivot = 1.0 - stay - returns
        scale = 1.0 / (pivot if pivot > _LEAST_PIVOT else larger(1.0 - stay, _LEAST_PIVOT))
        for entry in range(lower_begin, lower):
            lower_weights[entry] = lower_weights[entry] * scale
            if entry + one == lower:  # a second exit keeps so short a loop from being vectorised
                break
        for entry in range(upper_begin, upper):
            upper_weights[entry] = upper_weights[entry] * scale
            if entry + one == upper:
                break
        scales[row], excess[row], upward[row] = scale, (1.0 - stay) * scale - 2.0, up * scale
        upper_starts[row + one] = upper
    return int(lower), int(upper)


@kernel
def _gather_residual(
    states: Indices,
    image: Floats,
    values: Floats,
    centre: float,
    scale: float,
    scales: Floats,
    out: Floats,
) -> None:
    for place in range(states.size):
        out[place] = (image[states[place]] - values[states[place]] - centre) / scale * scales[place]


@kernel
def _substitute(
    rows: Indices, columns: Indices, weights: Floats, backward: bool, vector: Floats
) -> None:
    """Solve a unit triangular system in place."""
    count = np.uint64(rows.size)
    entry = count - np.uint64(1) if backward else np.uint64(0)
    step = np.uint64(-1 if backward else 1)  # stepping back from 0 wraps round, past the count
    if rows.size < _LONG_ROWS * vector.size:
        # Guessing where each short row ends would cost several times more than the arithmetic.
        for _ in range(count):
            vector[rows[entry]] += weights[entry] * vector[columns[entry]]
            entry += step
        return
    while entry < count:
        row, total = rows[entry], 0.0
        while entry < count and rows[entry] == row:
            total += weights[entry] * vector[columns[entry]]
            entry += step
        vector[row] += total


@vector_kernel
def _dot(vector: Floats, other: Floats) -> float:
    """Unlike BLAS, this adds in the same order however many threads there are."""
    total = 0.0
    for row in range(vector.size):
        total += vector[row] * other[row]
    return total


@vector_kernel
def _add_product(vector: Floats, factor: Floats, other: Floats, out: Floats) -> None:
    for row in range(out.size):
        out[row] = vector[row] + factor[row] * other[row]


@vector_kernel
def _finish(
    part: Floats, ignored: Floats, ignored_square: float, vector: Floats, other: Floats, out: Floats
) -> tuple[float, float, float]:
    along = with_other = with_itself = with_vector = 0.0
    for row in range(ignored.size):
        along += (out[row] + part[row]) * ignored[row]
    along /= ignored_square
    for row in range(out.size):
        total = out[row] + part[row] - (along * ignored[row] if ignored.size else 0.0)
        out[row] = total
        with_other += total * other[row]
        with_itself += total * total
        with_vector += total * vector[row]
    return with_other, with_itself, with_vector


@kernel
def _undo_lower(
    rows: Indices, columns: Indices, weights: Floats, vector: Floats, scales: Floats, out: Floats
) -> tuple[float, float]:
    for entry in range(rows.size):
        out[rows[entry]] -= weights[entry] * vector[columns[entry]]
    fall = rise = -math.inf
    for row in range(out.size):
        residual = out[row] / scales[row]
        rise, fall = larger(residual, rise), larger(-residual, fall)
    return -fall, rise


@kernel
def _add_correction(places: Indices, correction: Floats, scale: float, values: Floats) -> None:
    for state in range(values.size):
        values[state] += scale * correction[places[state]]
