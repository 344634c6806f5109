"""Regress each next state on the state and action before it, straight from the logs.

The normal equations of centred data take a fraction of the time of a QR factorisation, and one
step of refinement on the true residuals gives them its accuracy (Bjorck, 1987), unless the
columns are nearly dependent. The caller then has to use another method.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Floats
from valuefn.core.jit import helper, kernel
from valuefn.linear.matrices.entries import accumulate, copy, inner, mirror, set_diagonal, transpose
from valuefn.linear.matrices.factors import cholesky
from valuefn.linear.matrices.lanes import LANES, load, minus, store
from valuefn.linear.matrices.products import multiply, multiply_add, row, upper_add
from valuefn.linear.matrices.views import Matrix, block, scratch, transposed, view, workspace

_ROWS = 128  # steps gathered at a time, which stay in cache
_CENTRE, _DATA, _WIDE, _WEIGHTS, _OVERLAP, _SPARE, _END = range(7)
# In variance inflation, which is about the square of the condition number.
_REFINE_FROM, _GIVE_UP_FROM = 8.0, 1e9
_SAMPLE = 32  # rows that set the centre; the column of ones makes up for its error


def regression_workspace(n: int, m: int) -> Floats:
    return workspace(_END, max(_ROWS, n + m + 1), 2 * (n + m + 1) + n)


@helper
def _centred(out: Matrix, source: Matrix, centre: Matrix) -> None:
    for j in range(0, out.columns, LANES):
        middle = load(centre, 0, j)
        for i in range(out.rows):
            store(out, i, j, minus(load(source, i, j), middle))


@kernel
def regress(
    with_offset: bool,
    states: Floats,
    actions: Floats,
    starts: NDArray[np.int64],
    coefficients: Floats,
    noise: Floats,
    spreads: Floats,
    space: Floats,
) -> bool:
    """Returns False where the columns are too nearly dependent, or not finite.

    ``starts`` has the first row of each trial in ``states`` and in ``actions``, and their ends.
    ``coefficients`` becomes ``A``, ``B`` and the offset, end to end; ``noise`` the residuals'
    covariance; and ``spreads`` the diagonal of ``inv(X'X)``.
    """
    work, x, u = view(space), view(states), view(actions)
    n, m = x.columns, u.columns
    q = n + m + with_offset
    centre, data = scratch(work, _CENTRE, 1, n + m), scratch(work, _DATA, _ROWS, q + n)
    x_centre, u_centre = block(centre, 0, 0, 1, n), block(centre, 0, n, 1, m)
    set_diagonal(centre, 0.0)
    for k in range(_SAMPLE if with_offset else 0):
        accumulate(x_centre, 1.0 / _SAMPLE, row(x, k * x.rows // _SAMPLE))
        accumulate(u_centre, 1.0 / _SAMPLE, row(u, k * u.rows // _SAMPLE))
    wide, weights = scratch(work, _WIDE, q, 2 * q + n), scratch(work, _WEIGHTS, q, n)
    moments, whitener = block(wide, 0, 0, q, q + n), block(wide, 0, q + n, q, q)
    overlap, spare, squares = (
        scratch(work, _OVERLAP, q, n),
        scratch(work, _SPARE, q, q),
        view(noise),
    )
    set_diagonal(moments, 0.0)
    set_diagonal(overlap, 0.0)
    set_diagonal(squares, 0.0)
    inflation = 0.0

    for second in range(2):
        trial = step = 0
        while trial < len(starts) - 1:
            filled = 0
            while filled < _ROWS and trial < len(starts) - 1:
                first, moves = starts[trial, 0] + step, starts[trial + 1, 0] - starts[trial, 0] - 1
                count = min(_ROWS - filled, moves - step)
                _centred(block(data, filled, 0, count, n), block(x, first, 0, count, n), x_centre)
                taken = block(u, starts[trial, 1] + step, 0, count, m)
                _centred(block(data, filled, n, count, m), taken, u_centre)
                _centred(
                    block(data, filled, q, count, n), block(x, first + 1, 0, count, n), x_centre
                )
                filled, step = filled + count, step + count
                if step == moves:
                    trial, step = trial + 1, 0
            for i in range(filled if with_offset else 0):
                data[i, q - 1] = 1.0
            inputs, outputs = block(data, 0, 0, filled, q), block(data, 0, q, filled, n)
            if not second:
                upper_add(
                    moments, moments, 1.0, transposed(inputs), block(data, 0, 0, filled, q + n)
                )
            else:
                multiply_add(outputs, outputs, -1.0, inputs, weights)
                upper_add(squares, squares, 1.0, transposed(outputs), outputs)
                if inflation > _REFINE_FROM:
                    multiply_add(overlap, overlap, 1.0, transposed(inputs), outputs)
        if not second:
            for j in range(q):
                spreads[j] = wide[j, j]
            set_diagonal(whitener, 1.0)
            if not cholesky(wide) > 0.0:
                return False
            transpose(spare, whitener)
            for j in range(q):
                size, spreads[j] = spreads[j], inner(row(spare, j), row(spare, j))
                if not size * spreads[j] < _GIVE_UP_FROM:
                    return False
                inflation = max(inflation, size * spreads[j])
            multiply(weights, spare, block(wide, 0, q, q, n))

    if inflation > _REFINE_FROM:
        multiply(block(wide, 0, q, q, n), whitener, overlap)
        multiply_add(weights, weights, 1.0, spare, block(wide, 0, q, q, n))
    mirror(squares)
    freedom = x.rows - (len(starts) - 1) - q
    for i in range(n):
        for j in range(n):
            squares[i, j] /= max(freedom, 1)
            coefficients[i * n + j] = weights[j, i]
        for j in range(m):
            coefficients[n * n + i * m + j] = weights[n + j, i]
    shift = block(view(coefficients), 0, n * (n + m), 1, n)
    copy(shift, x_centre)
    if with_offset:
        accumulate(shift, 1.0, row(weights, q - 1))
        multiply_add(shift, shift, -1.0, centre, block(weights, 0, 0, n + m, n))
        lever = scratch(work, _OVERLAP, 1, q)
        multiply_add(lever, row(spare, q - 1), -1.0, centre, block(spare, 0, 0, n + m, q))
        spreads[q - 1] = inner(lever, lever)
    return inner(shift, shift) < math.inf and inner(squares, squares) < math.inf
