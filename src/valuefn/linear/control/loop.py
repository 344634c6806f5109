"""A model under a linear policy, as one system ``s[t+1] = F s[t] + noise`` with no action left.

Under state feedback, ``s`` is ``(x - target, 1)``. Under output feedback it is ``(x - target,
predicted estimate - target, sensor noise, 1)``. The exact cost and the simulation of either kind
of model need nothing more.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.jit import kernel
from valuefn.linear.control.equation import Equation
from valuefn.linear.control.model import QuadraticModel
from valuefn.linear.control.riccati import cost_of
from valuefn.linear.control.riccati_step import expand_state, step_workspace
from valuefn.linear.control.targets import drift
from valuefn.linear.matrices.entries import inner, mirror
from valuefn.linear.matrices.factors import EPSILON
from valuefn.linear.matrices.views import at, view
from valuefn.linear.stacks import window, zeros
from valuefn.linear.system import LinearSystem

_CHUNK = 400_000  # numbers in each stack of a stretch


class Observer(NamedTuple):
    """A filter: the system that it believes in, and its gains, of which the last holds."""

    system: LinearSystem
    gains: Floats


class Stretch(NamedTuple):
    """Some steps of a loop, as stacks. ``outputs`` maps ``s`` to the ``(z, v)`` of ``cost``."""

    dynamics: Floats
    noise: Floats
    outputs: Floats
    cost: Floats

    def state_cost(self) -> Floats:
        return self.outputs.mT @ self.cost @ self.outputs


class Total(NamedTuple):
    """The cost to go ``s' form s + endless``, where ``endless`` is 0 or infinite."""

    form: Floats
    endless: float
    average: float


def joined(rows: list[list[Floats]]) -> Floats:
    """`numpy.block` for stacks, of which some may be constant."""
    steps = max(len(part) for row in rows for part in row)
    return np.block(
        [[np.broadcast_to(part, (steps, *part.shape[1:])) for part in row] for row in rows]
    )


def stage_costs(model: QuadraticModel, first: int, last: int) -> Floats:
    """The matrices that weigh ``(z, v)``."""
    Q, R, cross = (window(stack, first, last) for stack in model._costs[:3])
    return joined([[Q, cross.mT], [cross, R]])


