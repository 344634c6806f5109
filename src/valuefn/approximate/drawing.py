"""Step a `Simulator` from many states at once."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from valuefn.approximate.projection import Rows, as_matrix
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.core.labels import plain_label
from valuefn.core.simulator import Simulator, step_failure
from valuefn.features import Features
from valuefn.features.base import as_points
from valuefn.features.given import Function
from valuefn.learn.sources.adapter import adapt, call_adapter
from valuefn.mdp.build.names import describe_pair

#: A row of numbers for each state if the simulator is compiled, and otherwise an object for each.
Batch = NDArray[Any]
_AT_ONCE = 1024  # between two chances for Ctrl-C


class Drawn(NamedTuple):
    """Rewards, not costs. Where a step ``ended``, ``reached`` has the state that it began in."""

    reached: Batch
    rewards: Floats
    ended: Bools


def widened(rows: Floats, states: Any) -> Floats:
    """Add a constant and the coordinates. Even if a value is even, an action's worth is not."""
    return np.column_stack([rows, np.ones(len(rows)), as_points(states)])


class Drawer:
    """``widens`` says whether the actions' worths are fitted on `widened` features."""

    def __init__(self, simulator: Simulator, features: Features, rng: np.random.Generator) -> None:
        self.simulator, self.features, self.rng = simulator, features, rng
        self._adapter = adapt(simulator)
        self.is_compiled = self._adapter is not None
        self.example = simulator.first_state(rng) if not self._adapter else self._adapter.example
        self.widens = False
        if isinstance(features, Function):
            with contextlib.suppress(ModelError):  # states need not be numbers
                self.widens = bool(as_points([self.example]).size)

    def batch(self, states: Any) -> Batch:
        if self._adapter is None:
            if isinstance(self.example, np.ndarray):
                states = [np.array(state).reshape(self.example.shape) for state in states]
            elif isinstance(states, np.ndarray):
                states = states.tolist()
            if isinstance(self.example, tuple):
                states = list(map(getattr(self.example, "_make", tuple), states))
            return np.fromiter(states, object, len(states))
        rows = np.array(states, np.float64).reshape(len(states), -1)
        if rows.shape[1] != np.size(self.example):
            raise ModelError(
                f"Each sample has {rows.shape[1]} numbers, but a state has {np.size(self.example)}."
            )
        return rows

    def from_points(self, points: Floats) -> Batch:
        """Return the states at these coordinates, rounded where the simulator's are whole."""
        example = self.example
        if self._adapter is None:  # a first state of 0 may well be followed by 0.5
            after, _, ended = self.simulator.sample(example, self.simulator.actions[0], self.rng)
            example = example if ended else after
        fields = example if isinstance(example, tuple) else np.ravel(example).tolist()
        if len(fields) != points.shape[1]:
            raise ModelError(
                f"Each state has {len(fields)} numbers, but the features are for {points.shape[1]}."
            )
        columns = [
            (column.round().astype(int) if isinstance(plain_label(field), int) else column).tolist()
            for field, column in zip(fields, points.T, strict=True)
        ]
        is_one = not isinstance(example, tuple | np.ndarray)
        return self.batch(columns[0] if is_one else list(zip(*columns, strict=True)))

    def first_states(self, count: int) -> Batch:
        if self._adapter is None:
            starts = (self.simulator.first_state(self.rng) for _ in range(count))
            return np.fromiter(starts, object, count)
        return self.draw(np.zeros((count, np.size(self.example))), np.full(count, -1)).reached

    def draw(self, states: Batch, actions: Ints) -> Drawn:
        drawn = Drawn(states.copy(), np.full(len(states), np.nan), np.zeros(len(states), np.bool_))
        reached, rewards, ended = drawn
        labels, sample = list(self.simulator.actions), self.simulator.sample
        if self._adapter is None:
            for row, (state, action) in enumerate(zip(states, actions.tolist(), strict=True)):
                reached[row], rewards[row], ended[row] = sample(state, labels[action], self.rng)
        else:
            self._draw_compiled(self._adapter.handle(self.rng), actions, drawn)
        reached[ended] = states[ended]
        for row in np.flatnonzero(~np.isfinite(rewards))[:1]:
            place = describe_pair(self._label(states[row]), labels[actions[row]])
            raise ModelError(f"step gave the reward {rewards[row]} in {place}.")
        return drawn._replace(rewards=-rewards) if self.simulator.minimize else drawn

    def _draw_compiled(self, handle: Any, actions: Ints, drawn: Drawn) -> None:
        row = np.zeros(1, np.int64)
        try:
            while row[0] < actions.size:
                _draw(handle, min(row[0] + _AT_ONCE, actions.size), row, actions, *drawn)
        except Exception as error:
            if actions[row[0]] < 0:
                raise ModelError(f"reset failed: {error!r}") from error
            action = self.simulator.actions[actions[row[0]]]
            raise step_failure(self._label(drawn.reached[row[0]]), action, error) from error

    def _label(self, state: Any) -> Any:
        return state if self._adapter is None else self._adapter.state(state)

    def rows(self, states: Batch) -> Rows:
        given: Any = states
        if self._adapter is None or isinstance(self.features, Function):
            given = list(map(self._label, states))
        elif self.features.by_index:
            given = states[:, 0]
        active = self.features.active(given)
        return as_matrix(active, self.features.n_features)

    def action_rows(self, states: Batch, rows: Rows) -> Rows:
        """Return the features for the actions' worths, given those for the values."""
        return widened(rows, states if self.is_compiled else list(states)) if self.widens else rows


@kernel
def _draw(
    handle: Any, stop: int, row: Ints, actions: Ints, states: Floats, rewards: Floats, ended: Bools
) -> None:
    while row[0] < stop:
        rewards[row[0]], ended[row[0]] = call_adapter(handle, states[row[0]], actions[row[0]])
        row[0] += 1
