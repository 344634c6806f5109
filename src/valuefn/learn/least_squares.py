"""LSTD(lambda): the weights at which TD(lambda)'s updates on the data sum to nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.jit import kernel
from valuefn.learn.active import dot, index_at, value_at, width
from valuefn.learn.basis import Basis, Rows
from valuefn.learn.learner import LinearLearner
from valuefn.learn.traces import lengthened

#: The most weights for which the equations are kept as a dense matrix.
MOST_DENSE = 4096
# Above this, one-step equations on a table or on sparse features are kept sparse.
_FEW = 1024
# Up to this, a curve is worth solving the equations again after each stretch.
_QUICK = 128
_NEGLIGIBLE = 1e-18


class LeastSquaresTD(LinearLearner):
    """The equations are ``sum z (x - discount x')' w = sum z r``, with ``z`` the trace."""

    def __init__(self, basis: Basis, discount: float, lam: float) -> None:
        super().__init__(basis, discount, 1.0)
        self.lam, self.is_multi_step, self.method = lam, lam > 0, f"LSTD({lam:g})"
        self._matrix: Any = np.zeros((0, 0))  # transposed, so that a trace adds along a row
        self._vector, self._trace = np.zeros(0), np.zeros(0)
        self._solved_at = 0

    def _prepare(self, rows: Rows) -> None:
        from scipy.sparse import csr_array

        super()._prepare(rows)
        size, old = len(self.weights), self._vector.size
        if size == old:
            return
        if size > _FEW and not self.lam and self.basis.active(rows.states[:1]).indices is not None:
            self._matrix = csr_array(self._matrix, copy=True)
            self._matrix.resize((size, size))
            self.block_length = max(self.block_length, 4 * size)
        elif size > MOST_DENSE:
            raise ModelError(
                f"{self.method} would need a dense matrix for {size:,} weights, and takes at most "
                f"{MOST_DENSE:,}. Use td, or lam=0 on a table or on sparse features."
            )
        else:
            self._matrix = np.pad(self._matrix, (0, size - old))
            self.block_length = min(max(self.block_length, 512), 2**26 // size)
        self._vector, self._trace = lengthened(self._vector, size), lengthened(self._trace, size)

    def _interrupt(self) -> None:
        self._trace[:] = 0

    def _learn(self, rows: Rows, block: slice) -> float:
        part, size, done = rows.part(block), len(self.weights), self.tally.done
        if self.tally.at_edge and size <= _QUICK and done >= 2 * self._solved_at + size:
            self._solved_at, weights = done, self._solve()
            self.weights = self.weights if weights is None else weights
        active, following = self.basis.active_pair(part)
        if active.indices is None:
            return self._learn_dense(part, np.asarray(active.values), np.asarray(following.values))
        is_dense = isinstance(self._matrix, np.ndarray)
        if not is_dense:
            ratios = (part.ratios if part.ratios.size else np.ones(part.size))[:, None]
            carries = np.where(part.terminated, 0.0, self.discount)[:, None]
            here, there = active.sparse(size), self.basis.active(part.reached()).sparse(size)
            self._matrix = self._matrix + (here - there * carries).T @ (here * ratios)
            self._vector += here.T @ (ratios[:, 0] * part.rewards)
        return _accumulate(
            *(*active, *following, part.rewards, part.terminated, part.truncated, part.ratios),
            *(self.discount, self.discount * self.lam, self.weights, self.memory.counts),
            *(self._matrix if is_dense else np.empty((0, 0)), self._vector, self._trace),
            np.empty(size, np.uint32),
        )

    def _learn_dense(self, rows: Rows, here: Floats, there: Floats) -> float:
        """With every feature active, a block is one matrix product."""
        changes = here - there * np.where(rows.terminated, 0.0, self.discount)[:, None]
        traces = np.empty_like(here)
        _fill_traces(here, rows.stops, rows.ratios, self.discount * self.lam, self._trace, traces)
        with np.errstate(over="ignore", invalid="ignore"):  # which end as a ConvergenceError
            self._matrix += changes.T @ traces
            self._vector += rows.rewards @ traces
            errors = rows.rewards - changes @ self.weights[:, 0]
            return float(errors @ errors)

    def _conclude(self) -> None:
        self._first_size = np.inf  # early solutions on little data may be wild, and do no harm
        super()._conclude()

    def _current(self) -> Floats:
        weights = self._solve()
        if weights is None:
            raise ConvergenceError(
                f"The equations of {self.method} have no solution on this data. With a discount of "
                "1, some states may never lead to a termination."
            )
        return weights

    def _solve(self) -> Floats | None:
        """Return a solution, or None. Features that were never active keep a weight of 0."""
        used = np.flatnonzero(abs(self._matrix).sum(axis=0) + np.abs(self._vector))
        weights = np.zeros(self.weights.shape)
        if not np.isfinite(self._vector).all():
            return None
        if not self._vector.any():
            return weights
        matrix, vector = self._matrix[used][:, used].T, self._vector[used]
        # Scaling by the diagonal takes out the units of the features, and rare states' rarity.
        sizes = np.sqrt(np.abs(matrix.diagonal()))
        scale = 1 / np.where(sizes > 0, sizes, 1.0)
        matrix, vector = matrix * scale[:, None] * scale, vector * scale
        for solve in _solvers(isinstance(matrix, np.ndarray), self.basis.is_table):
            found = solve(matrix, vector)
            if np.linalg.norm(matrix @ found - vector) <= 1e-6 * np.linalg.norm(vector):
                weights[used, 0] = found * scale
                return weights
        return None


def _solvers(is_dense: bool, is_table: bool) -> list[Any]:
    """The quickest first. Features may be redundant, and then the least solution is taken."""
    from scipy.linalg import lapack, lstsq
    from scipy.sparse import linalg

    def eliminate(matrix: Any, vector: Floats) -> Any:
        factors, _, found, failed = lapack.dgesv(matrix, vector)
        pivots = np.abs(factors.diagonal())
        return np.zeros_like(vector) if failed or pivots.min() < 1e-13 * pivots.max() else found

    def iterate(matrix: Any, vector: Floats) -> Any:
        with np.errstate(all="ignore"):
            return np.nan_to_num(linalg.lgmres(matrix.tocsr(), vector, rtol=1e-11, maxiter=500)[0])

    def fit(matrix: Any, vector: Floats) -> Any:
        if is_dense:
            return lstsq(matrix, vector, cond=1e-12, lapack_driver="gelsy")[0]
        return linalg.lsmr(matrix, vector, atol=1e-13, btol=1e-13, maxiter=4 * vector.size)[0]

    return [iterate, fit] if not is_dense else [eliminate, fit] if is_table else [fit]


@kernel
def _fill_traces(
    rows: Floats, stops: Bools, ratios: Floats, fade: float, trace: Floats, out: Floats
) -> None:
    for row in range(len(rows)):
        ratio, factor = ratios[row] if ratios.size else 1.0, 0.0 if stops[row] else fade
        for j in range(trace.size):
            out[row, j] = ratio * (trace[j] + rows[row, j])
            trace[j] = factor * out[row, j]


@kernel
def _accumulate(
    indices: Any,
    values: Any,
    next_indices: Any,
    next_values: Any,
    rewards: Floats,
    terminated: Bools,
    truncated: Bools,
    ratios: Floats,
    discount: float,
    fade: float,
    weights: Floats,
    counts: Floats,
    matrix: Floats,
    vector: Floats,
    trace: Floats,
    live: Any,
) -> float:
    """Return the squared errors of ``weights``, and add to the equations if they are dense."""
    squares, size, count = 0.0, width(indices, values), 0
    for feature in range(trace.size if matrix.size else 0):
        live[count] = feature
        count += int(trace[feature] != 0)
    for row in range(np.uint64(rewards.size)):
        error = rewards[row] - dot(weights, 0, indices, values, row)
        if not terminated[row]:
            error += discount * dot(weights, 0, next_indices, next_values, row)
        squares += error * error
        counts[index_at(indices, row, 0), 0] += 1.0
        if not matrix.size:
            continue
        for j in range(size):
            own, value = index_at(indices, row, j), value_at(values, row, j)
            if value != 0:
                if trace[own] == 0:
                    live[count] = own
                    count += 1
                trace[own] = trace[own] + value or 1e-300  # a listed trace is never 0
        ratio = ratios[row] if ratios.size else 1.0
        for j in range(size):
            here, value = matrix[index_at(indices, row, j)], ratio * value_at(values, row, j)
            for place in range(count):
                here[live[place]] += value * trace[live[place]]
            if not terminated[row]:
                there = matrix[index_at(next_indices, row, j)]
                value = ratio * discount * value_at(next_values, row, j)
                for place in range(count):
                    there[live[place]] -= value * trace[live[place]]
        factor, kept = 0.0 if terminated[row] or truncated[row] else fade * ratio, 0
        least = _NEGLIGIBLE if values is None else 0.0
        for place in range(count):
            listed = live[place]
            vector[listed] += ratio * rewards[row] * trace[listed]
            faded = trace[listed] * factor
            trace[listed], live[kept] = faded if abs(faded) > least else 0.0, listed
            kept += int(abs(faded) > least)
        count = kept
    return squares
