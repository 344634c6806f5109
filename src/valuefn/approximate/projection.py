"""Feature matrices, dense or sparse, and weighted least squares on them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.features import Active

#: A row of features for each state: an array or a ``csr_array``.
Rows: TypeAlias = Any
# Directions that the states show more faintly than this are taken for rounding.
_FAINTEST, _RIDGE = 1e-11, 1e-10


def as_matrix(active: Active, n_features: int) -> Rows:
    return active.values if active.indices is None else active.sparse(n_features)


def is_dense(rows: Rows) -> bool:
    return isinstance(rows, np.ndarray)


def dense(rows: Rows) -> Floats:
    return np.asarray(rows if is_dense(rows) else rows.toarray())


def scaled(rows: Rows, factors: Any) -> Rows:
    """Return a copy with each row times its factor."""
    column = np.asarray(factors, np.float64)[:, None]
    return rows * column if is_dense(rows) else rows.multiply(column).tocsr()


class Projection:
    """Finds the weights that fit targets best. Features may repeat, and have any units.

    Attributes:
        shares: How much each state counts. They sum to 1.
        basis: Turns coordinates of about unit effect into weights.
    """

    def __init__(self, rows: Rows, relevance: Floats) -> None:
        self.rows, self.shares = rows, relevance / relevance.sum()
        rooted = scaled(rows, np.sqrt(self.shares))
        self._factor: Any = None
        if is_dense(rows):
            # The factor of the rows themselves keeps twice the digits that their products would.
            triangle: Any = np.linalg.qr(rooted, mode="r")
            units = _inverse_sizes((triangle**2).sum(axis=0))
            _, strengths, directions = np.linalg.svd(triangle * units, full_matrices=False)
            kept = strengths > _FAINTEST * strengths[0]
            self.basis: Rows = units[:, None] * directions[kept].T / strengths[kept]
        else:
            from scipy.sparse import diags_array

            self.basis = diags_array(_inverse_sizes((rooted * rooted).sum(axis=0)), format="csr")
            self._unit_rows = rooted @ self.basis
        self._across = rows.T

    def moments(self, targets: Rows) -> Rows:
        """Return the weighted products of the features with each column of ``targets``."""
        weighted = self.shares * targets if targets.ndim == 1 else scaled(targets, self.shares)
        return self._across @ weighted

    def solve(self, moments: Floats) -> Floats:
        if is_dense(self.rows):
            return np.asarray(self.basis @ (self.basis.T @ moments))
        if self._factor is None:
            from scipy.sparse import eye_array
            from scipy.sparse.linalg import splu

            gram = self._unit_rows.T @ self._unit_rows + _RIDGE * eye_array(self.rows.shape[1])
            self._factor = splu(gram.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
        return np.asarray(self.basis @ self._factor.solve(self.basis @ moments))

    def __call__(self, targets: Rows) -> Floats:
        return self.solve(dense(self.moments(targets)))


def _inverse_sizes(squares: Floats) -> Floats:
    return np.where(squares > 0, squares, 1.0) ** -0.5
