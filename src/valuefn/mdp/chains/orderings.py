"""Orders of the states in which a chain is close to triangular."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Bools, Floats, Indices
from valuefn.core.jit import kernel
from valuefn.mdp.chains.chain import Chain
from valuefn.mdp.storage import NONE


class Order(NamedTuple):
    """The state at each place, and the place of each state."""

    states: Indices
    places: Indices

    @classmethod
    def of(cls, states: Indices) -> Order:
        places = np.empty_like(states)
        _invert(states, places)
        return cls(states, places)


def by_value(chain: Chain, values: Floats) -> Order:
    """Best states first. Good policies move towards value, whatever the states' numbers."""
    # Sorting keys that end in the state's number is quicker than argsort, and stable.
    keys = (values.max() - values).view(np.uint64)
    number = np.uint64((1 << chain.n_states.bit_length()) - 1)
    _append_numbers(keys, number)
    keys.sort()
    order = keys.astype(np.uint32)
    order &= np.uint32(number)
    return Order.of(order)


def as_numbered(chain: Chain, values: Floats) -> Order:
    """The caller's order, which often follows a grid or a clock."""
    numbers = np.arange(chain.n_states, dtype=np.uint32)
    return Order(numbers, numbers)


def along_flow(chain: Chain, values: Floats) -> Order:
    """Each state after its likeliest successors, as far as cycles allow."""
    order, path = np.empty(chain.n_states, np.uint32), np.empty(chain.n_states, np.uint32)
    _depth_first(*chain.arrays, np.zeros(chain.n_states, np.bool_), path, order)
    return Order.of(order)


@kernel
def _invert(states: Indices, places: Indices) -> None:
    for place in range(states.size):
        places[states[place]] = place


@kernel
def _append_numbers(keys: NDArray[np.uint64], number: np.uint64) -> None:
    for state in range(keys.size):
        keys[state] = (keys[state] & ~number) | np.uint64(state)


@kernel
def _depth_first(
    starts: Indices,
    stops: Indices,
    targets: Indices,
    probabilities: Floats,
    seen: Bools,
    path: Indices,
    order: Indices,
) -> None:
    placed = 0
    for root in range(seen.size):
        depth = 0 if seen[root] else 1
        seen[root], path[0] = True, root
        while depth:
            state = path[depth - 1]
            likeliest, chance = np.uint32(NONE), 0.0
            # A long row is sampled, or returning to it would take quadratic time.
            stride = 1 + np.int64(stops[state] - starts[state]) // 64
            for entry in range(np.int64(starts[state]), np.int64(stops[state]), stride):
                if probabilities[entry] > chance and not seen[targets[entry]]:
                    likeliest, chance = targets[entry], probabilities[entry]
            if chance > 0.0:
                seen[likeliest], path[depth] = True, likeliest
                depth += 1
            else:
                order[placed] = state
                placed += 1
                depth -= 1
