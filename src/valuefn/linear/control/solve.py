"""Solve an `LQR` or an `LQG`, or find the exact cost of a given linear policy."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.linear.control.equation import Equation
from valuefn.linear.control.horizon import sweep_back
from valuefn.linear.control.loop import Loop
from valuefn.linear.control.model import QuadraticModel
from valuefn.linear.control.riccati import cost_of, stabilising_root
from valuefn.linear.control.solution import (
    Feedback,
    LinearSolution,
    LQGController,
    LQGSolution,
    LQRSolution,
    Report,
)
from valuefn.linear.control.steady_filter import filter_gains, stable_start, steady_state_filter
from valuefn.linear.stacks import (
    as_matrices,
    as_symmetric,
    as_vectors,
    require_constant,
    require_room,
    require_steps,
    window,
)
from valuefn.linear.system import LinearSystem

#: A solution or its controller, a gain about the model's target, or ``(gain, feedforward)``.
LinearPolicy: TypeAlias = LinearSolution | LQGController | ArrayLike | tuple[ArrayLike, ArrayLike]


def solve(
    model: QuadraticModel, method: str, initial: LinearSolution | ArrayLike | None, run: Run
) -> LinearSolution:
    _require_auto(method)
    if model._horizon is None:
        feedback, report = _without_horizon(model, initial, run)
    else:
        _refuse_options("a linear model with a horizon, which one sweep solves", initial, run)
        gain, extra, P, slope, level, rooted = sweep_back(model, model._horizon, run)
        feedback = Feedback(gain, _feedforward(model, gain, extra), P, slope, level)
        method = "square_root_riccati_recursion" if rooted else "riccati_recursion"
        report = Report(method, model._horizon, run.seconds)
    solution = _with_filter(model, feedback, report, model._system, run)
    if report.converged and run.tol is not None and (report.error_estimate or 0.0) > run.tol:
        solution._report = solution._report._replace(converged=False)
        raise ConvergenceError(
            f"tol={run.tol:g} is below what floating point can hold: "
            f"about {report.error_estimate:.1g} is reachable.",
            solution,
        )
    return solution


def _require_auto(method: str) -> None:
    if method != "auto":
        raise TypeError(f"method={method!r} does not apply to a linear model. Leave it out.")


def _refuse_options(subject: str, initial: object, run: Run) -> None:
    if (
        initial is not None
        or run.tol is not None
        or run.time_limit < np.inf
        or run.max_iter < np.inf
    ):
        given = {"initial": initial is not None, "tol": run.tol is not None}
        given |= {"time_limit": run.time_limit < np.inf, "max_iter": True}
        raise TypeError(
            f"{next(name for name in given if given[name])}= does not apply to {subject}."
        )


def _equation(model: QuadraticModel) -> Equation:
    stacks = model._system._stacks
    return Equation(model._discount, stacks.A, stacks.B, *model._costs[:3])


def _without_horizon(
    model: QuadraticModel, initial: LinearSolution | ArrayLike | None, run: Run
) -> tuple[Feedback, Report]:
    equation, guess = _equation(model), None
    if initial is not None:
        n = model._system.n_states
        given = initial.cost_to_go if isinstance(initial, LinearSolution) else initial
        guess = as_symmetric(given, "initial", n, f"it is a cost to go of {n} states")[0].copy()
    P, gain, error, is_minimum, converged, method = stabilising_root(equation, run, guess)
    extra = np.zeros(len(gain))
    if model._drift is not None:
        discount, A, B, R = model._discount, equation.A[0], equation.B[0], equation.R[0]
        # The slope of the value where a step lands, as a fixed point of the closed loop.
        pushed = np.linalg.solve(
            np.eye(len(A)) - discount * (A - B @ gain).T, P @ model._drift[0, 0]
        )
        extra = -np.linalg.solve(R + discount * B.T @ P @ B, discount * B.T @ pushed)
    report = Report(method, run.iterations, run.seconds, converged, error, is_minimum)
    return Feedback(gain, _feedforward(model, gain, extra), P), report


def _feedforward(model: QuadraticModel, gain: Floats, extra: Floats) -> Floats:
    """Add what turns a feedback from ``x - target`` into one from ``x``."""
    if "target" in model._given or "target_action" in model._given:
        goal, held = (window(stack, 0, model._horizon or 1) for stack in model._costs[4:])
        extra += (
            (held + goal @ gain.mT)
            .reshape(-1, extra.shape[-1])
            .squeeze(0 if extra.ndim == 1 else ())
        )
    return extra


def _with_filter(
    model: QuadraticModel, feedback: Feedback, report: Report, believed: LinearSystem, run: Run
) -> LinearSolution:
    if not model._observed:
        return LQRSolution(model, feedback, report)
    if model._horizon is not None:
        gain, _ = filter_gains(believed, model._horizon)
    else:
        steady = steady_state_filter(believed)
        gain, believed = steady.filter_gain, stable_start(believed, steady)
    return LQGSolution(model, feedback, report._replace(seconds=run.seconds), believed, gain)


def _as_loop(model: QuadraticModel, policy: LinearPolicy) -> Loop:
    n, m, horizon = model._system.n_states, model._system.n_actions, model._horizon
    why = f"the model has {n} states and {m} actions"
    if isinstance(policy, LinearSolution):
        policy = policy.gain, policy.feedforward
    elif callable(policy) or hasattr(policy, "step") or hasattr(policy, "act"):
        raise TypeError(
            "Only a linear policy has an exact cost: give a solution, a gain or "
            "(gain, feedforward). simulate() estimates the cost of any other."
        )
    is_pair = isinstance(policy, tuple) and len(policy) == 2 and np.ndim(policy[0]) >= 2
    given = policy if isinstance(policy, tuple) and is_pair else (policy, None)
    gain = as_matrices(given[0], "gain", m, n, why)
    feedforward = None if given[1] is None else as_vectors(given[1], "feedforward", m, why)
    for name, stack in (
        ("gain", gain),
        ("feedforward", gain if feedforward is None else feedforward),
    ):
        if horizon is None:
            require_constant(stack, name, "the model has no horizon")
        else:
            require_steps(stack, name, horizon, horizon, f"the horizon is {horizon}")
    if feedforward is None:
        goal, held = (window(stack, 0, horizon or 1) for stack in model._costs[4:])
        feedforward = held + goal @ gain.mT
    return Loop(model, gain, feedforward)


def _believed_system(model: QuadraticModel, policy: LinearPolicy) -> LinearSystem:
    """A controller keeps the filter that it was designed with. A bare gain gets the model's."""
    if not (model._observed and isinstance(policy, LQGSolution)):
        return model._system
    believed, horizon = policy._believed, model._horizon
    if believed.n_observations != model._system.n_observations:
        raise ModelError(
            f"The controller reads {believed.n_observations} sensors, "
            f"but the model has {model._system.n_observations}."
        )
    if horizon is not None:
        believed._check_steps(horizon, horizon, f"the horizon is {horizon}")
    return believed


