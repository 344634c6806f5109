"""The occupancy LP by Dantzig and Wolfe's decomposition.

Every occupancy is a mix of corners. A small LP finds the best mix of those seen so far, and its
prices turn the limits into an ordinary MDP. That MDP's solution is the next corner, and its
proved bound is one on every policy within the limits.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ConvergenceError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp.budgets.corners import Corner, Corners
from valuefn.mdp.certificate import RELATIVE_TOLERANCE
from valuefn.mdp.methods.linear_program import highs_model

#: A mix keeps a limit if it passes it by no more than this share of its scale.
SLIP = 1e-11
_NEGLIGIBLE, _WASTEFUL, _WIDEST = 1e-12, 1e6, 1e12


class Mix(NamedTuple):
    """The best mix that was found.

    Attributes:
        ceiling: No policy within the limits does better, as ``prices`` prove. The last small LP's
            own prices prove nothing: at a corner they can be wrong for policies it has not seen.
        target: The gap that was aimed for.
    """

    shares: Floats
    value: float
    ceiling: float
    prices: Floats
    target: float


def make_feasible(corners: Corners, bounds: Floats, run: Run) -> Floats | None:
    """Add corners until a mix keeps the first limits, and return the bounds that it keeps.

    They are those given, but for rounding. None means that no policy keeps them.
    """
    while True:
        excess, scale = _excess(corners.found, bounds)
        shares, prices = _best_mix(np.zeros(len(excess)), excess, worst_excess=True)
        over = shares @ excess
        if over.max() <= SLIP:
            return bounds + np.maximum(over, 0.0) * scale
        if run.at_limit():
            raise ConvergenceError("No policy within the limits was found in the time allowed.")
        weights = _charges(corners, prices / scale)
        policy, most = corners.best(weights, SLIP / 4)
        proved = most + (prices / scale) @ bounds < -SLIP
        is_new = corners.add(policy)
        if proved or not (is_new or run.at_limit()):
            return None


def optimise(corners: Corners, goal: Floats, bounds: Floats, tol: float | None, run: Run) -> Mix:
    """Maximise ``goal @ totals`` within the first limits, which some mix already keeps."""
    ceiling, ceiling_prices = math.inf, np.zeros(bounds.size)
    while True:
        found = corners.found
        worths = np.array([goal @ corner.totals for corner in found])
        excess, scale = _excess(found, bounds)
        shares, prices = _finest_mix(worths, excess)
        prices, value = prices / scale, float(shares @ worths)
        size = float(shares @ [np.abs(goal) @ corner.sizes for corner in found])
        target = RELATIVE_TOLERANCE * (size or float(np.abs(worths).max())) if tol is None else tol
        policy, most = corners.best(goal + _charges(corners, prices), target / 16 or None)
        rent = prices * bounds
        rounding = 2 * (bounds.size + 4) * UNIT * (abs(most) + np.abs(rent).sum())
        if most + rent.sum() + rounding < ceiling:
            ceiling, ceiling_prices = float(most + rent.sum() + rounding), prices
        run.report(ceiling - value, 0.0)
        if ceiling - value <= target / 4 or run.at_limit() or not corners.add(policy):
            return Mix(shares, value, ceiling, ceiling_prices, target)


def _charges(corners: Corners, prices: Floats) -> Floats:
    weights = np.zeros(corners.found[0].totals.size)
    weights[1 : 1 + prices.size] = -prices
    return weights


def usage_scale(found: list[Corner], bounds: Floats) -> Floats:
    """Return a size for each limit, which one wasteful corner does not blow up."""
    sizes = np.array([corner.sizes[1 : 1 + bounds.size] for corner in found])
    least = np.maximum(np.abs(bounds), sizes.min(axis=0))
    spare = sizes.min(axis=0, initial=np.inf, where=sizes > 0)
    return np.where(least > _NEGLIGIBLE * spare, least, np.where(spare < np.inf, spare, 1.0))


def _excess(found: list[Corner], bounds: Floats) -> tuple[Floats, Floats]:
    """Return by how much each corner passes each limit, in units of the scale also returned."""
    limited = slice(1, 1 + bounds.size)
    scale = usage_scale(found, bounds)
    return (np.array([corner.totals[limited] for corner in found]) - bounds) / scale, scale


def _finest_mix(worths: Floats, excess: Floats) -> tuple[Floats, Floats]:
    """Measure worth in units of what the limits cost, or one ruinous corner would blur the rest."""
    losses = worths.max() - worths
    cost = float(losses.max()) or 1.0
    while True:
        unit = cost
        shares, prices = _best_mix(-np.minimum(losses, _WIDEST * unit) / unit, excess)
        cost = max(float(shares @ losses), RELATIVE_TOLERANCE * abs(worths.max()))
        if not (shares @ losses and cost < unit / 100):
            return shares, prices * unit


def _best_mix(
    worths: Floats, excess: Floats, *, worst_excess: bool = False
) -> tuple[Floats, Floats]:
    """Return the shares of the best mix with no excess, or with the least, and the prices."""
    import highspy
    from scipy.sparse import csr_array

    n_corners, n_limits = excess.shape
    # The magnification brings HiGHS's finest tolerances below the slip that is allowed.
    bulk = np.abs(excess).max(axis=1, initial=1.0)  # only a sliver of a wasteful corner can be used
    columns = np.column_stack([1e2 * excess, np.ones(n_corners)]) / bulk[:, None]
    gains = 1e2 * worths / bulk
    if worst_excess:
        columns = np.vstack([columns, np.append(np.full(n_limits, -1e2), 0.0)])
        gains = np.append(gains, -1e2)
    least, most = np.append(np.full(n_limits, -math.inf), 1.0), np.append(np.zeros(n_limits), 1.0)
    solver = highs_model(gains, csr_array(columns), least, most)
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("primal_feasibility_tolerance", 1e-10)
    solver.setOptionValue("dual_feasibility_tolerance", 1e-10)
    solver.run()
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise ConvergenceError("The limits leave too little room for floating point to find a mix.")
    found = solver.getSolution()
    shares = np.array(found.col_value[:n_corners])
    shares[shares < 1e-13] = 0.0
    shares /= bulk * (shares / bulk).sum()
    prices = np.maximum(found.row_dual[:n_limits], 0.0)
    # HiGHS takes the tiny price that rules out a wasteful corner for 0, which would bring it back.
    net = worths - excess @ prices
    for corner, limit in np.argwhere((excess > _WASTEFUL) & (excess == bulk[:, None])):
        needed = 2 * (worths[corner] - excess[corner] @ prices - shares @ net)
        prices[limit] += max(needed, 0.0) / bulk[corner]
    return shares, prices
