"""Blocks of states that no reachable belief straddles, such as the cells of a known position.

A vector then needs entries for one block only, and a belief meets only its own block's vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Actions, Ints
from valuefn.core.jit import helper, kernel
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.dynamics import Dynamics
from valuefn.pomdp.model import POMDP

_FEWEST_STATES = 65  # below this, whole vectors cost no more, and serve every belief
_LARGEST_TABLE = 4_000_000


class Blocks(NamedTuple):
    """Block ``b`` has the states ``order[first[b]:first[b + 1]]``. Unreachable ones come last.

    Attributes:
        following: The block that each block, action and observation lead to, or -1.
    """

    order: Ints
    first: Ints
    following: Actions


def find_blocks(model: POMDP, stop: Callable[[], bool]) -> Blocks:
    n_states, shape = model.n_states, (model.n_actions, model.n_observations)
    ends = np.array([0, n_states])
    whole = Blocks(np.arange(n_states), ends, np.zeros((1, *shape), np.int32))
    if n_states < _FEWEST_STATES:
        return whole
    leader = np.full(n_states, -1, np.int32)
    for states, _ in model._roots[1]:
        leader[states] = states[0]
    # Each block that is reached keeps one successor state per action and observation.
    slot = np.full(n_states, -1, np.int32)
    table = np.empty((min(_LARGEST_TABLE // (shape[0] * shape[1]), n_states), *shape), np.int32)
    queue, counts = np.empty(n_states, np.int32), np.zeros(4, np.int64)
    counts[1] = np.count_nonzero(leader >= 0)
    queue[: counts[1]] = np.flatnonzero(leader >= 0)
    while (status := _join(model._dynamics, leader, slot, table, queue, counts)) == _PAUSED:
        if stop():
            return whole
    reached = np.sort(queue[: counts[1]])
    while (leader[leader[reached]] != leader[reached]).any():
        leader[reached] = leader[leader[reached]]
    leaders, block, sizes = np.unique(leader[reached], return_inverse=True, return_counts=True)
    if status == _FULL or 2 * sizes.max() > n_states:
        return whole
    block_of = np.full(n_states + 1, -1, np.int32)
    block_of[reached] = block
    order = np.concatenate([reached[np.argsort(block, kind="stable")], np.flatnonzero(leader < 0)])
    return Blocks(order, np.cumsum([0, *sizes]), block_of[table[slot[leaders]]])


_DONE, _PAUSED, _FULL = range(3)


@helper
def _find(leader: Actions, state: int) -> int:
    while leader[state] != state:
        leader[state] = leader[leader[state]]
        state = leader[state]
    return state


@kernel
def _join(
    dynamics: Dynamics, leader: Actions, slot: Actions, table: Actions, queue: Actions, counts: Ints
) -> int:
    """Pass over the reached states, joining successors, until a pass joins no used block.

    ``counts`` holds the place in the queue, its length, the slots used and whether to pass again.
    """
    keep_compact()
    work = 0
    while counts[0] < counts[1]:
        state = queue[counts[0]]
        own = _find(leader, state)
        if slot[own] < 0:
            if counts[2] == len(table):
                return _FULL
            slot[own] = counts[2]
            counts[2] += 1
            for action in range(table.shape[1]):
                for signal in range(table.shape[2]):
                    table[slot[own], action, signal] = -1
        for action in range(table.shape[1]):
            row = dynamics.row[state, action]
            for target in dynamics.targets[dynamics.starts[row] : dynamics.starts[row + 1]]:
                if leader[target] < 0:
                    leader[target], queue[counts[1]] = target, target
                    counts[1] += 1
                seen = dynamics.sensor_row[target, action]
                for k in range(dynamics.sensor_starts[seen], dynamics.sensor_starts[seen + 1]):
                    work += 1
                    other = table[slot[own], action, dynamics.signals[k]]
                    if other < 0:
                        table[slot[own], action, dynamics.signals[k]] = target
                    elif leader[other] != leader[target]:
                        kept, lost = _find(leader, other), _find(leader, int(np.int32(target)))
                        if slot[kept] < 0:
                            kept, lost = lost, kept
                        counts[3] |= (kept != lost) & (slot[lost] >= 0)
                        leader[lost] = kept
        counts[0] += 1
        if counts[0] == counts[1] and counts[3]:
            counts[0] = counts[3] = 0
        if work > 2_000_000:
            return _PAUSED
    return _DONE
