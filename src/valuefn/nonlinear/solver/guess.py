"""From guessed states, which need not obey the dynamics, to a plan that does.

Each step closes a share of the gaps between ``f(x[t], u[t])`` and ``x[t + 1]``, as in the
feasibility-driven DDP of Mastalli and others (2020).
"""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.run import Run
from valuefn.nonlinear.solver.descent import SHARES, Descent, Failure, convex_sweep, less, more
from valuefn.nonlinear.stages import call_once
from valuefn.nonlinear.solver.plan import Plan

_MOST_ITERATIONS = 200
_SHORT = 1e-6


def lay_out(plan: Plan, states: Floats) -> Floats:
    """Put the guess into the plan, with its costs and constraints. Returns the gaps."""
    layout, addresses, last = plan.layout, plan.entries.addresses, len(states) - 1
    plan.states[:], plan.states[0] = states, plan.problem._start
    results = np.zeros((last + 1, 1 + layout.r + layout.n))
    for t, (point, out) in enumerate(zip(plan.path, results, strict=True)):
        address = addresses.values if t < last else addresses.final_values
        call_once(address, point, plan.problem._context, plan.first_step + t, out)
    plan.entries.check()
    for t, _ in np.argwhere(~np.isfinite(results))[:1]:
        raise ModelError(f"The functions are not finite at step {t} of the guessed states.")
    plan.path[:, layout.n + layout.m :] = results[:, : 1 + layout.r]
    plan.trial[0], plan.cost = plan.path[0], float(plan.costs.sum())
    gaps: Floats = results[:-1, 1 + layout.r :] - plan.states[1:]
    return gaps


def close_gaps(descent: Descent, gaps: Floats, run: Run) -> None:
    """Raises `Failure` with no plan that obeys the dynamics, unless a limit leaves one."""
    plan, damping = descent.plan, 0.0
    plan.reprice()
    for _ in range(_MOST_ITERATIONS):
        found, damping = convex_sweep(plan, False, damping, gaps)
        if run.at_limit():
            break
        # The merit may have to rise, so a step is judged by how well it was predicted.
        slope = (plan.attempt(_SHORT, gaps, _SHORT - 1) - plan.merit) / _SHORT
        bend = -found.saving - slope
        for share in SHARES:
            merit = plan.attempt(share, gaps, share - 1)
            linear, square = share * slope, share**2 * bend
            if merit - plan.merit <= linear + square + (abs(linear) + abs(square)) / 2 + 1e-9 * found.size:
                plan.accept(merit)
                run.iterations += 1
                if share == 1:
                    descent.history.append(plan.cost)
                    return
                gaps, damping = gaps * (1 - share), less(damping) if share >= 0.25 else damping
                break
        else:
            damping = more(damping)
    if math.isnan(merit := plan.attempt(0.0)):
        raise Failure("No trajectory that obeys the dynamics was found near the guessed states.")
    plan.accept(merit)
    descent.history.append(plan.cost)
