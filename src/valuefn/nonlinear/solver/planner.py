"""One solve from start to finish. `solve` runs it once, and `MPC` at every step."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from valuefn.core.arrays import Floats, read_only
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.nonlinear.arguments import as_actions, as_rows
from valuefn.nonlinear.problem import ControlProblem
from valuefn.nonlinear.solution import ControlSolution, Trajectory
from valuefn.nonlinear.solver.corners import round_corners
from valuefn.nonlinear.solver.damping import Failure, Stalled
from valuefn.nonlinear.solver.descent import FIRST_ORDER_UNTIL, Descent
from valuefn.nonlinear.solver.guess import follow_guess
from valuefn.nonlinear.solver.lagrangian import Lagrangian
from valuefn.nonlinear.solver.plan import Plan
from valuefn.nonlinear.solver.rollout import shift

ControlMethod = Literal["auto", "ilqr", "ddp"]
_REMEDY = "Give other initial_actions=, or initial_states= to start from guessed states."


def require_method(method: str) -> None:
    if method not in FIRST_ORDER_UNTIL:
        raise ModelError(f"method must be 'auto', 'ilqr' or 'ddp', not {method!r}.")


def follow(plan: Plan, given: Trajectory) -> None:
    """Make a solution's law the plan's."""
    horizon, (n, m) = len(plan.law), plan.layout[:2]
    if (given.states.shape[1], given.actions.shape) != (n, (horizon, m)):
        raise ModelError(
            f"The solution has states of shape {given.states.shape} and actions of shape "
            f"{given.actions.shape}, but this problem's are {horizon + 1, n} and {horizon, m}."
        )
    plan.states[:], plan.actions[:] = given.states, given.actions
    if isinstance(given, ControlSolution):
        plan.gains[:] = given.gain


class Planner:
    def __init__(self, problem: ControlProblem, method: str, *, receding: bool = False) -> None:
        require_method(method)
        self.plan, self._method = Plan(problem), method
        self._lagrangian = None
        if self.plan.layout.r:
            self._lagrangian = Lagrangian(self.plan, start_is_given=receding)
        self._descent, self._converged = Descent(self.plan, method), False

    def begin(self, initial: Any) -> None:
        """Make a first plan that obeys the dynamics, from ``initial`` or the problem's guess."""
        plan, problem = self.plan, self.plan.problem
        states: Floats | None = None
        if isinstance(initial, Trajectory):
            follow(plan, initial)
            states = initial.states
            self._descent = Descent(plan, self._method, warm=initial.converged)
        elif initial is None:
            plan.actions[:], states = problem._actions, problem._states
        elif np.shape(initial)[:1] == (problem.horizon + 1,):
            plan.actions[:] = problem._actions
            states = as_rows(initial, "initial", problem.horizon + 1, problem.n_states)
        else:
            plan.actions[:] = as_actions(initial, "initial", problem.horizon, problem._bounds)
        guessed = states is not None and not isinstance(initial, Trajectory)
        if guessed or not plan.restart(problem._start):
            if states is None:
                raise plan.blow_up("Under the initial actions", _REMEDY)
            plan.actions[:] = plan.actions.clip(*problem._bounds)
            follow_guess(plan, states)
        self._descent.history.append(plan.cost)
        if self._lagrangian is not None:
            is_priced = isinstance(initial, ControlSolution)
            if is_priced and initial.multipliers.shape == plan.multipliers.shape:
                plan.multipliers[:] = initial.multipliers
            self._lagrangian.prepare(guessed=states is not None)

    def advance(self, state: Floats) -> bool:
        """Shift the plan by a step, and follow it from ``state``. False if that blows up."""
        plan = self.plan
        shift(plan.path, plan.law)
        plan.first_step += 1
        if self._lagrangian is not None:
            self._lagrangian.shift()
        self._descent = Descent(plan, self._method, warm=self._converged)
        if not plan.restart(state):
            return False
        self._descent.history.append(plan.cost)
        return True

    def improve(self, run: Run) -> None:
        self._converged = False
        try:
            try:
                self._converged = self._minimise(run)
            except Stalled as stalled:
                self._verify(run)  # a wrong trace would be the deeper cause
                self._converged = round_corners(self._descent, self._minimise, run, stalled)
        except Failure as failure:
            self._verify(run)
            raise ConvergenceError(
                str(failure), self.solution(run.iterations, run.seconds)
            ) from None
        self._verify(run)

    def _minimise(self, run: Run) -> bool:
        descent, lagrangian = self._descent, self._lagrangian
        return descent.minimise(run) if lagrangian is None else lagrangian.minimise(descent, run)

    def _verify(self, run: Run) -> None:
        plan = self.plan
        if (verifier := plan.problem._model.verifier) is not None:
            verifier.along(plan.path, plan.first_step, plan.problem._parameters, run.iterations)

    def solution(self, iterations: int, seconds: float) -> ControlSolution:
        plan, descent = self.plan, self._descent
        if not self._converged:
            descent.settle()
        return ControlSolution(
            read_only(plan.states.copy()),
            read_only(plan.actions.copy()),
            read_only(plan.costs.copy()),
            plan.cost,
            0.0 if self._lagrangian is None else self._lagrangian.violation,
            read_only(plan.problem._bounds),
            self._method,
            self._converged,
            iterations,
            seconds,
            read_only(plan.gains.copy()),
            descent.stationarity,
            read_only(np.array(descent.history)),
            read_only(plan.multipliers.copy()),
        )


def solve(problem: ControlProblem, method: str, initial: object, run: Run) -> ControlSolution:
    planner = Planner(problem, method)
    if problem._model.verifier is not None:
        problem._model.verifier.owe_a_check()
    planner.begin(initial)
    planner.improve(run)
    return planner.solution(run.iterations, run.seconds)
