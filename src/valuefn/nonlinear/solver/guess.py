"""From guessed states, which need not obey the dynamics, to a nearby plan that does."""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.nonlinear.solver.damping import Damping, Failure
from valuefn.nonlinear.solver.plan import Plan
from valuefn.nonlinear.stages import call_each

_PULLS = 10.0 ** np.arange(-4, 9)  # as multiples of the first action's curvature
_FAR = 0.5  # as a share of the guess's own spread
_MOST_STAGES, _LEAST_SHARE = 100, 1 / 16
_NEAR_ENOUGH = 1.2  # times the least distance; a stronger pull would buy little with wild actions


def follow_guess(plan: Plan, states: Floats) -> None:
    """Close the gaps between ``f(x[t], u[t])`` and ``x[t + 1]``, moving the states little.

    Where closing them at once ends far from the guess, they are closed a share at a time.
    """
    gaps, share = _lay_out(plan, states), 1.0
    reach = _FAR * np.linalg.norm(plan.states - plan.states.mean(axis=0))
    for _ in range(_MOST_STAGES):
        try:
            distance, merit = _nearest_step(plan, gaps, share)
        except Failure as failure:
            raise ModelError(f"The guessed states cannot be followed. {failure}") from None
        if math.isinf(distance) or (distance > reach > 0 and share > _LEAST_SHARE):
            share /= 2
            continue
        plan.accept(merit)
        if share == 1:
            return
        gaps, share = gaps * (1 - share), min(4 * share, 1.0)
        reach *= 1.5  # some guesses have nothing near them
    raise ModelError("No trajectory that obeys the dynamics was found near the guessed states.")


def _nearest_step(plan: Plan, gaps: Floats, share: float) -> tuple[float, float]:
    """Leave a step in the plan's trial. Returns how far it moves the states, and its merit.

    A cost pulls each state towards the plan. Units say nothing of how hard, so a range is tried.
    """
    damping, kept = Damping(), (share - 1) * gaps

    def step(pull: float) -> tuple[float, float]:
        damping.level, damping.pull = 0.0, pull
        damping.convex_sweep(plan, False, gaps)
        merit = plan.attempt(share, kept)
        with np.errstate(all="ignore"):
            distance = float(np.linalg.norm(plan.trial[:, : plan.layout.n] - plan.states))
        return math.inf if math.isnan(merit) else distance, merit

    step(0.0)
    pulls = _PULLS * (plan.last_curvature.diagonal().max() or 1.0)
    distances = np.array([step(pull)[0] for pull in pulls])
    return step(pulls[np.argmax(distances <= _NEAR_ENOUGH * distances.min())])


def _lay_out(plan: Plan, states: Floats) -> Floats:
    """Put the guess into the plan, with its costs. Returns ``f(x[t], u[t]) - x[t + 1]``."""
    layout, addresses, last = plan.layout, plan.entries.addresses, len(states) - 1
    plan.states[:], plan.states[0] = states, plan.problem._start
    results = np.zeros((last + 1, 1 + layout.r + layout.n))
    call_each(addresses.values, plan.path[:-1], plan.context, plan.first_step, results)
    call_each(
        addresses.final_values, plan.path[-1:], plan.context, plan.first_step + last, results[-1:]
    )
    plan.entries.check()
    for t, _ in np.argwhere(~np.isfinite(results))[:1]:
        raise ModelError(f"The functions are not finite at step {t} of the guessed states.")
    plan.path[:, layout.n + layout.m :] = results[:, : 1 + layout.r]
    plan.trial[0] = plan.path[0]
    plan.cost = plan.merit = float(plan.costs.sum())
    gaps: Floats = results[:-1, 1 + layout.r :] - plan.states[1:]
    return gaps
