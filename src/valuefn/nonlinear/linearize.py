"""Nonlinear dynamics as a `LinearSystem`, about a point or along a trajectory."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, as_count
from valuefn.core.errors import ModelError
from valuefn.linear.system import LinearSystem
from valuefn.nonlinear.arguments import as_bounds, as_parameters, finite
from valuefn.nonlinear.functions import Function
from valuefn.nonlinear.model import Derivatives, Model
from valuefn.nonlinear.problem import ControlProblem
from valuefn.nonlinear.stages import call_each, context_of

_ROOM = 100_000  # numbers in the expansions of one stretch


def linearize(
    dynamics: Function | ControlProblem,
    state: ArrayLike,
    action: ArrayLike,
    *,
    t: int = 0,
    parameters: ArrayLike | None = None,
    derivatives: Derivatives = "exact",
    C: ArrayLike | None = None,
    process_noise: ArrayLike | None = None,
    observation_noise: ArrayLike | None = None,
    initial_cov: ArrayLike | None = None,
) -> LinearSystem:
    """Return ``x' = A x + B u + offset``, which matches the dynamics in value and slope.

    Its states and actions are the dynamics' own, not deviations. Its ``initial_mean`` is the
    first state. ``C`` and the covariances are passed on, for `LQG`.

    Args:
        dynamics: A function as for `ControlProblem`; or a problem, which is compiled already.
        state: ``(n,)``; or ``(N, n)`` or ``(N + 1, n)`` along a trajectory.
        action: ``(m,)``, or ``(N, m)``.
        t: The step of the first state.

    Examples:
        >>> system = linearize(lambda x, u: x**2 + u, [3.0], [0.0])
        >>> system.A, system.offset
        (array([[6.]]), array([-9.]))
    """
    states, actions = _points(finite(state, "state"), finite(action, "action"))
    (steps, m), n, first = actions.shape, states.shape[1], as_count(t, name="t", least=0)
    free = as_bounds(None, m)
    if isinstance(dynamics, ControlProblem):
        problem = dynamics if parameters is None else dynamics.replace(parameters=parameters)
        if (n, m) != (problem.n_states, problem.n_actions):
            raise ModelError(f"There are {n} states and {m} actions here, but not in {problem}.")
        model, values = problem._model, problem._parameters
    else:
        values, start = as_parameters(parameters), (states[0], actions[0])
        given = {"dynamics": dynamics}
        model = Model(given, derivatives, *start, values, first + steps, free, curvature=False)
    layout, entries, context = model.layout, model.stages.entries(values, free), context_of(values)
    points, results = (
        np.ascontiguousarray(np.hstack([states, actions])),
        np.empty((steps, 1 + layout.r + n)),
    )
    slopes, stride = np.empty((steps, n, n + m)), 1 + _ROOM // math.prod(layout.expansion_shape)
    expansions = np.zeros((min(steps, stride), *layout.expansion_shape))
    for low in range(0, steps, stride):
        rows = slice(low, low + stride)
        call_each(entries.addresses.values, points[rows], context, first + low, results[rows])
        call_each(
            entries.addresses.first,
            points[rows],
            context,
            first + low,
            expansions.reshape(len(expansions), -1),
        )
        entries.check()
        slopes[rows] = expansions[: len(points[rows]), :n, layout.columns]
    with np.errstate(all="ignore"):
        offset = results[:, -n:] - np.einsum("tij,tj->ti", slopes, points)
    for k, i in np.argwhere(~np.isfinite(offset))[:1]:
        raise ModelError(
            f"Entry {i} of the dynamics, or its slope, is not finite at step {first + k}."
        )
    if model.verifier is not None:
        model.verifier.at(points, results, first, values)
    return LinearSystem(
        slopes[:, :, :n],
        slopes[:, :, n:],
        C,
        offset=offset,
        process_noise=process_noise,
        observation_noise=observation_noise,
        initial_mean=states[0],
        initial_cov=initial_cov,
    )


def _points(states: Floats, actions: Floats) -> tuple[Floats, Floats]:
    """Return a row of each for every step."""
    shapes = f"state has shape {states.shape} and action {actions.shape}"
    if states.ndim < 2 and actions.ndim < 2:
        states, actions = states.reshape(1, -1), actions.reshape(1, -1)
    elif actions.ndim == 1:
        actions = actions[:, None]
    is_table = states.ndim == actions.ndim == 2 and states.size and actions.size
    if not is_table or len(states) - len(actions) not in (0, 1):
        raise ModelError(f"{shapes}. Give two vectors, or (N, m) actions with N or N + 1 states.")
    return states[: len(actions)], actions
