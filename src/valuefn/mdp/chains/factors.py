"""Incomplete LU factors that differ from the matrix only on the diagonal.

With ``I - discount * P = K - L - U`` in some order of the states, the factors are
``(D - L) D^-1 (D - U)``. Because they reuse ``L`` and ``U``, multiplying by the preconditioned
matrix reads each transition once, like a plain sweep (Eisenstat, 1981).
"""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats, Indices
from valuefn.core.jit import helper, kernel
from valuefn.mdp.chains.chain import Chain

# Looking for the way back costs a row's length per transition, and in long rows gains little.
_LONGEST_SEARCHED = 12


class Factors:
    """The factors of one chain at a time. Vectors are in the order that was given."""

    def __init__(self, n_states: int) -> None:
        self._position = np.empty(n_states, np.uint32)
        self._bounds = np.zeros((2, n_states + 1), np.uint32)
        self._targets, self._weights = np.empty((2, 0), np.uint32), np.empty((2, 0))
        self._excess, self._upward, self._scratch = np.empty((3, n_states))

    def build(self, chain: Chain, order: Indices, lumping: float, right: Floats, out: Floats) -> None:
        """Factor the chain, and write the preconditioned form of ``right`` to ``out``.

        ``lumping`` is the share of the dropped fill that is put on the diagonal. Near 1 it
        keeps row sums, which suits chains that diffuse, and harms those that drift.
        """
        self._order = order
        if self._targets.shape[1] <= chain.n_entries:
            room = 2, chain.n_entries + chain.n_entries // 4 + 1
            self._targets, self._weights = np.empty(room, np.uint32), np.empty(room)
        self._lower, self._upper = zip(self._bounds, self._targets, self._weights, strict=True)
        _invert(order, self._position)
        _factor(
            *(*chain.arrays, chain.discount, order, self._position, lumping),
            *(*self._lower, *self._upper, self._excess, self._upward, right, out),
        )

    def multiply(self, vector: Floats, out: Floats, other: Floats) -> tuple[float, float, float]:
        """Write the product to ``out``; return its products with ``other``, itself, ``vector``."""
        _solve_upper(*self._upper, vector, out)
        return _finish_product(*self._lower, self._excess, vector, self._scratch, out, other)

    def add_solution(self, solution: Floats, scale: float, values: Floats, out: Floats) -> None:
        """Write ``values`` plus the correction that ``solution`` stands for to ``out``."""
        _solve_upper(*self._upper, solution, self._scratch)
        _add_correction(self._position, self._scratch, scale, values, out)


@helper
def _gather(
    total: float, bounds: Indices, targets: Indices, weights: Floats, row: int, vector: Floats
) -> float:
    for entry in range(bounds[row], bounds[row + np.uint64(1)]):
        total += weights[entry] * vector[targets[entry]]
    return total


@kernel
def _invert(order: Indices, position: Indices) -> None:
    for place in range(order.size):
        position[order[place]] = place


@kernel
def _factor(
    starts: Indices,
    stops: Indices,
    targets: Indices,
    probabilities: Floats,
    discount: float,
    order: Indices,
    position: Indices,
    lumping: float,
    lower_bounds: Indices,
    lower_targets: Indices,
    lower_weights: Floats,
    upper_bounds: Indices,
    upper_targets: Indices,
    upper_weights: Floats,
    excess: Floats,
    upward: Floats,
    right: Floats,
    out: Floats,
) -> None:
    """Rows are divided by their pivots. ``excess`` is what that leaves of ``K``, less 2."""
    one = np.uint64(1)
    lower_end = upper_end = np.uint64(0)
    for row in range(np.uint64(order.size)):
        state = order[row]
        lower_begin, upper_begin = lower_end, upper_end
        diagonal = 1.0
        for entry in range(starts[state], stops[state]):
            # Writing to both sides and advancing one of them avoids an unpredictable branch.
            column, weight = position[targets[entry]], discount * probabilities[entry]
            lower_targets[lower_end], lower_weights[lower_end] = column, weight
            upper_targets[upper_end], upper_weights[upper_end] = column, weight
            lower_end += np.uint64(column < row)
            upper_end += np.uint64(column > row)
            diagonal -= weight if column == row else 0.0
        pivot = diagonal
        for entry in range(lower_begin, lower_end):
            column, back = lower_targets[entry], 0.0
            begin, end = upper_bounds[column], upper_bounds[column + one]
            if end - begin <= _LONGEST_SEARCHED:
                for other in range(begin, end):
                    back += upper_weights[other] if upper_targets[other] == row else 0.0
            pivot -= lower_weights[entry] * (back + lumping * (upward[column] - back))
        # Row sums above 1, as in a transposed chain, could let lumping reach zero.
        scale = 1.0 / (pivot if pivot > 0.0 else diagonal)
        total, up = right[state] * scale, 0.0
        for entry in range(lower_begin, lower_end):
            lower_weights[entry] *= scale
            total += lower_weights[entry] * out[lower_targets[entry]]
        for entry in range(upper_begin, upper_end):
            upper_weights[entry] *= scale
            up += upper_weights[entry]
        lower_bounds[row + one], upper_bounds[row + one] = lower_end, upper_end
        excess[row], upward[row], out[row] = diagonal * scale - 2.0, up, total


@kernel
def _solve_upper(
    bounds: Indices, targets: Indices, weights: Floats, vector: Floats, out: Floats
) -> None:
    row = np.uint64(vector.size)
    while row:
        row -= np.uint64(1)
        out[row] = _gather(vector[row], bounds, targets, weights, row, out)


@kernel
def _finish_product(
    bounds: Indices,
    targets: Indices,
    weights: Floats,
    excess: Floats,
    vector: Floats,
    scratch: Floats,
    out: Floats,
    other: Floats,
) -> tuple[float, float, float]:
    with_other = with_itself = with_vector = 0.0
    for row in range(np.uint64(vector.size)):
        total = vector[row] + excess[row] * out[row]
        scratch[row] = total = _gather(total, bounds, targets, weights, row, scratch)
        out[row] = total = out[row] + total
        with_other += total * other[row]
        with_itself += total * total
        with_vector += total * vector[row]
    return with_other, with_itself, with_vector


@kernel
def _add_correction(
    position: Indices, correction: Floats, scale: float, values: Floats, out: Floats
) -> None:
    for state in range(values.size):
        out[state] = values[state] + scale * correction[position[state]]
