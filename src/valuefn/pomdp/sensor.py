"""Check and store the chance of each observation."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Indices, as_floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.build.layouts import is_sparse, sparse_outcomes
from valuefn.mdp.build.names import Names
from valuefn.mdp.build.rows import Outcomes, RowStore
from valuefn.mdp.storage import NONE, Rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Sensor(NamedTuple):
    """Distributions of the observation. ``row[s, a]`` is that for reaching ``s`` by ``a``."""

    rows: Rows
    row: Indices
    observations: Labels

    def matrix(self, action: int) -> csr_array:
        matrix = self.rows.matrix(self.row[:, action], len(self.observations))
        matrix.sum_duplicates()
        return matrix


def read_sensor(given: Any, labels: Iterable[Hashable] | None, names: Names) -> Sensor:
    matrices = _matrices(given, names)
    n_states, n_signals = matrices[0].shape
    observations = Labels.checked(labels, n_signals, "observation")
    store = RowStore(n_signals, n_states * len(matrices), sum(matrix.size for matrix in matrices))
    row = np.zeros((len(matrices), n_states), np.uint32)
    for action, matrix in enumerate(matrices):
        outcomes = _outcomes(matrix)
        store.add(outcomes, np.ones(n_states, np.bool_), row[action])
        for state in np.flatnonzero(row[action] == NONE)[:1]:
            reached = f"state {names.states[state]!r}"
            if len(matrices) == len(names.actions):
                reached = f"action {names.actions[action]!r} into {reached}"
            raise ModelError(
                f"{outcomes.fault(state, n_signals, f'the observation on {reached}')}."
            )
    return Sensor(store.finish(), np.broadcast_to(row.T, names.shape).copy(), observations)


def _matrices(given: Any, names: Names) -> list[Any]:
    """Return one matrix for each action, or one for all."""
    n_states, n_actions = names.shape
    if is_sparse(given):
        matrices, shared = [given], True
    elif isinstance(given, list | tuple) and any(map(is_sparse, given)):
        matrices = [each if is_sparse(each) else as_floats(each, name="sensor") for each in given]
        shared = False
    else:
        array = as_floats(given, name="sensor")
        shared = array.ndim != 3
        matrices = [array] if shared else list(array)
    shapes = sorted({matrix.shape for matrix in matrices})
    fits = len(shapes) == 1 and len(shapes[0]) == 2 and shapes[0][0] == n_states and shapes[0][1]
    if not (fits and (shared or len(matrices) == n_actions)):
        found = "has shape" if shared else f"is {len(matrices)} matrices of shape"
        raise ModelError(
            f"sensor {found} {' and '.join(map(str, shapes))}. With {n_states} states, "
            f"{n_actions} actions and Z observations it must be one matrix ({n_states}, Z), or a "
            f"list of {n_actions} of them."
        )
    return [matrix.tocsr() if is_sparse(matrix) else matrix for matrix in matrices]


def _outcomes(matrix: Any) -> Outcomes:
    if is_sparse(matrix):
        return sparse_outcomes(matrix, "sensor")
    bounds = np.arange(0, matrix.size + 1, matrix.shape[1], dtype=np.uint32)
    return Outcomes(bounds[:-1], bounds[1:], bounds[:0], matrix.ravel())
