"""Kernels for the algebraic Riccati equation: doubling finds a root, and Newton polishes it."""

from __future__ import annotations

import math

from valuefn.core.arrays import Floats
from valuefn.core.jit import kernel, larger, routine
from valuefn.core.rounding import add, fma
from valuefn.linear.control.riccati_step import (
    SLOTS,
    coupling,
    curvature,
    expand_action,
    expand_state,
    minimise,
    step_workspace,
    wide,
)
from valuefn.linear.matrices.entries import (
    accumulate,
    copy,
    inner,
    mirror,
    scale,
    set_diagonal,
    transpose,
)
from valuefn.linear.matrices.factors import (
    BEARABLE,
    EPSILON,
    cholesky,
    relative_size,
    solve_in_place,
)
from valuefn.linear.matrices.lanes import LANES
from valuefn.linear.matrices.products import (
    add_exact_product,
    multiply,
    multiply_add,
    symmetric_add,
    symmetric_product,
)
from valuefn.linear.matrices.views import Matrix, at, block, scratch, transposed, view

_POWER, _REACH, _SYSTEM, _ROWS, _FIRST, _SECOND, _THIRD, _FOURTH, _CHANGE, _END = range(
    SLOTS, SLOTS + 10
)
#: A closed loop counts as stable if it dies away within 2 to this power steps.
MOST_DOUBLINGS = 48
FINISHED, UNFINISHED, FAILED = range(3)
SINGULAR, NOT_DEFINITE, BARELY_DEFINITE, DEFINITE = range(4)


def doubling_workspace(n: int, m: int) -> Floats:
    return step_workspace(n, m, _END - SLOTS)


@kernel
def double(
    first: int,
    last: int,
    discount: float,
    A: Floats,
    B: Floats,
    Q: Floats,
    R: Floats,
    cross: Floats,
    start: Floats,
    cost: Floats,
    space: Floats,
) -> tuple[int, int]:
    """Double the horizon, for ``range(first, last)`` times (Anderson, 1978).

    ``cost`` becomes the cost to go of that horizon, less the final cost ``start``.
    Returns an outcome and the doublings done.
    """
    work, (_, n, m), H = view(space), B.shape, view(cost)
    power, reach = scratch(work, _POWER, n, n), scratch(work, _REACH, n, n)
    flipped, product = scratch(work, _FIRST, n, n), scratch(work, _SECOND, n, n)
    if first == 0:
        a, b, final = at(A, 0), at(B, 0), at(start, 0)
        gain, inputs = scratch(work, _THIRD, m, n), scratch(work, _FOURTH, m, m + n)
        expand_state(work, H, a, at(Q, 0), final, discount)
        expand_action(work, a, b, at(R, 0), at(cross, 0), final, discount)
        copy(block(inputs, 0, 0, m, m), curvature(work, n, m))
        if not minimise(work, H, gain) > 1e-12:
            return FAILED, 0
        accumulate(H, -1.0, final)
        multiply_add(power, a, -1.0, b, gain)
        scale(power, math.sqrt(discount), power)
        whitened = block(inputs, 0, m, m, n)
        transpose(whitened, b)
        cholesky(inputs)
        symmetric_product(reach, transposed(whitened), whitened)
        scale(reach, discount, reach)

    system = scratch(work, _SYSTEM, n, 3 * n)
    left, moved, reached = (
        block(system, 0, 0, n, n),
        block(system, 0, n, n, n),
        block(system, 0, 2 * n, n, n),
    )
    for done in range(first, last):
        size = inner(power, power)
        if not 1e-14 < size < math.inf:
            return (FINISHED if size <= 1e-14 else FAILED), done
        multiply(left, reach, H)
        for i in range(n):
            left[i, i] += 1.0
        copy(moved, power)
        copy(reached, reach)
        if not solve_in_place(system, scratch(work, _ROWS, LANES, 3 * n)):
            return FAILED, done
        transpose(flipped, power)
        multiply(product, H, moved)
        symmetric_add(H, H, 1.0, flipped, product)
        multiply(product, reached, flipped)
        symmetric_add(reach, reach, 1.0, power, product)
        multiply(power, transposed(flipped), moved)
    return UNFINISHED, last


@routine
def sum_series(total: Matrix, loop: Matrix, first: Matrix, second: Matrix) -> bool:
    """Solve ``X = total + loop' X loop`` in place (Smith, 1968). False if ``loop`` is not stable.

    A power of ``loop`` with a norm below 1 shows that it is stable, in any units.
    """
    for _ in range(MOST_DOUBLINGS):
        size = inner(loop, loop)
        if not 1e-7 < size < math.inf:
            return size <= 1e-7
        multiply(first, total, loop)
        symmetric_add(total, total, 1.0, transposed(loop), first)
        multiply(second, loop, loop)
        loop, second = second, loop
    return False


