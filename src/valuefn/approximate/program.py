"""The approximate linear program (de Farias and Van Roy, 2003), by constraint generation.

It minimises the weighted sum of the values ``Fw``, subject to ``Fw >= R + discount * P Fw`` for
every pair. Few constraints bind, so HiGHS is given only those that a backup finds to be broken.
"""

from __future__ import annotations

import math

import numpy as np

from valuefn.approximate.fitting import Fit
from valuefn.approximate.projection import Projection, dense, is_dense, scaled
from valuefn.approximate.spaces import Listed
from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.mdp.certificate import typical_size

#: A constraint counts as broken by this share of the numbers in it.
_BREACH = 1e-11
#: And the program as failed, if HiGHS leaves one broken by this share.
_FAILURE = 1e-6
_LEAST_ADDED = 32
# HiGHS answers at once on fewer entries than this, so no thread need wait for it.
_QUICK = 20_000


def broken(values: Floats, backed_up: Floats, discount: float, tol: float | None) -> Floats:
    """Return by how much each state's constraint is broken, beyond what is allowed."""
    allowed = _BREACH * (np.abs(values) + np.abs(backed_up))
    return backed_up - values - (allowed if tol is None else tol * (1 - discount) / 2)


def worst_spread(excess: Floats, count: int) -> Ints:
    """Return the worst of each run of broken states. Neighbours would say much the same."""
    places = np.flatnonzero(excess > 0)
    if places.size <= count:
        return places
    length = -(-places.size // count)
    runs = np.pad(places, (0, -places.size % length), "edge").reshape(-1, length)
    return np.asarray(runs[np.arange(len(runs)), excess[runs].argmax(axis=1)])


class _Program:
    """HiGHS's copy, in coordinates and units that make every number about 1."""

    def __init__(self, space: Listed) -> None:
        import highspy

        self._space, self._status = space, highspy.HighsModelStatus
        relevance = space.relevance
        # States without weight have constraints too, so the coordinates must tell them apart.
        self._basis = Projection(space.rows, relevance + 1e-9 * relevance.mean()).basis
        self._rewards = space.problem.only_stage.rewards
        self._costs = (relevance / relevance.sum()) @ space.rows @ self._basis
        best = space.targets(None, 0)
        shares = relevance[space.fitted] / relevance[space.fitted].sum()
        typical = min(float(shares @ np.abs(best)), typical_size(best)) or np.abs(best).max()
        self._unit = float(typical or 1.0) / (1 - space.discount)
        # No solution is this low. It keeps the first programs bounded.
        self._floor = -4 * max(float(np.abs(best).max()) / (1 - space.discount) / self._unit, 1.0)
        self._solver = solver = highspy.Highs()
        solver.silent()
        solver.setOptionValue("small_matrix_value", 1e-12)
        solver.setOptionValue("primal_feasibility_tolerance", 1e-10)
        solver.setOptionValue("dual_feasibility_tolerance", 1e-10)
        size = self._costs.size
        columns, free = np.arange(size, dtype=np.int32), np.full(size, math.inf)
        solver.addVars(size, -free, free)
        solver.changeColsCost(size, columns, self._costs)
        solver.addRow(self._floor, math.inf, size, columns, self._costs)
        self.is_bounded = False

    def add(self, states: Ints, pairs: Ints) -> None:
        from scipy.sparse import csr_array

        rows = (self._space.rows[states] - self._space.following(pairs)) @ self._basis
        sizes = dense(abs(rows).max(axis=1)).ravel() if rows.shape[1] else np.zeros(pairs.size)
        sizes[sizes == 0] = 1.0
        rows = scaled(rows, 1 / sizes)
        rows = csr_array(rows) if is_dense(rows) else rows
        least = np.maximum(self._rewards[pairs] / sizes / self._unit, -1e18)
        self._solver.addRows(
            *(pairs.size, least, np.full(pairs.size, math.inf), rows.nnz),
            *(rows.indptr[:-1].astype(np.int32), rows.indices.astype(np.int32), rows.data),
        )

    def solve(self, run: Run) -> Floats | None:
        """Return the weights, or None if time ran out."""
        solver = self._solver
        for presolve in "off", "on":  # the second try starts afresh
            solver.setOptionValue("presolve", presolve)
            if solver.getNumNz() < _QUICK:
                solver.run()
            else:
                if not solver.HandleUserInterrupt:  # each setting would add another callback
                    solver.HandleUserInterrupt = True
                if run.wait_for(solver.run, cancel=solver.cancelSolve) is None:
                    return None
            status = solver.getModelStatus()
            if status == self._status.kOptimal:
                point = np.array(solver.getSolution().col_value)
                self.is_bounded = bool(self._costs @ point > 0.99 * self._floor)
                return np.asarray(self._basis @ point * self._unit)
            solver.clearSolver()
        if status in (self._status.kInfeasible, self._status.kModelEmpty):
            raise ModelError(
                "No weights meet the constraints of the approximate LP. Add a constant feature, "
                "with which some always do."
            )
        raise ConvergenceError(
            f"HiGHS could not solve the approximate LP: {solver.modelStatusToString(status)}."
        )


def solve_program(space: Listed, run: Run) -> Fit:
    """Meet the constraints of the fitted states."""
    program, fitted, operator = _Program(space), space.fitted, space.operator_at(0)
    weights = np.zeros(space.rows.shape[1])
    count = max(4 * weights.size, _LEAST_ADDED)
    is_added = np.zeros(operator.rewards.size, np.bool_)
    states = fitted[worst_spread(space.relevance[fitted] + 1.0, count)]
    while True:
        pairs = operator.choice[states]
        is_added[pairs] = True
        program.add(states, pairs)
        found = program.solve(run)
        if found is None:
            return Fit(weights, converged=False)
        weights, run.iterations = found, run.iterations + 1
        values = space.values(weights, 0)
        backed_up = space.backup(values, 0)[0]
        excess = broken(values, backed_up, space.discount, run.tol)[fitted]
        is_known = is_added[operator.choice[fitted]]
        states = fitted[worst_spread(np.where(is_known, 0.0, excess), count)]
        if not states.size:
            break
        run.report(math.inf, run.iterations / (run.iterations + 4))
        if run.at_limit():
            return Fit(weights, converged=False)
    if not program.is_bounded:
        raise ConvergenceError(
            "The constraints of the sampled states leave the approximate LP unbounded. Raise "
            "samples=, or take fewer features."
        )
    allowed = _FAILURE * (1 - space.discount) * np.abs(values).max() if run.tol is None else 0.0
    if excess.max() > allowed:
        fault = f"HiGHS leaves a constraint of the approximate LP broken by {excess.max():.3g}."
        return Fit(weights, False, fault)
    return Fit(weights, converged=True)
