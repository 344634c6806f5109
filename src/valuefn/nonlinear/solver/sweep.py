"""The backward pass: a quadratic model of the cost to go, and the feedback law that minimises it.

The state is extended by a constant 1. Slopes and gaps are then one more column of each matrix, and
LQR's Riccati step does all the work. Derivatives are taken as the pass goes, into one buffer, so
only the law takes memory by the step.
"""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.jit import helper, kernel, routine
from valuefn.linear.control.riccati_step import (
    SLOTS,
    coupling,
    curvature,
    expand_action,
    expand_state,
    minimise,
    step_workspace,
)
from valuefn.linear.matrices.entries import accumulate, copy, is_finite, mirror, set_diagonal
from valuefn.linear.matrices.products import row
from valuefn.linear.matrices.views import Matrix, at, block, scratch, view
from valuefn.nonlinear.solver.box import BOX_ROWS, CHANGE, HIGH, LOW, SIDE, solve_box
from valuefn.nonlinear.stages import Layout, call_stage

_LATER, _NOW, _BOX, _BOX_WORK, _SCALES, _END = range(SLOTS, SLOTS + 6)

#: How a sweep ended. For the last two, it also says at which step.
DONE, NOT_CONVEX, NOT_FINITE = range(3)


def sweep_buffers(layout: Layout) -> tuple[Floats, Floats, Floats, Floats]:
    """The last four arguments of `sweep`."""
    space, m = step_workspace(layout.n + 1, layout.m, _END - SLOTS), layout.m
    return space, np.empty(layout.expansion_shape), np.empty(layout.r), np.empty((m, m))


@routine
def _stiffen(out: Matrix, normal: Matrix, spring: float, first_row: int, first_column: int) -> None:
    """Add a block of ``spring * outer(normal, normal)``: the model of an active penalty."""
    for i in range(out.rows):
        factor = spring * normal[0, first_row + i]
        if factor != 0.0:
            accumulate(row(out, i), factor, block(normal, 0, first_column, 1, out.columns))


@routine
def _convexify(X: Matrix, H: Matrix, Q: Matrix, cross: Matrix, R: Matrix, share: float) -> None:
    """Add a share of what makes the cost's Hessian diagonally dominant, and so semidefinite."""
    m, n = R.rows, Q.rows - 1
    for i in range(n):
        lack = -Q[i, i]
        for j in range(n):
            lack += abs(Q[min(i, j), max(i, j)]) if i != j else 0.0
        for j in range(m):
            lack += abs(cross[j, i])
        X[i, i] += share * max(lack, 0.0)
    for i in range(m):
        lack = -R[i, i]
        for j in range(n):
            lack += abs(cross[i, j])
        for j in range(m):
            lack += abs(R[i, j]) if i != j else 0.0
        H[i, i] += share * max(lack, 0.0)


@helper
def _damp(H: Matrix, slope: Matrix, action: Matrix, scales: Matrix, damping: float) -> None:
    """Add to each action's curvature a share of the largest it has had, so units do not matter."""
    for i in range(H.rows):
        scale = scales[0, i] = max(scales[0, i], H[i, i])
        if scale == 0.0:
            scale = abs(H[i, i]) + abs(slope[i, 0]) / (1.0 + abs(action[0, i])) or 1.0
        H[i, i] += damping * scale


@routine
def _hold_at_bounds(box: Matrix, H: Matrix, G: Matrix, X: Matrix, caution: float) -> None:
    """Put the changes that bounds hold into the model, leaving it free in the other actions.

    With ``caution``, an action near a bound keeps its change but gets less of a gain.
    """
    m, n = G.rows, G.columns - 1
    for i in range(m):
        change = box[CHANGE, i]
        if box[SIDE, i] == 0.0 and caution > 0.0:
            room = min(min(change, 0.0) - box[LOW, i], box[HIGH, i] - max(change, 0.0))
            spring = min(caution / (room * room), 1e4 * abs(H[i, i]))
            H[i, i] += spring
            G[i, n] -= spring * change
            X[n, n] += spring * change * change
        elif box[SIDE, i] != 0.0:
            X[n, n] += change * (G[i, n] + H[i, i] * change)
            for j in range(n + 1):
                X[j, n] += change * G[i, j]
            for j in range(m):
                G[j, n] += change * H[i, j]
                H[i, j] = H[j, i] = 0.0
            set_diagonal(row(G, i), 0.0)
            H[i, i] = 1.0


