"""The arithmetic of `Network`.

Each row of data takes one pass over the weights, which applies the last row's step and meanwhile
finds both of this row's values. Inputs end in a 1, for the units' biases.
"""

from __future__ import annotations

import math

from valuefn.core.arrays import Floats
from valuefn.core.jit import helper, kernel, vector_kernel
from valuefn.linear.matrices.lanes import (
    LANES,
    Lanes,
    load,
    load_whole,
    minus,
    plus,
    splat,
    store,
    store_whole,
    times,
    times_plus,
    total,
    where_positive,
)
from valuefn.linear.matrices.views import Matrix, view

#: Units come in groups of this many. Those that only fill a group have no weights, and stay so.
GROUP = 16
#: The rows of inputs that are held: a state and its next, for four turns.
SLOTS = 8
# The default step falls with the steps taken, counted in these: by their root, then by themselves.
_PATIENCE = 1000.0

_Pair = tuple[Lanes, Lanes]


@helper
def _standardise(points: Matrix, row: int, frame: Matrix, inputs: Matrix, slot: int) -> None:
    """``frame`` has the middle of each dimension, and its stretch."""
    for j in range(0, points.columns, LANES):
        centred = minus(load(points, row, j), load(frame, 0, j))
        store(inputs, slot, j, times(centred, load(frame, 1, j)))
    inputs[slot, points.columns] = 1.0


@vector_kernel
def predict(
    weights: Floats, points: Floats, frame: Floats, inputs: Floats, units: Floats, out: Floats
) -> None:
    size = inputs.shape[1]
    for row in range(out.size):
        _standardise(view(points), row, view(frame), view(inputs), 0)
        units[:] = 0.0
        for axis in range(size):
            signal = inputs[0, axis]
            for unit in range(units.size):
                units[unit] += signal * weights[axis, unit]
        value = weights[size + 1, 0]
        for unit in range(units.size):
            value += (units[unit] if units[unit] > 0 else 0.0) * weights[size, unit]
        out[row] = value


@helper
def _step_outputs(weights: Matrix, units: Matrix, j: int, push: Lanes) -> Lanes:
    """Step the weights that leave some units, and return the push that reaches their inputs."""
    signal, outgoing = load_whole(units, 0, j), load_whole(weights, weights.rows - 2, j)
    store_whole(weights, weights.rows - 2, j, times_plus(push, signal, outgoing))
    return where_positive(signal, times(push, outgoing))


@helper
def _step_inputs(
    weights: Matrix, axis: int, j: int, push: Lanes, signals: tuple[Lanes, ...], sums: _Pair
) -> _Pair:
    """Step by the last state's signal, and add those of this state and the next to ``sums``."""
    stepped = times_plus(signals[0], push, load_whole(weights, axis, j))
    store_whole(weights, axis, j, stepped)
    return times_plus(signals[1], stepped, sums[0]), times_plus(signals[2], stepped, sums[1])


@helper
def _add_outputs(
    weights: Matrix, units: Matrix, j: int, sums: _Pair, carry: Lanes, excess: Lanes
) -> Lanes:
    """Add some units' share of the value less ``carry`` times the next state's."""
    now, ahead = where_positive(sums[0], sums[0]), where_positive(sums[1], sums[1])
    store_whole(units, 0, j, now)
    outgoing = load_whole(weights, weights.rows - 2, j)
    return times_plus(minus(now, times(carry, ahead)), outgoing, excess)


@helper
def _squared_gradient(weights: Matrix, inputs: Matrix, row: int, units: Matrix) -> float:
    length, squares = 0.0, splat(0.0)
    for axis in range(inputs.columns):
        length += inputs[row, axis] ** 2
    for j in range(0, units.columns, LANES):
        signal, outgoing = load_whole(units, 0, j), load_whole(weights, weights.rows - 2, j)
        inner = times(splat(length), where_positive(signal, times(outgoing, outgoing)))
        squares = times_plus(signal, signal, plus(inner, squares))
    return 1.0 + total(squares)


@kernel
def descend(
    all_weights: Floats,
    states: Floats,
    next_states: Floats,
    frame: Floats,
    scale: float,
    targets: Floats,
    carries: Floats,
    ratios: Floats,
    step_size: float,
    span: float,
    clock: Floats,
    all_inputs: Floats,
    all_units: Floats,
) -> float:
    """Take a step for each row, and return the squared errors."""
    weights, inputs, units = view(all_weights), view(all_inputs), view(all_units)
    level, push, squares, zeros = weights[weights.rows - 1, 0], 0.0, 0.0, splat(0.0)
    # Inputs are made a turn early, so that they are ready. The last turn only applies a step.
    for row in range(-1, targets.size + 1):
        last, now, soon = 2 * (row - 1) % SLOTS, 2 * row % SLOTS, 2 * (row + 1) % SLOTS
        if row + 1 < targets.size:
            _standardise(view(states), row + 1, view(frame), inputs, soon)
            looks_ahead = carries.size and carries[row + 1] != 0  # if not, there may be no state
            ahead = view(next_states if looks_ahead else states)
            _standardise(ahead, row + 1, view(frame), inputs, soon + 1)
        if row < 0:
            continue
        carry, excess = carries[row] if row < carries.size else 0.0, zeros
        for j in range(0, units.columns, 2 * LANES):  # two registers share each signal
            push_one = _step_outputs(weights, units, j, splat(push))
            push_two = _step_outputs(weights, units, j + LANES, splat(push))
            one = two = zeros, zeros
            for axis in range(inputs.columns):
                past, present = splat(inputs[last, axis]), splat(inputs[now, axis])
                signals = past, present, splat(inputs[now + 1, axis])
                one = _step_inputs(weights, axis, j, push_one, signals, one)
                two = _step_inputs(weights, axis, j + LANES, push_two, signals, two)
            excess = _add_outputs(weights, units, j, one, splat(carry), excess)
            excess = _add_outputs(weights, units, j + LANES, two, splat(carry), excess)
        level += push
        if row == targets.size:
            break
        error = targets[row] / scale + (carry - 1) * level - total(excess)
        squares += error * error
        step, ratio = step_size, ratios[row] if ratios.size else 1.0
        if step_size == 0:
            square = _squared_gradient(weights, inputs, now, units)
            clock[0] += 1
            clock[1] += (square - clock[1]) / min(clock[0], _PATIENCE)
            age = clock[0] / _PATIENCE
            step = 0.5 / max(clock[1] * span * (math.sqrt(1 + age) + age / 10), square * ratio)
        push = step * ratio * error
    weights[weights.rows - 1, 0] = level
    return squares
