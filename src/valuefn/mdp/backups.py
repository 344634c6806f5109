"""The kernels of the stored Bellman operator."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import Actions, Floats, Indices
from valuefn.core.jit import helper, kernel, larger
from valuefn.core.rounds import Tickets, next_ticket
from valuefn.mdp.storage import AHEAD, expectation, prefetch_row


@kernel
def row_means(
    low: int,
    high: int,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    values: Floats,
    means: Floats,
) -> None:
    for row in range(np.uint64(low), np.uint64(high)):
        stop = starts[row + np.uint64(1)]
        means[row] = expectation(starts[row], stop, targets, probabilities, values)


@kernel
def take_actions(low: int, high: int, actions: Actions, choice: Indices, out: Actions) -> None:
    for state in range(np.uint64(low), np.uint64(high)):
        out[state] = actions[choice[state]]


@kernel
def greatest_rise(values: Floats, earlier: Floats) -> tuple[float, float]:
    rise, size = -math.inf, 0.0
    for state in range(values.size):
        rise = larger(rise, values[state] - earlier[state])
        size = larger(size, abs(values[state]))
        earlier[state] = values[state]
    return rise, size


@helper
def _widened(
    extremes: tuple[float, float, float], new: float, old: float
) -> tuple[float, float, float]:
    """Take one more state into the greatest fall, rise and size. NaN makes the size infinite."""
    (fall, rise, size), change = extremes, new - old
    size = larger(abs(old) if change == change else math.inf, size)
    return larger(-change, fall), larger(change, rise), size


@kernel
def back_up(
    low: int,
    high: int,
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    means: Floats,
    ceilings: Floats,
    drift: float,
    values: Floats,
    out: Floats,
    choice: Indices,
) -> tuple[float, float, float]:
    """Return the least and greatest change, and the size of ``values``.

    ``means`` holds each row's mean, and ``ceilings + drift`` bounds each pair's worth. Either
    may be empty.
    """
    extremes, one = (-math.inf, -math.inf, 0.0), np.uint64(1)
    if discount and not (means.size or ceilings.size):
        # The usual case has a loop of its own, which keeps its arrays in registers.
        pair: Any = np.uint64(first[low])
        for state in range(np.uint64(low), np.uint64(high)):
            best, winner = -math.inf, pair
            while pair < first[state + one]:
                row = pair_rows[pair]
                mean = expectation(starts[row], starts[row + one], targets, probabilities, values)
                worth = rewards[pair] + discount * mean
                winner, best = pair if worth > best else winner, larger(worth, best)
                pair += one
            out[state], choice[state] = best, winner
            extremes = _widened(extremes, best, values[state])
        return -extremes[0], extremes[1], extremes[2]
    for state in range(np.uint64(low), np.uint64(high)):
        begin, end = np.uint64(first[state]), np.uint64(first[state + one])
        chosen: Any = np.uint64(choice[state])
        kept = chosen
        if discount == 0.0:
            best = rewards[kept]
            for pair in range(begin, end):
                if rewards[pair] > best:
                    best, chosen = rewards[pair], pair
        elif means.size:
            best = rewards[kept] + discount * means[pair_rows[kept]]
            for pair in range(begin, end):
                worth = rewards[pair] + discount * means[pair_rows[pair]]
                if worth > best:
                    best, chosen = worth, pair
        else:
            soon = choice[min(state + np.uint64(AHEAD), np.uint64(high - 1))]
            prefetch_row(starts[pair_rows[soon]], targets, probabilities)
            row = pair_rows[kept]
            mean = expectation(starts[row], starts[row + one], targets, probabilities, values)
            best = rewards[kept] + discount * mean
            ceilings[kept] = best - drift
            for pair in range(begin, end):
                if (ceilings[pair] + drift > best) & (pair != kept):
                    row = pair_rows[pair]
                    stop = starts[row + one]
                    mean = expectation(starts[row], stop, targets, probabilities, values)
                    worth = rewards[pair] + discount * mean
                    ceilings[pair] = worth - drift
                    if worth > best:
                        best, chosen = worth, pair
        out[state], choice[state] = best, chosen
        extremes = _widened(extremes, best, values[state])
    return -extremes[0], extremes[1], extremes[2]


@kernel
def back_up_rounds(
    tickets: Tickets,
    edges: Tickets,
    table: Floats,
    actions: Actions,
    extremes: Floats,
    choice: Indices,
    pair_actions: Actions,
    inertia: float,
    *model: Any,
) -> None:
    """Back each row of ``table`` up into the one above, from the last, and round again at the top.

    Each block's row of ``extremes`` gets its last changes, and the most that any round reached.
    Each value keeps the share ``inertia`` of its old one.
    """
    ticket = next_ticket(tickets, False)
    while ticket >= 0:
        turn, block = divmod(ticket, edges.size - 1)
        low, high, above = edges[block], edges[block + 1], (-2 - turn) % len(table)
        arguments: Any = low, high, *model, table[(above + 1) % len(table)], table[above], choice
        least, greatest, size = back_up(*arguments)
        for state in range(low, high if inertia else low):
            old = table[(above + 1) % len(table), state]
            table[above, state] += inertia * (old - table[above, state])
        if len(actions):
            take_actions(low, high, pair_actions, choice, actions[above])
        extremes[block, 0], extremes[block, 1] = least, greatest
        extremes[block, 2] = larger(size, extremes[block, 2])
        extremes[block, 3] = larger(larger(-least, greatest), extremes[block, 3])
        ticket = next_ticket(tickets, True)
