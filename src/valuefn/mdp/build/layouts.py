"""The array layouts in which transitions and per-transition rewards may come."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Floats, Indices, Ints, as_floats
from valuefn.core.errors import ModelError
from valuefn.mdp.build.rows import Outcomes
from valuefn.mdp.storage import NONE

Axes: TypeAlias = Literal["state,action,next", "action,state,next"]
_STATE_FIRST: Axes = "state,action,next"
_ACTION_FIRST: Axes = "action,state,next"


class Layout(Protocol):
    """Numbers for every state, action and next state, read without copying them all."""

    shape: tuple[int, int]
    n_entries: int

    def outcomes(self, low: int, high: int) -> Outcomes:
        """Return the rows of every pair of the states ``low:high``."""

    def at(self, states: Ints, actions: Ints, targets: Ints) -> Floats:
        """Return single entries."""


class _Dense:
    def __init__(self, array: NDArray[Any], name: str) -> None:
        self._array, self._name = array, name
        self.shape = array.shape[0], array.shape[1]
        self.n_entries = array.size

    def outcomes(self, low: int, high: int) -> Outcomes:
        entries = as_floats(self._array[low:high], name=self._name).ravel()
        bounds = np.arange(0, entries.size + 1, self.shape[0], dtype=np.uint32)
        return Outcomes(bounds[:-1], bounds[1:], bounds[:0], entries)

    def at(self, states: Ints, actions: Ints, targets: Ints) -> Floats:
        return as_floats(self._array[states, actions, targets], name=self._name)


class _Sparse:
    """Row ``s * A + a`` belongs to state ``s`` and action ``a``."""

    def __init__(self, matrix: Any, name: str) -> None:
        self._matrix, self._name = matrix.tocsr(), name
        self.shape = matrix.shape[1], matrix.shape[0] // matrix.shape[1]
        self.n_entries = self._matrix.indices.size
        _require_ordered(self._matrix, name)

    def outcomes(self, low: int, high: int) -> Outcomes:
        return _rows(self._matrix, low * self.shape[1], high * self.shape[1], self._name)

    def at(self, states: Ints, actions: Ints, targets: Ints) -> Floats:
        if not targets.size:
            return np.empty(0)
        found = self._matrix[states * self.shape[1] + actions, targets]
        return as_floats(found, name=self._name).ravel()


class _PerAction:
    """One square matrix for each action."""

    def __init__(self, matrices: Sequence[Layout]) -> None:
        self._matrices = matrices
        self.shape = matrices[0].shape[0], len(matrices)
        self.n_entries = sum(matrix.n_entries for matrix in matrices)

    def outcomes(self, low: int, high: int) -> Outcomes:
        parts = [matrix.outcomes(low, high) for matrix in self._matrices]
        sizes = np.array([part.probabilities.size for part in parts], np.uint32)
        shifts = np.cumsum(sizes, dtype=np.uint32) - sizes
        return Outcomes(
            (np.column_stack([part.starts for part in parts]) + shifts).ravel(),
            (np.column_stack([part.stops for part in parts]) + shifts).ravel(),
            np.concatenate([part.targets for part in parts]),
            np.concatenate([part.probabilities for part in parts]),
        )

    def at(self, states: Ints, actions: Ints, targets: Ints) -> Floats:
        found = np.empty(targets.size)
        order = np.argsort(actions, kind="stable")
        cuts = np.searchsorted(actions[order], np.arange(1, len(self._matrices)))
        for matrix, mine in zip(self._matrices, np.split(order, cuts), strict=True):
            found[mine] = matrix.at(states[mine], np.zeros_like(mine), targets[mine])
        return found


def is_sparse(value: object) -> bool:
    return hasattr(value, "tocsr")  # asking SciPy would mean importing it


def is_matrix_list(value: Any) -> bool:
    """Whether ``value`` is a list of square arrays, one per action, rather than nested lists."""
    listed = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.object_
    if not listed or is_sparse(value) or not getattr(value, "ndim", 1) or not len(value):
        return False
    shapes: list[Any] = [getattr(item, "shape", ()) for item in value]
    return any(map(is_sparse, value)) or all(len(s) == 2 and s[0] == s[1] for s in shapes)


def read_layout(value: Any, axes: str | None, *, name: str) -> Layout:
    """Recognise the layout of ``value``, or say which ones would do."""
    if axes is not None:
        axes = str(axes).replace(" ", "")
        if axes not in (_STATE_FIRST, _ACTION_FIRST):
            raise ModelError(f"axes must be {_STATE_FIRST!r} or {_ACTION_FIRST!r}, not {axes!r}.")
    if is_matrix_list(value) and (axes != _STATE_FIRST or any(map(is_sparse, value))):
        return _read_list(value, name)
    array = value if is_sparse(value) or type(value) is np.ndarray else as_floats(value, name=name)
    shape = array.shape
    if len(shape) == 2 and 0 not in shape and shape[0] % shape[1] == 0:
        if axes == _ACTION_FIRST:
            raise ModelError(
                f"A matrix of {name} has its rows in state order (row s * A + a). "
                "For action order, give a list of A matrices."
            )
        if is_sparse(array):
            return _Sparse(array, name)
        return _Dense(array.reshape(shape[1], -1, shape[1]), name)
    if len(shape) == 3 and 0 not in shape and not is_sparse(array):
        state_first = shape[0] == shape[2] and axes != _ACTION_FIRST
        action_first = shape[1] == shape[2] and axes != _STATE_FIRST
        if state_first and action_first and shape[2] > 1:
            raise ModelError(
                f"The shape {shape} of {name} is ambiguous, because there are as many actions "
                f"as states. Pass axes={_STATE_FIRST!r} or axes={_ACTION_FIRST!r}."
            )
        if state_first or action_first:
            return _Dense(array if state_first else array.transpose(1, 0, 2), name)
    expected: dict[str, str] = {_STATE_FIRST: "(S, A, S)", _ACTION_FIRST: "(A, S, S)"}
    raise ModelError(
        f"{name} has shape {shape}. With S states and A actions it must be a dense "
        f"{expected[axes] if axes else '(S, A, S) or (A, S, S)'} array, a sparse (S * A, S) "
        "matrix, or a list of A matrices (S, S)."
    )


def _read_list(matrices: Sequence[Any], name: str) -> Layout:
    shapes = [np.shape(matrix) for matrix in matrices]
    for action, shape in enumerate(shapes):
        if len(shape) != 2 or shape != (shapes[0][0],) * 2:
            raise ModelError(
                f"{name}[{action}] has shape {shape}, but every action's matrix must be "
                f"square and of one size, and {name}[0] has shape {shapes[0]}."
            )
    if any(map(is_sparse, matrices)):
        from scipy.sparse import csr_array

        matrices = [matrix if is_sparse(matrix) else csr_array(matrix) for matrix in matrices]
    return _PerAction([read_layout(matrix, None, name=name) for matrix in matrices])


def sparse_outcomes(matrix: Any, name: str) -> Outcomes:
    """Return all the rows of a CSR matrix of any shape."""
    _require_ordered(matrix, name)
    return _rows(matrix, 0, matrix.shape[0], name)


def _require_ordered(matrix: Any, name: str) -> None:
    bounds = matrix.indptr
    if bounds[0] != 0 or bounds[-1] > matrix.indices.size or (bounds[1:] < bounds[:-1]).any():
        raise ModelError(f"The sparse matrix of {name} is corrupt: its indptr is out of order.")


def _rows(matrix: Any, low: int, high: int, name: str) -> Outcomes:
    bounds = matrix.indptr[low : high + 1]
    entries = slice(bounds[0], bounds[-1])
    bounds = (bounds - bounds[0]).astype(np.uint32)
    numbers = as_floats(matrix.data[entries], name=name)
    return Outcomes(bounds[:-1], bounds[1:], _unsigned(matrix.indices[entries]), numbers)


def _unsigned(indices: Ints) -> Indices:
    """Convert so that an index that is out of range stays out of range."""
    if indices.dtype == np.int32:
        return np.ascontiguousarray(indices).view(np.uint32)
    return np.minimum(indices.astype(np.uint64), NONE).astype(np.uint32)
