"""The user's own features: a matrix or a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, as_floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.features.base import Active, Features


def as_features(features: Any) -> Features:
    """Understand ``features=``: built-in ones, a dense or sparse matrix, or a function."""
    if isinstance(features, Features):
        return features
    if isinstance(features, type):
        raise ModelError(f"features must be an instance: call {features.__name__}(...).")
    if hasattr(features, "predict"):
        raise ModelError(f"This method needs linear features, not a {type(features).__name__}.")
    return Function(features) if callable(features) else Matrix(features)


class Matrix(Features):
    """Row ``s`` holds the features of state ``s``."""

    by_index = True

    def __init__(self, matrix: Any) -> None:
        is_sparse = hasattr(matrix, "tocsr")
        matrix = matrix if is_sparse else as_floats(matrix, name="features")
        if matrix.ndim != 2 or 0 in matrix.shape:
            raise ModelError(f"features has shape {matrix.shape}, but needs a row for each state.")
        self.n_states, self.n_features = matrix.shape
        few = not is_sparse and 4 * np.count_nonzero(matrix, axis=1).max() <= self.n_features
        self.rows = _padded(matrix) if is_sparse or few else Active(None, matrix.copy())
        if self.rows.values is not None:
            for state, _ in np.argwhere(~np.isfinite(self.rows.values))[:1]:
                raise ModelError(f"The features of state {state} are not all finite.")

    def active(self, states: Any) -> Active:
        rows = as_rows(states, self.n_states)
        indices, values = self.rows
        return Active(
            None if indices is None else indices.take(rows, axis=0),
            None if values is None else values.take(rows, axis=0),
        )

    def of_model(self, states: Labels) -> Active:
        if len(states) != self.n_states:
            raise ModelError(f"features has {self.n_states} rows for {len(states)} states.")
        return self.rows

    def sizes(self, sample: Active) -> Floats:
        return super().sizes(self.rows)


class Function(Features):
    """``function(state)`` gives one state's features. Their number is known after a call."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.n_features = function, 0

    def active(self, states: Any) -> Active:
        if isinstance(states, np.ndarray) and states.ndim == 1:
            if states.dtype.kind in "iu":
                distinct, places = np.unique(states, return_inverse=True)
                return Active(None, self._rows(distinct.tolist())[places])
            states = states.tolist()
        return Active(None, self._rows(states))

    def _rows(self, states: Any) -> Floats:
        rows = [self.of_state(state) for state in states]
        return np.array(rows).reshape(len(rows), self.n_features)

    def of_state(self, state: Any) -> Floats:
        try:
            row = np.array(self.function(state), np.float64).ravel()
        except Exception as error:
            raise ModelError(f"features failed in state {state!r}: {error!r}") from error
        self.n_features = self.n_features or row.size
        if row.size != self.n_features or not row.size or not np.isfinite(row).all():
            raise ModelError(
                f"features gave {row} in state {state!r}, but must give {self.n_features or 'some'}"
                " finite numbers."
            )
        return row


def as_rows(states: Any, n_states: int | None) -> Any:
    """Return state numbers as an array of indices, below ``n_states`` if that is given."""
    rows = np.atleast_1d(states)
    if rows.dtype.kind not in "iu":
        rows = as_floats(rows, name="states")
    limit = 2**62 if n_states is None else n_states
    if rows.dtype.kind == "f" or rows.min(initial=0) < 0 or rows.max(initial=0) >= limit:
        for place in np.argwhere((rows < 0) | (rows >= limit) | (rows != np.floor(rows)))[:1]:
            span = "from 0" if n_states is None else f"0 to {n_states - 1}"
            raise ModelError(
                f"The state in row {place[0]} is {rows[tuple(place)]}, but states are numbered "
                f"{span}."
            )
    return rows.astype(np.intp, copy=False)


def _padded(matrix: Any) -> Active:
    """Give every row as many entries as the longest has. The extra ones are 0."""
    from scipy.sparse import csr_array

    rows = csr_array(matrix, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    lengths = np.diff(rows.indptr)
    filled = np.arange(max(int(lengths.max()), 1)) < lengths[:, None]
    indices, values = np.zeros(filled.shape, np.uint32), np.zeros(filled.shape)
    indices[filled], values[filled] = rows.indices, rows.data
    return Active(indices, None if (values == 1).all() else values)