def evaluate(
    model: QuadraticModel, policy: LinearPolicy, method: str, initial: object, run: Run
) -> LinearSolution:
    _require_auto(method)
    _refuse_options("evaluating a linear policy, which is exact", initial, run)
    policy = policy._solution if isinstance(policy, LQGController) else policy
    loop, horizon = _as_loop(model, policy), model._horizon
    _, m, n = loop.gain.shape
    if horizon is None:
        P = cost_of(_equation(model), loop.gain[0])
        P = np.full((n, n), np.inf) if P is None else P
        feedback = Feedback(loop.gain[0], loop.feedforward[0, 0], P)
    else:
        require_room((horizon + 1) * (n + 1) ** 2, f"A horizon of {horizon:,}", "Leave it out.")
        forms = np.empty((horizon + 1, n + 1, n + 1))
        for first, part in loop.forms(0, horizon, loop.ending()[1].form):
            forms[first : first + len(part)] = part
            run.report(np.inf, 1 - first / horizon)
        feedback = Feedback(
            np.broadcast_to(loop.gain, (horizon, m, n)),
            np.broadcast_to(loop.feedforward[:, 0], (horizon, m)),
            *(forms[:, :n, :n], forms[:, n, :n], forms[:, n, n]),
        )
    report = Report("policy_evaluation", horizon or 1, run.seconds)
    return _with_filter(model, feedback, report, _believed_system(model, policy), run)


def closed_loop(model: QuadraticModel, policy: LinearPolicy) -> Loop:
    """Return the whole loop of a linear policy, with its filter where the model needs one."""
    loop = _as_loop(model, policy)
    if not model._observed:
        return loop
    if not (isinstance(policy, LQGSolution) and policy._model is model):
        policy = evaluate(model, policy, "auto", None, Run(threads=1))
    assert isinstance(policy, LQGSolution)
    return Loop(model, loop.gain, loop.feedforward, policy._observer)
