"""Run a user's functions on symbols, once, and say what to change where that fails."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

import casadi
import numpy as np

from valuefn.core.errors import ModelError
from valuefn.nonlinear.functions import UserFunction, culprit
from valuefn.nonlinear.tracing.arrays import from_casadi, to_casadi
from valuefn.nonlinear.tracing.parameters import TracedParameters
from valuefn.nonlinear.tracing.rebinding import rebound
from valuefn.nonlinear.tracing.symbols import Symbol, Untraceable, refusals

WAY_OUT = 'Or pass derivatives="finite_difference", which calls the function as it is.'


class Trace:
    """The symbols that all functions of one problem share."""

    def __init__(self, n_states: int, n_actions: int, parameter_shape: tuple[int, ...]) -> None:
        self.state, self.action = casadi.SX.sym("x", n_states), casadi.SX.sym("u", n_actions)
        self.step = casadi.SX.sym("t")
        self.parameters = TracedParameters(parameter_shape, self.step)

    def of(self, user: UserFunction | None) -> Any:
        """Return the function's result as a column, which is empty if there is no function."""
        if user is None:
            return casadi.SX(0, 1)
        try:
            return self._run(user, user.function)
        except (Exception, Untraceable):
            pass  # the copy understands more, but sees through less than the function itself does
        try:
            return self._run(user, rebound(user.function))
        except Untraceable as refusal:
            cause, stack = refusal.args
            depth = len(traceback.extract_stack())
            place = culprit(stack[depth:], user)
        except Exception as error:
            cause, place = _advice(error), culprit(error, user)
        raise ModelError(f"{user.name} cannot be traced{place}: {cause}. {WAY_OUT}")

    def _run(self, user: UserFunction, function: Callable[..., Any]) -> Any:
        swallowed: list[Untraceable] = []
        token = refusals.set(swallowed)
        try:
            state, action = from_casadi(self.state)[:, 0], from_casadi(self.action)[:, 0]
            with np.errstate(all="ignore"):
                result = user.apply(function, state, action, Symbol(self.step), self.parameters)
            column = to_casadi(np.array(result, object).ravel())
        except Exception:
            if not swallowed:
                raise
        finally:
            refusals.reset(token)
        if swallowed:  # NumPy, too, replaces some refusals with an error of its own
            raise swallowed[0]
        if column.numel() != user.size:
            raise ValueError(f"it returned {column.numel()} numbers in place of {user.size}")
        return column


def _advice(error: Exception) -> str:
    found = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
    if isinstance(error, IndexError):
        return f"{found}. Use np.where in place of a mask, and parameters[t] for a table"
    return f"{found}. Write that step with NumPy's own functions"


def call_casadi(function: Any, arguments: list[Any]) -> Any:
    """Call a ``casadi.Function`` on floats or on symbols, and return its first result."""
    if all(np.asarray(argument).dtype != object for argument in arguments):
        return function.call([casadi.DM(np.asarray(part)) for part in arguments])[0].full()
    expanded = function if function.is_a("SXFunction") else function.expand()
    return from_casadi(expanded.call([to_casadi(part) for part in arguments])[0])
