"""The kernels of the search. Values are rewards, and stay optimistic despite rounding."""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Actions, Bools, Floats, Indices, Ints
from valuefn.core.jit import helper, kernel, larger
from valuefn.core.rounding import UNIT
from valuefn.mdp.build.names import SUM_TOLERANCE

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
def _back_up(
    state: int,
    states: Actions,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
) -> float:
    """Returns how far the value moved; infinity if the action changed. A tie keeps the action."""
    old, one = np.uint64(states[state, CHOICE]), np.uint64(1)
    best = ceiling = kept_worth = -math.inf
    winner, first = old, np.uint64(states[state, FIRST])
    entry = np.uint64(starts[first])
    for pair in range(first, np.uint64(states[state, STOP])):
        stop, total, size = np.uint64(starts[pair + one]), 0.0, 0.0
        blur = float(np.int64(stop - entry)) * (3 * UNIT) + 8 * UNIT
        while entry < stop:
            term = probabilities[entry] * values[targets[entry]]
            total, size, entry = total + term, size + abs(term), entry + one
        worth = rewards[pair] + discount * total
        # A dead end makes this NaN, which is never the larger.
        ceiling = larger(worth + blur * (size + abs(rewards[pair])), ceiling)
        kept_worth = worth if pair == old else kept_worth
        winner, best = pair if worth > best else winner, larger(worth, best)
    kept = old if best == -math.inf or kept_worth >= best - 64 * (ceiling - best) else winner
    best = ceiling
    moved = abs(best - values[state]) if best != values[state] else 0.0
    values[state], states[state, CHOICE] = best, kept
    return moved if kept == old else math.inf


@kernel
def walk_policy(
    roots: Actions,
    stamp: int,
    backs_up: bool,
    stack: Actions,
    order: Actions,
    tips: Actions,
    states: Actions,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
) -> tuple[int, int, float]:
    """Follow the policy to every outcome, depth first, and back each state up on the way out.

    Fills ``order`` with the states that it knows and ``tips`` with those on the fringe, as an
    explorer numbers them. Returns both counts, and the most that a value moved.
    """
    n_known = n_tips = 0
    residual = 0.0
    for root in roots:
        depth, state = 0, root
        while True:
            if states[state, STAMP] != stamp:
                states[state, STAMP] = stamp
                if states[state, STATUS] == VISITED:
                    stack[depth, 0], stack[depth, 1] = state, starts[states[state, CHOICE]]
                    depth += 1
                elif states[state, STATUS] != TERMINAL:
                    tips[n_tips], n_tips = state - 1, n_tips + 1
                elif state != THE_END:
                    order[n_known], n_known = state - 1, n_known + 1
            while depth and stack[depth - 1, 1] == starts[states[stack[depth - 1, 0], CHOICE] + 1]:
                depth -= 1
                done = stack[depth, 0]
                order[n_known], n_known = done - 1, n_known + 1
                if backs_up:
                    graph = states, starts, targets, probabilities, rewards
                    residual = max(residual, _back_up(done, *graph, discount, values))
            if not depth:
                break
            state = targets[stack[depth - 1, 1]]
            stack[depth - 1, 1] += 1
    return n_known, n_tips, residual


@kernel
def step_trials(
    queue: Actions,
    ahead: Actions,
    states: Actions,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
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
            _back_up(state, states, starts, targets, probabilities, rewards, discount, values)
            pair = states[state, CHOICE]
            for target in targets[starts[pair] : starts[pair + 1]]:
                if states[target, STATUS] == FRINGE:
                    states[target, STATUS], ahead[count], count = QUEUED, target - 1, count + 1
    for number in ahead[:count]:
        states[number + 1, STATUS] = FRINGE
    return count
