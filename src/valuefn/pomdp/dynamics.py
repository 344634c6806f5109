"""A POMDP as kernels read it, and the step from a belief to those that can follow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Indices, Ints
from valuefn.core.jit import kernel
from valuefn.pomdp.compact import keep_compact


class Dynamics(NamedTuple):
    """Rows of next states and of observations. ``row``, ``sensor_row``, ``rewards``: ``(S, A)``."""

    row: Indices
    starts: Indices
    targets: Indices
    chances: Floats
    sensor_row: Indices
    sensor_starts: Indices
    signals: Indices
    likelihoods: Floats
    rewards: Floats
    discount: float
    n_signals: int

    def n_terms(self) -> int:
        """The most terms that add up in the backup of one entry of a vector."""
        return int(np.diff(self.starts).max()) + int(np.diff(self.sensor_starts).max()) + 8

    def renumbered(self, order: Ints) -> Dynamics:
        """Return the same process with state ``order[i]`` called ``i``."""
        place = np.empty(order.size, np.uint32)
        place[order] = np.arange(order.size)
        return self._replace(
            row=self.row[order],
            targets=place[self.targets],
            sensor_row=self.sensor_row[order],
            rewards=self.rewards[order],
        )


class Belief(NamedTuple):
    """The states that have some probability, and how much."""

    states: Indices
    weights: Floats

    @classmethod
    def of(cls, dense: Floats) -> Belief:
        states = np.flatnonzero(dense)
        return cls(states.astype(np.uint32), dense[states])

    def dense(self, n_states: int) -> Floats:
        dense = np.zeros(n_states)
        dense[self.states] = self.weights
        return dense


class Branches(NamedTuple):
    """Where `branch` writes. Observation ``o`` has the entries ``starts[o]:stops[o]``."""

    chances: Floats
    starts: Indices
    stops: Indices
    states: Indices
    weights: Floats
    mass: Floats  # all zero between calls
    reached: Indices

    @classmethod
    def blank(cls, dynamics: Dynamics, room: int) -> Branches:
        n_states, n_signals = len(dynamics.row), dynamics.n_signals
        return cls(
            np.zeros(n_signals),
            np.zeros(n_signals, np.uint32),
            np.zeros(n_signals, np.uint32),
            np.empty(room, np.uint32),
            np.empty(room),
            np.zeros(n_states),
            np.empty(n_states + 1, np.uint32),
        )

    def belief(self, signal: int) -> Belief:
        entries = slice(self.starts[signal], self.stops[signal])
        return Belief(self.states[entries].copy(), self.weights[entries].copy())


@kernel
def branch(
    dynamics: Dynamics, states: Indices, weights: Floats, action: int, least: float, out: Branches
) -> int:
    """Apply Bayes' rule for every observation, dropping probabilities up to ``least``.

    Returns the work done.
    """
    keep_compact()
    mass, reached, chances, stops = out.mass, out.reached, out.chances, out.stops
    count, work, one = np.uint64(0), 0, np.uint32(1)
    for i in range(states.size):
        row = dynamics.row[states[i], action]
        for entry in range(dynamics.starts[row], dynamics.starts[row + one]):
            target, share = dynamics.targets[entry], weights[i] * dynamics.chances[entry]
            reached[count] = target
            count += np.uint64((mass[target] == 0.0) & (share > 0.0))
            mass[target] += share
            work += 1
    for signal in range(chances.size):
        chances[signal] = 0.0
        stops[signal] = 0
    for state in reached[:count]:
        row = dynamics.sensor_row[state, action]
        for entry in range(dynamics.sensor_starts[row], dynamics.sensor_starts[row + one]):
            chances[dynamics.signals[entry]] += mass[state] * dynamics.likelihoods[entry]
            stops[dynamics.signals[entry]] += one
    used = 0
    for signal in range(chances.size):
        out.starts[signal] = used
        used += stops[signal]
        stops[signal] = out.starts[signal]
    for state in reached[:count]:
        row, prior = dynamics.sensor_row[state, action], mass[state]
        mass[state] = 0.0
        for entry in range(dynamics.sensor_starts[row], dynamics.sensor_starts[row + one]):
            seen = dynamics.signals[entry]
            weight, at = prior * dynamics.likelihoods[entry] / chances[seen], stops[seen]
            out.states[at], out.weights[at] = state, weight
            stops[seen] = at + np.uint32(weight > least)
    return work + 3 * used + chances.size
