"""Solve an `ImplicitMDP`, or evaluate a policy on one, by sweeps over its grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np

from valuefn.core.arrays import Actions, Floats, as_floats, read_only
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, sort_labels
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.implicit.enumeration import compiled_if_possible
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.solution import ImplicitSolution
from valuefn.implicit.sweeps import GridOperator
from valuefn.mdp.backward_induction import induct_backward
from valuefn.mdp.build.names import state_values
from valuefn.mdp.certificate import DiscountedProver
from valuefn.mdp.driver import Answer, Method, iterate
from valuefn.mdp.methods.policy_sweeps import PolicySweeps, no_improvement
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import checked

SweepMethod = Literal["auto", "value_iteration", "modified_policy_iteration"]
METHODS = get_args(SweepMethod)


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
        improve: Method = no_improvement if is_plain else PolicySweeps(operator, run)
        return operator, iterate(operator, DiscountedProver(model.discount), improve, guess, run)

    operator, answer = compiled_if_possible(model._rules, job)
    actions, places = sort_labels(list(operator.action_numbers), "action")
    if (places != np.arange(places.size)).any():
        answer = answer._replace(actions=np.append(places, -1).astype(np.int32)[answer.actions])
    terms = start_terms(model, np.atleast_2d(answer.values)[0], operator.span)
    found = tabulated(
        model.states, actions, model.minimize, answer, (terms, abs(terms)), method, run
    )
    return checked(found, answer, run)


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
    """A terminal state is worth 0, whatever was given."""
    values = as_rewards(given, model.states, model.minimize, name, operator.span)
    values[operator.terminal_states()] = 0.0
    return values


def as_rewards(given: Any, states: Labels, minimize: bool, name: str, span: slice) -> Floats:
    """Read the values of ``states[span]`` from a solution, a function, a dict or an array."""
    if isinstance(given, ImplicitSolution | MDPSolution):
        solved: Any = given if isinstance(given, ImplicitSolution) else given.model
        first = np.nan_to_num(given.values.reshape(-1, len(solved.states))[0], posinf=0, neginf=0)
        given, minimize = first, solved.minimize
        if solved.states != states:
            known = zip(solved.states, first.tolist(), strict=True)
            given = {state: value for state, value in known if state in states}
            if not given:
                raise ModelError("initial is the solution of a model with none of these states.")
    elif not (callable(given) or isinstance(given, Mapping)):
        given = as_floats(given, name=name)
        given = given.ravel() if given.shape == getattr(states.backing, "shape", None) else given
    values = state_values(getattr(given, "py_func", given), states, name=name)[span]
    return -values if minimize else values.copy()


def start_terms(model: ImplicitMDP, values: Floats, span: slice) -> Floats:
    """Return the value of each start state in ``span``, times its chance."""
    chances = {model.states.index(state): chance for state, chance in model._start.items()}
    own = range(span.start, span.stop)
    return np.array([chance * values[k - span.start] for k, chance in chances.items() if k in own])


def tabulated(
    states: Labels,
    actions: Labels,
    minimize: bool,
    answer: Answer,
    start: tuple[Floats, Floats],
    method: str,
    run: Run,
) -> ImplicitSolution:
    """``start`` has terms that add up to the reward from the start, and terms for their sizes."""
    values = np.subtract(0.0, answer.values, out=answer.values) if minimize else answer.values
    value = 0.0 - math.fsum(start[0]) if minimize else math.fsum(start[0])
    margin = answer.error + 128 * UNIT * math.fsum(start[1])
    return ImplicitSolution(
        states=states,
        actions=actions,
        minimize=minimize,
        values=read_only(values),
        policy=read_only(answer.actions),
        value=value,
        lower=value - margin,
        upper=value + margin,
        error_bound=answer.error,
        policy_loss_bound=answer.loss,
        converged=answer.converged,
        iterations=int(run.iterations),
        method=method if values.ndim == 1 else "backward_induction",
        seconds=run.seconds,
    )
