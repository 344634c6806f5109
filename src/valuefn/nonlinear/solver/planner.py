"""One solve from start to finish. `solve` runs it once, and `MPC` at every step."""

from __future__ import annotations

from typing import Literal

import numpy as np

from valuefn.core.arrays import Floats, read_only
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.nonlinear.arguments import as_actions, as_rows
from valuefn.nonlinear.problem import ControlProblem
from valuefn.nonlinear.solution import ControlSolution, Trajectory
from valuefn.nonlinear.solver.descent import FIRST_ORDER_UNTIL, Descent
from valuefn.nonlinear.solver.damping import Damping, Failure
from valuefn.nonlinear.solver.guess import close_gaps, lay_out
from valuefn.nonlinear.solver.lagrangian import Lagrangian
from valuefn.nonlinear.solver.plan import Plan
from valuefn.nonlinear.solver.rollout import shift

MethodName = Literal["auto", "ilqr", "ddp"]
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

    def begin(self, initial: object, run: Run) -> None:
        """Make a first plan that obeys the dynamics, from ``initial`` or the problem's guess."""
        plan, problem = self.plan, self.plan.problem
        states: Floats | None = None
        if isinstance(initial, Trajectory):
            follow(plan, initial)
            states = initial.states
            self._descent = Descent(plan, self._method, warm=initial.converged)
        elif initial is None:
            plan.actions[:], states = problem._actions, problem._states
        elif np.shape(initial)[:1] == (problem.horizon + 1,):  # type: ignore[arg-type]
            plan.actions[:] = problem._actions
            states = as_rows(initial, "initial", problem.horizon + 1, problem.n_states)
        else:
            plan.actions[:] = as_actions(initial, "initial", problem.horizon, problem._bounds)
        if (states is None or isinstance(initial, Trajectory)) and plan.restart(problem._start):
            self._descent.history.append(plan.cost)
            self._prepare_constraints(initial)
            return
        if states is None:
            raise plan.blow_up("Under the initial actions", _REMEDY)
        plan.actions[:] = plan.actions.clip(*problem._bounds)
        gaps = lay_out(plan, states)
        try:
            if self._lagrangian is not None:  # obeying the dynamics may cost far more than the guess
                self._prepare_constraints(initial)
                self._lagrangian.prepare(abs(Damping().convex_sweep(plan, False, gaps).saving))
            close_gaps(plan, gaps, run)
        except Failure as failure:
            raise ConvergenceError(str(failure)) from None
        self._descent.history.append(plan.cost)

    def _prepare_constraints(self, initial: object) -> None:
        if self._lagrangian is not None:
            multipliers = getattr(initial, "multipliers", None)
            if np.shape(multipliers) == self.plan.multipliers.shape:  # type: ignore[arg-type]
                self.plan.multipliers[:] = multipliers
            self._lagrangian.prepare()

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
        descent, lagrangian, plan = self._descent, self._lagrangian, self.plan
        self._converged = False
        try:
            self._converged = (
                descent.minimise(run) if lagrangian is None else lagrangian.minimise(descent, run)
            )
        except Failure as failure:
            self._verify(run)  # a wrong trace would be the deeper cause
            raise ConvergenceError(str(failure), self.solution(run.iterations, run.seconds)) from None
        self._verify(run)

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
    planner.begin(initial, run)
    planner.improve(run)
    return planner.solution(run.iterations, run.seconds)
