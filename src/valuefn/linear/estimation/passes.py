"""Drive the filter and the smoother through a block of series.

Where the plain form would lose digits at some step, it is too late to change: the block starts
again, by square roots until well past that step. A vague prior so costs only a few slow steps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.linear.estimation.backward import END, backward
from valuefn.linear.estimation.forward import DONE, IMPRECISE, forward
from valuefn.linear.estimation.steps import SLOTS, filter_workspace
from valuefn.linear.matrices.factors import settling_tolerance
from valuefn.linear.stacks import WORK_PER_CALL, factors_of
from valuefn.linear.system import LinearSystem

Task = Literal["filter", "smooth", "score"]
NO_STACK: Floats = np.empty((0, 0, 0))
_NO_MATRIX: Floats = np.empty((0, 0))
_WINDOW = 500_000  # numbers in the covariances held at once, where they are not wanted

IMPOSSIBLE_READING = (
    "is impossible under the model: a sensor with no noise disagrees with what is known exactly. "
    "Give observation_noise, or a larger initial_cov or process_noise."
)


def step_work(system: LinearSystem) -> int:
    """About the multiplications that one step of a covariance costs, overheads included."""
    return 4 * (system.n_states + system.n_observations + 6) ** 3


class _Imprecise(Exception):
    """Carries the step at which the plain form failed."""


@dataclass
class Pass:
    """One block of series, and where its results go.

    Attributes:
        groups: 1 if all series lack the same entries and so share covariances, else their number.
        covariances: ``(groups * steps, n, n)``, or `NO_STACK` where they are not wanted.
        gains: Transposed filter gains ``(steps, p, n)``, or `NO_STACK`.
    """

    system: LinearSystem
    observations: Floats
    actions: Floats
    groups: int
    means: Floats
    likelihoods: Floats
    covariances: Floats = field(default_factory=lambda: NO_STACK)
    gains: Floats = field(default_factory=lambda: NO_STACK)
    scores: tuple[Floats, Floats] = (_NO_MATRIX, _NO_MATRIX)
    rooted_until: int = 0

    def run(self, task: Task) -> Iterator[None]:
        """Do the work, and yield after each call of a kernel."""
        count, steps, p = self.observations.shape
        n, size = self.system.n_states, count // self.groups
        self._space = filter_workspace(n, self.system.n_actions, p, size, END - SLOTS)
        self._shared = (settling_tolerance(steps), self.system._independence)
        stride = 1 + WORK_PER_CALL // (
            self.groups * step_work(self.system) + 4 * count * (n + p) ** 2
        )
        if task != "filter" and not len(self.covariances):
            # Only the covariance at the start of each window is kept, and the rest found again.
            stride = max(min(stride, _WINDOW // (self.groups * n * n)), math.isqrt(steps))
        while True:
            try:
                yield from self._attempt(task, min(stride, steps))
                return
            except _Imprecise as failure:
                self.rooted_until = 2 * failure.args[0] + n + 2

    def _attempt(self, task: Task, stride: int) -> Iterator[None]:
        stacks, (count, steps, _) = self.system._stacks, self.observations.shape
        n = stacks.A.shape[1]
        start = factors_of(stacks.initial_cov) if self.rooted_until else stacks.initial_cov
        means, predicted = stacks.initial_mean[0].repeat(count, 0), start.repeat(self.groups, 0)
        self.likelihoods[:] = 0.0
        windowed = task != "filter" and not len(self.covariances)
        kept = np.empty((self.groups * stride, n, n)) if windowed else self.covariances
        windows = [(first, min(first + stride, steps)) for first in range(0, steps, stride)]
        starts = []

        def advance(first: int, last: int, means: Floats, predicted: Floats, sums: Floats) -> None:
            outcome = forward(
                *(first, last, first * windowed, self.rooted_until, task != "filter"),
                *(*self._shared, *stacks[:6], self.observations, self.actions),
                *(means, predicted, sums, self.means, kept, self.gains, self._space),
            )
            _check(*outcome)

        for first, last in windows:
            if windowed and last < steps:
                starts.append((means.copy(), predicted.copy()))
            advance(first, last, means, predicted, self.likelihoods)
            yield
        if not np.isfinite(predicted).all():
            raise ModelError(
                "The covariance grows beyond floating point: "
                "the system has an unstable mode that no sensor sees."
            )
        if task == "filter":
            return

        slopes, curvatures = np.zeros_like(means), np.zeros_like(predicted)
        for score in self.scores:
            score[:] = 0.0
        for first, last in reversed(windows):
            if windowed and last < steps:
                advance(first, last, *starts.pop(), np.zeros_like(self.likelihoods))
            outcome = backward(
                *(first, last, first * windowed, self.rooted_until, *self._shared),
                *(stacks.A, stacks.C, stacks.process_noise, stacks.observation_noise),
                *(self.observations, slopes, curvatures, self.means, kept),
                *(*self.scores, self._space),
            )
            _check(*outcome)
            yield


def _check(outcome: int, t: int) -> None:
    if outcome == IMPRECISE:
        raise _Imprecise(t)
    if outcome != DONE:
        raise ModelError(f"The observation at step {t} {IMPOSSIBLE_READING}")
