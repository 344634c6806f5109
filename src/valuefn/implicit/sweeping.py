"""Solve an `ImplicitMDP`, or evaluate a policy on one, by sweeps over its grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from valuefn.core.arrays import Actions, Floats, as_floats, read_only
from valuefn.core.errors import ModelError
from valuefn.core.labels import sort_labels
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.implicit.enumeration import compiled_if_possible
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.solution import ImplicitSolution
from valuefn.implicit.sweeps import GridOperator, PolicySweeps
from valuefn.mdp.backward_induction import induct_backward
from valuefn.mdp.build.names import state_values
from valuefn.mdp.certificate import DiscountedProver
from valuefn.mdp.driver import Answer, iterate
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import checked

METHODS = "auto", "value_iteration", "modified_policy_iteration"


def sweep_grid(
    model: ImplicitMDP, method: str, initial: object, run: Run, fixed: Actions | None = None
) -> ImplicitSolution:
    """``fixed`` gives a policy, as each state's place among its actions, by step or for all."""
    if method not in METHODS:
        raise ModelError(
            f"An ImplicitMDP has no method {method!r}. Choose from {', '.join(METHODS)}, rtdp, "
            "fitted_value_iteration and approximate_lp, or solve model.stored()."
        )
    if model._criterion.is_total:
        raise ModelError('Sweeps cannot prove a total with discount=1. Use method="rtdp".')
    if model.horizon is not None and initial is not None:
        raise TypeError("initial does not apply to a model with a horizon.")

    def job(compiled: bool) -> tuple[GridOperator, Answer]:
        operator = GridOperator(model, compiled, run.threads, fixed)
        if model.horizon is not None:
            return operator, _induct(model, operator, fixed, run)
        guess = None if initial is None else _on_grid(model, operator, initial, "initial")
        is_plain = method == "value_iteration" or fixed is not None
        improve: Any = (lambda position: None) if is_plain else PolicySweeps(operator, run)
        return operator, iterate(operator, DiscountedProver(model.discount), improve, guess, run)

    operator, answer = compiled_if_possible(model._rules, job)
    name = method if model.horizon is None else "backward_induction"
    return checked(_solution(model, list(operator.action_numbers), answer, name, run), answer, run)


def _induct(model: ImplicitMDP, operator: GridOperator, fixed: Actions | None, run: Run) -> Answer:
    given, varies = model._final_values, fixed is not None and len(fixed) > 1
    final = np.zeros(operator.n_states)
    if given is not None:
        final = _on_grid(model, operator, given, "final_values")

    def operator_at(step: int) -> GridOperator:
        if fixed is None or not varies:
            return operator
        return operator.following(fixed[step])

    return induct_backward(operator_at, model.horizon or 0, final, varies, run)


def _on_grid(model: ImplicitMDP, operator: GridOperator, given: Any, name: str) -> Floats:
    """Return values as rewards. A terminal state is worth 0, whatever was given."""
    is_cost = model.minimize
    if isinstance(given, ImplicitSolution | MDPSolution):
        solved: Any = given if isinstance(given, ImplicitSolution) else given.model
        first = np.nan_to_num(given.values.reshape(-1, len(solved.states))[0], posinf=0, neginf=0)
        given, is_cost = first, solved.minimize
        if solved.states != model.states:
            known = zip(solved.states, first.tolist(), strict=True)
            given = {state: value for state, value in known if state in model.states}
            if not given:
                raise ModelError("initial is the solution of a model with none of these states.")
    elif not (callable(given) or isinstance(given, Mapping)):
        given = as_floats(given, name=name)
        given = given.ravel() if given.shape == model.shape else given
    values = state_values(getattr(given, "py_func", given), model.states, name=name)
    values *= -1.0 if is_cost else 1.0
    values[operator.terminal_states()] = 0.0
    return values


def _solution(
    model: ImplicitMDP, labels: list[Any], answer: Answer, method: str, run: Run
) -> ImplicitSolution:
    values, policy = answer.values, answer.actions
    if model.minimize:
        np.subtract(0.0, values, out=values)
    actions, places = sort_labels(labels, "action")
    if (places != np.arange(places.size)).any():
        policy = np.append(places, -1).astype(np.int32)[policy]
    first = values if model.horizon is None else values[0]
    terms = [chance * first[model.states.index(state)] for state, chance in model._start.items()]
    value = math.fsum(terms)
    margin = answer.error + 128 * UNIT * math.fsum(map(abs, terms))
    return ImplicitSolution(
        states=model.states,
        actions=actions,
        minimize=model.minimize,
        values=read_only(values),
        policy=read_only(policy),
        value=value,
        lower=value - margin,
        upper=value + margin,
        error_bound=answer.error,
        policy_loss_bound=answer.loss,
        converged=answer.converged,
        iterations=int(run.iterations),
        method=method,
        seconds=run.seconds,
    )
