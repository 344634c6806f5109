"""What all linear features have in common."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Indices, as_floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Active(NamedTuple):
    """The features of a batch of states, with a row for each state.

    Attributes:
        indices: Which features may be nonzero; None for all of them, in order.
        values: Their values; None where all are 1.
    """

    indices: Indices | None
    values: Floats | None

    @property
    def width(self) -> int:
        part: Any = self.values if self.indices is None else self.indices
        return int(part.shape[1]) if part.ndim == 2 else 1

    def times(self, weights: Floats) -> Floats:
        """Return the feature matrix times ``weights``, ``(k,)`` or ``(k, A)``."""
        if self.indices is None:
            return np.asarray(np.asarray(self.values) @ weights)
        chosen = weights[self.indices.reshape(len(self.indices), self.width)]
        if self.values is None:
            return np.asarray(chosen.sum(axis=1))
        return np.asarray(np.einsum("nk,nk...->n...", self.values, chosen))

    def sparse(self, n_features: int) -> csr_array:
        from scipy.sparse import csr_array

        if self.indices is None:
            return csr_array(np.asarray(self.values))
        size = self.indices.size
        numbers = np.ones(size) if self.values is None else self.values.flatten()
        starts = np.arange(0, size + 1, self.width)
        parts: Any = numbers, self.indices.ravel().astype(np.int64), starts
        return csr_array(parts, shape=(len(self.indices), n_features))


class Features(ABC):
    """A map from states to vectors of ``n_features`` numbers.

    Each method takes a batch: a sequence of numbers, tuples or vectors, or an array with a row
    for each state.
    """

    n_features: int
    #: Whether a state is its index in a finite model, and not its label.
    by_index = False

    @abstractmethod
    def active(self, states: Any) -> Active:
        """Return the features in the form that costs least."""

    def __call__(self, states: Any) -> Floats:
        """Return the dense ``(n, n_features)`` matrix."""
        active = self.active(states)
        if active.indices is None:
            return np.asarray(active.values)
        return active.sparse(self.n_features).toarray()

    def sparse(self, states: Any) -> csr_array:
        """Return the same matrix as a sparse one."""
        return self.active(states).sparse(self.n_features)

    def of_model(self, states: Labels) -> Active:
        """Return the features of every state of a finite model."""
        return self.active(list(states))

    def sizes(self, sample: Active) -> Floats:
        """Return how large each dense feature gets, judging by a sample if it must."""
        return np.asarray(np.abs(np.asarray(sample.values)).max(axis=0, initial=0))

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {self.n_features:,} features"


def as_vectors(states: Any, dimensions: int | None = None) -> Floats:
    """Return a batch of states as an ``(n, dimensions)`` array."""
    points = as_floats(states, name="states")
    if points.ndim < 2:
        is_one = points.ndim == 1 and (dimensions or 1) > 1 and points.size == dimensions
        points = points.reshape(1, -1) if is_one else points.reshape(-1, 1)
    points = points.reshape(len(points), math.prod(points.shape[1:]))
    if dimensions not in (None, points.shape[1]):
        raise ModelError(
            f"Each state has {points.shape[1]} numbers, but the features are for {dimensions}."
        )
    return np.require(points, requirements=["C", "W"])


def as_points(states: Any, dimensions: int | None = None) -> Floats:
    """Like `as_vectors`, and require the numbers to be finite."""
    points = as_vectors(states, dimensions)
    if not np.isfinite(points).all():
        row = int(np.isfinite(points).all(axis=1).argmin())
        raise ModelError(f"The state in row {row} is {points[row]}; it must be finite.")
    return points


def as_box(low: Any, high: Any) -> tuple[Floats, Floats]:
    """Return the least corner of a box, and its sides."""
    corners = [np.atleast_1d(as_floats(x, name="low and high")).ravel() for x in (low, high)]
    if corners[0].size != corners[1].size and 1 not in (corners[0].size, corners[1].size):
        raise ModelError(f"low has {corners[0].size} numbers, but high has {corners[1].size}.")
    least, most = np.broadcast_arrays(*corners)
    for axis in np.flatnonzero(~(np.isfinite(least) & np.isfinite(most) & (least < most)))[:1]:
        raise ModelError(
            f"Dimension {axis} runs from {least[axis]:g} to {most[axis]:g}, but low must be "
            "below high, and both finite."
        )
    return least.copy(), most - least
