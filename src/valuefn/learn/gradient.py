"""TD with gradient correction (TDC; Sutton and others, 2009), which is stable off-policy.

Its slowest errors fade in ``1 / (1 - discount)**2`` steps for each weight, or more. So with few
features and the default step, each stretch of the data ends in a Newton step on the stretch's
mean update, as in accelerated gradient TD (Pan, White and White, 2017).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Bools, Floats
from valuefn.core.jit import helper, kernel
from valuefn.learn.active import dot, index_at, value_at, width
from valuefn.learn.basis import Basis, Rows
from valuefn.learn.learner import LinearLearner
from valuefn.learn.rates import MOST_CORRELATED
from valuefn.learn.traces import lengthened

# The second weights estimate the mean error, and must keep ahead of the first.
_HEAD_START = 4.0
# Newton steps wait for this many rows for each weight, and go this share of the way.
_LEAST_SEEN, _DAMPING = 100, 0.6


class GradientTD(LinearLearner):
    method = "Gradient TD"
    is_multi_step = False

    def __init__(self, basis: Basis, discount: float, step: float, initial: Any) -> None:
        super().__init__(basis, discount, step, initial)
        self._errors = np.zeros((0, 1))
        self._longest = np.zeros(1)  # the largest squared length of a row, times its ratio
        self._pace = 1.0
        # The derivative of the TD update summed over all rows, and that update over this stretch.
        self._slopes, self._drift, self._accelerated = np.zeros((0, 0)), np.zeros((0, 1)), 0
        self._scales = NO_FLOATS  # which take the units of dense features out of the default step

    def _prepare(self, rows: Rows) -> None:
        super()._prepare(rows)
        if not self.steps and self.basis.features is not None and not self.step:
            sample = self.basis.active(rows.states[:1024])
            if sample.indices is None:
                sizes = self.basis.features.sizes(sample)
                self._scales = np.where(sizes > 0, sizes, sizes.max() or 1.0) ** -2.0
            if (size := len(self.weights)) <= MOST_CORRELATED:
                self._slopes, self._drift = np.zeros((size, size)), np.zeros((size, 1))
        self._errors = lengthened(self._errors, len(self.weights))

    def _accelerate(self) -> None:
        done, size = self.tally.done, len(self.weights)
        if done >= _LEAST_SEEN * size:
            units = np.sqrt(self._scales) if self._scales.size else np.ones(size)
            left, strengths, right = np.linalg.svd(self._slopes * np.outer(units, units) / done)
            if strengths[0] > 0:
                # Directions too faint for the data so far are left to the gradient.
                gains = strengths / (strengths**2 + (strengths[0] * size / done) ** 2)
                mean = units * self._drift[:, 0] / (done - self._accelerated)
                self.weights[:, 0] += _DAMPING * units * (gains * (mean @ left) @ right)
        self._drift[:], self._accelerated = 0.0, done

    def _learn(self, rows: Rows, block: slice) -> float:
        part = rows.part(block)
        if self.tally.at_edge:
            # The projected error is flatter than the values' by the horizon, squared.
            patience = 30 * self.horizon.value**2 * len(self.weights)
            self._pace = 0.5 / _HEAD_START / math.sqrt(1 + self.tally.done / patience)
            if self._drift.size:
                self._accelerate()
        here, there = self.basis.active_pair(part)
        if self._drift.size:
            now, later = (x.times(np.eye(len(self.weights))) for x in (here, there))
            falls = now - later * (self.discount * ~part.terminated)[:, None]
            self._slopes += (now.T * part.ratios if part.ratios.size else now.T) @ falls
        steps: Any = (
            part.rewards,
            part.terminated,
            part.ratios,
            self.discount,
            self.step,
            self._pace,
        )
        memory: Any = self.weights, self._errors, self.memory.counts, self._longest, self._scales
        memory += (self._drift,)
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
    drift: Floats,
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
        if drift.size:
            _add(drift, scales[:0], indices, values, row, ratio * error)
        quick = min(_HEAD_START * step, 1 / max(longest[0], 1e-300))
        _add(errors, scales, indices, values, row, quick * (ratio * error - expected))
        counts[index_at(indices, row, 0), 0] += 1.0
        squares += error * error
    return squares
