"""Strongly connected components, by Tarjan's algorithm with its own stack."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Indices
from valuefn.core.jit import kernel
from valuefn.core.run import interruptibly
from valuefn.mdp.storage import NONE, Pairs


class Components(NamedTuple):
    """Components are numbered so that transitions never lead to a higher number.

    Attributes:
        of_state: The component of each state.
        order: The states, component by component.
        starts: Where each component begins in ``order``, and where the last one ends.
    """

    of_state: Indices
    order: Indices
    starts: Indices


def strong_components(pairs: Pairs, active: Bools) -> Components:
    """Find the components of the graph that the ``active`` pairs make."""
    size = pairs.n_states
    found = Components(
        np.zeros(size, np.uint32), *(np.zeros(n, np.uint32) for n in (size, size + 1))
    )
    scratch = np.empty((size, 5), np.uint32), np.empty(size, np.uint32)
    count = interruptibly(pairs.n_transitions, _tarjan, *pairs.graph, active, *scratch, *found)
    np.subtract(NONE, found.of_state, out=found.of_state)
    return found._replace(starts=found.starts[: count + 1])


def staying_within(pairs: Pairs, active: Bools, group: Indices) -> Bools:
    """Return the active pairs whose every outcome is in their own state's group."""
    staying = np.empty_like(active)
    interruptibly(pairs.n_transitions, _mark_staying, *pairs.graph, active, group, staying)
    return staying


def closed_components(pairs: Pairs, active: Bools) -> tuple[Components, Bools]:
    """Return the components, and for each whether no active pair can leave it."""
    components = strong_components(pairs, active)
    leaving = active & ~staying_within(pairs, active, components.of_state)
    closed = np.ones(components.starts.size - 1, np.bool_)
    closed[components.of_state[pairs.states()[leaving]]] = False
    return components, closed


@kernel
def _tarjan(
    first: Indices,
    pair_rows: Indices,
    row_starts: Indices,
    targets: Indices,
    active: Bools,
    path: Indices,
    waiting: Indices,
    marks: Indices,
    order: Indices,
    starts: Indices,
) -> int:
    """A mark is 0, then the state's place in ``waiting`` from 1, then `NONE` less its component.

    So a finished state's mark is above any waiting one's, and needs no test of its own.
    """
    count = placed = n_waiting = depth = 0
    for root in range(marks.size):
        if marks[root]:
            continue
        state, is_new = np.int64(root), True
        pair = entry = stop = lowest = np.int64(0)
        while True:
            if is_new:
                waiting[n_waiting] = state
                n_waiting += 1
                marks[state] = lowest = np.int64(n_waiting)
                pair, entry, stop, is_new = np.int64(first[state]), np.int64(0), np.int64(0), False
            if entry < stop:
                target = np.int64(targets[entry])
                entry += 1
                if marks[target]:
                    lowest = min(lowest, np.int64(marks[target]))
                else:
                    path[depth, 0], path[depth, 1], path[depth, 2] = state, pair, entry
                    path[depth, 3], path[depth, 4] = stop, lowest
                    depth += 1
                    state, is_new = target, True
            elif pair < first[state + 1]:
                if active[pair]:
                    row = pair_rows[pair]
                    entry, stop = np.int64(row_starts[row]), np.int64(row_starts[row + 1])
                pair += 1
            else:
                if lowest == marks[state]:
                    while n_waiting >= lowest:
                        n_waiting -= 1
                        marks[waiting[n_waiting]], order[placed] = NONE - count, waiting[n_waiting]
                        placed += 1
                    count += 1
                    starts[count] = placed
                if not depth:
                    break
                depth -= 1
                state, pair = np.int64(path[depth, 0]), np.int64(path[depth, 1])
                entry, stop = np.int64(path[depth, 2]), np.int64(path[depth, 3])
                lowest = min(lowest, np.int64(path[depth, 4]))
    return count


@kernel
def _mark_staying(
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    active: Bools,
    group: Indices,
    staying: Bools,
) -> None:
    one = np.uint64(1)
    for state in range(np.uint64(group.size)):
        for pair in range(first[state], first[state + one]):
            row, stays = pair_rows[pair], active[pair]
            for entry in range(starts[row], starts[row + one] if stays else starts[row]):
                if group[targets[entry]] != group[state]:
                    stays = np.False_
                    break
            staying[pair] = stays
