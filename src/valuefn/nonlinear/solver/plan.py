"""`Plan`: a trajectory that is being improved, its feedback law, and the passes over them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.run import interruptibly
from valuefn.linear.stacks import WORK_PER_CALL
from valuefn.nonlinear.problem import ControlProblem
from valuefn.nonlinear.solver.rollout import penalty, roll
from valuefn.nonlinear.solver.sweep import sweep, sweep_buffers

NO_ROWS: Floats = np.empty((0, 0))


class Sweep(NamedTuple):
    """What `sweep.sweep` returns. Here ``size`` counts the penalty too."""

    ending: int
    step: int
    saving: float
    size: float
    leverage: float


def _audible(work: int, kernel: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(interruptibly, work, kernel) if work > WORK_PER_CALL else kernel


class Plan:
    """The arrays of one solve.

    Attributes:
        path: A row for each step, as `stages.Layout` describes. ``trial`` is a second one.
        law: For each step, the gain, and in one more column minus the change of the action.
        merit: The path's ``cost``, plus the penalty of its constraints.
        multipliers: With ``stiffness``, the augmented Lagrangian: a column for each constraint.
    """

    def __init__(self, problem: ControlProblem) -> None:
        self.layout = layout = problem._model.layout
        steps, n, m = problem.horizon, layout.n, layout.m
        self.path, self.trial = (
            np.zeros((steps + 1, layout.width)),
            np.zeros((steps + 1, layout.width)),
        )
        self.law = np.zeros((steps, m, n + 1))
        self.multipliers, self.stiffness = np.zeros((2, steps + 1, layout.r))
        self.first_step, self.cost, self.merit = 0, math.nan, math.nan
        self._trial_cost = math.nan
        self._buffers = sweep_buffers(layout)
        # Python functions hear Ctrl-C by themselves, and may need to stay on this thread.
        work = steps * (1000 + (n + m) ** 3) * (problem._model.derivatives == "exact")
        self._roll, self._sweep = _audible(work // (n + m), roll), _audible(work, sweep)
        self.take_on(problem)

    def take_on(self, problem: ControlProblem) -> None:
        """Go on with a variant of the same sizes."""
        self.problem, self.context = problem, problem._context
        self.entries = problem._model.stages.entries(problem._parameters, problem._bounds)

    @property
    def states(self) -> Floats:
        return self.path[:, : self.layout.n]

    @property
    def actions(self) -> Floats:
        return self.path[:-1, self.layout.n : self.layout.n + self.layout.m]

    @property
    def gains(self) -> Floats:
        return self.law[:, :, :-1]

    @property
    def costs(self) -> Floats:
        return self.path[:, self.layout.n + self.layout.m]

    @property
    def constraints(self) -> Floats:
        return self.path[:, self.layout.width - self.layout.r :]

    @property
    def last_curvature(self) -> Floats:
        """That of the actions at the step where the last sweep ended."""
        return self._buffers[-1]

    def sweep(
        self, second_order: bool, amounts: tuple[float, ...], gaps: Floats = NO_ROWS
    ) -> Sweep:
        """``amounts`` are those of a `damping.Damping`."""
        problem, addresses = self.problem, self.entries.addresses
        ending, step, saving, size, leverage = self._sweep(
            addresses[1 + second_order],
            addresses[4 + second_order],
            self.context,
            self.first_step,
            self.path,
            self.law,
            problem._bounds,
            problem._bounded,
            self.multipliers,
            self.stiffness,
            gaps,
            *amounts,
            *self._buffers,
        )
        self.entries.check()
        return Sweep(ending, step, saving, size + abs(self.merit - self.cost), leverage)

    def attempt(self, share: float, pushes: Floats = NO_ROWS) -> float:
        """Roll the law out into ``trial``. Returns its merit, or NaN if that is not finite."""
        problem, addresses = self.problem, self.entries.addresses
        merit: float = self._roll(
            addresses.values,
            addresses.final_values,
            self.context,
            self.first_step,
            self.path,
            self.law,
            problem._bounds,
            share,
            pushes,
            self.trial,
        )
        self.entries.check()
        self._trial_cost = merit
        if self.layout.r:
            merit += penalty(self.trial, self.multipliers, self.stiffness)
        return merit if math.isfinite(merit) else math.nan

    def accept(self, merit: float) -> None:
        self.path, self.trial = self.trial, self.path
        self.cost, self.merit = self._trial_cost, merit

    def reprice(self) -> None:
        """Update the merit after a change of the multipliers or the stiffness."""
        self.merit = self.cost + penalty(self.path, self.multipliers, self.stiffness)

    def restart(self, start: Floats) -> bool:
        """Follow the law from ``start``. Returns False, and keeps the path, if that blows up."""
        self.trial[0, : start.size] = start
        merit = self.attempt(0.0)
        if math.isnan(merit):
            return False
        self.path[0, : start.size] = start
        self.accept(merit)
        return True

    def blow_up(self, what: str, remedy: str) -> ModelError:
        """Say where ``trial`` first fails to be finite."""
        n, m = self.layout.n, self.layout.m
        bad = ~np.isfinite(self.trial)
        for t, i in np.argwhere(bad[:, :n])[:1]:
            where = f"x[{t}] is the first state that is not finite: its entry {i} is"
            return ModelError(f"{what}, {where} {self.trial[t, i]}. {remedy}")
        for t, i in np.argwhere(bad[:, n + m :])[:1]:
            name = "final_" * int(t == len(bad) - 1) + (f"constraints[{i - 1}]" if i else "cost")
            return ModelError(f"{what}, {name} is {self.trial[t, n + m + i]} at step {t}. {remedy}")
        return ModelError(f"{what}, the total cost overflows. {remedy}")
