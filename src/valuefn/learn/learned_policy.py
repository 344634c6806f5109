"""What a control learner returns."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints, as_count, read_only
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, plain_labels, sort_labels
from valuefn.core.run import ProgressOption, Run
from valuefn.core.sampling import Seed, generator
from valuefn.core.transitions import Transitions
from valuefn.features.given import as_rows
from valuefn.learn.agent import Agent
from valuefn.learn.curve import Curve
from valuefn.learn.sources.opening import open_source
from valuefn.learn.sources.source import Source
from valuefn.learn.sources.streams import table_label


class LearnedPolicy:
    """Learnt action values and their greedy policy. Nothing here is proved; costs stay costs.

    In a table, the policy takes only actions that were tried. In a state where none was, it
    takes the first that is allowed, and the value is NaN.

    Attributes:
        states: The labels that arrays follow, or None if states are known only by features.
        actions: The labels of the actions.
        steps: The steps learnt from, over all calls.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent, self._sign = agent, -1.0 if agent.minimize else 1.0
        self.method, self.discount = agent.settings.name, agent.settings.discount
        self.steps, self.actions, self.states = agent.tally.done, agent.actions, agent.states
        # Each state's row of the agent's table, or -1; None where they are the same.
        self._rows: Ints | None = None
        if agent.places is not None:
            found = list(agent.places)
            is_counted = all(type(x) is int and 0 <= x < 100 * len(found) + 10**5 for x in found)
            self.states, places = (
                (Labels(range(max(found) + 1), "state"), np.array(found))
                if is_counted
                else sort_labels(found, "state")
            )
            self._rows = np.full(len(self.states), -1)
            self._rows[places] = np.arange(len(found))

    def _in_order(self, table: Any) -> Any:
        if self._rows is None:
            return table
        ordered = table[self._rows]
        ordered[self._rows < 0] = 0
        return ordered

    @cached_property
    def _scores(self) -> Floats:
        """``(S, A)`` in the sense of rewards: ``-inf`` where forbidden, NaN where never tried."""
        agent = self._agent
        if self.states is None:
            raise TypeError("The states are not finitely many. Use predict and act.")
        if agent.features is not None:
            scores = agent.features.of_model(self.states).times(agent.weights)
        else:
            tried: Bools = self._in_order(agent.memory.counts) > 0
            scores = np.where(tried, self._in_order(agent.weights), np.nan)
            scores[self._in_order(agent.ends) & ~tried.any(axis=1)] = 0.0
        return scores if agent.allowed is None else np.where(agent.allowed, scores, -np.inf)

    @cached_property
    def policy(self) -> Ints | None:
        """``(S,)`` action indices, or None if the states are not finitely many."""
        if self.states is None:
            return None
        return read_only(_greedy(self._scores))

    @cached_property
    def values(self) -> Floats | None:
        """``(S,)`` values of the greedy actions, or None if the states are not finitely many."""
        if self.policy is None:
            return None
        best = self._scores[np.arange(self.policy.size), self.policy]
        return read_only(self._sign * best + 0.0)

    @property
    def weights(self) -> Floats | None:
        """``(features, A)``; None for a table."""
        return None if self._agent.features is None else self._sign * self._agent.weights + 0.0

    @property
    def visits(self) -> Ints | None:
        """In a table, ``(S, A)`` counts of the actions taken; otherwise None."""
        if self._agent.features is not None:
            return None
        return np.asarray(self._in_order(self._agent.memory.counts), np.int64)

    @cached_property
    def returns(self) -> Floats:
        """The discounted return of each episode that was played while learning."""
        return read_only(np.concatenate(self._agent.returns))

    @cached_property
    def lengths(self) -> Ints:
        """The steps in each of those episodes."""
        return read_only(np.concatenate(self._agent.lengths))

    @property
    def curve(self) -> Curve:
        noun = "cost" if self._agent.minimize else "return"
        return self._agent.tally.curve(f"mean {noun} of an episode while learning")

    def q_values(self, states: Any = None) -> Floats:
        """Return each action's value in all states, or in a batch given as in `predict`."""
        features = self._agent.features
        if states is None:
            return self._sign * self._scores + 0.0
        if self.states is None and features is not None:
            scores = features.active(states).times(self._agent.weights)
        else:
            rows = self._numbered(states)
            scores = np.where(rows[:, None] < 0, np.nan, self._scores[rows])
        if (offered := self._agent.offered) is not None:
            listed = [states] if np.isscalar(states) else plain_labels(states)
            scores = np.where(list(map(offered, listed)), scores, -np.inf)
        return self._sign * scores + 0.0

    def predict(self, states: Any) -> Floats:
        """Return the values of a batch of states: by number where a model lists them."""
        if self.values is not None:
            rows = self._numbered(states)
            return np.where(rows < 0, np.nan, self.values[rows])
        return np.asarray(self._sign * (self._sign * self.q_values(states)).max(axis=1))

    def value_at(self, state: Any) -> float:
        """Return the value of one state, by label."""
        if self.values is None:
            return float(self.predict([state])[0])
        row = self._find(state)
        return np.nan if row < 0 else float(self.values[row])

    def act(self, state: Any, t: int = 0) -> Any:
        """Return the label of the greedy action in a state."""
        if self.policy is None or self._agent.offered is not None:
            return self.actions[int(_greedy(self._sign * self.q_values([state]))[0])]
        row = self._find(state)
        return self.actions[0 if row < 0 else int(self.policy[row])]

    def update(
        self,
        more_data: Any,
        *,
        steps: int | None = None,
        seed: Seed = None,
        progress: ProgressOption = False,
    ) -> LearnedPolicy:
        """Return the policy after recorded `Transitions`, or after more ``steps`` of a source.

        Exploration stays where it ended.
        """
        agent, rng = self._agent.copy(), generator(seed)
        source = open_source(more_data, agent.features, self.discount, rng, like=agent)
        agent.require_like(source)
        return train(agent, source, count_steps(more_data, steps), rng, progress)

    def _find(self, state: Any) -> int:
        """Return a state's place; -1 for one never seen, unless a model lists them all."""
        assert self.states is not None
        if self._rows is None:
            return self.states.index(state)
        row = self.states.find(table_label(state))
        return -1 if row is None else row

    def _numbered(self, states: Any) -> Ints:
        assert self.states is not None
        listed = [states] if isinstance(states, str) or np.isscalar(states) else states
        if self._rows is None and all(isinstance(x, int | np.integer) for x in listed[:1]):
            return np.asarray(as_rows(listed, len(self.states)))
        return np.array(list(map(self._find, listed)), np.intp)

    def __repr__(self) -> str:
        head = f"LearnedPolicy: {self.method}, discount {self.discount:g}, {self.steps:,} steps"
        curve = self.curve
        return head + (f"\n  {curve.measure}: {curve.values[-1]:.6g}" if curve.steps.size else "")


def _greedy(scores: Floats) -> Ints:
    ranks = np.where(np.isnan(scores), -np.finfo(float).max, scores)
    return np.asarray(ranks.argmax(axis=1), np.int32)


def count_steps(given: Any, steps: int | None) -> int:
    if isinstance(given, Transitions):
        return len(given) if steps is None else min(as_count(steps, name="steps"), len(given))
    if steps is None:
        raise ModelError("Say for how many steps to learn: steps=.")
    return as_count(steps, name="steps")


def train(
    agent: Agent, source: Source, steps: int, rng: np.random.Generator, progress: ProgressOption
) -> LearnedPolicy:
    with Run(progress=progress) as run:
        agent.learn(source, steps, int(rng.integers(2**63)), run)
    return LearnedPolicy(agent)
