"""LQR over a horizon: Riccati steps back from the final cost.

A huge final cost or a cheap action makes the plain step subtract nearly equal numbers. Where it
would lose six digits, the sweep starts again, and takes its first steps by square roots.
"""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.core.run import Run
from valuefn.linear.control.model import QuadraticModel
from valuefn.linear.control.riccati_step import (
    SLOTS,
    curvature,
    expand_action,
    expand_state,
    factor_stage_cost,
    minimise,
    minimise_slope,
    step_by_factors,
    step_workspace,
)
from valuefn.linear.matrices.entries import copy, inner, prefetch, scale
from valuefn.linear.matrices.factors import (
    BEARABLE,
    EPSILON,
    cancels,
    factor_covariance,
    repeats,
    settling_tolerance,
)
from valuefn.linear.matrices.products import multiply, multiply_add, row
from valuefn.linear.matrices.views import at, back_at, block, scratch, view
from valuefn.linear.stacks import NO_STACK, WORK_PER_CALL, require_room

_ROOT, _STAGE_ROOT, _SPARE, _SLOPE = range(SLOTS, SLOTS + 4)
_DONE, _IMPRECISE, _INDEFINITE_COST, _NO_MINIMUM, _OVERFLOW = range(5)


@kernel
def _sweep(
    first: int,
    last: int,
    rooted_from: int,
    checking: bool,
    tolerance: float,
    discount: float,
    A: Floats,
    B: Floats,
    Q: Floats,
    R: Floats,
    cross: Floats,
    final: Floats,
    drift: Floats,
    noise: Floats,
    costs_to_go: Floats,
    gains: Floats,
    slopes: Floats,
    actions: Floats,
    levels: Floats,
    space: Floats,
) -> tuple[int, int]:
    """Do the steps ``range(first, last)``, backwards. Returns an outcome and its step."""
    work, (horizon, m, n) = view(space), gains.shape
    root, stage_root = scratch(work, _ROOT, n, n), scratch(work, _STAGE_ROOT, m + n, m + n)
    spare = scratch(work, _SPARE, n, n)
    costs_vary = len(Q) + len(R) + len(cross) > 3
    constant, settled = not costs_vary and len(A) + len(B) == 2, False
    limit = BEARABLE / max(discount, EPSILON)
    if last == horizon:
        copy(at(costs_to_go, last), at(final, 0))
    if rooted_from < last == horizon and factor_covariance(root, at(costs_to_go, last), spare) < 0:
        return _INDEFINITE_COST, last

    for t in range(last - 1, first - 1, -1):
        a, b, q, r = back_at(A, t), back_at(B, t), back_at(Q, t), back_at(R, t)
        now, gain = back_at(costs_to_go, t), back_at(gains, t)
        later = block(at(costs_to_go, t + 1), 0, 0, n, n)
        for matrix in (a, b, q, r, now, gain):
            prefetch(matrix)
        if settled:
            copy(now, later)
            copy(gain, at(gains, t + 1))
        elif t >= rooted_from:
            if (costs_vary or t == last - 1) and not factor_stage_cost(
                work, stage_root, q, r, at(cross, t)
            ):
                return _INDEFINITE_COST, t
            copy(spare, root)
            if not step_by_factors(work, root, now, gain, a, b, stage_root, discount) > 1e-28:
                return _NO_MINIMUM, t
            settled = constant and repeats(root, spare, tolerance, True)
        else:
            expand_state(work, now, a, q, later, discount)
            expand_action(work, a, b, r, at(cross, t), later, discount)
            least = minimise(work, now, gain)
            if checking and (
                not least > 0.0
                or cancels(curvature(work, n, m), b, later, limit, True)
                or cancels(now, a, later, limit, False)
            ):
                return _IMPRECISE, t
            if not least > m * EPSILON:
                return _NO_MINIMUM, t
            settled = constant and repeats(now, later, tolerance, False)
        for i in range(n):
            if not abs(now[i, i]) < math.inf:
                return _OVERFLOW, t

        level = levels[t + 1] + (inner(at(noise, t), later) if len(noise) else 0.0)
        if len(drift):
            shift, later_slope, pushed = (
                at(drift, t),
                row(view(slopes), t + 1),
                scratch(work, _SLOPE, 1, n),
            )
            slope, action = row(view(slopes), t), row(view(actions), t)
            multiply_add(pushed, later_slope, 1.0, shift, later)
            level = discount * (level + inner(shift, pushed) + inner(shift, later_slope))
            scale(pushed, discount, pushed)
            multiply(slope, pushed, a)
            multiply(action, pushed, b)
            levels[t] = level - minimise_slope(work, slope, action)
        else:
            levels[t] = discount * level
    return _DONE, first


def sweep_back(
    model: QuadraticModel, horizon: int, run: Run
) -> tuple[Floats, Floats, Floats, Floats, Floats, bool]:
    """Return the gains; ``u - target_action`` at the target; the value's terms of order two, one
    and zero in ``x - target``; and whether square roots were used.
    """
    A, B, _, _, noise, *_ = model._system._stacks
    Q, R, cross, final, _, _ = model._costs
    _, n, m = B.shape
    require_room((horizon + 1) * (n + 1) * (n + m), "This horizon", "Leave it out.")
    costs_to_go, gains = np.empty((horizon + 1, n, n)), np.empty((horizon, m, n))
    slopes, actions = np.zeros((horizon + 1, n)), np.zeros((horizon, m))
    levels, space = np.zeros(horizon + 1), step_workspace(n, m, 4)
    drift = NO_STACK if model._drift is None else model._drift
    noise = noise if "process_noise" in model._system._given else NO_STACK
    stride, tolerance = 1 + WORK_PER_CALL // (3 * (n + m + 6) ** 3), settling_tolerance(horizon)
    last, rooted_from, checking = horizon, horizon, True
    while last:
        outcome, t = _sweep(
            last - stride if last > stride else 0, last, rooted_from, checking, tolerance,
            model._discount, A, B, Q, R, cross, final, drift, noise,
            costs_to_go, gains, slopes, actions, levels, space,
        )  # fmt: skip
        if outcome == _DONE:
            last = t
            run.iterations = horizon - t
            run.report(math.inf, 1 - t / horizon)
        elif outcome == _IMPRECISE:
            last, rooted_from = horizon, horizon - 4 * (horizon - t) - n
        elif outcome == _INDEFINITE_COST:  # it has no square root
            last, rooted_from, checking = horizon, horizon, False
        else:
            raise ModelError(_explain(outcome, t, model, costs_to_go[t + 1]))
    return gains, actions, costs_to_go, slopes, levels, rooted_from < horizon


def _explain(outcome: int, t: int, model: QuadraticModel, later: Floats) -> str:
    if outcome == _OVERFLOW:
        return (
            f"The cost to go at step {t} is too large for floating point. "
            "The system has an unstable mode that no action reaches."
        )
    B, R = (stack[min(t, len(stack) - 1)] for stack in (model._system._stacks.B, model._costs[1]))
    H = R + model._discount * B.T @ later @ B
    units = np.sqrt(abs(H.diagonal()))
    units[units == 0] = 1.0
    if np.linalg.eigvalsh(H / np.outer(units, units))[0] < -1e-12:
        return (
            f"The cost is unbounded below at step {t}: R + B'PB has the negative eigenvalue "
            f"{np.linalg.eigvalsh(H)[0]:.6g}, so a larger action always pays. Raise action_cost."
        )
    return (
        f"The cost is unbounded below, or has no single best action, at step {t}: "
        "R + B'PB is singular, so some action is free. Raise action_cost, or give a final_cost."
    )
