"""A minimum on a corner of ``abs`` or ``clip``, as the limit of those with the corner rounded."""

from __future__ import annotations

import math
from collections.abc import Callable

from valuefn.core.run import Run
from valuefn.nonlinear.solver.damping import Failure
from valuefn.nonlinear.solver.descent import Descent
from valuefn.nonlinear.solver.lagrangian import FEASIBILITY
from valuefn.nonlinear.solver.plan import Plan
from valuefn.nonlinear.stages import WIDTH

#: By default, rounding may change the cost by this share of the sum of the costs' sizes.
ROUNDING_TOLERANCE = 1e-8
_WIDTHS = [10.0**-k for k in range(1, 25)]


def round_corners(
    descent: Descent, minimise: Callable[[Run], bool], run: Run, cause: Failure
) -> bool:
    """Narrow the rounding until it no longer shows in the cost. Returns False at a limit.

    The plan ends on the true functions. If that fails, it is the better of the first and last.
    """
    plan = descent.plan
    if (smooth := plan.problem._model.stages.smooth) is None:
        raise cause
    before, start = (plan.path.copy(), plan.cost), plan.states[0].copy()
    try:
        for width in _WIDTHS:
            plan.entries, plan.context = (
                plan.entries._replace(addresses=smooth),
                plan.context.copy(),
            )
            plan.context[WIDTH] = width
            descent.start_over(run)
            if not plan.restart(start):
                continue
            converged, rounded = minimise(run), plan.cost
            plan.take_on(plan.problem)
            gap = abs(plan.cost - rounded) if plan.restart(start) else math.inf
            descent.history[-1] = plan.cost
            goal = ROUNDING_TOLERANCE * abs(plan.costs).sum() if run.tol is None else run.tol
            if gap == math.inf or not converged:
                break
            if gap <= goal and _is_feasible(plan):
                descent.stationarity += gap
                return True
    except Failure:
        pass
    plan.take_on(plan.problem)
    if not (plan.restart(start) and plan.cost <= before[1]):
        plan.path, plan.cost = before
        plan.reprice()
    if run.at_limit():
        return False
    raise cause


def _is_feasible(plan: Plan) -> bool:
    return bool((plan.constraints * (plan.stiffness > 0)).max(initial=0.0) <= 2 * FEASIBILITY)
