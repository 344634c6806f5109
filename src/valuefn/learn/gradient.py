"""TD with gradient correction (TDC; Sutton and others, 2009), which is stable off-policy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Bools, Floats
from valuefn.core.jit import helper, kernel
from valuefn.learn.active import dot, index_at, value_at, width
from valuefn.learn.basis import Basis, Rows
from valuefn.learn.learner import LinearLearner
from valuefn.learn.traces import lengthened

# The second weights estimate the mean error, and must keep ahead of the first.
_HEAD_START = 4.0


class GradientTD(LinearLearner):
    method = "Gradient TD"
    is_multi_step = False

    def __init__(self, basis: Basis, discount: float, step: float, initial: Any) -> None:
        super().__init__(basis, discount, step, initial)
        self._errors = np.zeros((0, 1))
        self._longest = np.zeros(1)  # the largest squared length of a row, times its ratio
        self._pace = 1.0
        self._scales = NO_FLOATS  # which take the units of dense features out of the default step

    def _prepare(self, rows: Rows) -> None:
        super()._prepare(rows)
        if not self.steps and self.basis.features is not None and not self.step:
            sample = self.basis.active(rows.states[:1024])
            if sample.indices is None:
                sizes = self.basis.features.sizes(sample)
                self._scales = np.where(sizes > 0, sizes, sizes.max() or 1.0) ** -2.0
        self._errors = lengthened(self._errors, len(self.weights))

    def _learn(self, rows: Rows, block: slice) -> float:
        part = rows.part(block)
        if self.tally.at_edge:
            # The projected error is flatter than the values' by the horizon, squared.
            patience = 30 * self.horizon.value**2 * len(self.weights)
            self._pace = 0.5 / _HEAD_START / math.sqrt(1 + self.tally.done / patience)
        here, there = self.basis.active_pair(part)
        steps: Any = (
            part.rewards,
            part.terminated,
            part.ratios,
            self.discount,
            self.step,
            self._pace,
        )
        memory: Any = self.weights, self._errors, self.memory.counts, self._longest, self._scales
        return _correct(*here, *there, *steps, *memory)


@helper
def _add(
    weights: Floats, scales: Floats, indices: Any, values: Any, row: Any, amount: float
) -> None:
    for j in range(width(indices, values)):
        scaled = value_at(values, row, j) * (scales[j] if scales.size else 1.0)
        weights[index_at(indices, row, j), 0] += amount * scaled


@kernel
def _correct(
    indices: Any,
    values: Any,
    next_indices: Any,
    next_values: Any,
    rewards: Floats,
    terminated: Bools,
    ratios: Floats,
    discount: float,
    step_size: float,
    pace: float,
    weights: Floats,
    errors: Floats,
    counts: Floats,
    longest: Floats,
    scales: Floats,
) -> float:
    squares = 0.0
    for row in range(np.uint64(rewards.size)):
        ratio, length = ratios[row] if ratios.size else 1.0, 0.0
        for j in range(width(indices, values)):
            length += value_at(values, row, j) ** 2 * (scales[j] if scales.size else 1.0)
        longest[0] = max(longest[0], length * max(ratio, 1.0))
        step = step_size if step_size > 0 else pace / max(longest[0], 1e-300)
        error = rewards[row] - dot(weights, 0, indices, values, row)
        expected = dot(errors, 0, indices, values, row)
        if not terminated[row]:
            error += discount * dot(weights, 0, next_indices, next_values, row)
            _add(
                weights, scales, next_indices, next_values, row, -step * ratio * discount * expected
            )
        _add(weights, scales, indices, values, row, step * ratio * error)
        quick = min(_HEAD_START * step, 1 / max(longest[0], 1e-300))
        _add(errors, scales, indices, values, row, quick * (ratio * error - expected))
        counts[index_at(indices, row, 0), 0] += 1.0
        squares += error * error
    return squares
