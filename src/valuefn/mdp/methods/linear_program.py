"""The linear program over occupancies, solved by HiGHS."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.methods.policy_iteration import PolicyIteration
from valuefn.mdp.operator import Position

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class LinearProgram:
    """Takes its policy from HiGHS, whose tolerances are too coarse for a proof.

    Policy iteration then evaluates that policy, and mends it where those tolerances misled.
    """

    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator, self._run = operator, run
        self._polish = PolicyIteration(operator, run)
        self._solved = False

    def __call__(self, position: Position) -> None:
        if not self._solved:
            self._solved = True
            self._choose_by_occupancy()
            low, high = self._operator.chain().sweep(position.values, position.backed_up)
            position = position._replace(change=position.change._replace(low=low, high=high))
        self._polish(position)

    def _choose_by_occupancy(self) -> None:
        from scipy.sparse import csr_array, hstack

        operator, pairs = self._operator, self._operator.pairs
        states, n_pairs = pairs.states(), pairs.row.size
        leaving = np.ones(n_pairs), states, np.arange(n_pairs + 1)
        flows = csr_array(leaving, shape=(n_pairs, pairs.n_states))
        flows = flows - operator.discount * pairs.rows.matrix(pairs.row, pairs.n_states)
        flows.sum_duplicates()
        supply = np.ones(pairs.n_states)
        if operator.discount == 1 and not pairs.terminal.any():
            # Nothing ends, so this is an average: flows balance, and add up to 1.
            flows = hstack([flows, csr_array(np.ones((n_pairs, 1)))], "csr")
            supply = np.append(0 * supply, 1)
        scale = float(np.median(np.abs(operator.rewards[operator.rewards != 0])))
        occupancy = _maximise(
            np.clip(operator.rewards, -1e12 * scale, 1e12 * scale) / scale, flows, supply, self._run
        )
        if occupancy is not None:
            operator.choice[:] = np.lexsort((-occupancy, states))[pairs.first[:-1]]


def highs_model(rewards: Floats, flows: csr_array, least: Floats, most: Floats) -> Any:
    """Set HiGHS to maximise ``rewards @ x`` for ``x >= 0`` with ``least <= x @ flows <= most``."""
    import highspy

    n_pairs, n_rows = flows.shape
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("small_matrix_value", 1e-12)
    solver.passModel(
        *(n_pairs, n_rows, flows.nnz, highspy.MatrixFormat.kColwise, highspy.ObjSense.kMaximize),
        *(0.0, rewards, np.zeros(n_pairs), np.full(n_pairs, math.inf), least, most),
        *(flows.indptr.astype(np.int32), flows.indices.astype(np.int32), flows.data),
        np.zeros(n_pairs, np.int32),  # no variable is an integer
    )
    return solver


def _maximise(rewards: Floats, flows: csr_array, supply: Floats, run: Run) -> Floats | None:
    """Maximise ``rewards @ x`` for ``x >= 0`` with ``x @ flows == supply``, or return None."""
    import highspy

    solver = highs_model(rewards, flows, supply, supply)
    solver.HandleUserInterrupt = True
    status = run.wait_for(solver.run, cancel=solver.cancelSolve)
    if status is None or solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return None
    return np.array(solver.getSolution().col_value)
