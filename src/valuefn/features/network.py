"""Value functions that are not linear: a small network, and the protocol for any other."""

from __future__ import annotations

import copy
import math
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import NO_FLOATS, Floats, as_count, as_floats, as_number
from valuefn.core.errors import ModelError
from valuefn.core.jit import vector_kernel
from valuefn.core.sampling import Seed, generator
from valuefn.features.base import as_box, as_points

# The default step falls with the steps taken, counted in these: by their root, then by themselves.
_PATIENCE = 1000.0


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

    Attributes:
        weights: Once trained, a column for each unit: a row for each dimension, its bias, its
            weight in the output, and in the last row's first place the output's bias.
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
        self.weights: Floats = np.empty((0, self.hidden))
        self._box = None if low is None else as_box(low, high)
        self._seed = int(generator(seed).integers(2**63))
        self._clock = np.zeros(2)  # the steps taken, and the mean square of their gradients

    def prepared(self, states: Any, returns: Floats) -> Self:
        """Return a copy that is ready to learn, with any missing ranges taken from a sample."""
        network = copy.deepcopy(self)
        if not self.weights.size:
            network._prepare(states, returns)
        return network

    def _prepare(self, states: Any, returns: Floats) -> None:
        points = as_points(states, None if self._box is None else self._box[0].size)
        least, sides = self._box or (points.min(axis=0), np.ptp(points, axis=0))
        self._middle, self._stretch = least + sides / 2, 2 / np.where(sides > 0, sides, 2.0)
        self._box = least, sides
        self.scale = self.scale or math.sqrt(np.mean(returns**2)) or 1.0
        rng, size = np.random.default_rng(self._seed), least.size
        self.weights = np.zeros((size + 3, self.hidden))
        self.weights[:size] = rng.normal(size=(size, self.hidden)) / math.sqrt(size)
        # Each unit's kink passes through a point of the box.
        self.weights[size] = (self.weights[:size] * rng.uniform(-1, 1, (size, self.hidden))).sum(0)
        self.weights[size + 1] = rng.normal(size=self.hidden) / self.hidden

    def predict(self, states: Any, /) -> Floats:
        if not self.weights.size:
            raise ModelError("This network has not been trained.")
        inputs = self._inputs(states)
        out = np.empty(len(inputs))
        _predict(self.weights, inputs, np.empty(self.hidden), out)
        return out * (self.scale or 1.0)

    def partial_fit(self, states: Any, targets: ArrayLike, /) -> None:
        self.descend(states, as_floats(targets, name="targets"))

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
        """
        if not self.weights.size:
            self._prepare(states, targets)
        inputs, scale = self._inputs(states), self.scale or 1.0
        following = inputs if next_states is None else self._inputs(next_states)
        sizes = {len(following), ratios.size or len(inputs), carries.size or len(inputs)}
        if targets.shape != (len(inputs),) or sizes != {len(inputs)}:
            raise ModelError(f"targets has shape {targets.shape}, for {len(inputs)} states.")
        rows = inputs, following, targets / scale, carries, ratios
        self.weights, units = _aligned(self.weights), _aligned(np.zeros(self.hidden))
        squares = _descend(self.weights, *rows, step_size or 0.0, span, self._clock, units)
        return squares * scale * scale

    def _inputs(self, states: Any) -> Floats:
        points = as_points(states, self._middle.size)
        inputs = np.empty_like(points)
        _standardise(points, self._middle, self._stretch, inputs)
        return inputs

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


@vector_kernel
def _standardise(points: Floats, middle: Floats, stretch: Floats, out: Floats) -> None:
    for row in range(len(points)):
        for axis in range(middle.size):
            out[row, axis] = (points[row, axis] - middle[axis]) * stretch[axis]


@vector_kernel
def _forward(weights: Floats, inputs: Floats, row: int, units: Floats) -> float:
    size = inputs.shape[1]
    for unit in range(units.size):
        units[unit] = weights[size, unit]
    for axis in range(0, size - 3, 4):  # four at a time, to read and write the units less
        a, b, c, d = (
            inputs[row, axis],
            inputs[row, axis + 1],
            inputs[row, axis + 2],
            inputs[row, axis + 3],
        )
        first, second, third, fourth = (
            weights[axis],
            weights[axis + 1],
            weights[axis + 2],
            weights[axis + 3],
        )
        for unit in range(units.size):
            units[unit] += a * first[unit] + b * second[unit] + c * third[unit] + d * fourth[unit]
    for axis in range(size & ~3, size):
        signal = inputs[row, axis]
        for unit in range(units.size):
            units[unit] += signal * weights[axis, unit]
    value: float = weights[size + 2, 0]
    for unit in range(units.size):
        units[unit] = units[unit] if units[unit] > 0 else 0.0
        value += units[unit] * weights[size + 1, unit]
    return value


@vector_kernel
def _predict(weights: Floats, inputs: Floats, units: Floats, out: Floats) -> None:
    for row in range(out.size):
        out[row] = _forward(weights, inputs, row, units)


@vector_kernel
def _squared_gradient(weights: Floats, inputs: Floats, row: int, units: Floats) -> float:
    size, length, total = inputs.shape[1], 1.0, 1.0
    for axis in range(size):
        length += inputs[row, axis] ** 2
    for unit in range(units.size):
        outgoing = weights[size + 1, unit]
        total += units[unit] ** 2 + (length * outgoing * outgoing if units[unit] > 0 else 0.0)
    return total


@vector_kernel
def _descend(
    weights: Floats,
    inputs: Floats,
    following: Floats,
    targets: Floats,
    carries: Floats,
    ratios: Floats,
    step_size: float,
    span: float,
    clock: Floats,
    units: Floats,
) -> float:
    size, squares = inputs.shape[1], 0.0
    for row in range(targets.size):
        error = targets[row]
        if carries.size and carries[row] != 0:
            error += carries[row] * _forward(weights, following, row, units)
        error -= _forward(weights, inputs, row, units)
        squares += error * error
        step, ratio = step_size, ratios[row] if ratios.size else 1.0
        if step_size == 0:
            square = _squared_gradient(weights, inputs, row, units)
            clock[0] += 1
            clock[1] += (square - clock[1]) / min(clock[0], _PATIENCE)
            age = clock[0] / _PATIENCE
            step = 0.5 / max(clock[1] * span * (math.sqrt(1 + age) + age / 10), square * ratio)
        push = step * ratio * error
        weights[size + 2, 0] += push
        for unit in range(units.size):
            signal, outgoing = units[unit], weights[size + 1, unit]
            weights[size + 1, unit] = outgoing + push * signal
            units[unit] = push * outgoing if signal > 0 else 0.0
        for axis in range(size + 1):
            signal = inputs[row, axis] if axis < size else 1.0
            for unit in range(units.size):
                weights[axis, unit] += signal * units[unit]
    return squares
