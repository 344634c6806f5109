"""The backward pass: a quadratic model of the cost to go, and the feedback law that minimises it.

Derivatives are taken as the pass goes, into one buffer, so only the law takes memory by the step.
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
    minimise_slope,
    step_workspace,
)
from valuefn.linear.matrices.entries import (
    accumulate,
    copy,
    inner,
    is_finite,
    mirror,
    set_diagonal,
    transpose,
)
from valuefn.linear.matrices.products import multiply_add, row
from valuefn.linear.matrices.views import Matrix, at, block, scratch, view
from valuefn.nonlinear.solver.box import BOX_ROWS, CHANGE, HIGH, LOW, SIDE, solve_box
from valuefn.nonlinear.stages import Layout, call_stage

_LATER, _NOW, _CROSS, _BOX, _BOX_WORK, _SCALES, _END = range(SLOTS, SLOTS + 7)

#: How a sweep ended. For the last two, it also says at which step.
DONE, NOT_CONVEX, NOT_FINITE = range(3)


def sweep_buffers(layout: Layout) -> tuple[Floats, Floats, Floats, Floats]:
    """The last four arguments of `sweep`."""
    n, m, r = layout.n, layout.m, layout.r
    room = np.empty((layout.expansion_rows + 1, layout.stride))
    return step_workspace(n, m, _END - SLOTS), room, np.empty(n + r), np.empty((m, m))


@routine
def _stiffen(out: Matrix, normal: Matrix, spring: float, first_row: int, first_column: int) -> None:
    """Add a block of ``spring * outer(normal, normal)``: the curvature of an active penalty."""
    for i in range(out.rows):
        factor = spring * normal[0, first_row + i]
        if factor != 0.0:
            accumulate(row(out, i), factor, block(normal, 0, first_column, 1, out.columns))


@helper
def _damp(H: Matrix, slope: Matrix, action: Matrix, scales: Matrix, damping: float) -> None:
    """Add to each action's curvature a share of the largest it has had, so units do not matter."""
    for i in range(H.rows):
        scale = scales[0, i] = max(scales[0, i], abs(H[i, i]))
        if scale == 0.0:
            scale = abs(slope[0, i]) / (1.0 + abs(action[0, i])) or 1.0
        H[i, i] += damping * scale


@routine
def _hold_at_bounds(box: Matrix, H: Matrix, G: Matrix, slopes: Matrix) -> float:
    """Put the changes that bounds hold into the model, leaving it free in the other actions.

    Returns what those changes save.
    """
    m, n, saving = G.rows, G.columns, 0.0
    for i in range(m):
        if box[SIDE, i] != 0.0:
            change = box[CHANGE, i]
            saving -= change * (slopes[0, n + i] + 0.5 * H[i, i] * change)
            for j in range(n):
                slopes[0, j] += change * G[i, j]
                G[i, j] = 0.0
            for j in range(m):
                slopes[0, n + j] += change * H[i, j]
                H[i, j] = H[j, i] = 0.0
            H[i, i], slopes[0, n + i] = 1.0, 0.0
    return saving


