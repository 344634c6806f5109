"""The control loop, written once for every source of steps and every form of features.

A source supplies a ``world`` of arrays and three helpers, and wraps `run_loop` in a kernel:

- ``begin(world, state, level)`` writes a first state, and returns an outcome;
- ``advance(world, state, action, level)`` overwrites the state, and returns (outcome, reward);
- ``allows(world, state, action)`` says whether the action can be taken.

``level`` is uniform in [0, 1). ``state`` is a vector: the state's number, or its coordinates.
Without traces ``trace`` is None, so that their code is never compiled.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Bools, Floats
from valuefn.core.jit import helper, larger
from valuefn.core.sampling import uniform
from valuefn.features.recipes import Recipe, fill_indices, fill_values
from valuefn.learn.active import dot, nudge
from valuefn.learn.rates import Memory, Rate, aim
from valuefn.learn.traces import Trace, settle, traced_update, traced_value

#: Outcomes. A source says WAITING where only Python can go on; the loop then returns it.
GOES_ON, TERMINATED, TRUNCATED, WAITING, BAD_REWARD, BAD_STATE, DIVERGED = range(7)
Q_LEARNING, SARSA, EXPECTED_SARSA = range(3)
#: Places in `Lane.cursor`. DICTATED, unless negative, is the action that must come next.
ACTION, ROW, LENGTH, DICTATED = range(4)
#: Places in `Lane.sums`.
RETURN, WEIGHT = range(2)
#: Places in `Log.clock` and `Log.totals`.
STEPS, DRAWS, EPISODES = range(3)
SQUARES, LARGEST_REWARD = range(2)
_LEAST = -sys.float_info.max


class Rule(NamedTuple):
    """The settings of one block of steps. ``sign`` turns costs into rewards."""

    method: int
    discount: float
    fade: float
    trace_kind: int
    sign: float
    max_steps: int
    key: int
    epsilon: float
    step: float
    gain: float
    horizon: float


class Lane(NamedTuple):
    """One stream of experience. Its two rows of features take turns as now and next."""

    state: NDArray[Any]
    indices: Any
    values: Any
    cursor: NDArray[np.int64]
    sums: Floats
    scores: Floats


class Log(NamedTuple):
    """What the loop counts, and the episodes that ended in this block."""

    clock: NDArray[np.int64]
    totals: Floats
    returns: Floats
    lengths: NDArray[np.int64]
    terminated: Bools
    ends: Bools


@helper
def _encode(recipe: Recipe, state: Any, indices: Any, values: Any, row: Any) -> bool:
    """Write a state's features, unless it is not finite."""
    for number in state:
        if number - number != 0:
            return False
    if values is not None:
        fill_values(recipe, state, values, row)
    if indices is None:
        return True
    if indices.ndim == 1:
        indices[row] = int(state[0])
    else:
        fill_indices(recipe, state, indices, row)
    return True


@helper
def _worth(
    weights: Floats, trace: Trace | None, action: Any, indices: Any, values: Any, row: Any
) -> float:
    if trace is not None:
        return traced_value(weights, trace, action, indices, values, row)
    return dot(weights, action, indices, values, row)


@helper
def _score(
    allows: Any, world: Any, lane: Lane, weights: Floats, trace: Trace | None, row: Any
) -> tuple[float, int]:
    """Write each action's value, ``-inf`` if forbidden. Return the best, and its action or -1."""
    best, second, leader, action = _LEAST, _LEAST, 0, 0
    # In this form the compiler does not prepare for long loops, which costs more than short ones.
    while True:
        column = np.uint64(action)
        score = _worth(weights, trace, column, lane.indices, lane.values, row)
        score = score if allows(world, lane.state, column) else -np.inf
        lane.scores[column] = score
        leader += (action - leader) * int(score > best)
        second = larger(second, best if best < score else score)
        best, action = larger(score, best), action + 1
        if action >= lane.scores.size:
            return best, leader if best > second else -1


@helper
def _choose(scores: Floats, best: float, epsilon: float, bits: float) -> int:
    """Pick evenly among the best actions, or with chance ``epsilon`` among all that are allowed.

    Counting takes the place of branches, which could not be predicted.
    """
    least = _LEAST if bits < epsilon else best
    level = bits * 2.0**24
    level -= float(np.int32(level))  # the later digits are as good as a second draw
    count = seen = action = 0
    for score in scores:
        count += int(score >= least)
    place = int(level * count)
    for score in scores:
        seen += int(score >= least)
        action += int(seen <= place)
    return action


