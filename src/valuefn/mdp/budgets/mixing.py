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


class Mix(NamedTuple):
    """The best mix that was found.

    Attributes:
        ceiling: No policy within the limits does better, as ``ceiling_prices`` prove.
        target: The gap that was aimed for.
    """

    shares: Floats
    value: float
    prices: Floats
    ceiling: float
    ceiling_prices: Floats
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
        priced = corners.best(weights, SLIP / 4)
        proved = priced.upper + (prices / scale) @ bounds < -SLIP
        is_new = corners.add(priced.policy)
        if proved or not (is_new or run.at_limit()):
            return None


def optimise(corners: Corners, goal: Floats, bounds: Floats, tol: float | None, run: Run) -> Mix:
    """Maximise ``goal @ totals`` within the first limits, which some mix already keeps."""
    ceiling, ceiling_prices = math.inf, np.zeros(bounds.size)
    while True:
        found = corners.found
        worths = np.array([goal @ corner.totals for corner in found])
        excess, scale = _excess(found, bounds)
        spread = float(np.ptp(worths)) or 1.0
        shares, prices = _best_mix((worths - worths.max()) / spread, excess)
        prices, value = prices * spread / scale, float(shares @ worths)
        size = float(shares @ [np.abs(goal) @ corner.sizes for corner in found])
        target = RELATIVE_TOLERANCE * (size or float(np.abs(worths).max())) if tol is None else tol
        priced = corners.best(goal + _charges(corners, prices), target / 16 or None)
        rent = prices * bounds
        rounding = 2 * (bounds.size + 4) * UNIT * (abs(priced.upper) + np.abs(rent).sum())
        if priced.upper + rent.sum() + rounding < ceiling:
            ceiling, ceiling_prices = float(priced.upper + rent.sum() + rounding), prices
        run.report(ceiling - value, 0.0)
        if ceiling - value <= target / 4 or run.at_limit() or not corners.add(priced.policy):
            return Mix(shares, value, prices, ceiling, ceiling_prices, target)


def _charges(corners: Corners, prices: Floats) -> Floats:
    weights = np.zeros(corners.found[0].totals.size)
    weights[1 : 1 + prices.size] = -prices
    return weights


def _excess(found: list[Corner], bounds: Floats) -> tuple[Floats, Floats]:
    """Return by how much each corner passes each limit, in units of the scale also returned."""
    limited = slice(1, 1 + bounds.size)
    scale = np.max([np.abs(bounds), *(corner.sizes[limited] for corner in found)], axis=0)
    scale[scale == 0] = 1.0
    return (np.array([corner.totals[limited] for corner in found]) - bounds) / scale, scale


def _best_mix(
    worths: Floats, excess: Floats, *, worst_excess: bool = False
) -> tuple[Floats, Floats]:
    """Return the shares of the best mix with no excess, or with the least, and the prices."""
    import highspy
    from scipy.sparse import csr_array

    n_corners, n_limits = excess.shape
    # The magnification brings HiGHS's finest tolerances below the slip that is allowed.
    columns, worths = np.column_stack([1e2 * excess, np.ones(n_corners)]), 1e2 * worths
    if worst_excess:
        columns = np.vstack([columns, np.append(np.full(n_limits, -1e2), 0.0)])
        worths = np.append(worths, -1e2)
    least, most = np.append(np.full(n_limits, -math.inf), 1.0), np.append(np.zeros(n_limits), 1.0)
    solver = highs_model(worths, csr_array(columns), least, most)
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("primal_feasibility_tolerance", 1e-10)
    solver.setOptionValue("dual_feasibility_tolerance", 1e-10)
    solver.run()
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise ConvergenceError("The limits leave too little room for floating point to find a mix.")
    found = solver.getSolution()
    shares = np.array(found.col_value[:n_corners])
    shares[shares < 1e-13] = 0.0
    return shares / shares.sum(), np.maximum(found.row_dual[:n_limits], 0.0)
