"""What solving or evaluating an `LQR` or an `LQG` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from valuefn.core.arrays import Floats, as_count, read_only
from valuefn.core.errors import ModelError
from valuefn.linear.control.loop import Loop, Observer
from valuefn.linear.control.model import QuadraticModel
from valuefn.linear.control.steady_filter import settling_gains
from valuefn.linear.estimation.online import KalmanFilter
from valuefn.linear.stacks import as_vector
from valuefn.linear.system import LinearSystem


class Feedback(NamedTuple):
    """A state feedback and its cost, shaped as callers see them. With no horizon, P comes alone."""

    gain: Floats
    feedforward: Floats
    cost_to_go: Floats
    slope: Floats | None = None
    level: Floats | None = None


class Report(NamedTuple):
    method: str
    iterations: int
    seconds: float
    converged: bool = True
    error_estimate: float | None = None
    is_minimum: bool = True


@dataclass(eq=False, repr=False)
class LinearSolution:
    """A linear policy, ``action = feedforward[t] - gain[t] @ state``, and how it was found.

    With no horizon, the arrays have no axis for the step.
    """

    _model: QuadraticModel
    _feedback: Feedback
    _report: Report

    @property
    def model(self) -> QuadraticModel:
        return self._model

    @property
    def gain(self) -> Floats:
        """``(N, m, n)``"""
        return read_only(self._feedback.gain)

    @property
    def feedforward(self) -> Floats:
        """``(N, m)``"""
        return read_only(self._feedback.feedforward)

    @property
    def cost_to_go(self) -> Floats:
        """``(N + 1, n, n)``: the ``P`` of ``x'Px`` in the cost from a known state."""
        return read_only(self._feedback.cost_to_go)

    @property
    def method(self) -> str:
        return self._report.method

    @property
    def iterations(self) -> int:
        return self._report.iterations

    @property
    def seconds(self) -> float:
        return self._report.seconds

    @property
    def converged(self) -> bool:
        """False if ``time_limit`` or ``max_iter`` came first."""
        return self._report.converged

    @property
    def error_estimate(self) -> float | None:
        """About the largest error in an entry of a Riccati equation's root. It is not a proof."""
        return self._report.error_estimate

    @property
    def is_minimum(self) -> bool:
        """False where ``R + B'PB`` is indefinite: the policy is then only stationary."""
        return self._report.is_minimum

    @property
    def value(self) -> float:
        """The expected total cost from the system's ``initial_mean`` and ``initial_cov``."""
        return self._value

    @property
    def average_cost(self) -> float | None:
        """The expected cost of a step in the long run, undiscounted. None with a horizon."""
        return self._average if self._model._horizon is None else None

    @property
    def poles(self) -> NDArray[np.complex128]:
        """The eigenvalues of the closed loop, with those of its filter if it has one."""
        if self._model._horizon is not None:
            raise ModelError("With a horizon the gain varies, so the loop has no poles.")
        return self._settled_loop().poles()

    def act(self, state: ArrayLike, t: int = 0) -> Floats:
        """Return the action for a state, or for its estimate, at step ``t`` of a horizon."""
        gain, feedforward = (
            self._at(self._feedback.gain, t),
            self._at(self._feedback.feedforward, t),
        )
        return feedforward - gain @ as_vector(state, "state", gain.shape[1])

    def _at(self, table: Floats, t: int) -> Floats:
        if self._model._horizon is None:
            return table
        if as_count(t, name="t", least=0) >= len(table):
            raise ModelError(f"t is {t}, but it must be below {len(table)} with this horizon.")
        return table[int(t)]  # type: ignore[no-any-return]

    def _loop(self, observer: Observer | None = None) -> Loop:
        m, n = self._feedback.gain.shape[-2:]
        gain, feedforward = self._feedback[:2]
        return Loop(self._model, gain.reshape(-1, m, n), feedforward.reshape(-1, 1, m), observer)

    def _settled_loop(self) -> Loop:
        return self._loop()

    @cached_property
    def _quadratic(self) -> tuple[Floats, Floats, Floats]:
        """The terms of the value ``z'Pz + 2 slope @ z + level``, for ``z = x - target``."""
        _, _, cost_to_go, slope, level = self._feedback
        if slope is None or level is None:
            stable = np.isfinite(cost_to_go).all()
            total = self._loop().stationary(self._model._discount, cost_to_go if stable else None)
            slope, level = total.form[-1, :-1], np.array(total.form[-1, -1] + total.endless)
        return cost_to_go, slope, level

    def _expected_cost(self, mean: Floats, cov: Floats | None, t: int) -> float:
        """The cost from step ``t`` on, under state feedback."""
        P, slope, level = (self._at(part, t) for part in self._quadratic)
        if not np.isfinite(P).all():
            return math.inf
        targets = self._model._costs.target
        z = mean - targets[min(int(t), len(targets) - 1), 0]
        return float(z @ P @ z + 2 * slope @ z + level + (0.0 if cov is None else np.vdot(cov, P)))

    @cached_property
    def _value(self) -> float:
        system = self._model._system
        return self._expected_cost(system.initial_mean, system.initial_cov, 0)

    @cached_property
    def _average(self) -> float:
        loop, P = self._settled_loop(), self._feedback.cost_to_go
        at_hand = self._model._discount == 1 and not loop.observer and np.isfinite(P).all()
        return loop.stationary(1.0, P if at_hand else None).average

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}: {self._model._summary()}", f"  value {self.value:.10g}"]
        if self._model._horizon is None:
            radius = abs(self.poles).max()
            lines[1] += f", average cost {self.average_cost:.10g}, largest pole {radius:.6g}"
        if self.error_estimate is not None:
            lines.append(f"  cost_to_go within about {self.error_estimate:.1g}")
        if not self.is_minimum:
            lines.append("  R + B'PB is indefinite: the policy is stationary, NOT a minimum")
        status = "converged" if self.converged else "NOT converged"
        work = f"{self.iterations:,} iterations of {self.method}, {self.seconds:.2g} s"
        return "\n".join([*lines, f"  {status} after {work}"])


