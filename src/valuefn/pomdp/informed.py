"""Bounds with one vector for each action: blind policies, QMDP and the fast informed bound.

Each is the fixed point of a monotone contraction, so one sweep bounds it from any estimate
(MacQueen, 1966), and a sweep that is never reached costs only tightness.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel, larger
from valuefn.core.rounding import UNIT
from valuefn.core.threads import split
from valuefn.pomdp.bounds import DEFAULT_MEMORY, Bounds
from valuefn.pomdp.dynamics import Dynamics
from valuefn.pomdp.model import POMDP

#: What is assumed of the next action: the same again; the best for the next state; or the best
#: for the present state and the next observation (Hauskrecht, 2000).
BLIND, QMDP, INFORMED = range(3)
FIRST_BOUNDS_WORK = 2e9


def rounding(model: POMDP, n_terms: int) -> float:
    """Bound the error that backups of so many terms can pile up over all steps."""
    duration = model._duration()
    largest = max(map(abs, model._reward_range)) * duration
    if not largest < 1e300:
        raise ModelError("The values of this model overflow. Scale its rewards down.")
    return 2 * n_terms * UNIT * largest * (duration + 1)


class Sweeper:
    """Backs up ``(S, A)`` tables under one of the three assumptions."""

    def __init__(self, dynamics: Dynamics, kind: int) -> None:
        self._dynamics, self._kind = dynamics, kind
        n_states, n_actions = dynamics.row.shape
        length = dynamics.targets.size / (dynamics.starts.size - 1)
        width = n_actions * dynamics.signals.size / (dynamics.sensor_starts.size - 1)
        self.work = int(dynamics.row.size * (2 + length * (width if kind == INFORMED else 1)))
        self._blocks = split(n_states, self.work, 1)
        self._scratch = (
            np.zeros((dynamics.n_signals, n_actions)),
            np.zeros(2 * dynamics.n_signals, np.int64),
            np.empty(n_actions, np.int64),
        )

    def sweep(
        self, old: Floats, best: Floats, stop: Callable[[], bool]
    ) -> tuple[Floats, Floats, Floats] | None:
        """Return the new table, its best by state, and each action's least and greatest change.

        ``best`` is the best of ``old`` by state. Returns None if told to ``stop`` part of the way.
        """
        new, new_best, change = np.empty_like(old), np.empty_like(best), np.empty((2, old.shape[1]))
        change[0], change[1] = math.inf, -math.inf
        for low, high in self._blocks:
            if stop():
                return None
            _sweep(
                low, high, self._dynamics, self._kind, old, best, new, new_best, change,
                *self._scratch,
            )  # fmt: skip
        return new, new_best, change


def fixed_point(
    dynamics: Dynamics,
    kind: int,
    accuracy: Callable[[Floats], float],
    stop: Callable[[], bool],
    most_work: float = math.inf,
) -> Floats:
    """Return ``(S, A)`` bounds, rounding aside: lower for `BLIND`, and otherwise upper.

    Args:
        accuracy: Given the table so far, how far from the fixed point the result may be.
    """
    sweeper, ahead = Sweeper(dynamics, kind), dynamics.discount / (1 - dynamics.discount)
    table, best = dynamics.rewards, dynamics.rewards[:, 0].copy()
    for column in table.T:  # far quicker than a maximum along short rows
        np.maximum(best, column, out=best)
    change = np.array([[table.min()], [best.max()]])
    sweeps, wanted = 0, 0.0
    while sweeps * sweeper.work < most_work and (swept := sweeper.sweep(table, best, stop)):
        table, best, change = swept
        if sweeps % 8 == 0:
            wanted = accuracy(table)
        sweeps += 1
        spread = (change[1] - change[0]).max() if kind == BLIND else change.max() - change.min()
        if ahead * spread <= wanted:
            break
    bound: Floats = table + ahead * (change[0] if kind == BLIND else change.max())
    return bound


def first_bounds(model: POMDP, kind: int, bounds: Bounds, *, worst: bool = False) -> list[Floats]:
    """Return upper bounds ``(S, A)`` for each step of a horizon, or one for all, rounding aside.

    Args:
        worst: Bound the negated rewards instead, and so the most that any policy can lose.
    """
    dynamics, run = model._dynamics, bounds.run
    dynamics = dynamics._replace(rewards=-dynamics.rewards) if worst else dynamics
    deadline = run.seconds + 0.3 * (run.time_limit - run.seconds)

    def late() -> bool:
        return run.seconds >= deadline

    def accuracy(table: Floats) -> float:
        return bounds.tolerance(from_start(model, table)) / 100

    if model.horizon is None:
        return [fixed_point(dynamics, kind, accuracy, late, FIRST_BOUNDS_WORK)]
    if model.horizon * dynamics.rewards.nbytes > DEFAULT_MEMORY:
        raise ModelError(
            f"Bounds for {model.horizon:,} steps take too much memory. Use a discount."
        )
    sweeper, tables = Sweeper(dynamics, kind), [dynamics.rewards]
    best = dynamics.rewards.max(axis=1)
    for step in range(model.horizon - 1, 0, -1):
        if swept := sweeper.sweep(tables[-1], best, late):
            table, best, _ = swept
        else:
            table = (
                dynamics.rewards + model.discount * model._duration(step) * dynamics.rewards.max()
            )
        tables.append(table)
    return tables[::-1][: model.horizon]


def from_start(model: POMDP, table: Floats) -> float:
    """The value of the start under the best of a table's columns."""
    chances, beliefs = model._roots
    return float(chances @ [(weights @ table[states]).max() for states, weights in beliefs])


