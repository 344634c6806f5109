"""From the states in the data to the rows that a learner reads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Bools, Floats
from valuefn.core.columns import Column, as_column, as_indices, as_ratios
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, plain_labels
from valuefn.core.transitions import Transitions
from valuefn.features import Active, Features, Fourier, Polynomial, RadialBasis
from valuefn.features.given import Function, Matrix, as_rows

_MOST_REMEMBERED = 2**22
_DENSE = Fourier, Function, Polynomial, RadialBasis


class Rows(NamedTuple):
    """Steps as a learner needs them. ``ratios`` is empty on-policy."""

    states: Column
    rewards: Floats
    next_states: Column
    terminated: Bools
    truncated: Bools
    ratios: Floats

    @property
    def size(self) -> int:
        return self.rewards.size

    @property
    def stops(self) -> Bools:
        return self.terminated | self.truncated

    def part(self, rows: slice) -> Rows:
        states, rewards, next_states, terminated, truncated, ratios = self
        return Rows(
            *(states[rows], rewards[rows], next_states[rows]),
            *(terminated[rows], truncated[rows], ratios[rows]),
        )

    def copy(self) -> Rows:
        return Rows._make(column.copy() for column in self)

    def followed_by(self, later: Rows) -> Rows:
        return Rows(*map(np.concatenate, zip(self, later, strict=True)))

    def reached(self) -> Column:
        """The next states, with a harmless one wherever the step terminates."""
        ended = np.flatnonzero(self.terminated)
        states = self.next_states.astype(np.result_type(self.states, self.next_states))
        states[ended] = self.states[ended]
        return states


class Basis:
    """A table or features, and the labels of the data. Later data may add states.

    Attributes:
        features: None for a table, and for a value function that takes states as they are.
        n_states: The size of a table so far.
    """

    def __init__(self, features: Features | None, is_table: bool) -> None:
        self.features, self.is_table = features, is_table
        self.labels: Labels | None = None
        self.n_states: int | None = None
        self._points: Any = None
        self._is_new = True
        self._table = NO_FLOATS

    @property
    def n_weights(self) -> int:
        return (self.n_states or 0) if self.features is None else self.features.n_features

    def read(self, data: Transitions, ratios: Any) -> Rows:
        if not isinstance(data, Transitions):
            raise TypeError(f"Expected valuefn.Transitions, not {type(data).__name__}.")
        data = data._tabular() if self.is_table else data
        states, _, rewards, next_states, terminated, truncated = data._steps
        ratios = data.ratios if ratios is None else ratios
        ratios = NO_FLOATS if ratios is None else as_ratios(ratios, len(data))
        if (numbers := self._renumbering(data)) is not None:
            states, next_states, _ = as_indices(states, next_states, terminated, data.n_states)
            states, next_states = numbers[states], numbers[next_states]
        if isinstance(self.features, Matrix):
            self.n_states = self.features.n_states
            states, next_states, _ = as_indices(states, next_states, terminated, self.n_states)
        elif data.n_states is not None:  # and so the states were checked against it
            known = data.n_states if self.labels is None else len(self.labels)
            self.n_states = max(self.n_states or 0, known)
        elif self.is_table:
            states, next_states, size = as_indices(states, next_states, terminated, None)
            self.n_states = max(self.n_states or 0, size)
        return Rows(states, rewards, next_states, terminated, truncated, ratios)

    def _renumbering(self, data: Transitions) -> Column | None:
        """Return the numbers here of the data's states, unless they are the same."""
        theirs = data.state_labels
        if theirs is not None and theirs.backing == range(len(theirs)):
            theirs = None
        if self._is_new:
            self.labels, self._is_new = theirs, False
        if theirs is None or theirs == self.labels:
            return None
        mine = self.labels or Labels(range(self.n_states or 0), "state")
        unknown = [label for label in theirs if label not in mine]
        self.labels, self._points = type(theirs)((*mine, *unknown), "state"), None
        return np.array([*map(self.labels.find, theirs), -1], np.int32)

    def numbered(self, states: Any) -> Column:
        """Read a user's batch of states: as they are in the data, or by label."""
        column = as_column(states, name="states") if not isinstance(states, str) else None
        if self.labels is not None and (column is None or column.dtype == "O" or column.ndim > 1):
            listed = [states] if column is None else plain_labels(column)
            if not self.is_table:
                return np.array(list(map(self.labels.index, listed)), np.intp)
            found = map(self.labels.find, listed)  # past its end, a table has no values
            return np.array([len(self.labels) if x is None else x for x in found], np.intp)
        if column is None or (self.is_table and column.ndim > 1 and column.dtype.kind == "O"):
            raise ModelError(f"There is no state {states!r}.")
        return np.atleast_1d(column)

    def inputs(self, states: Column) -> Any:
        """Return the states as the user's function or the features want them."""
        if self.labels is None or (self.features is not None and self.features.by_index):
            return states
        if self._points is None:
            self._points = as_column(list(self.labels), name="states")
        return self._points[as_rows(states, len(self.labels))]

    def active(self, states: Column) -> Active:
        if self.features is None:
            return Active(states.view(np.uint32), None)
        size = (self.n_states or 0) * self.features.n_features
        if not isinstance(self.features, _DENSE) or not 0 < size <= _MOST_REMEMBERED:
            return self.features.active(self.inputs(states))
        return self._remembered(self.features, as_rows(states, self.n_states))

    def _remembered(self, features: Features, states: Column) -> Active:
        """Compute dense features once for each of finitely many states."""
        if len(self._table) != self.n_states:
            self._table = np.full((self.n_states or 0, features.n_features), np.nan)
        new = np.unique(states[np.isnan(self._table[:, 0][states])])
        if new.size:
            self._table[new] = features(self.inputs(new))
        return Active(None, self._table.take(states, axis=0))

    def active_pair(self, rows: Rows) -> tuple[Active, Active]:
        """Return the features of the states and of the next states."""
        reached = rows.next_states if self.features is None else rows.reached()
        return self.active(rows.states), self.active(reached)
