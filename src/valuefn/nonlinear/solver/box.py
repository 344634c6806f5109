"""The best change of one step's action within its bounds: a small quadratic program."""

from __future__ import annotations

from valuefn.core.jit import routine
from valuefn.linear.matrices.factors import cholesky
from valuefn.linear.matrices.views import Matrix

#: The rows of a ``box``: the least and greatest change, the change found, and which bound holds
#: each entry: -1 the lower, 1 the upper, 0 none.
LOW, HIGH, CHANGE, SIDE, _DIRECTION, BOX_ROWS = range(6)


@routine
def solve_box(box: Matrix, curvature: Matrix, slope: Matrix, wide: Matrix) -> None:
    """Minimise ``d'Hd / 2 + slope'd`` from ``d = 0``, by a primal active-set method.

    ``wide`` is room for ``H`` and one more column. It stops short if ``H`` is not positive
    definite in the entries that no bound holds, which the caller finds out when it factors those.
    """
    m = box.columns
    for i in range(m):
        pinned = box[LOW, i] == box[HIGH, i]
        below = pinned or (box[LOW, i] == 0.0 and slope[i, 0] > 0.0)
        above = box[HIGH, i] == 0.0 and slope[i, 0] < 0.0
        box[CHANGE, i], box[SIDE, i] = 0.0, -1.0 if below else 1.0 if above else 0.0
    settled = False
    for _ in range(8 * m + 8):  # a limit only for rounding: each round lowers the cost
        freed, pull = -1, 0.0
        for i in range(m):
            gradient, free = slope[i, 0], box[SIDE, i] == 0.0
            for j in range(m):
                gradient += curvature[i, j] * box[CHANGE, j]
                wide[i, j] = curvature[i, j] if free and box[SIDE, j] == 0.0 else 1.0 * (i == j)
            wide[i, m] = -gradient if free else 0.0
            if box[SIDE, i] * gradient > pull and box[LOW, i] < box[HIGH, i]:
                freed, pull = i, box[SIDE, i] * gradient
        if settled:
            if freed < 0:
                break
            box[SIDE, freed], settled = 0.0, False
            continue
        if cholesky(wide) == 0.0:
            break
        blocking, share = -1, 1.0
        for i in range(m - 1, -1, -1):
            move = wide[i, m]
            for j in range(i + 1, m):
                move -= wide[i, j] * box[_DIRECTION, j]
            move = box[_DIRECTION, i] = move / wide[i, i]
            room = box[HIGH if move > 0.0 else LOW, i] - box[CHANGE, i]
            if abs(room) < share * abs(move):
                blocking, share = i, abs(room / move)
        for i in range(m):
            box[CHANGE, i] += share * box[_DIRECTION, i]
        settled = blocking < 0
        if not settled:
            upward = box[_DIRECTION, blocking] > 0.0
            box[CHANGE, blocking] = box[HIGH if upward else LOW, blocking]
            box[SIDE, blocking] = 1.0 if upward else -1.0
