"""Work backwards along transitions: towards a goal, or away from what must be avoided."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Floats, Indices
from valuefn.core.jit import kernel
from valuefn.core.run import interruptibly
from valuefn.mdp.storage import NONE, Pairs


class Incoming(NamedTuple):
    """For each state, the pairs that can lead to it, and their states."""

    starts: Indices
    pairs: Indices
    states: Indices

    @classmethod
    def of(cls, pairs: Pairs, active: Bools) -> Incoming:
        starts, work = np.zeros(pairs.n_states + 2, np.uint32), pairs.n_transitions
        interruptibly(
            work, _list_incoming, *pairs.graph, active, starts[2:], starts[:0], starts[:0]
        )
        np.cumsum(starts, out=starts)
        sources, owners = np.empty((2, starts[-1]), np.uint32)
        interruptibly(work, _list_incoming, *pairs.graph, active, starts[1:], sources, owners)
        return cls(starts[:-1], sources, owners)


class Attraction(NamedTuple):
    """Which states can reach a goal, nearest first, and a pair for each that leads closer."""

    reached: Bools
    order: Indices
    choice: Indices


def attract(
    pairs: Pairs, active: Bools, goal: Bools, incoming: Incoming | None = None
) -> Attraction:
    """Search back from ``goal`` along active pairs. ``choice`` is `NONE` in and beyond the goal."""
    reached, order = goal.copy(), np.empty(goal.size, np.uint32)
    choice, n_goals = np.full(goal.size, NONE, np.uint32), np.count_nonzero(goal)
    order[:n_goals] = np.flatnonzero(goal)
    lists = incoming or Incoming.of(pairs, active)
    model = *pairs.graph, pairs.rows.probabilities, active
    count = interruptibly(
        pairs.n_transitions, _attract, *model, *lists, int(n_goals), reached, order, choice
    )
    return Attraction(reached, order[:count], choice)


def seal_off(
    pairs: Pairs, active: Bools, incoming: Incoming, suspects: Bools, budget: int
) -> Bools:
    """Deactivate every pair that can enter a trap, for as long as that makes new traps.

    A trap is a set that no active pair leaves. Only those with at most ``budget`` transitions
    are seen, and only from a suspect or a state that has just lost a pair. With a budget of 0,
    a trap is a state with no active pair. Returns the states in traps.
    """
    size = suspects.size
    sealed, (stack, members), seen = (
        np.zeros(size, np.bool_),
        np.empty((2, size), np.uint32),
        np.zeros(size, np.bool_),
    )
    height = int(np.count_nonzero(suspects))
    stack[:height] = np.flatnonzero(suspects)
    scratch = height, stack, suspects.copy(), members, seen
    interruptibly(
        pairs.n_transitions, _seal_off, *pairs.graph, active, *incoming, budget, *scratch, sealed
    )
    return sealed


@kernel
def _list_incoming(
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    active: Bools,
    cursors: Indices,
    sources: Indices,
    owners: Indices,
) -> None:
    """Advance a cursor per target, and write there unless ``sources`` is empty."""
    one = np.uint64(1)
    for state in range(np.uint64(first.size - 1)):
        for pair in range(first[state], first[state + one]):
            row = pair_rows[pair]
            for entry in range(starts[row], starts[row + one] if active[pair] else starts[row]):
                place = cursors[targets[entry]]
                if sources.size:
                    sources[place], owners[place] = pair, state
                cursors[targets[entry]] = place + one


@kernel
def _attract(
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    active: Bools,
    incoming_starts: Indices,
    incoming_pairs: Indices,
    incoming_states: Indices,
    tail: int,
    reached: Bools,
    order: Indices,
    choice: Indices,
) -> int:
    head, one = 0, np.uint64(1)
    while head < tail:
        target = order[head]
        head += 1
        for place in range(incoming_starts[target], incoming_starts[target + one]):
            state = incoming_states[place]
            if reached[state] or not active[incoming_pairs[place]]:
                continue
            # Any pair that can come closer gets there in the end. The likeliest does so soonest.
            best = 0.0
            for pair in range(first[state], first[state + one]):
                row, closer = pair_rows[pair], 0.0
                for entry in range(starts[row], starts[row + one] if active[pair] else starts[row]):
                    closer += probabilities[entry] * reached[targets[entry]]
                if closer > best:
                    best, choice[state] = closer, pair
            reached[state], order[tail] = True, state
            tail += 1
    return tail


@kernel
def _seal_off(
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    active: Bools,
    incoming_starts: Indices,
    incoming_pairs: Indices,
    incoming_states: Indices,
    budget: int,
    height: int,
    stack: Indices,
    stacked: Bools,
    members: Indices,
    seen: Bools,
    sealed: Bools,
) -> None:
    one = np.uint64(1)
    while height:
        height -= 1
        root = stack[height]
        stacked[root] = False
        if sealed[root]:
            continue
        members[0], seen[root] = root, True
        done, size, left = 0, 1, budget
        while done < size and left >= 0:
            state = members[done]
            done += 1
            for pair in range(first[state], first[state + one]):
                if active[pair]:
                    row = pair_rows[pair]
                    left -= 1 + int(np.int64(starts[row + one] - starts[row]))
                    if left < 0:
                        break
                    for entry in range(starts[row], starts[row + one]):
                        if not seen[targets[entry]]:
                            seen[targets[entry]], members[size] = True, targets[entry]
                            size += 1
        for index in range(size):
            seen[members[index]], sealed[members[index]] = False, left >= 0
        for index in range(size if left >= 0 else 0):
            for place in range(
                incoming_starts[members[index]], incoming_starts[members[index] + one]
            ):
                pair, state = incoming_pairs[place], incoming_states[place]
                if active[pair] and not sealed[state]:
                    active[pair] = False
                    if not stacked[state]:
                        stacked[state], stack[height] = True, state
                        height += 1
