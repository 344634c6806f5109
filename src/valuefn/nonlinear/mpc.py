"""Model predictive control: solve, act, shift the plan, and solve again."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.linear.stacks import as_vector
from valuefn.nonlinear.problem import ControlProblem
from valuefn.nonlinear.solution import ControlSolution
from valuefn.nonlinear.solver.planner import ControlMethod, Planner, require_method


class MPC:
    """A controller that plans over the problem's horizon from each state that it is given.

    The functions' ``t`` counts from the first call, so ``parameters[t]`` moves along a reference.

    Args:
        method: With ``tol``, ``time_limit`` and ``max_iter``, as in `solve`, for each step.
            ``max_iter=1`` gives the real-time iteration.
        initial: A solution, actions or states for the first step to start from.

    Attributes:
        t: The number of steps taken since `reset`.

    Examples:
        >>> import valuefn as vf
        >>> problem = vf.ControlProblem(lambda x, u: x + u, lambda x, u: x @ x + 0.01 * u @ u,
        ...                             start=[0.0], horizon=10, action_bounds=(-1, 1))
        >>> vf.MPC(problem).step([5.0])
        array([-1.])
    """

    def __init__(
        self,
        problem: ControlProblem,
        method: ControlMethod = "auto",
        *,
        tol: float | None = None,
        time_limit: float | None = None,
        max_iter: int | None = None,
        initial: ControlSolution | ArrayLike | None = None,
    ) -> None:
        if not isinstance(problem, ControlProblem):
            raise TypeError(f"Expected a valuefn.ControlProblem, not {type(problem).__name__}.")
        require_method(method)
        self._given, self._method, self._initial = problem, method, initial
        self._run = Run(tol, time_limit, max_iter, threads=1)
        self.reset()

    def reset(self) -> None:
        """Go back to step 0, the problem's own parameters and the first guess."""
        self.t, self._problem, self._effort = 0, self._given, (0, 0.0)
        self._planner: Planner | None = None

    def step(self, state: ArrayLike, parameters: ArrayLike | None = None) -> Floats:
        """Return the action for ``state``, and advance ``t``.

        Args:
            parameters: New parameters, for this step and later ones.

        Raises:
            ConvergenceError: No minimum was found. ``t`` stays, so the step can be tried again.
        """
        run, problem = self._run, self._problem
        run.restart()
        start = as_vector(state, "state", problem.n_states)
        if parameters is not None:
            problem = self._problem = problem.replace(parameters=parameters)
        planner, self._planner = self._planner, None
        if planner is not None and planner.plan.problem._context is not problem._context:
            planner.plan.take_on(problem)
        if planner is None or not planner.advance(start) or not _improves(planner, run):
            planner = Planner(problem.replace(start=start), self._method, receding=True)
            planner.plan.first_step = self.t
            planner.begin(None if self.t else self._initial)
            planner.improve(run)
        self._planner, self._effort = planner, (run.iterations, run.seconds)
        self.t += 1
        return np.array(planner.plan.actions[0])

    @property
    def solution(self) -> ControlSolution:
        """The plan behind the last action. Its step 0 is the controller's ``t - 1``."""
        if self._planner is None:
            raise ModelError("There is no plan yet: call step first.")
        return self._planner.solution(*self._effort)

    def __repr__(self) -> str:
        return f"MPC at step {self.t:,} of a {self._given!r}"


def _improves(planner: Planner, run: Run) -> bool:
    """A shifted plan can be a worse start than the problem's own guess, which then has a turn."""
    try:
        planner.improve(run)
    except ConvergenceError:
        return False
    return True
