"""Finitely many states with their features: all that can be checked, and those that are fitted.

Everything here is in the sense of rewards. Weights of None stand for the final values.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from valuefn.approximate.projection import Projection, Rows, is_dense, scaled
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.operator import BellmanOperator
from valuefn.mdp.problem import Problem


class Space(ABC):
    """States that can all be backed up at once. ``final`` may have one more, for the end."""

    states: Labels
    final: Floats

    @property
    @abstractmethod
    def actions(self) -> Labels | list[Any]:
        """What the chosen actions stand for: a model's labels, or those met so far."""

    @abstractmethod
    def values(self, weights: Floats, step: int) -> Floats:
        """Return the value of every state, 0 where the process has ended."""

    @abstractmethod
    def operator_at(self, step: int) -> BellmanOperator: ...

    def backup(self, later: Floats, step: int) -> tuple[Floats, float]:
        """Return the backed-up values, and a bound on their rounding."""
        operator, out = self.operator_at(step), np.zeros(later.size)
        change = operator.backup(later[: operator.n_states], out[: operator.n_states])
        return out, change.slack


class Listed(Space):
    """Stored outcomes, and the states among them at which the fit is made.

    Args:
        rows: The features of every named state.
        ended: The states that are worth 0 at every step.
        relevance: How much each state counts.
        chosen: The states that are fitted. Any other may lack its outcomes.
    """

    def __init__(
        self,
        problem: Problem,
        rows: Rows,
        ended: Bools,
        relevance: Floats,
        chosen: Bools,
        threads: int,
    ) -> None:
        self.problem, self.states, self._threads = problem, problem.names.states, threads
        self.final, self.discount = problem.final_rewards(), problem.criterion.discount
        self.rows = scaled(rows, ~ended) if ended.any() else rows
        self.relevance, self.fitted = relevance, np.flatnonzero(chosen & ~ended)
        if not self.fitted.size and ended.all():
            self.fitted = np.arange(ended.size)
        if not relevance[self.fitted].any():
            raise ModelError("No state that is to be fitted has any weight, and is not an end.")
        self._is_all = self.fitted.size == ended.size
        self.features = self.rows if self._is_all else self.rows[self.fitted]
        self._operator = StoredOperator(problem.stages[0], self.discount, threads)

    @property
    def actions(self) -> Labels:
        return self.problem.names.actions

    @cached_property
    def projection(self) -> Projection:
        return Projection(self.features, self.relevance[self.fitted])

    def operator_at(self, step: int) -> StoredOperator:
        stage = self.problem.stage_at(step)
        if stage is not self._operator.stage:
            self._operator = StoredOperator(stage, self.discount, self._threads)
        return self._operator

    def values(self, weights: Floats, step: int) -> Floats:
        values = np.zeros(self.final.size)
        values[: len(self.states)] = self.rows @ weights
        if len(self.problem.stages) > 1:
            values[np.flatnonzero(self.problem.stage_at(step).pairs.terminal)] = 0.0
        return values

    def targets(self, weights: Floats | None, step: int) -> Floats:
        """Return the backup of each fitted state, from the weights of the next step."""
        later = self.final if weights is None else self.values(weights, step + 1)
        backed_up = self.backup(later, step)[0]
        return backed_up[: self.fitted.size] if self._is_all else backed_up[self.fitted]

    def slopes(self) -> Rows:
        return self.following(self._operator.choice[self.fitted])

    def following(self, pairs: Ints) -> Rows:
        """Return the discounted mean of the features that follow each pair."""
        stored = self._operator.pairs
        chances = stored.rows.matrix(stored.row[pairs], stored.n_states)
        if stored.n_states > len(self.states):
            chances = chances[:, : len(self.states)]
        product = self.discount * (chances @ self.rows)
        return product if is_dense(product) else product.tocsr()


def checked_relevance(given: Any, states: Labels, read: Callable[[Any], Floats]) -> Floats:
    if given is None:
        return np.ones(len(states))
    relevance = read(given)
    for state in np.flatnonzero(relevance < 0)[:1]:
        raise ModelError(
            f"state_weights of state {states[state]!r} is {relevance[state]:g}; it cannot be "
            "negative."
        )
    return relevance / (relevance.max() or 1.0)