@routine
def _find_gain(
    work: Matrix,
    gain: Matrix,
    A: Matrix,
    B: Matrix,
    R: Matrix,
    cross: Matrix,
    P: Matrix,
    discount: float,
) -> int:
    """Returns what kind of matrix ``H`` is."""
    m, n = gain.rows, gain.columns
    expand_action(work, A, B, R, cross, P, discount)
    unused = scratch(work, _FIRST, n, n)
    copy(unused, P)
    least = minimise(work, unused, gain)
    if least > EPSILON:
        return DEFINITE if least > 1 / BEARABLE else BARELY_DEFINITE
    expand_action(work, A, B, R, cross, P, discount)
    system = block(wide(work, n, m), 0, 0, m, m + n)
    regular = solve_in_place(system, scratch(work, _ROWS, LANES, m + n))
    copy(gain, coupling(work, n, m))
    return NOT_DEFINITE if regular else SINGULAR


@routine
def _residual(
    work: Matrix,
    A: Matrix,
    B: Matrix,
    Q: Matrix,
    R: Matrix,
    cross: Matrix,
    P: Matrix,
    gain: Matrix,
    discount: float,
) -> None:
    """Leave the closed loop ``F`` in one slot, and ``cost of a step + g F'PF - P`` in another.

    It is found to 32 digits, since a slow loop magnifies its rounding as much as itself. In this
    form an error in the best gain matters only by its square.
    """
    m, n = gain.rows, gain.columns
    loop, loop_low = scratch(work, _POWER, n, n), scratch(work, _REACH, n, n)
    copy(loop, A)
    set_diagonal(loop_low, 0.0)
    add_exact_product(loop, loop_low, -1.0, B, gain, False)
    pulled, pulled_low = scratch(work, _FIRST, n, n), scratch(work, _SECOND, n, n)
    set_diagonal(pulled, 0.0)
    multiply(pulled_low, P, loop_low)
    add_exact_product(pulled, pulled_low, 1.0, P, loop, False)
    change, low = scratch(work, _CHANGE, n, n), scratch(work, _SYSTEM, n, n)
    for i in range(n if discount < 1.0 else 0):
        for j in range(n):
            whole = pulled[i, j]
            pulled[i, j] = discount * whole
            pulled_low[i, j] = discount * pulled_low[i, j] + fma(discount, whole, -pulled[i, j])
    multiply(low, transposed(loop), pulled_low)
    multiply_add(low, low, 1.0, transposed(loop_low), pulled)
    for i in range(n):
        for j in range(n):
            change[i, j], low[i, j] = add(Q[i, j], low[i, j], -P[i, j])
    add_exact_product(change, low, 1.0, transposed(loop), pulled, True)

    spent, spent_low = scratch(work, _THIRD, m, n), scratch(work, _FOURTH, m, n)
    scale(spent, -1.0, cross)
    set_diagonal(spent_low, 0.0)
    add_exact_product(spent, spent_low, 1.0, R, gain, False)
    multiply_add(low, low, 1.0, transposed(gain), spent_low)
    add_exact_product(change, low, 1.0, transposed(gain), spent, True)
    if inner(cross, cross) > 0.0:
        add_exact_product(change, low, -1.0, transposed(cross), gain, True)
    accumulate(change, 1.0, low)
    mirror(change)
    accumulate(loop, 1.0, loop_low)


@kernel
def correct(
    improve: bool,
    floor: float,
    discount: float,
    A: Floats,
    B: Floats,
    Q: Floats,
    R: Floats,
    cross: Floats,
    cost: Floats,
    gains: Floats,
    space: Floats,
) -> tuple[float, float, int]:
    """Move ``cost`` to the cost of ``gains``. With ``improve``, that is a step of Newton's method.

    The gain is then the best one for ``cost``, before the step and after. Returns the change,
    relative to the diagonal plus ``floor`` and absolute, which is infinite if the loop is not
    stable; and what `_find_gain` does.
    """
    work, n, P, gain = view(space), len(cost), view(cost), view(gains)
    a, b, q, r, coupled = at(A, 0), at(B, 0), at(Q, 0), at(R, 0), at(cross, 0)
    if improve and _find_gain(work, gain, a, b, r, coupled, P, discount) == SINGULAR:
        return math.inf, math.inf, SINGULAR
    _residual(work, a, b, q, r, coupled, P, gain, discount)
    loop, change = scratch(work, _POWER, n, n), scratch(work, _CHANGE, n, n)
    scale(loop, math.sqrt(discount), loop)
    if not sum_series(change, loop, scratch(work, _FIRST, n, n), scratch(work, _SECOND, n, n)):
        return math.inf, math.inf, DEFINITE
    accumulate(P, 1.0, change)
    units = scratch(work, _THIRD, 1, n)
    for i in range(n):
        units[0, i] = math.sqrt(abs(P[i, i]) + abs(q[i, i]) + floor)
    relative, largest = relative_size(change, units), 0.0
    for i in range(n):
        for j in range(i, n):
            largest = larger(abs(change[i, j]) + EPSILON * abs(P[i, j]), largest)
    kind = _find_gain(work, gain, a, b, r, coupled, P, discount) if improve else DEFINITE
    return relative, largest, kind
