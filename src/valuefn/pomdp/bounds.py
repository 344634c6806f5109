"""The two bounds of a run as they close, and when they are close enough."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from valuefn.core.arrays import read_only
from valuefn.core.errors import ConvergenceError
from valuefn.core.run import Run
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.solution import POMDPEvaluation

_Result = TypeVar("_Result", bound=POMDPEvaluation)

DEFAULT_SECONDS = 30.0
DEFAULT_GAP = 1e-4
DEFAULT_MEMORY = 2**31
_MOST_HISTORY = 256


class Bounds:
    """Proved bounds on the value from the start, as rewards.

    Attributes:
        slack: What rounding may have added to each bound that is handed in.
    """

    def __init__(self, model: POMDP, run: Run, slack: float, relative: float = DEFAULT_GAP) -> None:
        self.model, self.run, self.slack, self.relative = model, run, slack, relative
        self.lower, self.upper = -math.inf, math.inf
        self._history: list[tuple[float, float, float]] = []
        self._first_gap = math.inf

    @property
    def gap(self) -> float:
        return self.upper - self.lower

    def tolerance(self, size: float | None = None, relative: float | None = None) -> float:
        """The gap to aim for, where the value is of this size; never less than can be proved."""
        return max(self._asked(size, relative or self.relative), 4 * self.slack)

    def _asked(self, size: float | None, relative: float) -> float:
        if self.run.tol is not None:
            return self.run.tol
        size = max(abs(self.lower), abs(self.upper)) if size is None else abs(size)
        # A value of 0 has no relative error, so a typical reward sets the least scale.
        return relative * max(size, 0.01 * self._typical_reward)

    def fine(self, size: float) -> float:
        """An error that is small beside both the tolerance and a value of this size."""
        own = DEFAULT_GAP * max(abs(size), 0.01 * self._typical_reward)
        return max(min(self.tolerance(size), own), 4 * self.slack)

    @cached_property
    def _typical_reward(self) -> float:
        rewards = self.model._dynamics.rewards.ravel()
        sizes = np.abs(rewards[rewards != 0])
        sizes = np.sort(sizes[:: 1 + sizes.size // 10_000])
        return float(sizes[sizes.size // 10]) if sizes.size else 0.0

    @property
    def closed(self) -> bool:
        return self.gap <= self.tolerance()

    def note(self, lower: float, upper: float) -> None:
        """Take in new bounds, keep them in the history, and report progress."""
        self.lower, self.upper = (
            float(lower - self.slack),
            min(self.upper, float(upper + self.slack)),
        )
        run, ends = self.run, self._in_users_sense()
        if len(self._history) >= _MOST_HISTORY:
            del self._history[1:-1:2]
        if len(self._history) > 1 and run.seconds < 1.02 * self._history[-2][0]:
            self._history.pop()
        self._history.append((run.seconds, *ends))
        if self._first_gap == math.inf:
            self._first_gap = self.gap
        tolerance, share = self.tolerance(), 1.0
        if self.gap > tolerance > 0:
            first = max(self._first_gap, self.gap)
            share = math.log(first / self.gap) / math.log(first / tolerance)
        spent = run.seconds / run.time_limit if run.time_limit else 1.0
        run.report(self.gap, min(max(share, spent, run.iterations / run.max_iter), 1.0), *ends)

    def result(self, kind: type[_Result], method: str, *policy: Any) -> _Result:
        """Build the result, and raise if it is floating point that kept it from ``tol``."""
        run, closed = self.run, self.gap <= self.tolerance(relative=DEFAULT_GAP)
        converged = closed and self.gap <= self._asked(None, DEFAULT_GAP)
        lower, upper = self._in_users_sense()
        facts = converged, run.iterations, method, run.seconds, read_only(np.array(self._history))
        result = kind(self.model, lower, upper, *facts, *policy)
        if closed and not converged and run.tol is not None:
            raise ConvergenceError(
                f"tol={run.tol:g} is below what floating point can prove for this model. The "
                f"bounds are {self.gap:.2g} apart.",
                result,
            )
        return result

    def _in_users_sense(self) -> tuple[float, float]:
        if self.model.minimize:
            return 0.0 - self.upper, 0.0 - self.lower
        return self.lower, self.upper
