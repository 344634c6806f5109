"""Drop the vectors that are best nowhere, and prove how little is lost by it.

The simplex method only proposes a mixture of the kept vectors. The loss is then measured against
that mixture directly, so an inexact pivot can cost time but never the bound.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Actions, Floats, Ints
from valuefn.core.jit import helper, kernel, larger, vector_kernel
from valuefn.pomdp.compact import keep_compact

#: Positions in `Pool.meter`: the work that is left, and whether another thread has said to stop.
BUDGET, CANCELLED = range(2)


class Pool(NamedTuple):
    """Candidate vectors with their plans (successors, then the action), and room to compare them.

    Attributes:
        held: ``(S, N)``: the vectors that a candidate is compared with, and their range in
            each state as ``lowest`` and ``highest``.
        mixtures: Some mixtures of those, each of which has shown a candidate to be useless.
    """

    vectors: Floats
    plans: Actions
    held: Floats
    mixtures: Floats
    tableau: Floats
    columns: Ints
    rows: Ints
    states: Ints
    belief: Floats
    lowest: Floats
    highest: Floats
    meter: Ints

    @classmethod
    def blank(cls, n_states: int, n_signals: int, room: int) -> Pool:
        return cls(
            np.empty((room, n_states)),
            np.zeros((room, n_signals + 1), np.int32),
            np.empty((n_states, room)),
            np.empty((32, n_states)),
            np.empty((n_states + 1) * (room + 1)),
            np.empty(room, np.int64),
            np.empty(n_states, np.int64),
            np.empty(n_states, np.int64),
            np.empty(n_states),
            np.empty(n_states),
            np.empty(n_states),
            np.zeros(2, np.int64),
        )


@vector_kernel
def advantage(vector: Floats, count: int, enough: float, floor: float, pool: Pool) -> float:
    """Bound how far ``vector`` rises above the first ``count`` held ones, at any belief.

    Leaves that belief in ``pool.belief``, and the mixture that shows it in ``pool.mixtures[0]``.
    Stops early at ``enough``, and ignores the states where the rise is at most ``floor``.
    """
    held, table, size, width = pool.held, pool.tableau, vector.size, np.uint64(count + 1)
    last, height, scale = np.uint64(count), 0, 1e-300
    for state in range(size):
        pool.belief[state] = 0.0
        if floor == -math.inf or vector[state] - pool.lowest[state] > floor:
            pool.states[height] = state
            height += 1
            scale = larger(scale, vector[state] - pool.lowest[state])
            scale = larger(scale, pool.highest[state] - vector[state])
    # A matrix game, shifted to be positive: maximise sum(y) subject to gains @ y <= 1.
    goal, shrink = np.uint64(height) * width, 1.0 / scale
    for i in range(height):
        state, row = pool.states[i], np.uint64(i) * width
        own = vector[state]
        for k in range(last):
            table[row + k] = (own - held[state, k]) * shrink + 2.0
        table[row + last], pool.rows[i] = 1.0, -1 - state
    for k in range(last):
        table[goal + k], pool.columns[k] = -1.0, k
    table[goal + last] = 0.0
    for _ in range(20 * height + 20):
        column, steepest = last, -1e-14
        for k in range(last):
            if table[goal + k] < steepest:
                column, steepest = np.uint64(k), table[goal + k]
        chosen, least = -1, math.inf
        for i in range(height if column < last else 0):
            entry = table[np.uint64(i) * width + column]
            if entry > 1e-11 and table[np.uint64(i) * width + last] < least * entry:
                chosen, least = i, table[np.uint64(i) * width + last] / entry
        if chosen < 0:
            break
        source = table[chosen * (count + 1) : (chosen + 1) * (count + 1)]
        inverse, source[column] = 1.0 / source[column], 1.0
        for k in range(width):
            source[k] *= inverse
        for i in range(height + 1):
            if i != chosen:
                target = table[i * (count + 1) : (i + 1) * (count + 1)]
                factor, target[column] = target[column], 0.0
                for k in range(width):
                    target[k] -= factor * source[k]
        pool.rows[chosen], pool.columns[column] = pool.columns[column], pool.rows[chosen]
        pool.meter[BUDGET] -= (height + 4) * (count + 8)
        if (1.0 / table[goal + last] - 2.0) * scale <= enough:
            break
    for k in range(last):
        if pool.columns[k] < 0:
            pool.belief[-1 - pool.columns[k]] = larger(table[goal + k], 0.0) / table[goal + last]
    rise = -math.inf
    for state in range(size):
        mixed = total = 0.0
        for i in range(height):
            share = table[np.uint64(i) * width + last]
            if pool.rows[i] >= 0 and share > 0.0:
                mixed += share * held[state, pool.rows[i]]
                total += share
        pool.mixtures[0, state] = mixed / total if total > 0.0 else held[state, 0]
        rise = larger(rise, vector[state] - pool.mixtures[0, state])
    return rise


@helper
def hold(vector: Floats, place: int, pool: Pool) -> None:
    for state in range(vector.size):
        value = pool.held[state, place] = vector[state]
        pool.highest[state] = larger(pool.highest[state], value) if place else value
        pool.lowest[state] = -larger(-pool.lowest[state], -value) if place else value


@helper
def swap(pool: Pool, one: int, other: int) -> None:
    vectors, plans = pool.vectors, pool.plans
    for state in range(vectors.shape[1]):
        vectors[one, state], vectors[other, state] = vectors[other, state], vectors[one, state]
    for k in range(plans.shape[1]):
        plans[one, k], plans[other, k] = plans[other, k], plans[one, k]


@helper
def _rise_over_any(vector: Floats, others: Floats, enough: float) -> float:
    """How far ``vector`` rises above the last row that it is within ``enough`` of; else inf."""
    for k in range(len(others) - 1, -1, -1):
        rise = -math.inf
        for state in range(vector.size):
            rise = larger(rise, vector[state] - others[k, state])
            if rise > enough:
                break
        if rise <= enough:
            return rise
    return math.inf


@kernel
def prune(low: int, high: int, margin: float, pool: Pool) -> tuple[int, float]:
    """Gather the useful ones of the vectors ``low:high`` at ``low``, by Lark's filter.

    Returns where they end, or -1 if the meter stopped it; and the most that is lost anywhere.
    """
    keep_compact()
    vectors, size = pool.vectors, pool.vectors.shape[1]
    kept, loss, n_mixtures, slots = low, 0.0, 0, len(pool.mixtures) - 1
    for state in range(size):
        pool.belief[state] = (1.0 + 0.1 * math.sin(state + 1.0)) / size  # ties are unlikely here
    while kept < high:
        if pool.meter[BUDGET] < 0 or pool.meter[CANCELLED]:
            return -1, loss
        vector = vectors[high - 1]
        if kept > low:
            pool.meter[BUDGET] -= 4 * (kept - low) + size
            rise = math.inf
            for others in pool.mixtures[1 : 1 + min(n_mixtures, slots)], vectors[low:kept]:
                rise = rise if rise <= margin else _rise_over_any(vector, others, margin)
            if rise > margin:
                rise = advantage(vector, kept - low, margin, 0.0, pool)
                for state in range(size):
                    pool.mixtures[1 + n_mixtures % slots, state] = pool.mixtures[0, state]
                n_mixtures += 1
            if rise <= margin:
                loss, high = larger(loss, rise), high - 1
                continue
        best, most = high - 1, -math.inf
        for k in range(high - 1, kept - 1, -1):
            value = 0.0
            for state in range(size):
                value += pool.belief[state] * vectors[k, state]
            if value > most:
                best, most = k, value
        pool.meter[BUDGET] -= (high - kept) * size
        swap(pool, kept, best)
        hold(vectors[kept], kept - low, pool)
        kept += 1
    return kept, loss


@kernel
def compare(
    vectors: Floats, others: Floats, margin: float, skip_own: bool, rises: Floats, pool: Pool
) -> bool:
    """Write how far each of ``vectors`` rises above ``others``. False if the meter stopped it.

    With ``skip_own`` the two are one set, and those that rise by at most ``margin`` leave it.
    """
    keep_compact()
    count = len(others)
    for k in range(count):
        hold(others[k], k, pool)
    for k in range(len(vectors) - 1, -1, -1):
        if pool.meter[BUDGET] < 0 or pool.meter[CANCELLED]:
            return False
        if skip_own:
            count -= 1
            for state in range(vectors.shape[1]):
                pool.held[state, k] = pool.held[state, count]
        rises[k] = advantage(vectors[k], count, margin, -math.inf, pool) if count else math.inf
        if skip_own and rises[k] > margin:
            for state in range(vectors.shape[1]):
                pool.held[state, count] = vectors[k, state]
            count += 1
    return True
