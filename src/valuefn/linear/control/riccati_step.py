"""One step back of a quadratic value, for LQR and for DDP.

`expand_state` and `expand_action` form the cost ``x'Xx + u'Hu + 2 u'Gx``, and `minimise` takes
the action out. Between the two, a caller may add to ``X``, `curvature` and `coupling`: terms of
second order, or regularisation. `minimise_slope` then does the same for linear terms.
"""

from __future__ import annotations

import math

from valuefn.core.arrays import Floats
from valuefn.core.jit import helper, routine
from valuefn.linear.matrices.entries import copy, inner, scale, set_diagonal, transpose
from valuefn.linear.matrices.factors import (
    cholesky,
    factor_covariance,
    invert_triangle,
    triangularise,
)
from valuefn.linear.matrices.products import (
    multiply,
    multiply_add,
    symmetric_add,
    symmetric_product,
    upper_add,
)
from valuefn.linear.matrices.views import Matrix, block, scratch, transposed, workspace

_WIDE, _INVERSE, _WHITENED, _FIRST, _SECOND, _TALL, SLOTS = range(7)


def step_workspace(n: int, m: int, extra: int = 0) -> Floats:
    """Room for this module, and ``extra`` slots from `SLOTS` on for the caller."""
    return workspace(SLOTS + extra, 2 * n + m + 8, max(3 * n, n + 2 * m))


@helper
def wide(work: Matrix, n: int, m: int) -> Matrix:
    """``[H, G, I]``, which `minimise` turns into ``[U, inv(U') G, inv(U')]`` with ``H = U'U``."""
    return scratch(work, _WIDE, m, n + 2 * m)


@helper
def curvature(work: Matrix, n: int, m: int) -> Matrix:
    """``H``"""
    return block(wide(work, n, m), 0, 0, m, m)


@helper
def coupling(work: Matrix, n: int, m: int) -> Matrix:
    """``G``"""
    return block(wide(work, n, m), 0, m, m, n)


@helper
def _whitener(work: Matrix, n: int, m: int) -> Matrix:
    return block(wide(work, n, m), 0, m + n, m, m)


@routine
def expand_action(
    work: Matrix, A: Matrix, B: Matrix, R: Matrix, cross: Matrix, later: Matrix, discount: float
) -> None:
    """``H = R + g B'PB`` and ``G = N' + g B'PA``, where ``cross`` is ``N'``, ``later`` is ``P``."""
    n, m = B.rows, B.columns
    pulled = scratch(work, _FIRST, m, n)
    multiply(pulled, transposed(B), later)
    if discount == 0.0:
        set_diagonal(pulled, 0.0)
    multiply_add(curvature(work, n, m), R, discount or 1.0, pulled, B)
    multiply_add(coupling(work, n, m), cross, discount or 1.0, pulled, A)


@routine
def expand_state(
    work: Matrix, out: Matrix, A: Matrix, Q: Matrix, later: Matrix, discount: float
) -> None:
    """The upper triangle of ``X = Q + g A'PA``."""
    pulled = scratch(work, _FIRST, A.rows, A.rows)
    if discount == 0.0:
        copy(out, Q)
    else:
        multiply(pulled, later, A)
        upper_add(out, Q, discount, transposed(A), pulled)


@routine
def minimise(work: Matrix, cost_to_go: Matrix, gain: Matrix) -> float:
    """Turn ``X`` into ``X - G'K``, with ``K = inv(H) G``. Returns what `cholesky` does for H."""
    m, n = gain.rows, gain.columns
    whitener, whitened = _whitener(work, n, m), coupling(work, n, m)
    set_diagonal(whitener, 1.0)
    least = cholesky(wide(work, n, m))
    symmetric_add(cost_to_go, cost_to_go, -1.0, transposed(whitened), whitened)
    multiply(gain, transposed(whitener), whitened)
    return least


@routine
def minimise_slope(work: Matrix, slope: Matrix, action_slope: Matrix) -> float:
    """After `minimise`, take the action out of the further terms ``2 s'x + 2 h'u``.

    ``slope`` is ``s``, and becomes that of the value. ``action_slope`` is ``h``, and becomes the
    best action at ``x = 0``. Returns what that action saves.
    """
    n, m = slope.columns, action_slope.columns
    inverse, whitened = scratch(work, _INVERSE, m, m), scratch(work, _WHITENED, 1, m)
    transpose(inverse, _whitener(work, n, m))
    multiply(whitened, action_slope, inverse)
    multiply_add(slope, slope, -1.0, whitened, coupling(work, n, m))
    scale(whitened, -1.0, whitened)
    multiply(action_slope, whitened, _whitener(work, n, m))
    return inner(whitened, whitened)


@routine
def factor_stage_cost(work: Matrix, out: Matrix, Q: Matrix, R: Matrix, cross: Matrix) -> bool:
    """Factor the cost of ``(u, x)``. Returns False if it can be negative."""
    n, m = Q.rows, R.rows
    joint = scratch(work, _FIRST, m + n, m + n)
    copy(block(joint, 0, 0, m, m), R)
    copy(block(joint, 0, m, m, n), cross)
    transpose(block(joint, m, 0, n, m), cross)
    copy(block(joint, m, m, n, n), Q)
    return factor_covariance(out, joint, scratch(work, _SECOND, m + n, m + n)) >= 0


@routine
def step_by_factors(
    work: Matrix,
    root: Matrix,
    cost_to_go: Matrix,
    gain: Matrix,
    A: Matrix,
    B: Matrix,
    stage_root: Matrix,
    discount: float,
) -> float:
    """The whole step with no subtraction, on ``root``, a factor of the cost to go.

    Returns the least ratio of a pivot of ``H`` to its diagonal entry.
    """
    n, m = B.rows, B.columns
    tall = scratch(work, _TALL, m + 2 * n, m + n)
    scale(root, math.sqrt(discount), root)
    copy(block(tall, 0, 0, m + n, m + n), stage_root)
    multiply(block(tall, m + n, 0, n, m), root, B)
    multiply(block(tall, m + n, m, n, n), root, A)
    triangularise(tall, m + n)
    least = 1.0
    for j in range(m):
        column = block(tall, 0, j, j + 1, 1)
        least = min(least, tall[j, j] ** 2 / inner(column, column)) if tall[j, j] > 0.0 else 0.0
    inverse = scratch(work, _INVERSE, m, m)
    invert_triangle(inverse, block(tall, 0, 0, m, m))
    transpose(_whitener(work, n, m), inverse)
    copy(coupling(work, n, m), block(tall, 0, m, m, n))
    multiply(gain, inverse, coupling(work, n, m))
    copy(root, block(tall, m, m, n, n))
    symmetric_product(cost_to_go, transposed(root), root)
    return least
