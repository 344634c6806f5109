"""Put the rows of a table in order, in time that is linear in their number."""

from __future__ import annotations

import numpy as np
import pandas as pd

from valuefn.core.arrays import Bools, Indices, Ints
from valuefn.core.jit import kernel
from valuefn.core.sorting import counting_order


def run_starts(states: Ints, actions: Ints) -> Indices:
    """Return where each run of rows with one state and action starts, and where the last ends."""
    starts = np.empty(states.size + 1, np.uint32)
    return starts[: _mark_runs(states, actions, starts)]


def pair_keys(states: Ints, actions: Ints, n_actions: int) -> Ints:
    keys: Ints = states.astype(np.int64)
    keys *= n_actions
    keys += actions
    return keys


def are_distinct(keys: Ints) -> bool:
    if (keys[1:] > keys[:-1]).all():
        return True
    keys, size = _compact(keys)
    seen = np.zeros(size, np.bool_)
    seen[keys] = True
    return bool(np.count_nonzero(seen) == keys.size)


def grouping_order(keys: Ints) -> Ints:
    """Return a stable order in which equal keys are together; sorted, if they are few."""
    return counting_order(*_compact(keys))[0]


def _compact(keys: Ints) -> tuple[Ints, int]:
    """Return keys that can index an array of about their own size, and that size."""
    if keys.max() > 4 * keys.size:
        keys = pd.factorize(keys)[0]
    return keys.astype(np.int64, copy=False), int(keys.max()) + 1


@kernel
def first_uses(codes: Ints, seen: Bools, order: Ints, count: int) -> int:
    """Append to ``order[:count]`` the codes not yet seen, and return the new count."""
    for code in codes:
        if not seen[code]:
            seen[code] = True
            order[count] = code
            count += 1
    return count


@kernel
def relabel(codes: Ints, places: Ints) -> None:
    for row in range(codes.size):
        codes[row] = places[codes[row]]


@kernel
def _mark_runs(states: Ints, actions: Ints, starts: Indices) -> int:
    starts[0], count = 0, 1
    for row in range(1, states.size):
        starts[count] = row
        count += (states[row] != states[row - 1]) | (actions[row] != actions[row - 1])
    starts[count] = states.size
    return count + 1
