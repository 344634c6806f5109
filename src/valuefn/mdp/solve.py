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
from valuefn.mdp.build.names import Names, state_values
from valuefn.mdp.certificate import DiscountedProver
from valuefn.mdp.driver import Answer, Method, iterate
from valuefn.mdp.methods.auto import auto
from valuefn.mdp.methods.linear_program import LinearProgram
from valuefn.mdp.methods.modified_policy_iteration import ModifiedPolicyIteration
from valuefn.mdp.methods.policy_iteration import PolicyIteration
from valuefn.mdp.methods.value_iteration import ValueIteration
from valuefn.mdp.mixture import policy_operator
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import Plan
from valuefn.mdp.problem import Problem
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.storage import Stage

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
_Solution = TypeVar("_Solution")


def solve_mdp(
    model: MDP, method: str, initial: MDPSolution | ArrayLike | None, run: Run
) -> MDPSolution:
    problem = model._problem
    varies = len(problem.stages) > 1
    answer = find_values(problem, lambda t: Plan(problem.stage_at(t)), varies, method, initial, run)
    return checked(MDPSolution(**fields(model, answer, method, run)), answer, run)


def find_values(
    problem: Problem,
    plan_at: Callable[[int], Plan],
    varies: bool,
    method: str,
    initial: MDPSolution | ArrayLike | None,
    run: Run,
) -> Answer:
    """Hand the stage, or one for each step if it ``varies``, to the criterion's driver."""
    if method not in METHODS:
        raise ModelError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    criterion, make_method = problem.criterion, METHODS[method]
    if criterion.horizon is not None:
        if initial is not None:
            raise TypeError("initial does not apply to a model with a horizon.")

        @lru_cache(maxsize=1)
        def operator_at(step: int) -> StoredOperator:
            return policy_operator(plan_at(step), criterion.discount, run.threads)

        final = problem.final_rewards()
        return induct_backward(
            lambda t: operator_at(t * varies), criterion.horizon, final, varies, run
        )

    plan = plan_at(0)
    guess = None if initial is None else read_initial(problem.names, initial, plan.stage)
    if criterion.is_total:
        from valuefn.mdp.total.solve import find_total

        return find_total(plan, criterion.must_end, make_method, guess, problem.names.state, run)
    operator = policy_operator(plan, criterion.discount, run.threads)
    if criterion.average:
        from valuefn.mdp.average import find_average

        return find_average(operator, make_method, guess, problem.names, run)
    prover = DiscountedProver(criterion.discount)
    return iterate(operator, prover, make_method(operator, run), guess, run)


def read_initial(names: Names, initial: MDPSolution | ArrayLike, stage: Stage) -> Floats:
    given: Any = initial
    if isinstance(initial, MDPSolution):
        given = initial.values.reshape(-1, initial.model.n_states)[0]
        given = np.where(np.isinf(given), 0.0, given)
        given = given if initial.model.minimize == names.minimize else -given
        if initial.model.states != names.states:
            known = zip(initial.model.states, given.tolist(), strict=True)
            given = {state: value for state, value in known if state in names.states}
            if not given:
                raise ModelError("initial is the solution of a model with none of these states.")
    elif isinstance(given, np.ndarray) and given.dtype.kind == "f":
        given = np.where(np.isinf(given), 0.0, given)  # the graph decides those afresh
    guess = np.zeros(stage.pairs.n_states)
    given = state_values(given, names.states, name="initial")
    guess[: given.size] = names.signed(given)
    guess[stage.at_rest] = 0.0
    return guess


def fields(model: MDP, answer: Answer, method: str, run: Run) -> dict[str, Any]:
    """Put an answer in the user's terms, as the fields of `MDPSolution`."""
    problem = model._problem
    values = answer.values[..., : problem.n_states]
    if model.minimize:
        np.subtract(0.0, values, out=values)
    value, rounding = problem.from_start(values if model.horizon is None else values[0])
    if model.average:
        value, rounding = problem.names.signed(answer.gain), 0.0
    margin = answer.error + rounding
    lower, upper = value, value
    if math.isnan(value):  # the start mixes both infinities
        lower, upper = -math.inf, math.inf
    elif margin and math.isfinite(value):
        lower = math.nextafter(value - margin, -math.inf)
        upper = math.nextafter(value + margin, math.inf)
    return {
        "model": model,
        "values": read_only(values),
        "policy": read_only(answer.actions[..., : problem.n_states]),
        "value": value,
        "lower": lower,
        "upper": upper,
        "error_bound": answer.error,
        "converged": answer.converged,
        "iterations": int(run.iterations),
        "method": method if model.horizon is None else "backward_induction",
        "seconds": run.seconds,
        "_loss": answer.loss,
    }


def checked(solution: _Solution, answer: Answer, run: Run) -> _Solution:
    """Raise if it was not one of the caller's limits that kept the tolerance out of reach."""
    if answer.settled and not answer.converged:
        if answer.error == math.inf:
            raise ConvergenceError(
                "No bound could be proved: the process can go on for more than about 1e13 steps, "
                "which floating point cannot tell from for ever. Try a discount just below 1.",
                solution,
            )
        asked = "The default tolerance" if run.tol is None else f"tol={run.tol:g}"
        reachable = format_bound(1.1 * answer.error)
        raise ConvergenceError(
            f"{asked} is below what floating point can prove for this model. "
            f"tol={reachable} is reachable.",
            solution,
        )
    return solution
