"""Merge groups of states into their leaders, keeping the states' numbers."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Actions, Bools, Floats, Indices
from valuefn.core.jit import kernel
from valuefn.mdp.storage import TERMINAL_ROW, Pairs, Stage

#: The source of a pair that stops for nothing.
STOP = -1


def merge(
    stage: Stage, keep: Bools, leader: Indices | None = None, stops: Bools | None = None
) -> Stage:
    """Give the pairs in ``keep`` to their states' leaders, and lead transitions to leaders.

    Each pair's action in the result is its index in ``stage``. States in ``stops`` may also
    `STOP`. A state that is left with no pair, as all but leaders are, becomes terminal.
    """
    pairs, rows, size = stage.pairs, stage.pairs.rows, stage.pairs.n_states
    everyone = np.arange(size, dtype=np.uint32)
    if leader is not None and not np.array_equal(leader, everyone):
        rows = rows._replace(targets=leader[rows.targets])
    first, most = np.zeros(size + 2, np.uint32), keep.size + size
    sources, row, rewards = np.empty(most, np.int32), np.empty(most, np.uint32), np.empty(most)
    given = pairs.first, pairs.row, stage.rewards, keep, everyone if leader is None else leader
    _regroup(
        *given, np.zeros(size, np.bool_) if stops is None else stops, first, sources, row, rewards
    )
    count = first[-1]
    return Stage(Pairs(rows, first[:-1], sources[:count], row[:count]), rewards[:count])


@kernel
def _regroup(
    first: Indices,
    pair_rows: Indices,
    rewards: Floats,
    keep: Bools,
    leader: Indices,
    stops: Bools,
    cursors: Indices,
    sources: Actions,
    new_rows: Indices,
    new_rewards: Floats,
) -> None:
    """A counting sort. ``cursors[s + 1]`` runs from the start of a state's pairs to their end."""
    for state in range(leader.size):
        for pair in range(first[state], first[state + 1]):
            cursors[leader[state] + 2] += keep[pair]
    for state in range(leader.size):
        count = cursors[state + 2]
        cursors[state + 2] = cursors[state + 1] + count + (stops[state] or count == 0)
    for state in range(leader.size):
        for pair in range(first[state], first[state + 1]):
            if keep[pair]:
                place = cursors[leader[state] + 1]
                sources[place], new_rows[place], new_rewards[place] = (
                    pair,
                    pair_rows[pair],
                    rewards[pair],
                )
                cursors[leader[state] + 1] += 1
    for state in range(leader.size):
        place = cursors[state + 1]
        if stops[state] or place == cursors[state]:
            sources[place], new_rows[place], new_rewards[place] = STOP, TERMINAL_ROW, 0.0
            cursors[state + 1] += 1