@kernel
def sweep(
    expand: int,
    final_expand: int,
    context: Floats,
    first_step: int,
    plan: Floats,
    changes: Floats,
    gains: Floats,
    bounds: Floats,
    bounded: bool,
    multipliers: Floats,
    stiffness: Floats,
    gaps: Floats,
    damping: float,
    space: Floats,
    room: Floats,
    prices: Floats,
    last_curvature: Floats,
) -> tuple[int, int, float, float, float]:
    """Fill ``changes`` and ``gains``. ``gaps``, if any, are ``f(x[t], u[t]) - x[t + 1]``.

    Returns how it ended and at which step; what the law is predicted to save; the sum of the
    costs' sizes; and that of ``|slope * entry|``, which says what rounding the plan can cost.
    """
    steps, m, n = gains.shape
    r = multipliers.shape[1]
    path, work, known, expansion = view(plan), view(space), view(context), view(room)
    jacobian = block(expansion, 0, 0, n + r, n + m)
    gradient = block(expansion, n + r, 0, 1, n + m)
    hessian = block(expansion, n + r + 1, 0, n + m, n + m)
    slopes = block(expansion, 2 * n + m + r + 1, 0, 1, n + m)
    weights = view(prices)
    slope, action_slope = block(weights, 0, 0, 1, n), block(slopes, 0, n, 1, m)
    A, B = block(jacobian, 0, 0, n, n), block(jacobian, 0, n, n, m)
    later, now = scratch(work, _LATER, n, n), scratch(work, _NOW, n, n)
    H, G, cross = curvature(work, n, m), coupling(work, n, m), scratch(work, _CROSS, m, n)
    box, scales = scratch(work, _BOX, BOX_ROWS, m), scratch(work, _SCALES, 1, m)
    set_diagonal(scales, 0.0)
    saving = size = leverage = 0.0
    for t in range(steps, -1, -1):
        if t >= steps - 1:
            set_diagonal(block(expansion, 0, 0, 2 * n + m + r + 1, n + m), 0.0)
        if t == steps:
            set_diagonal(slope, 0.0)
        elif len(gaps):
            gap = row(view(gaps), t)
            saving -= 0.5 * inner(slope, gap)
            multiply_add(slope, slope, 1.0, gap, later)
            saving -= 0.5 * inner(slope, gap)
        for j in range(r):
            weights[0, n + j] = max(multipliers[t, j] + stiffness[t, j] * path[t, n + m + 1 + j], 0.0)
        point = row(path, t)
        call_stage(expand if t < steps else final_expand, point, weights, known, first_step + t, expansion)
        multiply_add(slopes, gradient, 1.0, weights, jacobian)
        size += abs(point[0, n + m])
        for j in range(n + m if t < steps else n):
            leverage += abs(slopes[0, j] * point[0, j])
        if t == steps:
            copy(now, block(hessian, 0, 0, n, n))
        else:
            action_cost = block(hessian, n, n, m, m)
            if m > 1:
                mirror(action_cost)
            transpose(cross, block(hessian, 0, n, n, m))
            expand_action(work, A, B, action_cost, cross, later, 1.0)
            expand_state(work, now, A, block(hessian, 0, 0, n, n), later, 1.0)
        for j in range(r):
            if weights[0, n + j] > 0.0:
                normal = row(jacobian, n + j)
                _stiffen(now, normal, stiffness[t, j], 0, 0)
                _stiffen(G, normal, stiffness[t, j], n, 0)
                _stiffen(H, normal, stiffness[t, j], n, n)
        convex = True
        if t == steps:
            mirror(now)
            convex = is_finite(now)
        else:
            if damping > 0.0:
                _damp(H, action_slope, block(point, 0, n, 1, m), scales, damping)
            if bounded:
                for i in range(m):
                    box[LOW, i] = bounds[0, i] - point[0, n + i]
                    box[HIGH, i] = bounds[1, i] - point[0, n + i]
                solve_box(box, H, action_slope, scratch(work, _BOX_WORK, m, m + 1))
                saving += _hold_at_bounds(box, H, G, slopes)
            copy(view(last_curvature), H)
            convex = minimise(work, now, at(gains, t)) > 0.0
        if not (convex and math.isfinite(leverage)):
            finite = is_finite(block(expansion, 0, 0, 2 * n + m + r + 1, n + m))
            return NOT_CONVEX if finite else NOT_FINITE, t, 0.0, size, 0.0
        if t < steps:
            saving += 0.5 * minimise_slope(work, block(slopes, 0, 0, 1, n), action_slope)
            for i in range(m):
                held = bounded and box[SIDE, i] != 0.0
                changes[t, i] = box[CHANGE, i] if held else action_slope[0, i]
        copy(slope, block(slopes, 0, 0, 1, n))
        later, now = now, later
    return DONE if math.isfinite(saving) else NOT_CONVEX, 0, saving, size, leverage