@kernel
def sweep(
    expand: int,
    final_expand: int,
    context: Floats,
    first_step: int,
    plan: Floats,
    law: Floats,
    bounds: Floats,
    bounded: bool,
    multipliers: Floats,
    stiffness: Floats,
    gaps: Floats,
    damping: float,
    convexity: float,
    caution: float,
    pull: float,
    space: Floats,
    room: Floats,
    prices: Floats,
    last_curvature: Floats,
) -> tuple[int, int, float, float, float]:
    """Fill ``law``. ``gaps``, if there are any, are ``f(x[t], u[t]) - x[t + 1]``.

    Returns how it ended and at which step; what the law is predicted to save; the sum of the
    costs' sizes; and that of ``|slope * entry|``, which says what rounding the plan can cost.
    """
    steps, m, e = law.shape
    n, r = e - 1, prices.size
    path, work, known, expansion = view(plan), view(space), view(context), view(room)
    A, B = block(expansion, 0, 0, e, e), block(expansion, 0, e, e, m)
    Q, cross = block(expansion, e + r, 0, e, e), block(expansion, 2 * e + r, 0, m, e)
    R = block(expansion, 2 * e + r, e, m, m)
    later, now = scratch(work, _LATER, e, e), scratch(work, _NOW, e, e)
    H, G = curvature(work, e, m), coupling(work, e, m)
    box, scales = scratch(work, _BOX, BOX_ROWS, m), scratch(work, _SCALES, 1, m)
    set_diagonal(scales, 0.0)
    set_diagonal(later, 0.0)
    saving = size = leverage = 0.0
    for t in range(steps, -1, -1):
        point, is_final = row(path, t), t == steps
        if t >= steps - 1:  # the two stages write different entries
            set_diagonal(expansion, 0.0)
            A[n, n] = 1.0
        for j in range(r):
            prices[j] = max(multipliers[t, j] + stiffness[t, j] * point[0, e + m + j], 0.0)
        address = final_expand if is_final else expand
        call_stage(address, point, row(later, n), view(prices), known, first_step + t, expansion)
        if is_final:
            copy(now, Q)
        else:
            for j in range(n if len(gaps) else 0):
                A[j, n] = gaps[t, j]
            expand_action(work, A, B, R, cross, later, 1.0)
            expand_state(work, now, A, Q, later, 1.0)
        for j in range(n if pull > 0.0 else 0):
            now[j, j] += pull
        if convexity > 0.0:
            _convexify(now, H, Q, cross, R, convexity)
        for j in range(r):
            spring = stiffness[t, j]
            force = multipliers[t, j] + spring * point[0, e + m + j]
            if force < 0.0:  # not at exactly 0, or an equality that the guess meets would go unseen
                spring *= caution * spring / (caution * spring + force * force)
            if spring > 0.0:
                normal, level = row(expansion, e + j), now[n, n]
                normal[0, n] = prices[j] / spring
                _stiffen(now, normal, spring, 0, 0)
                _stiffen(G, normal, spring, e, 0)
                _stiffen(H, normal, spring, e, e)
                now[n, n] = level
        for j in range(n):
            leverage += abs(now[j, n] * point[0, j])
        size += abs(point[0, n + m])
        if is_final:
            mirror(now)
            convex = is_finite(now)
        else:
            slope, action = block(G, 0, n, m, 1), block(point, 0, n, 1, m)
            if damping > 0.0:
                _damp(H, slope, action, scales, damping)
            if bounded:
                for i in range(m):
                    box[LOW, i] = bounds[0, i] - action[0, i]
                    box[HIGH, i] = bounds[1, i] - action[0, i]
                solve_box(box, H, slope, scratch(work, _BOX_WORK, m, m + 1))
                _hold_at_bounds(box, H, G, now, caution)
            for i in range(m):
                leverage += abs(slope[i, 0] * action[0, i])
            copy(view(last_curvature), H)
            convex = minimise(work, now, at(law, t)) > 0.0
            for i in range(m if bounded else 0):
                if box[SIDE, i] != 0.0:
                    law[t, i, n] = -box[CHANGE, i]
        saving = -0.5 * now[n, n]
        if not (convex and math.isfinite(leverage + saving)):
            return NOT_CONVEX if is_finite(expansion) else NOT_FINITE, t, 0.0, size, 0.0
        later, now = now, later
    return DONE, 0, saving, size, leverage
