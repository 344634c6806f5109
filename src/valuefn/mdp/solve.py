"""Solve a finite MDP, or evaluate a policy on one."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, read_only
from valuefn.core.digits import format_bound
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.mdp.backward_induction import induct_backward
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.build.names import state_values
from valuefn.mdp.driver import Answer, Method, iterate
from valuefn.mdp.methods.auto import auto
from valuefn.mdp.methods.linear_program import LinearProgram
from valuefn.mdp.methods.modified_policy_iteration import ModifiedPolicyIteration
from valuefn.mdp.methods.policy_iteration import PolicyIteration
from valuefn.mdp.methods.value_iteration import ValueIteration
from valuefn.mdp.model import MDP
from valuefn.mdp.solution import MDPSolution

MethodName: TypeAlias = Literal[
    "auto", "value_iteration", "policy_iteration", "modified_policy_iteration", "linear_program"
]
METHODS: dict[str, Callable[[StoredOperator, Run], Method]] = {
    "auto": auto,
    "value_iteration": ValueIteration,
    "policy_iteration": PolicyIteration,
    "modified_policy_iteration": ModifiedPolicyIteration,
    "linear_program": LinearProgram,
}
_Solution = TypeVar("_Solution", bound=MDPSolution)


def solve_mdp(
    model: MDP, method: str, initial: MDPSolution | ArrayLike | None, run: Run
) -> MDPSolution:
    problem = model._problem

    def make_operator(step: int) -> StoredOperator:
        return StoredOperator(problem.stage_at(step), model.discount, run.threads)

    answer = find_values(model, make_operator, len(problem.stages) > 1, method, initial, run)
    return checked(MDPSolution(**fields(model, answer, method, run)), answer, run)


def find_values(
    model: MDP,
    make_operator: Callable[[int], StoredOperator],
    varies: bool,
    method: str,
    initial: MDPSolution | ArrayLike | None,
    run: Run,
) -> Answer:
    """Hand the operator, or one for each step if it ``varies``, to the criterion's driver."""
    if method not in METHODS:
        raise ModelError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if model.horizon is not None:
        if initial is not None:
            raise TypeError("initial does not apply to a model with a horizon.")
        cached = lru_cache(maxsize=1)(make_operator)
        return induct_backward(
            lambda step: cached(step * varies),
            model.horizon,
            model._problem.final_rewards(),
            varies,
            run,
        )
    operator = make_operator(0)
    guess = None if initial is None else _read_initial(model, initial, operator)
    return iterate(operator, METHODS[method](operator, run), guess, run)


def _read_initial(model: MDP, initial: MDPSolution | ArrayLike, operator: StoredOperator) -> Floats:
    given: Any = initial
    if isinstance(initial, MDPSolution):
        given = initial.values.reshape(-1, initial.model.n_states)[0]
        given = given if initial.model.minimize == model.minimize else -given
        if initial.model.states != model.states:
            known = zip(initial.model.states, given.tolist(), strict=True)
            given = {state: value for state, value in known if state in model.states}
            if not given:
                raise ModelError("initial is the solution of a model with none of these states.")
    guess = np.zeros(operator.n_states)
    guess[: model.n_states] = model._problem.names.signed(
        state_values(given, model.states, name="initial")
    )
    guess[operator.pairs.terminal] = 0.0
    return guess


def fields(model: MDP, answer: Answer, method: str, run: Run) -> dict[str, Any]:
    """Put an answer in the user's terms, as the fields of `MDPSolution`."""
    problem = model._problem
    values = answer.values[..., : problem.n_states]
    if model.minimize:
        np.subtract(0.0, values, out=values)
    value, rounding = problem.from_start(values if model.horizon is None else values[0])
    margin = answer.error + rounding
    return {
        "model": model,
        "values": read_only(values),
        "policy": read_only(answer.actions[..., : problem.n_states]),
        "value": value,
        "lower": math.nextafter(value - margin, -math.inf) if margin else value,
        "upper": math.nextafter(value + margin, math.inf) if margin else value,
        "error_bound": answer.error,
        "converged": answer.converged,
        "iterations": run.iterations,
        "method": method if model.horizon is None else "backward_induction",
        "seconds": run.seconds,
        "_loss": answer.loss,
    }


def checked(solution: _Solution, answer: Answer, run: Run) -> _Solution:
    """Raise if it was not one of the caller's limits that kept the tolerance out of reach."""
    if answer.settled and not answer.converged:
        asked = "The default tolerance" if run.tol is None else f"tol={run.tol:g}"
        reachable = format_bound(1.1 * answer.error)
        raise ConvergenceError(
            f"{asked} is below what floating point can prove for this model. "
            f"tol={reachable} is reachable.",
            solution,
        )
    return solution
