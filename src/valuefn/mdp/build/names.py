"""Locate things in the user's own words."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Bools, Floats, as_floats, as_number
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels

#: Probabilities that miss 1 by no more than this are rescaled; the rest are refused.
SUM_TOLERANCE = 1e-5

_Numbers = TypeVar("_Numbers", float, Floats)
Start: TypeAlias = Hashable | Mapping[Any, float] | ArrayLike
Terminal: TypeAlias = Hashable | Iterable[Any] | Callable[[Any], bool]
StateValues: TypeAlias = ArrayLike | Mapping[Any, float] | Callable[[Any], float]


class Names(NamedTuple):
    """The labels of a model, and whether its numbers are costs."""

    states: Labels
    actions: Labels
    minimize: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @property
    def noun(self) -> str:
        return "cost" if self.minimize else "reward"

    def signed(self, numbers: _Numbers) -> _Numbers:
        """Turn the user's numbers into rewards, or back; always as a new array."""
        return 0.0 - numbers if self.minimize else numbers + 0.0

    def state(self, state: int) -> str:
        return f"state {self.states[state]!r}" if state < len(self.states) else "the end"

    def pair(self, state: int, action: int) -> str:
        return describe_pair(self.states[state], self.actions[action])


def describe_pair(state: Any, action: Any) -> str:
    return f"state {state!r}, action {action!r}"


def state_values(values: StateValues, states: Labels, *, name: str) -> Floats:
    """Return one finite number per state, from an array, a dict (default 0) or a function."""
    if callable(values):
        values = {state: call_on_state(values, state, name=name) for state in states}
    if hasattr(values, "items"):
        array = np.zeros(len(states))
        for state, value in values.items():
            array[states.index(state)] = as_number(value, name=f"{name} of state {state!r}")
    else:
        array = as_floats(values, name=name).copy()
    if array.shape != (len(states),):
        raise ModelError(f"{name} has shape {array.shape}, but there are {len(states)} states.")
    if not np.isfinite(array).all():
        state = int(np.argmin(np.isfinite(array)))
        raise ModelError(f"{name} of state {states[state]!r} is {array[state]}; it must be finite.")
    return array


def start_distribution(start: Start, states: Labels, name: str = "start") -> Floats | None:
    """Return the chance of starting in each state, or None for a uniform start."""
    if start is None:
        return None
    if isinstance(start, np.ndarray) and start.ndim == 0:
        start = start.item()
    distribution: Any = {start: 1.0} if isinstance(start, Hashable) else start
    chances = state_values(distribution, states, name=name)
    if chances.min() < 0:
        state = int(chances.argmin())
        raise ModelError(f"{name} gives state {states[state]!r} the probability {chances[state]}.")
    total = chances.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        raise ModelError(f"The probabilities in {name} sum to {total:.12g}, not 1.")
    chances /= total
    return chances


def terminal_mask(terminal: Terminal, states: Labels) -> Bools:
    """Return which states are terminal, from labels, one label, a mask or a predicate."""
    mask = np.zeros(len(states), np.bool_)
    if terminal is None:
        return mask
    if callable(terminal):
        mask[:] = [bool(call_on_state(terminal, state, name="terminal")) for state in states]
        return mask
    if isinstance(terminal, str) or not isinstance(terminal, Iterable) or terminal in states:
        terminal = [terminal]
    listed = list(terminal)
    if len(listed) == len(states) and all(isinstance(item, bool | np.bool_) for item in listed):
        mask[:] = listed
        return mask
    positions = [states.index(state) for state in listed]
    if len(listed) == len(states) > len(set(positions)):
        raise ModelError("terminal repeats a state. List each once, or give a mask of booleans.")
    mask[positions] = True
    return mask


def call_on_state(function: Callable[[Any], Any], state: Any, *, name: str) -> Any:
    """Call the user's function, and name the state if it fails."""
    try:
        return function(state)
    except Exception as error:
        raise ModelError(f"{name} failed in state {state!r}: {error!r}") from error
