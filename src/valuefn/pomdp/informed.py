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
from valuefn.core.threads import run_blocks, split
from valuefn.mdp.storage import NONE
from valuefn.pomdp.bounds import DEFAULT_MEMORY, Bounds
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.dynamics import Dynamics
from valuefn.pomdp.model import POMDP

#: What is assumed of the next action: the same again; the best for the next state; or the best
#: for the present state and the next observation (Hauskrecht, 2000).
BLIND, QMDP, INFORMED = range(3)
FIRST_BOUNDS_WORK = 2e9
_LEAST_BLOCK = 400_000
_CALL_WORK = 10_000


def rounding(model: POMDP, n_terms: int) -> float:
    """Bound the error that backups of so many terms can pile up over all steps."""
    duration = model._duration()
    largest = max(map(abs, model._reward_range)) * duration
    if not largest < 1e300:
        raise ModelError("The values of this model overflow. Scale its rewards down.")
    return 2 * n_terms * UNIT * largest * (duration + 1)


class Sweeper:
    """Backs up ``(S, A)`` tables under one of the three assumptions."""

    def __init__(self, dynamics: Dynamics, kind: int, threads: int) -> None:
        self._dynamics, self._kind, self._threads = dynamics, kind, threads
        n_states, n_actions = dynamics.row.shape
        n_rows = dynamics.starts.size - 2
        branching = (dynamics.targets.size - n_rows) / n_rows  # a sure step needs no sums
        width = n_actions * dynamics.signals.size / (dynamics.sensor_starts.size - 2)
        self.work = int(dynamics.row.size * (3 + branching * (width if kind == INFORMED else 1)))
        self._blocks = split(n_states, self.work, threads, least=_LEAST_BLOCK)

    def sweep(
        self, old: Floats, best: Floats, stop: Callable[[], bool]
    ) -> tuple[Floats, Floats, Floats] | None:
        """Return the new table, its best by state, and each action's least and greatest change.

        ``best`` is the best of ``old`` by state. Returns None if told to ``stop`` part of the way.
        """
        new, new_best = np.empty_like(old), np.empty_like(best)
        dynamics, n_actions = self._dynamics, old.shape[1]

        def block(low: int, high: int) -> Floats | None:
            if stop():
                return None
            change, sums = np.empty((2, n_actions)), np.zeros((dynamics.n_signals, n_actions))
            marks = np.zeros(2 * dynamics.n_signals + n_actions, np.int64)
            _sweep(low, high, dynamics, self._kind, old, best, new, new_best, change, sums, marks)
            return change

        changes = [c for c in run_blocks(block, self._blocks, self._threads) if c is not None]
        if len(changes) < len(self._blocks):
            return None
        for other in changes[1:]:
            changes[0][0] = np.minimum(changes[0][0], other[0])
            changes[0][1] = np.maximum(changes[0][1], other[1])
        return new, new_best, changes[0]


def best_by_state(table: Floats) -> Floats:
    best = np.empty(len(table))
    for low in range(0, len(table), 2048):  # far quicker than a maximum along short rows
        best[low : low + 2048] = table[low : low + 2048].T.copy().max(axis=0)
    return best


def fixed_point(
    dynamics: Dynamics,
    kind: int,
    accuracy: Callable[[Floats], float],
    stop: Callable[[], bool],
    most_work: float,
    threads: int,
) -> Floats:
    """Return ``(S, A)`` bounds, rounding aside: lower for `BLIND`, and otherwise upper.

    Args:
        accuracy: Given the table so far, how far from the fixed point the result may be.
    """
    sweeper, ahead = Sweeper(dynamics, kind, threads), dynamics.discount / (1 - dynamics.discount)
    table = rewards = dynamics.rewards
    best, extreme = best_by_state(table), rewards.min() if kind == BLIND else rewards.max()
    if kind == BLIND and not stop():  # an action that stays put has a known value
        only = np.where(
            np.diff(dynamics.starts) == 1,
            dynamics.targets.take(dynamics.starts[:-1], mode="clip"),
            NONE,
        )
        stays = only[dynamics.row] == np.arange(len(table), dtype=np.uint32)[:, None]
        table = np.where(stays, rewards * (1 + ahead), rewards)
    sweeps, wanted, change = 0, 0.0, None
    while sweeps * (sweeper.work + _CALL_WORK) < most_work and (
        swept := sweeper.sweep(table, best, stop)
    ):
        table, best, change = swept
        if sweeps % 8 == 0:
            wanted = accuracy(table)
        sweeps += 1
        spread = (change[1] - change[0]).max() if kind == BLIND else change.max() - change.min()
        if ahead * spread <= wanted:
            break
    bound: Floats = table if change is not None else rewards + ahead * extreme
    if change is not None:
        bound += ahead * (change[0] if kind == BLIND else change.max())
    clip = np.maximum if kind == BLIND else np.minimum
    clip(bound, extreme * (1 + ahead), out=bound)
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
        return max(bounds.fine(from_start(model, table)) / 1e4, bounds.slack)

    if model.horizon is None:
        return [fixed_point(dynamics, kind, accuracy, late, FIRST_BOUNDS_WORK, run.threads)]
    if model.horizon * dynamics.rewards.nbytes > DEFAULT_MEMORY:
        raise ModelError(
            f"Bounds for {model.horizon:,} steps take too much memory. Use a discount."
        )
    sweeper, tables = Sweeper(dynamics, kind, run.threads), [dynamics.rewards]
    best = best_by_state(dynamics.rewards)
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
) -> None:
    keep_compact()
    n_actions, n_signals = old.shape[1], dynamics.n_signals
    last = marks[2 * n_signals :]
    for action in range(n_actions):
        last[action], change[0, action], change[1, action] = -1, math.inf, -math.inf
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
