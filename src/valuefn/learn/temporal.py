"""Semi-gradient TD: one step, n steps, and TD(lambda) with traces."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Bools, Floats
from valuefn.core.jit import helper, kernel, prefetch
from valuefn.learn.active import dot, index_at, nudge
from valuefn.learn.basis import Basis, Rows
from valuefn.learn.learner import LinearLearner, open_length
from valuefn.learn.rates import Rate, aim
from valuefn.learn.targets import windows
from valuefn.learn.traces import (
    REPLACING,
    Trace,
    require_suitable,
    settle,
    traced_update,
    traced_value,
)

# More weights than this do not stay in the cache, and are asked for some rows ahead.
_CACHED, _AHEAD, _STREAMED = 2**15, 64, 512


class NStepTD(LinearLearner):
    """Each row is updated once its window is whole, with the weights as they then are."""

    def __init__(
        self, basis: Basis, discount: float, step: float, initial: Any, n_steps: int
    ) -> None:
        super().__init__(basis, discount, step, initial)
        self.n_steps, self.is_multi_step = n_steps, n_steps > 1
        self.method = f"{n_steps}-step TD" if n_steps > 1 else "TD(0)"

    def _waiting(self, rows: Rows) -> int:
        return min(open_length(rows), self.n_steps - 1) if self.n_steps > 1 else 0

    def _learn(self, rows: Rows, block: slice) -> float:
        if self.n_steps == 1:
            part, carries = rows.part(block), NO_FLOATS
        else:
            part, carries = windows(rows, block, self.discount, self.n_steps)
        rate = self.memory.rate(self.step, self.horizon.value, self.n_steps, self.basis.is_table)
        here, there = self.basis.active_pair(part)
        targets: Any = part.rewards, part.terminated, carries, part.ratios, self.discount
        state: Any = *rate, self.weights, *self.memory
        return regress(*here, *there, *targets, *state)


class TracedTD(LinearLearner):
    def __init__(
        self, basis: Basis, discount: float, step: float, initial: Any, lam: float, kind: int
    ) -> None:
        super().__init__(basis, discount, step, initial)
        self.lam, self.kind, self.method = lam, kind, f"TD({lam:g})"
        self.trace = Trace.blank((0, 1))

    def _prepare(self, rows: Rows) -> None:
        super()._prepare(rows)
        if len(self.trace.amounts) < len(self.weights):
            self.trace = self.trace.grown(len(self.weights))

    def _interrupt(self) -> None:
        settle(self.weights, self.trace, 0.0)

    def _current(self) -> Floats:
        return self.trace.paid(self.weights)

    def _learn(self, rows: Rows, block: slice) -> float:
        part, fade = rows.part(block), self.discount * self.lam
        (here, there), span = self.basis.active_pair(part), 1 / max(1 - fade, 1e-300)
        require_suitable(self.kind, here)
        span = min(span, 2.0) if self.kind == REPLACING else span  # revisits do not add up
        rate = self.memory.rate(self.step, self.horizon.value, span, self.basis.is_table)
        steps: Any = part.rewards, part.terminated, part.truncated, part.ratios
        rule: Any = self.discount, fade, self.kind, *rate, self.weights, *self.memory, self.trace
        return _follow_traces(*here, *there, *steps, *rule)


@kernel
def regress(
    indices: Any,
    values: Any,
    next_indices: Any,
    next_values: Any,
    rewards: Floats,
    terminated: Bools,
    carries: Floats,
    ratios: Floats,
    discount: float,
    step: float,
    gain: float,
    horizon: float,
    weights: Floats,
    counts: Floats,
    inverse: Floats,
    aimed: Floats,
) -> float:
    """Move each row's value towards its target. Without ``carries``, each is ``discount``."""
    rate, rows = Rate(step, gain, horizon), (indices, values, next_indices, next_values)
    targets, memory = (rewards, terminated, carries, ratios, discount), (counts, inverse, aimed)
    # The commonest case gets a copy of the loop from which the tests for the others vanish.
    if values is None and not carries.size and not ratios.size and weights.shape[1] == 1:
        if len(weights) <= _CACHED and step > 0:
            return _sweep(rows, targets, rate, weights, memory, True)
        return _sweep(rows, targets, rate, weights, memory, True)
    return _sweep(rows, targets, rate, weights, memory, False)


@helper
def _prefetch_rows(indices: Any, row: Any) -> None:
    if indices is not None:
        prefetch(indices, row)


@helper
def _sweep(rows: Any, targets: Any, rate: Rate, weights: Floats, memory: Any, plain: bool) -> float:
    indices, values, next_indices, next_values = rows
    rewards, terminated, carries, ratios, discount = targets
    counts, inverse, aimed = memory
    squares, last = 0.0, np.uint64(rewards.size - 1)
    for row in range(np.uint64(rewards.size)):
        if not row & np.uint64(7):  # the processor does not look far enough ahead by itself
            prefetch(rewards, np.int64(row) + _STREAMED)
            if plain:
                _prefetch_rows(indices, np.int64(row) + _STREAMED)
                _prefetch_rows(next_indices, np.int64(row) + _STREAMED)
        if len(weights) > _CACHED:
            coming = np.int64(index_at(indices, min(row + np.uint64(_AHEAD), last), 0))
            prefetch(weights, coming)
            prefetch(counts, coming)
        error = rewards[row] - dot(weights, 0, indices, values, row)
        if not terminated[row]:
            carry = discount if plain or not carries.size else carries[row]
            error += carry * dot(weights, 0, next_indices, next_values, row)
        ratio = 1.0 if plain or not ratios.size else ratios[row]
        aim(rate, ratio, counts, inverse, aimed, 0, indices, values, row)
        nudge(weights, 0, indices, values, row, aimed, error)
        squares += error * error
    return squares


@kernel
def _follow_traces(
    indices: Any,
    values: Any,
    next_indices: Any,
    next_values: Any,
    rewards: Floats,
    terminated: Bools,
    truncated: Bools,
    ratios: Floats,
    discount: float,
    fade: float,
    kind: int,
    step: float,
    gain: float,
    horizon: float,
    weights: Floats,
    counts: Floats,
    inverse: Floats,
    aimed: Floats,
    trace: Trace,
) -> float:
    squares, rate = 0.0, Rate(step, gain, horizon)
    for row in range(np.uint64(rewards.size)):
        value, following = traced_value(weights, trace, 0, indices, values, row), 0.0
        if not terminated[row]:
            following = traced_value(weights, trace, 0, next_indices, next_values, row)
        error = rewards[row] + discount * following - value
        ratio = ratios[row] if ratios.size else 1.0
        aim(rate, ratio, counts, inverse, aimed, 0, indices, values, row)
        traced_update(
            weights, trace, kind, fade * ratio, 0, indices, values, row,
            aimed, value, following, error,
        )  # fmt: skip
        squares += error * error
        if terminated[row] or truncated[row]:
            settle(weights, trace, 0.0)
    return squares
