"""The forward pass: run the true dynamics under a feedback law, and add up the cost."""

from __future__ import annotations

import math

from valuefn.core.arrays import Floats
from valuefn.core.jit import kernel, vector_kernel
from valuefn.linear.matrices.entries import copy
from valuefn.linear.matrices.products import row
from valuefn.linear.matrices.views import at, block, view
from valuefn.nonlinear.stages import call_stage


@vector_kernel
def roll(
    values: int,
    final_values: int,
    context: Floats,
    first_step: int,
    plan: Floats,
    law: Floats,
    bounds: Floats,
    share: float,
    pushes: Floats,
    out: Floats,
) -> float:
    """Fill the path ``out`` from its first state, and return its cost, or NaN if it blows up.

    The action is the plan's, less ``law[t] @ (x - the plan's x, share)``, within the bounds.
    Each of ``pushes``, if there are any, is added to the next state.
    """
    steps, m, n = len(law), law.shape[1], law.shape[2] - 1
    old, new, limits, known = view(plan), view(out), view(bounds), view(context)
    total = 0.0
    for t in range(steps):
        gain = at(law, t)
        for i in range(m):
            action = old[t, n + i] - share * gain[i, n]
            for j in range(n):
                action -= gain[i, j] * (new[t, j] - old[t, j])
            action = limits[0, i] if action < limits[0, i] else action
            new[t, n + i] = limits[1, i] if action > limits[1, i] else action
        call_stage(
            values, row(new, t), known, known, known, first_step + t, block(new, t, n + m, 1, 1)
        )
        total += new[t, n + m]
        for j in range(n):
            if len(pushes):
                new[t + 1, j] += pushes[t, j]
            if not math.isfinite(new[t + 1, j]):
                return math.nan
    last = block(new, steps, n + m, 1, 1)
    call_stage(final_values, row(new, steps), known, known, known, first_step + steps, last)
    return total + last[0, 0]


@kernel
def penalty(path: Floats, multipliers: Floats, stiffness: Floats) -> float:
    """What the augmented Lagrangian adds to a path's cost."""
    first, total = path.shape[1] - multipliers.shape[1], 0.0
    for t in range(len(path)):
        for j in range(multipliers.shape[1]):
            price, spring, excess = multipliers[t, j], stiffness[t, j], path[t, first + j]
            if spring > 0.0:
                slack = price + spring * excess <= 0.0
                total += (
                    -0.5 * price * price / spring
                    if slack
                    else excess * (price + 0.5 * spring * excess)
                )
    return total


@kernel
def shift(plan: Floats, law: Floats) -> None:
    """Drop a plan's first step, and repeat its last action and gain."""
    steps, m, n = len(law), law.shape[1], law.shape[2] - 1
    path, flat = view(plan), view(law)
    copy(block(path, steps, n, 1, m), block(path, steps - 1, n, 1, m))
    copy(block(path, 0, 0, steps, n + m), block(path, 1, 0, steps, n + m))
    copy(block(flat, 0, 0, steps - 1, flat.columns), block(flat, 1, 0, steps - 1, flat.columns))