class LQRSolution(LinearSolution):
    """A state feedback for an `LQR`, and its exact cost."""

    def value_at(self, state: ArrayLike, t: int = 0) -> float:
        """Return the expected cost from a known state, at step ``t`` of a horizon."""
        return self._expected_cost(as_vector(state, "state", self._model._system.n_states), None, t)


@dataclass(eq=False, repr=False)
class LQGSolution(LinearSolution):
    """A Kalman filter and a feedback from its estimate, for an `LQG`, and their exact cost.

    ``cost_to_go`` is that of the same feedback from a known state.
    """

    _believed: LinearSystem
    _filter_gain: Floats

    @property
    def filter_gain(self) -> Floats:
        """``(N, n, p)``: each update's gain if nothing is missing; with no horizon, its limit."""
        return read_only(self._filter_gain)

    def controller(self) -> LQGController:
        """Return a new controller, at the start of an episode."""
        return LQGController(self)

    def _settled_loop(self) -> Loop:
        return self._loop(Observer(self._believed, self._filter_gain[None]))

    @cached_property
    def _observer(self) -> Observer:
        if self._model._horizon is not None:
            return Observer(self._believed, self._filter_gain)
        gains, _ = settling_gains(self._believed, self._model._discount)
        return Observer(self._believed, np.concatenate([gains, self._filter_gain[None]]))

    @cached_property
    def _value(self) -> float:
        if self._model._horizon is None and self._model._discount == 1 and self._average:
            return math.copysign(math.inf, self._average)
        return self._loop(self._observer).value()


class LQGController:
    """Output feedback: give `step` each observation in turn, and apply the action it returns.

    Attributes:
        filter: The running `KalmanFilter`. After a step it holds the prediction of the next state.
    """

    def __init__(self, solution: LQGSolution) -> None:
        self._solution = solution
        self.filter = KalmanFilter(solution._believed)

    def step(self, observation: ArrayLike | None, /) -> Floats:
        """Take in ``y[t]``, where NaN is a missing entry, and return ``u[t]``."""
        solution, tracker = self._solution, self.filter
        gain, feedforward = solution._feedback[:2]
        if solution._model._horizon is not None:
            if tracker.t >= len(gain):
                raise ModelError(f"The horizon of {len(gain)} steps is over. Call reset().")
            gain, feedforward = gain[tracker.t], feedforward[tracker.t]
        tracker.update(observation)
        action: Floats = feedforward - gain.dot(tracker.mean)
        tracker.predict(action)
        return action

    def reset(self) -> None:
        """Start a new episode."""
        self.filter.reset()
