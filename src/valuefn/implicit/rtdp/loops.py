"""The kernels of the search. Values are rewards, and stay optimistic despite rounding."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import Actions, Bools, Floats, Indices, Ints
from valuefn.core.jit import helper, kernel, larger, prefetch
from valuefn.core.rounding import UNIT
from valuefn.mdp.build.names import SUM_TOLERANCE
from valuefn.mdp.storage import prefetch_row

#: What is known of a state. One on the fringe has only its heuristic.
UNSEEN, FRINGE, QUEUED, VISITED, TERMINAL = range(5)
#: The columns of the table of states.
STATUS, FIRST, STOP, CHOICE, STAMP, WIDTH = range(6)
#: The graph's state 0 is the unnamed end, so an explorer's state ``k`` is ``k + 1`` here.
THE_END = 0


@kernel
def adopt(
    queue: Actions,
    ended: Bools,
    pair_states: Actions,
    pair_actions: Actions,
    bounds: Ints,
    reached: Actions,
    chances: Floats,
    payoffs: Floats,
    sign: float,
    pair: int,
    states: Actions,
    actions: Actions,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    fresh: Actions,
) -> tuple[int, int, float]:
    """Append a listing from pair number ``pair`` on, and put the states first seen in ``fresh``.

    Returns their count, a place in the queue that is at fault or -1, and the greatest reward.
    """
    count = listed = 0
    entry, greatest = starts[pair], -math.inf
    for place in range(queue.size):
        state = queue[place] + 1
        states[state, STATUS] = TERMINAL if ended[place] else VISITED
        states[state, FIRST] = states[state, CHOICE] = pair
        while listed < pair_states.size and pair_states[listed] == queue[place]:
            total = mean = 0.0
            for k in range(bounds[listed], bounds[listed + 1]):
                total += chances[k] if chances[k] > 0.0 else math.nan
                mean += chances[k] * payoffs[k]
            if not (abs(total - 1) <= SUM_TOLERANCE and math.isfinite(mean)):
                return count, place, greatest
            for k in range(bounds[listed], bounds[listed + 1]):
                target = reached[k] + 1
                targets[entry], probabilities[entry] = target, chances[k] / total
                entry += 1
                if states[target, STATUS] == UNSEEN:
                    states[target, STATUS], fresh[count] = FRINGE, reached[k]
                    count += 1
            rewards[pair], actions[pair] = sign * mean / total, pair_actions[listed]
            greatest, starts[pair + 1] = max(greatest, rewards[pair]), entry
            pair, listed = pair + 1, listed + 1
        states[state, STOP] = pair
        if pair == states[state, FIRST] and not ended[place]:
            return count, place, greatest
    return count, -1, greatest


@helper
def _worth(
    pair: np.uint64,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
) -> tuple[float, float]:
    """Return the pair's worth, raised by what rounding can have lost, and by how much."""
    entry, stop, total, size = np.uint64(starts[pair]), starts[pair + np.uint64(1)], 0.0, 0.0
    share = (3 * (np.int64(stop) - np.int64(entry)) + 8) * UNIT
    while True:
        term = probabilities[entry] * values[targets[entry]]
        total, size, entry = total + term, size + abs(term), entry + np.uint64(1)
        if entry == stop:
            break
    blur = share * (size + abs(rewards[pair]))
    blur = blur if blur < 1e300 else 1e300  # so that a dead end stays at minus infinity
    return rewards[pair] + discount * total + blur, blur


@helper
def _back_up(
    state: np.uint64,
    states: Actions,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    rivals: Floats,
    discount: float,
    values: Floats,
) -> float:
    """Returns how far the value moved; infinity if the action changed. A tie keeps the action.

    ``rivals`` has the best worth of the other pairs, which stays optimistic as it ages. They need
    no look while the chosen pair beats it.
    """
    model: Any = starts, targets, probabilities, rewards, discount, values
    kept: Any = np.uint64(states[state, CHOICE])
    best, blur = _worth(kept, *model)
    winner, bar = kept, best + 64 * blur
    if rivals[state] > best:
        top, second, leader = -math.inf, -math.inf, kept
        for pair in range(np.uint64(states[state, FIRST]), np.uint64(states[state, STOP])):
            worth = _worth(np.uint64(pair), *model)[0]
            second = larger(second, worth if worth < top else top)
            leader, top = pair if worth > top else leader, larger(worth, top)
        winner, best = leader if top > bar else kept, top
        states[state, CHOICE], rivals[state] = winner, second if winner == leader else top
    moved = abs(best - values[state]) if best != values[state] else 0.0
    values[state] = best
    return moved if winner == kept else math.inf


