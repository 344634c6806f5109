"""Bound a belief's value by a mixture of several points, where the sawtooth uses only one.

Among few states this closes the upper bound with far fewer points.
"""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats, Indices, Ints
from valuefn.core.jit import helper
from valuefn.pomdp.search.store import WORK, Mixer, Records

#: The most states that a belief may cover.
MOST_MIXED = 16
_OUTSIDE = 1e300
_PASSES = 2


def blank_mixer(n_states: int) -> Mixer:
    return Mixer(
        np.full(n_states, _OUTSIDE),
        np.zeros(n_states, np.int32),
        np.empty((MOST_MIXED + 1, MOST_MIXED + 1)),
        np.empty(MOST_MIXED + 1),
        np.empty(MOST_MIXED, np.int32),
    )


@helper
def mixed_gain(
    states: Indices,
    weights: Floats,
    newest: int,
    points: Records,
    point_states: Indices,
    point_weights: Floats,
    mixer: Mixer,
    counts: Ints,
) -> float:
    """Return the gain of shares of points that together fit under a belief.

    The revised simplex method chooses them, taking in each point that would help as it is met.
    They are then scaled until they do fit, so its errors cannot spoil the bound.
    """
    size, work = states.size, 0
    prices, table, column, basis = mixer.prices, mixer.table, mixer.column, mixer.basis
    for i in range(size):
        for j in range(size):
            table[i, j] = i == j
        table[i, size], basis[i] = weights[i], -1
        prices[states[i]], mixer.place[states[i]] = 0.0, i
    number, passes, pivots, corner = newest, _PASSES, 0, -1
    entering = newest
    while pivots < 40 * size:
        if corner >= 0:  # a state's price is negative, so some of it is better left unused
            profit = -prices[states[corner]]
            for i in range(size):
                column[i] = table[i, corner]
        else:
            if number < 0:
                passes, number = passes - 1, newest
                if not passes:
                    break
            point = points[number]
            entering, number, profit = number, point.previous, point.gain
            if profit <= 0.0:
                continue
            for entry in range(np.uint64(point.start), np.uint64(point.start + point.size)):
                profit -= prices[point_states[entry]] * point_weights[entry]
            work += 2 + point.size
            if profit <= 1e-12 * point.gain:
                continue
            for i in range(size):
                column[i] = 0.0
                for entry in range(point.start, point.start + point.size):
                    column[i] += table[i, mixer.place[point_states[entry]]] * point_weights[entry]
        leaving, least = -1, math.inf
        for i in range(size):
            if column[i] > 1e-9 and table[i, size] < least * column[i]:
                leaving, least = i, table[i, size] / column[i]
        if leaving < 0:
            break
        basis[leaving], corner, cheapest = -1 if corner >= 0 else entering, -1, -1e-12 * profit
        for j in range(size + 1):
            pivot = table[leaving, j] / column[leaving]
            for i in range(size):
                table[i, j] -= column[i] * pivot
            table[leaving, j] = pivot
            if j < size:
                prices[states[j]] += profit * pivot
                if prices[states[j]] < cheapest:
                    corner, cheapest = j, prices[states[j]]
        pivots, work = pivots + 1, work + 2 * size * size + 20
    gain, fit = 0.0, 1.0
    for i in range(size):
        column[i], prices[states[i]] = 0.0, _OUTSIDE
    for i in range(size):
        if basis[i] >= 0 and table[i, size] > 0.0:
            point = points[basis[i]]
            gain += table[i, size] * point.gain
            for entry in range(point.start, point.start + point.size):
                place = mixer.place[point_states[entry]]
                if place >= size or states[place] != point_states[entry]:
                    fit = 0.0
                column[place] += table[i, size] * point_weights[entry]
    for i in range(size):
        if fit * column[i] > weights[i]:
            fit = weights[i] / column[i]
    counts[WORK] += work
    return fit * gain