@dataclass(frozen=True)
class Loop:
    """``model`` under ``u = feedforward - gain @ x``, with the observer's estimate for ``x``."""

    model: QuadraticModel
    gain: Floats
    feedforward: Floats
    observer: Observer | None = None

    @property
    def size(self) -> int:
        n, p = self.model._system.n_states, self.model._system.n_observations
        return (2 * n + p if self.observer else n) + 1

    @property
    def settled_from(self) -> int:
        """With no horizon, the step from which nothing varies."""
        return len(self.observer.gains) - 1 if self.observer else 0

    def start(self) -> tuple[Floats, Floats]:
        """The mean and covariance of ``s[0]``."""
        system, goal = self.model._system._stacks, self.model._costs.target[0, 0]
        mean = np.zeros(self.size)
        mean[: goal.size], mean[-1] = system.initial_mean[0, 0] - goal, 1.0
        if self.observer:
            mean[goal.size : 2 * goal.size] = self.observer.system.initial_mean - goal
        return mean, self._noise(system.initial_cov, system.observation_noise[:1])[0]

    def _noise(self, state: Floats, sensors: Floats) -> Floats:
        n, steps = state.shape[1], max(len(state), len(sensors) if self.observer else 1)
        noise = np.zeros((steps, self.size, self.size))
        noise[:, :n, :n] = state
        if self.observer:
            noise[:, 2 * n : -1, 2 * n : -1] = sensors
        return noise

    def stretch(self, first: int, last: int) -> Stretch:
        model, stacks = self.model, self.model._system._stacks
        n, eye = model._system.n_states, np.eye(self.size)[None]

        def now(stack: Floats) -> Floats:
            return window(stack, first, last)

        def moved(A: Floats, B: Floats, shift: Floats | None, state: Floats) -> Floats:
            result = now(A) @ state + now(B) @ action
            return result if shift is None else result + shift.mT * one

        gain, goal, held = now(self.gain), now(model._costs.target), now(model._costs.target_action)
        extra = now(self.feedforward) - held - goal @ gain.mT
        rounding = 16 * EPSILON * (abs(held) + abs(goal) @ abs(gain.mT))
        state = estimate = eye[:, :n]
        one = eye[:, -1:]
        if self.observer:
            believed, predicted = self.observer.system._stacks, eye[:, n : 2 * n]
            real, assumed = now(stacks.C), now(believed.C)
            surprise = real @ state - assumed @ predicted + eye[:, 2 * n : -1]
            surprise = surprise + (real - assumed) @ goal.mT * one
            estimate = predicted + now(self.observer.gains) @ surprise
        action = np.where(abs(extra) <= rounding, 0.0, extra).mT * one - gain @ estimate
        rows = [
            moved(stacks.A, stacks.B, None if model._drift is None else now(model._drift), state)
        ]
        if self.observer:
            shift = drift(believed, model._costs.target, model._costs.target_action, last, first)
            rows += [moved(believed.A, believed.B, shift, estimate), 0.0 * eye[:, 2 * n : -1]]
        return Stretch(
            joined([[row] for row in (*rows, one)]),
            self._noise(
                now(stacks.process_noise), window(stacks.observation_noise, first + 1, last + 1)
            ),
            joined([[state], [action]]),
            stage_costs(model, first, last),
        )

    def poles(self) -> np.typing.NDArray[np.complex128]:
        settled = self.stretch(self.settled_from, self.settled_from + 1).dynamics[0]
        moving = self.model._system.n_states * (2 if self.observer else 1)
        return np.linalg.eigvals(settled[:moving, :moving]).astype(np.complex128)

    def stationary(self, discount: float, known: Floats | None = None) -> Total:
        """The cost of the settled loop. ``known`` is its quadratic part, if that is at hand."""
        stretch = self.stretch(self.settled_from, self.settled_from + 1)
        whole, cost = stretch.dynamics[0], stretch.state_cost()[0]
        F, shift, W, k = whole[:-1, :-1], whole[:-1, -1], stretch.noise[0, :-1, :-1], self.size - 1
        if known is None:
            idle = Equation(
                discount,
                F[None].copy(),
                zeros(k, 1),
                cost[None, :-1, :-1].copy(),
                zeros(1, 1),
                zeros(1, k),
            )
            known = cost_of(idle, np.zeros((1, k)))
        if known is None:
            return Total(np.zeros_like(cost), math.inf, math.inf)
        slope = np.linalg.solve(
            np.eye(k) - discount * F.T, cost[:-1, -1] + discount * F.T @ known @ shift
        )
        form = np.block([[known, slope[:, None]], [slope, np.zeros(1)]])
        jitter = _beyond_rounding(np.vdot(W, known), np.vdot(abs(W), abs(known)))
        if discount < 1:
            landing = whole[:, -1]
            each_step = cost[-1, -1] + discount * (landing @ form @ landing + jitter)
            form[-1, -1] = each_step / (1 - discount)
            return Total(form, 0.0, math.nan)
        rest = np.append(np.linalg.solve(np.eye(k) - F, shift), 1.0)
        outputs, weights = stretch.outputs[0], stretch.cost[0]
        sizes = abs(outputs) @ abs(rest)
        deviations = np.where(abs(outputs @ rest) > 1e-12 * sizes, outputs @ rest, 0.0)
        at_rest = _beyond_rounding(
            deviations @ weights @ deviations, abs(deviations) @ abs(weights) @ abs(deviations)
        )
        form[-1, -1] = -rest @ form @ rest
        average = jitter + at_rest
        return Total(form, average and math.copysign(math.inf, average), average)

    def ending(self) -> tuple[int, Total]:
        """The step from which the cost to go is known at once, and that cost."""
        if self.model._horizon is None:
            return self.settled_from, self.stationary(self.model._discount)
        n, form = self.model._system.n_states, np.zeros((self.size, self.size))
        form[:n, :n] = self.model._costs.final_cost[0]
        return self.model._horizon, Total(form, 0.0, math.nan)

    def forms(self, first: int, last: int, final: Floats) -> Iterator[tuple[int, Floats]]:
        """Yield the cost to go of stretches from ``last`` back to ``first``, with their starts."""
        space, stride = step_workspace(self.size, 0), 1 + _CHUNK // self.size**2
        while last > first:
            start = max(last - stride, first)
            stretch, forms = self.stretch(start, last), np.empty((last - start + 1, *final.shape))
            forms[-1] = final
            F, cost, noise = map(
                np.ascontiguousarray, (stretch.dynamics, stretch.state_cost(), stretch.noise)
            )
            _sum_back(self.model._discount, F, cost, noise, forms, space)
            yield start, forms
            last, final = start, forms[0]

    def total_from(self, t: int) -> Total:
        last, total = self.ending()
        for _, forms in self.forms(t, last, total.form):
            total = total._replace(form=forms[0])
        return total

    def value(self) -> float:
        (mean, cov), total = self.start(), self.total_from(0)
        return float(mean @ total.form @ mean + np.vdot(cov, total.form) + total.endless)


def _beyond_rounding(number: Any, size: Any) -> float:
    return float(number) if abs(number) > 1e-14 * size else 0.0


@kernel
def _sum_back(
    discount: float, F: Floats, cost: Floats, noise: Floats, forms: Floats, space: Floats
) -> None:
    corner = forms.shape[1] - 1
    for t in range(len(forms) - 2, -1, -1):
        now, later = at(forms, t), at(forms, t + 1)
        expand_state(view(space), now, at(F, t), at(cost, t), later, discount)
        mirror(now)
        now[corner, corner] += discount * inner(at(noise, t), later)
