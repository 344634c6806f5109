"""The upper bound: the fast informed bound, cut down by a sawtooth through visited beliefs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, Indices, Ints
from valuefn.core.jit import helper, kernel, larger
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.search.store import POINTS, WORK, Records, Tree, Upper


@helper
def column_means(states: Indices, weights: Floats, table: Floats, out: Floats) -> None:
    for action in range(out.size):
        out[action] = 0.0
    for i in range(states.size):
        for action in range(out.size):
            out[action] += weights[i] * table[states[i], action]


@helper
def _support_bit(state: int) -> np.uint64:
    return np.uint64(1) << (np.uint64(state) & np.uint64(63))


@helper
def lower_upper(
    node: Any,
    states: Indices,
    weights: Floats,
    tree: Tree,
    upper: Upper,
    block: Any,
    counts: Ints,
) -> None:
    """Try at a belief the points that it has not met.

    If a belief is a share of a point plus a rest, convexity bounds its value by theirs.
    """
    keep_compact()
    if node.upper == math.inf:
        column_means(states, weights, upper.informed, upper.sums)
        node.upper = -math.inf
        for value in upper.sums:
            node.upper = larger(node.upper, value)
        counts[WORK] += states.size * (2 + upper.sums.size // 4)
    number = block.last_point
    if number < node.seen_points:
        return
    dense, level, support, work = upper.dense, 0.0, np.uint64(0), 2 * states.size
    for i in range(states.size):
        dense[states[i]] = weights[i]
        level += weights[i] * upper.corners[states[i]]
        support |= _support_bit(states[i])
    drop = known = larger(level - node.upper, 0.0)
    while number >= node.seen_points:
        point = upper.points[number]
        number = point.previous
        work += 2
        if (point.support & ~support != 0) | (
            dense[point.peak] * point.gain <= drop * point.height
        ):
            continue
        share, least = 1.0, drop / point.gain
        for entry in range(np.uint64(point.start), np.uint64(point.start + point.size)):
            work += 2
            if dense[tree.states[entry]] < share * tree.weights[entry]:
                share = dense[tree.states[entry]] / tree.weights[entry]
                if share <= least:
                    break
        drop = larger(drop, share * point.gain)
    for state in states:
        dense[state] = 0.0
    if drop > known:
        node.upper = level - drop
        if node.point >= 0 and node.upper < upper.points[node.point].value - 1e-9 * drop:
            upper.points[node.point].gain = 0.0  # another point serves better, even here
    node.seen_points = counts[POINTS]
    counts[WORK] += work


@helper
def add_point(number: int, tree: Tree, upper: Upper, block: Any, counts: Ints) -> None:
    """Let other beliefs use the upper bound of a stored one."""
    keep_compact()
    node, point = tree.nodes[number], upper.points[counts[POINTS]]
    if node.point >= 0:
        upper.points[node.point].gain = 0.0
    point.height, point.support, level = 0.0, 0, 0.0
    for entry in range(node.start, node.start + node.size):
        state, weight = tree.states[entry], tree.weights[entry]
        level += weight * upper.corners[state]
        point.support |= _support_bit(state)
        if weight > point.height:
            point.peak, point.height = state, weight
    point.gain, point.value = level - node.upper, node.upper
    point.start, point.size, point.node = node.start, node.size, number
    point.previous = block.last_point
    node.point = block.last_point = counts[POINTS]
    counts[POINTS] += 1


@kernel
def spread_gains(
    tree: Tree, points: Records, n_actions: int, discount: float, counts: Ints
) -> float:
    """Back up every point from its children's present bounds, and return the greatest gain.

    Where beliefs recur, this carries a gain to all that lead to it, with no search.
    """
    keep_compact()
    most = 0.0
    for number in range(counts[POINTS] - 1, -1, -1):
        point = points[number]
        node, top = tree.nodes[point.node], -math.inf
        if point.gain <= 0.0:
            continue
        for action in range(n_actions):
            choice = tree.choices[node.choices + action]
            if choice.first >= 0 and choice.upper > top:
                ahead = 0.0
                for k in range(choice.first, choice.first + choice.count):
                    ahead += tree.edges[k].chance * tree.nodes[tree.edges[k].node].upper
                choice.upper = -larger(-choice.upper, -choice.reward - discount * ahead)
                counts[WORK] += 2 * choice.count
            top = larger(top, choice.upper)
        counts[WORK] += 2 * n_actions + 10
        if top < point.value:
            most = larger(most, point.value - top)
            point.gain, point.value = point.gain + (point.value - top), top
            node.upper = -larger(-node.upper, -top)
    return most
