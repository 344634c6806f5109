"""Drive the filter and the smoother through a block of series.

Where the plain form would lose digits at some step, it is too late to change: the block starts
again, by square roots until well past that step. A vague prior so costs only a few slow steps.
"""

from __future__ import annotations

import math
from collections.abc import Sized
from typing import Literal

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.linear.estimation.backward import END, backward
from valuefn.linear.estimation.forward import DONE, IMPOSSIBLE, IMPRECISE, forward
from valuefn.linear.estimation.steps import SLOTS, filter_workspace
from valuefn.linear.matrices.factors import settling_tolerance
from valuefn.linear.stacks import NO_STACK, WORK_PER_CALL, factors_of
from valuefn.linear.system import LinearSystem

Task = Literal["filter", "smooth", "score"]
_NO_MATRIX: Floats = np.empty((0, 0))
_WINDOW = 500_000  # numbers in the covariances held at once, where they are not wanted
_TO_SETTLE = 4  # steps that a new call of a kernel takes to see a settled covariance

IMPOSSIBLE_READING = (
    "is impossible under the model: a sensor with no noise disagrees with what is known exactly. "
    "Give observation_noise, or a larger initial_cov or process_noise."
)


def step_work(n: int, p: int) -> tuple[int, int]:
    """About the multiplications in a step of a covariance and of a mean, overheads included."""
    size = n + p + 6
    return 4 * size * size * size, 4 * size * size


def run_pass(
    task: Task,
    system: LinearSystem,
    observations: Floats,
    actions: Floats,
    groups: int,
    means: Floats,
    likelihoods: Floats,
    covariances: Floats = NO_STACK,
    gains: Floats = NO_STACK,
    scores: tuple[Floats, Floats] = (_NO_MATRIX, _NO_MATRIX),
    failures: Sized = (),
) -> None:
    """Fill the results for ``observations`` of ``(N, T, p)``.

    Args:
        groups: 1 if all series lack the same entries and so share covariances, else their number.
        likelihoods: ``(N, 1)``.
        covariances: ``(groups * T, n, n)``, where they are wanted.
        gains: Transposed filter gains ``(T, p, n)``, where they are wanted.
        scores: For the gradients of the log-likelihood in the process and observation noise.
        failures: Work stops once another thread has put something here.
    """
    A, B, C, offset, W, V, initial_mean, initial_cov = system._stacks
    (count, steps, p), (_, n, m) = observations.shape, B.shape
    space = filter_workspace(n, m, p, count // groups, END - SLOTS)
    tolerance, independence = settling_tolerance(steps), system._independence
    each_group, each_series = step_work(n, p)
    stride = 1 + WORK_PER_CALL // (groups * each_group + count * each_series)
    returning, kept = task != "filter", covariances
    windowed = returning and not len(covariances)
    if windowed:  # only the state at the start of each window is kept, and the rest found again
        stride = min(max(min(stride, _WINDOW // (groups * n * n)), math.isqrt(steps)), steps)
        kept = np.empty((groups * stride, n, n))
    allowance = groups * stride
    if groups == 1 and not windowed:  # a settled covariance is little work, so let the kernel judge
        allowance, stride = stride + _TO_SETTLE, stride + WORK_PER_CALL // (count * each_series)

    def advance(first: int, mean: Floats, cov: Floats, sums: Floats) -> tuple[int, int]:
        last = first + stride
        return forward(
            first, last if last < steps else steps, allowance, first * windowed,
            rooted_until, returning, tolerance, independence, A, B, C, offset, W, V,
            observations, actions, mean, cov, sums, means, kept, gains, space,
        )  # fmt: skip

    def retreat(first: int, last: int, slopes: Floats, curvatures: Floats) -> tuple[int, int]:
        return backward(
            first, last, allowance, first * windowed, rooted_until,
            tolerance, independence, A, C, W, V, observations,
            slopes, curvatures, means, kept, scores[0], scores[1], space,
        )  # fmt: skip

    rooted_until, start = 0, initial_cov
    while True:
        mean, cov = initial_mean.repeat(count, 0), start.repeat(groups, 0)
        outcome, t, starts = DONE, 0, []
        while outcome == DONE and t < steps and not failures:
            if windowed and t + stride < steps:
                starts.append((mean.copy(), cov.copy()))
            outcome, t = advance(t, mean, cov, likelihoods)
        while returning and outcome == DONE and t and not failures:
            first = (t - 1) // stride * stride
            if windowed and t < steps:
                advance(first, *starts.pop(), likelihoods.copy())
            outcome, t = retreat(first, t, mean, cov)
        if outcome != IMPRECISE:
            break
        rooted_until, start = 2 * t + n + 2, factors_of(initial_cov)
    if outcome == IMPOSSIBLE:
        raise ModelError(f"The observation at step {t} {IMPOSSIBLE_READING}")
    if outcome != DONE:
        raise ModelError(
            f"The estimates grow beyond floating point by step {t}: "
            "the system has an unstable mode that no sensor sees."
        )