@helper
def _expectation(scores: Floats, best: float, epsilon: float) -> float:
    total, count = 0.0, 0
    for score in scores:
        total += score if score >= _LEAST else 0.0
        count += int(score >= _LEAST)
    return best + epsilon * (total / count - best)


@helper
def run_loop(
    begin: Any,
    advance: Any,
    allows: Any,
    world: Any,
    until: int,
    rule: Rule,
    recipe: Recipe,
    weights: Floats,
    memory: Memory,
    trace: Trace | None,
    lane: Lane,
    log: Log,
) -> int:
    """Learn until the clock shows ``until`` steps, and return GOES_ON; or say why not."""
    state, indices, values, cursor, sums, scores = lane
    rate, key, fade = Rate(rule.step, rule.gain, rule.horizon), np.uint64(rule.key), rule.fade
    action, row, length, dictated = cursor[ACTION], cursor[ROW], cursor[LENGTH], cursor[DICTATED]
    steps, draw, total, weight = log.clock[STEPS], log.clock[DRAWS], sums[RETURN], sums[WEIGHT]
    squares, largest, status = log.totals[SQUARES], log.totals[LARGEST_REWARD], GOES_ON
    while steps < until:
        cursor[ACTION], reward = action, 0.0  # for the message, should the source raise
        if action < 0:
            outcome = begin(world, state, uniform(key, draw))
        else:
            outcome, reward = advance(world, state, action, uniform(key, draw))
        if outcome >= WAITING or reward - reward != 0:
            status = outcome if outcome >= WAITING else BAD_REWARD
            break
        now, ahead, bits = np.uint64(row), np.uint64(1 - row), uniform(key, draw + 1)
        draw += 2
        following, chosen, best = 0.0, -1, 0.0
        if outcome != TERMINATED:
            if not _encode(recipe, state, indices, values, ahead):
                status = BAD_STATE
                break
            best, chosen = _score(allows, world, lane, weights, trace, ahead)
            following = best
            if dictated >= 0:
                chosen = dictated
            elif chosen < 0 or bits < rule.epsilon:
                chosen = _choose(scores, best, rule.epsilon, bits)
            if chosen >= scores.size:
                status = DIVERGED
                break
            if rule.method == SARSA:
                following = scores[chosen]
            elif rule.method == EXPECTED_SARSA:
                following = _expectation(scores, best, rule.epsilon)
        elif 0 <= state[0] < log.ends.size:
            log.ends[int(state[0])] = True
        if action >= 0:
            taken = np.uint64(action)
            value = _worth(weights, trace, taken, indices, values, now)
            error = rule.sign * reward + rule.discount * following - value
            aim(rate, 1.0, memory.counts, memory.inverse, memory.aimed, taken, indices, values, now)
            if trace is not None:
                traced_update(
                    weights, trace, rule.trace_kind, fade, taken, indices, values, now,
                    memory.aimed, value, following, error,
                )  # fmt: skip
            else:
                nudge(weights, taken, indices, values, now, memory.aimed, error)
            squares, largest = squares + error * error, max(largest, abs(reward))
            total, weight = total + weight * reward, weight * rule.discount
            weight = weight if weight > 1e-200 else 0.0  # subnormal numbers are slow
            steps, length = steps + 1, length + 1
            if outcome != GOES_ON or length >= rule.max_steps:
                episode = log.clock[EPISODES]
                log.returns[episode], log.lengths[episode] = total, length
                log.terminated[episode], log.clock[EPISODES] = outcome == TERMINATED, episode + 1
                total, weight, length, chosen = 0.0, 1.0, 0, -1
                if trace is not None:
                    settle(weights, trace, 0.0)
        action, row = chosen, 1 - row
    cursor[ACTION], cursor[ROW], cursor[LENGTH] = action, row, length
    log.clock[STEPS], log.clock[DRAWS], sums[RETURN], sums[WEIGHT] = steps, draw, total, weight
    log.totals[SQUARES], log.totals[LARGEST_REWARD] = squares, largest
    return status
