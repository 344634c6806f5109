"""An `ImplicitMDP` that is too large to store: a sample of its states, its grid and its policy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from valuefn.approximate.projection import as_matrix
from valuefn.approximate.spaces import Listed, Space, checked_relevance
from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import IntegerTuples, Labels
from valuefn.features import Active, Features
from valuefn.features.given import Matrix
from valuefn.implicit.enumeration import compiled_if_possible
from valuefn.implicit.faults import actions_in, is_terminal, outcomes_of, retrace
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.parts import (
    Part,
    ends_among,
    final_values_of,
    grid_numbers,
    numbers_by_state,
)
from valuefn.implicit.sweeps import GridOperator
from valuefn.mdp.problem import Problem

_AT_ONCE = 2**15


def features_of(model: ImplicitMDP, features: Features, states: Labels) -> Active:
    if not isinstance(features, Matrix):
        return features.of_model(states)
    numbers = grid_numbers(model, states)
    if features.n_states != model.n_states:
        raise ModelError(f"features has {features.n_states} rows for {model.n_states} states.")
    return features.active(numbers)


def listed_space(
    model: ImplicitMDP,
    part: Part,
    features: Features,
    state_weights: Any,
    threads: int,
    unweighted: Sequence[Any] = (),
) -> Listed:
    """The ``unweighted`` states are there only for their constraints."""
    states, ended = part.names.states, ends_among(model, part.names.states)
    final = None if model.horizon is None else final_values_of(model, states) * ~ended
    listed = np.flatnonzero(part.listed)
    fitted, relevance = Labels([states[k] for k in listed.tolist()], "state"), np.zeros(len(states))
    relevance[listed] = checked_relevance(
        state_weights, fitted, lambda given: numbers_by_state(model, given, fitted, "state_weights")
    )
    relevance[[states.index(state) for state in unweighted]] = 0.0
    problem = Problem((part.stage,), part.names, model._criterion, None, final)
    active = features_of(model, features, states)
    rows = as_matrix(active, features.n_features)
    return Listed(problem, rows, ended, relevance, part.listed, threads)


class Grid(Space):
    """Every state of ``shape``. Neither outcomes nor features are kept."""

    def __init__(self, model: ImplicitMDP, features: Features, threads: int) -> None:
        self._model, self._features, self.states = model, features, model.states

        def job(compiled: bool) -> GridOperator:
            operator, zeros = GridOperator(model, compiled, threads), np.zeros(len(self.states))
            operator._block(0, 1, None, zeros, zeros, operator.choice, False)  # does it compile?
            return operator

        self._operator = compiled_if_possible(model._rules, job)
        self._ended = self._operator.terminal_states()
        self.final = final_values_of(model, self.states) * (-1.0 if model.minimize else 1.0)
        self.final[self._ended] = 0.0

    @property
    def actions(self) -> list[Any]:
        return list(self._operator.action_numbers)

    def operator_at(self, step: int) -> GridOperator:
        return self._operator

    def values(self, weights: Floats, step: int) -> Floats:
        box, values = self._model._box, np.empty(self.final.size)
        for low in range(0, values.size, _AT_ONCE):
            numbers = np.arange(low, min(low + _AT_ONCE, values.size))
            states = Labels(IntegerTuples(box.points(numbers), box.example), "state")
            values[numbers] = features_of(self._model, self._features, states).times(weights)
        values[self._ended] = 0.0
        return values

    def from_start(self, values: Floats) -> tuple[float, float]:
        terms = [p * values[self.states.index(state)] for state, p in self._model._start.items()]
        return math.fsum(terms), 2.0**-46 * math.fsum(map(abs, terms))


class Lookahead(NamedTuple):
    """A `Greedy` that calls the model's functions. ``weights`` are in the model's own sense."""

    model: ImplicitMDP
    features: Features
    weights: Floats

    def values(self, states: Sequence[Any], step: int) -> Floats:
        model, labels = self.model, Labels(states, "state")
        if step == model.horizon:
            values = final_values_of(model, labels)
        else:
            weights = self.weights if model.horizon is None else self.weights[step]
            values = features_of(model, self.features, labels).times(weights)
        return np.where(ends_among(model, states), 0.0, values)

    def value(self, state: Any, step: int) -> float:
        return float(self.values([state], step)[0])

    def action(self, state: Any, step: int) -> Any:
        model, rules = self.model, self.model._rules.uncompiled()
        if is_terminal(rules, state):
            return None
        offered = {a: outcomes_of(rules, state, a) for a in actions_in(rules, state)}
        allowed = {action: found for action, found in offered.items() if found is not None}
        if not allowed:
            retrace(rules, state)
        reached = list({s: 0 for found in allowed.values() for _, s, _ in found if s is not None})
        later = self.values(reached, step + 1).tolist() if reached else []
        worth = {None: 0.0, **dict(zip(reached, later, strict=True))}
        return (min if model.minimize else max)(
            allowed,
            key=lambda a: sum(p * (r + model.discount * worth[s]) for p, s, r in allowed[a]),
        )
