"""Value functions that are not linear: a small network, and the protocol for any other."""

from __future__ import annotations

import copy
import math
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import NO_FLOATS, Floats, as_count, as_floats, as_number
from valuefn.core.errors import ModelError
from valuefn.core.sampling import Seed, generator
from valuefn.features import descent
from valuefn.features.base import as_box, as_points, as_vectors

# Rows that lie a power of two apart would get in each other's way in the cache.
_SKEW = 8


@runtime_checkable
class Approximator(Protocol):
    """A value function that learns by gradient steps. The learners train a deep copy of it."""

    def predict(self, states: Any, /) -> Any:
        """Return the value of each state in a batch."""

    def partial_fit(self, states: Any, targets: Floats, /) -> object:
        """Take a step that moves the values of ``states`` towards ``targets``."""


class Network:
    """One hidden layer of rectified linear units, trained a row at a time.

    Args:
        hidden: The number of units.
        low, high: The range of the states. Default: that of the first data.
        scale: The size of the values. Default: that of the returns in the first data.
        seed: For the first weights.
    """

    def __init__(
        self,
        hidden: int = 32,
        *,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        scale: float | None = None,
        seed: Seed = 0,
    ) -> None:
        if (low is None) != (high is None):
            raise ModelError("Give both low and high, or neither.")
        self.hidden = as_count(hidden, name="hidden")
        self.scale = None if scale is None else as_number(scale, name="scale")
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise ModelError(f"scale must be positive, not {scale!r}.")
        self._padded: Floats = np.empty((0, self.hidden + -self.hidden % descent.GROUP + _SKEW))
        self._box = None if low is None else as_box(low, high)
        self._seed = int(generator(seed).integers(2**63))
        self._clock = np.zeros(2)  # the steps taken, and the mean square of their gradients

    @property
    def weights(self) -> Floats:
        """Once trained, a column for each unit.

        The rows are each dimension, the unit's bias, its weight in the output, and in the last
        row's first place the output's bias.
        """
        return self._padded[:, : self.hidden]

    def prepared(self, states: Any, returns: Floats) -> Self:
        """Return a copy that is ready to learn, with any missing ranges taken from a sample."""
        network = copy.deepcopy(self)
        if not self.weights.size:
            network._prepare(states, returns)
        return network

    def _prepare(self, states: Any, returns: Floats) -> None:
        points = as_points(states, None if self._box is None else self._box[0].size)
        least, sides = self._box or (points.min(axis=0), np.ptp(points, axis=0))
        self._frame = np.array([least + sides / 2, 2 / np.where(sides > 0, sides, 2.0)])
        self._box = least, sides
        self.scale = self.scale or math.sqrt(np.mean(returns**2)) or 1.0
        rng, size = np.random.default_rng(self._seed), least.size
        self._padded = np.zeros((size + 3, self._padded.shape[1]))
        self.weights[:size] = rng.normal(size=(size, self.hidden)) / math.sqrt(size)
        # Each unit's kink passes through a point of the box.
        self.weights[size] = (self.weights[:size] * rng.uniform(-1, 1, (size, self.hidden))).sum(0)
        self.weights[size + 1] = rng.normal(size=self.hidden) / self.hidden

    def predict(self, states: Any, /) -> Floats:
        if not self.weights.size:
            raise ModelError("This network has not been trained.")
        points = as_points(states, self._frame.shape[1])
        out = np.empty(len(points))
        descent.predict(self._padded, points, self._frame, *self._scratch(), out)
        return out * (self.scale or 1.0)

    def partial_fit(self, states: Any, targets: ArrayLike, /) -> None:
        size = self._frame.shape[1] if self.weights.size else None
        self.descend(as_points(states, size), as_floats(targets, name="targets").copy())

    def descend(
        self,
        states: Any,
        targets: Floats,
        step_size: float | None = None,
        ratios: Floats = NO_FLOATS,
        carries: Floats = NO_FLOATS,
        next_states: Any = None,
        span: float = 1.0,
    ) -> float:
        """Step towards ``targets + carries * value(next_states)``; return the squared errors.

        Neighbouring targets that share ``span`` rewards err together, so the default step is less.
        The states must be finite, apart from next states that carry nothing.
        """
        if not self.weights.size:
            self._prepare(states, targets)
        size, scale = self._frame.shape[1], self.scale or 1.0
        inputs = as_vectors(states, size)
        following = inputs if next_states is None else as_vectors(next_states, size)
        sizes = {len(following), ratios.size or len(inputs), carries.size or len(inputs)}
        if targets.shape != (len(inputs),) or sizes != {len(inputs)}:
            raise ModelError(f"targets has shape {targets.shape}, for {len(inputs)} states.")
        self._padded = _aligned(self._padded)
        rows = inputs, following, self._frame, scale, targets, carries, ratios
        pace = step_size or 0.0, span, self._clock
        squares = descent.descend(self._padded, *rows, *pace, *self._scratch())
        return squares * scale * scale

    def _scratch(self) -> tuple[Floats, Floats]:
        """Return room for the inputs and for the units."""
        inputs = np.zeros((descent.SLOTS, self._frame.shape[1] + 1))
        return inputs, _aligned(np.zeros(self._padded.shape[1] - _SKEW))

    def __repr__(self) -> str:
        return f"Network: {self.hidden} hidden units"


def _aligned(array: Floats) -> Floats:
    """Return the array, or a copy, at the start of a cache line, so no vector straddles two."""
    if not array.ctypes.data % 64:
        return array
    room = np.empty(array.size + 8)
    moved = room[-room.ctypes.data % 64 // 8 :][: array.size].reshape(array.shape)
    moved[:] = array
    return moved
