"""Gaussian elimination: dense for small chains, sparse as the last resort for large ones."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats, Indices
from valuefn.core.jit import vector_kernel
from valuefn.core.run import Run
from valuefn.mdp.chains.chain import Chain


def solve_dense(chain: Chain, values: Floats) -> None:
    """Overwrite ``values`` with the chain's solution."""
    matrix = np.empty((chain.n_states, chain.n_states))
    values[:] = chain.rewards
    eliminate(*chain.arrays, chain.discount, matrix, values)


def solve_sparse(chain: Chain, values: Floats, run: Run) -> None:
    """Overwrite ``values`` with the chain's solution, unless time runs out."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import splu

    system = (eye_array(chain.n_states) - chain.discount * chain.matrix()).tocsc()
    # The system is an M-matrix, so its diagonal gives stable pivots in any order.
    factors = run.wait_for(lambda: splu(system, diag_pivot_thresh=0.0))
    if factors is not None:
        values[:] = factors.solve(chain.rewards)


@vector_kernel
def eliminate(
    starts: Indices,
    stops: Indices,
    targets: Indices,
    probabilities: Floats,
    discount: float,
    matrix: Floats,
    values: Floats,
) -> None:
    """Substitute states away from the last to the first. An M-matrix needs no pivoting."""
    size = values.size
    for state in range(size):
        for column in range(size):
            matrix[state, column] = 0.0
        for entry in range(starts[state], stops[state]):
            matrix[state, targets[entry]] += discount * probabilities[entry]
    for last in range(size - 1, -1, -1):
        visits = 1.0 / (1.0 - matrix[last, last])
        values[last] *= visits
        for column in range(last):
            matrix[last, column] *= visits
        for state in range(last):
            chance = matrix[state, last]
            if chance != 0.0:
                values[state] += chance * values[last]
                for column in range(np.uint64(last)):
                    matrix[np.uint64(state), column] += chance * matrix[np.uint64(last), column]
    for state in range(size):
        total = values[state]
        for column in range(state):
            total += matrix[state, column] * values[column]
        values[state] = total
