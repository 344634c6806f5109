"""`ControlProblem`: dynamics, costs and constraints over a horizon."""

from __future__ import annotations

import copy
import pickle
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, read_only
from valuefn.core.errors import ModelError
from valuefn.linear.stacks import require_room
from valuefn.linear.system import KEEP, Change, Unchanged
from valuefn.nonlinear.arguments import (
    as_actions,
    as_bounds,
    as_parameters,
    as_point,
    as_rows,
    sizes,
)
from valuefn.nonlinear.functions import Function
from valuefn.nonlinear.model import Derivatives, Model
from valuefn.nonlinear.stages import context_of

Bounds = tuple[ArrayLike | None, ArrayLike | None]


class ControlProblem:
    """Minimise ``sum(cost(x[t], u[t])) + final_cost(x[N])`` with ``x[t+1] = dynamics(x[t], u[t])``.

    The functions are ordinary NumPy, on vectors. One that names a further argument ``t`` or
    ``parameters`` is given the step or the parameter array. They are traced and compiled here,
    so whatever else they read counts as constant.

    Args:
        start: ``x[0]``.
        initial_actions: A first guess: ``(N, m)``, or one action for all steps. Default: zeros.
        initial_states: A first guess of ``(N + 1, n)`` states, which need not obey the dynamics.
        horizon: ``N``, unless ``initial_actions`` tells it.
        n_actions: ``m``, unless ``initial_actions`` or ``action_bounds`` tells it.
        action_bounds: ``(lower, upper)``; either may be None.
        constraints: ``constraints(x, u) <= 0`` must hold, in each entry, at steps 0 to ``N - 1``.
        final_constraints: Likewise for ``final_constraints(x[N])``.
        parameters: An array that can change without compiling again. ``parameters[t]`` is its
            last row for any later step.
        derivatives: ``finite_difference`` calls the functions as they are, and is far slower.

    Examples:
        >>> ControlProblem(lambda x, u: x + u, lambda x, u: u @ u, lambda x: x @ x,
        ...                start=[5.0], horizon=2, action_bounds=(-1, 1))
        ControlProblem: 1 state, 1 action, horizon 2, bounded actions
    """

    def __init__(
        self,
        dynamics: Function,
        cost: Function | None,
        final_cost: Function | None = None,
        *,
        start: ArrayLike,
        initial_actions: ArrayLike | None = None,
        initial_states: ArrayLike | None = None,
        horizon: int | None = None,
        n_actions: int | None = None,
        action_bounds: Bounds | None = None,
        constraints: Function | None = None,
        final_constraints: Function | None = None,
        parameters: ArrayLike | None = None,
        derivatives: Derivatives = "exact",
    ) -> None:
        if cost is None and final_cost is None:
            raise ModelError("There is nothing to minimise: give cost or final_cost.")
        self._start = as_point(start, "start")
        steps, m = sizes(self._start.size, initial_actions, horizon, n_actions, action_bounds)
        self._set_guess(steps, as_bounds(action_bounds, m), initial_actions, initial_states)
        functions = {
            "dynamics": dynamics,
            "cost": cost,
            "final_cost": final_cost,
            "constraints": constraints,
            "final_constraints": final_constraints,
        }
        self._compile(functions, derivatives, as_parameters(parameters))

    def _set_guess(self, horizon: int, bounds: Floats, actions: object, states: object) -> None:
        n, m = self._start.size, bounds.shape[1]
        require_room(horizon * (n + 3) * (m + 2), "A solution", "Shorten the horizon.")
        self._bounds, self._bounded = bounds, bool(np.isfinite(bounds).any())
        self._actions = as_actions(actions, "initial_actions", horizon, bounds)
        self._states = None if states is None else as_rows(states, "initial_states", horizon + 1, n)

    def _compile(self, functions: dict[str, Any], derivatives: str, parameters: Floats) -> None:
        start = self._start, self._actions[0]
        self._model = Model(functions, derivatives, *start, parameters, self.horizon, self._bounds)
        self._parameters, self._context = parameters, context_of(parameters)

    def replace(
        self,
        *,
        start: ArrayLike | Unchanged = KEEP,
        parameters: ArrayLike | Unchanged = KEEP,
        horizon: int | Unchanged = KEEP,
        initial_actions: Change = KEEP,
        initial_states: Change = KEEP,
        action_bounds: Bounds | Unchanged | None = KEEP,
        dynamics: Function | Unchanged = KEEP,
        cost: Function | Unchanged | None = KEEP,
        final_cost: Function | Unchanged | None = KEEP,
        constraints: Function | Unchanged | None = KEEP,
        final_constraints: Function | Unchanged | None = KEEP,
        derivatives: Literal["exact", "finite_difference"] | Unchanged = KEEP,
    ) -> ControlProblem:
        """Return a variant. It compiles again only for new functions or a new shape of parameters.

        None removes an argument. A new horizon cuts the guesses, or repeats their last row.
        """
        new = copy.copy(self)
        if start is not KEEP:
            new._start = as_point(start, "start")
            if new._start.size != self.n_states:
                raise ModelError(f"start has {new._start.size} entries, not {self.n_states}.")
        if any(
            each is not KEEP for each in (horizon, initial_actions, initial_states, action_bounds)
        ):
            new._change_guess(horizon, action_bounds, initial_actions, initial_states)
        functions = {
            "dynamics": dynamics,
            "cost": cost,
            "final_cost": final_cost,
            "constraints": constraints,
            "final_constraints": final_constraints,
        }
        changes = {name: given for name, given in functions.items() if given is not KEEP}
        values = self._parameters if parameters is KEEP else as_parameters(parameters)
        if changes or derivatives is not KEEP or not self._model.fits(values):
            kind = self._model.derivatives if derivatives is KEEP else derivatives
            new._compile(self._model.given | changes, kind, values)
        elif parameters is not KEEP:
            new._parameters, new._context = values, context_of(values)
        return new

    def _change_guess(self, horizon: Any, bounds: Any, actions: Any, states: Any) -> None:
        if horizon is KEEP:
            has_rows = actions is not KEEP and np.ndim(actions) == 2
            horizon = len(actions) if has_rows else self.horizon
        steps, m = sizes(self.n_states, None, horizon, self.n_actions, None)
        require_room(steps * (self.n_states + m), "A solution", "Shorten the horizon.")
        if actions is KEEP:
            actions = self._actions.take(np.arange(steps), axis=0, mode="clip")
        if states is KEEP and (states := self._states) is not None:
            states = states.take(np.arange(steps + 1), axis=0, mode="clip")
        limits = self._bounds if bounds is KEEP else as_bounds(bounds, m)
        self._set_guess(steps, limits, actions, states)

    @property
    def n_states(self) -> int:
        return self._start.size

    @property
    def n_actions(self) -> int:
        return int(self._actions.shape[1])

    @property
    def horizon(self) -> int:
        return len(self._actions)

    @property
    def start(self) -> Floats:
        return read_only(self._start)

    @property
    def initial_actions(self) -> Floats:
        return read_only(self._actions)

    @property
    def initial_states(self) -> Floats | None:
        return None if self._states is None else read_only(self._states)

    @property
    def action_bounds(self) -> tuple[Floats, Floats] | None:
        return (read_only(self._bounds[0]), read_only(self._bounds[1])) if self._bounded else None

    @property
    def parameters(self) -> Floats | None:
        return read_only(self._parameters) if self._parameters.size else None

    @property
    def dynamics(self) -> Function:
        return self._model.given["dynamics"]  # type: ignore[no-any-return]

    @property
    def cost(self) -> Function | None:
        return self._model.given["cost"]  # type: ignore[no-any-return]

    @property
    def final_cost(self) -> Function | None:
        return self._model.given["final_cost"]  # type: ignore[no-any-return]

    def __copy__(self) -> ControlProblem:
        new = object.__new__(type(self))
        vars(new).update(vars(self))
        return new

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle  # unlike pickle, it stores closures and lambdas

        recipe = cloudpickle.dumps((self._model.given, self._model.derivatives))
        return vars(self) | {"_model": recipe}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        functions, derivatives = pickle.loads(state["_model"])
        self._compile(functions, derivatives, self._parameters)

    def __repr__(self) -> str:
        layout = self._model.layout
        counts = {"state": layout.n, "action": layout.m}
        limits = {
            "constraint": layout.n_constraints,
            "final constraint": layout.n_final_constraints,
        }
        sizes, further = (
            [f"{k} {noun}{'s' * (k > 1)}" for noun, k in each.items() if k]
            for each in (counts, limits)
        )
        parts = [
            *sizes,
            f"horizon {self.horizon:,}",
            *["bounded actions"] * self._bounded,
            *further,
        ]
        return f"ControlProblem: {', '.join(parts)}"
