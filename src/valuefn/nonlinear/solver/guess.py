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
from valuefn.nonlinear.solver.damping import Damping, Failure
from valuefn.nonlinear.solver.descent import LEAST_SHARE
from valuefn.nonlinear.stages import call_once
from valuefn.nonlinear.solver.plan import Plan, Sweep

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


def close_gaps(plan: Plan, gaps: Floats, run: Run) -> None:
    """Leave a plan that obeys the dynamics, or raise `Failure`."""
    damping = Damping()
    plan.reprice()
    for _ in range(_MOST_ITERATIONS):
        found = damping.convex_sweep(plan, False, gaps)
        if run.at_limit():
            break
        share = _step(plan, gaps, found)
        run.iterations += share > 0
        if share == 1:
            return
        gaps = gaps * (1 - share)
        if share >= 0.25:
            damping.relax()
        elif not share:
            damping.increase()
    if not plan.restart(plan.problem._start):
        raise Failure("No trajectory that obeys the dynamics was found near the guessed states.")


def _step(plan: Plan, gaps: Floats, found: Sweep) -> float:
    """Take a share of the step, and return it. The merit may rise, if about as predicted."""
    slope = (plan.attempt(_SHORT, gaps, _SHORT - 1) - plan.merit) / _SHORT
    share, bend = 1.0, -found.saving - slope
    while share >= LEAST_SHARE:
        merit, linear, square = plan.attempt(share, gaps, share - 1), share * slope, share**2 * bend
        leeway = (abs(linear) + abs(square)) / 2 + 1e-9 * found.size
        if merit - plan.merit <= linear + square + leeway:
            plan.accept(merit)
            return share
        share /= 2
    return 0.0