@kernel
def _sweep(
    low: int,
    high: int,
    dynamics: Dynamics,
    kind: int,
    old: Floats,
    best: Floats,
    new: Floats,
    new_best: Floats,
    change: Floats,
    sums: Floats,
    marks: Ints,
    last: Ints,
) -> None:
    n_actions, n_signals = old.shape[1], dynamics.n_signals
    for action in range(n_actions):
        last[action] = -1
    for state in range(low, high):
        most = -math.inf
        for action in range(n_actions):
            row, total = dynamics.row[state, action], 0.0
            start, stop = dynamics.starts[row], dynamics.starts[row + 1]
            reward, other = dynamics.rewards[state, action], last[action]
            repeats = other >= 0 and dynamics.row[other, action] == row
            if repeats and dynamics.rewards[other, action] == reward:
                stop = start  # as after a reset: it is worked out once
            if kind == BLIND:
                for entry in range(start, stop):
                    total += dynamics.chances[entry] * old[dynamics.targets[entry], action]
            elif kind == QMDP or stop - start == 1:
                for entry in range(start, stop):
                    total += dynamics.chances[entry] * best[dynamics.targets[entry]]
            else:
                count = 0
                for entry in range(start, stop):
                    target = dynamics.targets[entry]
                    seen = dynamics.sensor_row[target, action]
                    for k in range(dynamics.sensor_starts[seen], dynamics.sensor_starts[seen + 1]):
                        signal = dynamics.signals[k]
                        if not marks[signal]:
                            marks[signal], marks[n_signals + count] = 1, signal
                            count += 1
                        share = dynamics.chances[entry] * dynamics.likelihoods[k]
                        for then in range(n_actions):
                            sums[signal, then] += share * old[target, then]
                for listed in marks[n_signals : n_signals + count]:
                    marks[listed], top = 0, -math.inf
                    for then in range(n_actions):
                        top = larger(top, sums[listed, then])
                        sums[listed, then] = 0.0
                    total += top
            value = new[other, action] if stop == start else reward + dynamics.discount * total
            new[state, action], last[action] = value, state
            most = larger(most, value)
            change[0, action] = -larger(-change[0, action], old[state, action] - value)
            change[1, action] = larger(change[1, action], value - old[state, action])
        new_best[state] = most