@kernel
def walk_policy(
    roots: Actions,
    stamp: int,
    stack: Actions,
    order: Actions,
    tips: Actions,
    states: Actions,
    starts: Indices,
    targets: Indices,
) -> tuple[int, int]:
    """Follow the policy to every outcome, depth first.

    Fills ``order`` with the states that it knows, each after its successors, and ``tips`` with
    those on the fringe, as an explorer numbers them. Returns both counts.
    """
    n_known = n_tips = 0
    for root in roots:
        # The state being left, and its next and last entry. At first there is none.
        depth, state, here, entry, stop = (
            np.uint64(0),
            np.uint64(root),
            0,
            np.uint64(0),
            np.uint64(0),
        )
        while True:
            if states[state, STAMP] != stamp:
                states[state, STAMP] = stamp
                if states[state, STATUS] == VISITED:
                    stack[depth, 0], stack[depth, 1], stack[depth, 2] = here, entry, stop
                    pair, here = np.uint64(states[state, CHOICE]), int(np.int64(state))
                    entry, stop = np.uint64(starts[pair]), np.uint64(starts[pair + np.uint64(1)])
                    depth += np.uint64(1)
                elif states[state, STATUS] != TERMINAL:
                    tips[n_tips], n_tips = np.int64(state) - 1, n_tips + 1
                elif state != THE_END:
                    order[n_known], n_known = np.int64(state) - 1, n_known + 1
            while depth and entry == stop:
                order[n_known], n_known, depth = here - 1, n_known + 1, depth - np.uint64(1)
                here, entry, stop = (
                    stack[depth, 0],
                    np.uint64(stack[depth, 1]),
                    np.uint64(stack[depth, 2]),
                )
            if not depth:
                break
            state, entry = np.uint64(targets[entry]), entry + np.uint64(1)
    return n_known, n_tips


@kernel
def back_up_in_order(
    order: Actions,
    states: Actions,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    rivals: Floats,
    discount: float,
    values: Floats,
) -> float:
    """Returns the most that a value moved."""
    residual, last = 0.0, order.size - 1
    for place in range(order.size):
        pair = states[order[min(place + 12, last)] + 1, FIRST]
        prefetch(starts, pair)
        prefetch(rewards, pair)
        prefetch(rewards, pair + 7)
        entry = starts[states[order[min(place + 6, last)] + 1, FIRST]]
        prefetch_row(entry, targets, probabilities)
        prefetch(probabilities, entry + 15)
        state = np.uint64(order[place] + 1)
        if states[state, STATUS] == VISITED:
            graph = states, starts, targets, probabilities, rewards, rivals
            residual = larger(_back_up(state, *graph, discount, values), residual)
    return residual


@kernel
def step_trials(
    queue: Actions,
    ahead: Actions,
    states: Actions,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    rivals: Floats,
    discount: float,
    values: Floats,
) -> int:
    """Back up the states just visited, and list the fringe that their actions reach."""
    count = 0
    for number in queue:
        if states[number + 1, STATUS] == TERMINAL:
            values[number + 1] = 0.0
    for number in queue:
        state = number + 1
        if states[state, STATUS] == VISITED:
            rivals[state] = math.inf
            graph = states, starts, targets, probabilities, rewards, rivals
            _back_up(np.uint64(state), *graph, discount, values)
            pair = states[state, CHOICE]
            for target in targets[starts[pair] : starts[pair + 1]]:
                if states[target, STATUS] == FRINGE:
                    states[target, STATUS], ahead[count], count = QUEUED, target - 1, count + 1
    for number in ahead[:count]:
        states[number + 1, STATUS] = FRINGE
    return count
