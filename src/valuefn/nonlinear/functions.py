"""The functions that a user gives: what they are called with, and what they must return."""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, as_floats
from valuefn.core.errors import ModelError
from valuefn.nonlinear.stages import Layout

Function = Callable[..., Any]
_NOT_THE_USERS = os.path.dirname(__file__), os.path.dirname(np.__file__)


class HeldRows(np.ndarray[Any, Any]):
    """``parameters`` as a function sees it on floats: a row past the end is the last row."""

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) and index else [index]
        if self.ndim and isinstance(first, int | np.integer):
            index = (min(first, len(self) - 1), *rest)
        return np.asarray(self)[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def culprit(error: BaseException | list[traceback.FrameSummary], user: UserFunction) -> str:
    """Name the deepest line of the user's own code on the way to an error."""
    stack = error if isinstance(error, list) else traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not frame.filename.startswith(_NOT_THE_USERS)]
    home = getattr(getattr(user.function, "__code__", None), "co_filename", None)
    own = [f for f in frames if f.filename == home or "site-packages" not in f.filename] or frames
    if not own:
        return ""
    text = f" ({own[-1].line})" if own[-1].line else ""
    return f" at line {own[-1].lineno} of {os.path.basename(own[-1].filename)}{text}"


def with_extras(function: Function, names: tuple[str, ...]) -> Function:
    """Declare that ``function(x, u, **extras)`` wants these extras."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(function)["__signature__"] = inspect.Signature(
        [inspect.Parameter(name, kind) for name in ("x", "u", *names)]
    )
    return function


def _from_casadi(given: Any, name: str, arity: int) -> tuple[Function, tuple[str, ...]]:
    extras = tuple("t" if label == "t" else "parameters" for label in given.name_in()[arity:])
    if given.n_in() < arity or len(set(extras)) < len(extras):
        raise ModelError(
            f"{name} is a CasADi Function with the inputs {given.name_in()}, but it must take "
            f"{'x and u' if arity == 2 else 'x'}, then at most one named 't' and one of parameters."
        )

    def function(*arguments: Any, **named: Any) -> Any:
        from valuefn.nonlinear.tracing.trace import call_casadi

        return call_casadi(given, [*arguments, *(named[extra] for extra in extras)])

    return function, extras


def read_signature(
    function: object, name: str, arity: int, has_parameters: bool = True
) -> tuple[Function, tuple[str, ...]]:
    """Return a Python function, and which of ``t`` and ``parameters`` it is to be given."""
    form = f"{name}({'x, u' if arity == 2 else 'x'})"
    if not callable(function):
        raise ModelError(f"{name} must be a function {form}, not {type(function).__name__}.")
    if type(function).__module__.startswith("casadi"):
        return _from_casadi(function, name, arity)
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in function
        return function, ()
    further = list(signature.parameters.values())[arity:]
    extras = tuple(
        each.name
        for each in further
        if each.name == "t"
        or (each.name == "parameters" and (has_parameters or each.default is each.empty))
    )
    try:
        signature.bind(*[None] * arity, **dict.fromkeys(extras))
    except TypeError:
        raise ModelError(
            f"{name} takes {signature}, but it is called as {form}. "
            "Any further argument must be named t or parameters, or have a default."
        ) from None
    return function, extras


class UserFunction:
    """One function, called on floats at the start to learn and check the size of its result."""

    def __init__(
        self, name: str, given: object, point: list[Floats], parameters: Floats, size: int | None
    ) -> None:
        self.name, self.takes_action = name, len(point) == 2
        self.function, self.extras = read_signature(given, name, len(point), parameters.size > 0)
        if "parameters" in self.extras and not parameters.size:
            raise ModelError(f"{name} takes parameters, but parameters= was not given.")
        try:
            with np.errstate(all="ignore"):
                result = self.apply(
                    self.function, point[0].copy(), point[-1].copy(), 0, parameters.view(HeldRows)
                )
        except Exception as error:
            sizes = f"{point[0].size} states" + f" and {point[-1].size} actions" * (len(point) - 1)
            raise ModelError(
                f"{name} fails{culprit(error, self)} when called at the start, with {sizes}: "
                f"{type(error).__name__}: {error}"
            ) from error
        if result is None:
            raise ModelError(f"{name} returned None. Is a return statement missing?")
        found = as_floats(result, name=f"The result of {name}")
        if size is not None and (found.size != size or size not in (*found.shape, 1)):
            wanted = "one number" if size == 1 else f"shape ({size},), like the state,"
            raise ModelError(f"{name} returned shape {found.shape}, but {wanted} was expected.")
        self.size = found.size
        kind = np.asarray(result).dtype
        self.precision = float(np.finfo(kind if kind == np.float32 else float).eps)

    def apply(self, function: Function, state: Any, action: Any, t: Any, parameters: Any) -> Any:
        arguments = (state, action) if self.takes_action else (state,)
        if not self.extras:
            return function(*arguments)
        named = {"t": t, "parameters": parameters}
        return function(*arguments, **{name: named[name] for name in self.extras})

    def __call__(self, point: Floats, n_states: int, t: int, parameters: HeldRows) -> Floats:
        """Return the flat result at ``point``, which is the state followed by the action."""
        own = point.copy()  # the function may write to its arguments
        result = self.apply(self.function, own[:n_states], own[n_states:], t, parameters)
        found = np.array(result, float).ravel()
        if found.size != self.size:
            raise ModelError(
                f"{self.name} returned {found.size} numbers at step {t}, but {self.size} before."
            )
        return found

    def require_repeatable(self, point: Floats, n_states: int, parameters: Floats) -> None:
        with np.errstate(all="ignore"):
            first, second = (self(point, n_states, 0, parameters.view(HeldRows)) for _ in range(2))
        if not np.array_equal(first, second, equal_nan=True):
            raise ModelError(
                f"{self.name} gives another result each time it is called with the same "
                "arguments. Leave noise out of the problem, and give it to simulate."
            )


class Stage(NamedTuple):
    """The functions of one step. The final stage has no dynamics."""

    dynamics: UserFunction | None
    cost: UserFunction | None
    constraints: UserFunction | None


class Functions:
    """All functions of a problem."""

    def __init__(
        self, given: dict[str, Any], state: Floats, action: Floats, parameters: Floats
    ) -> None:
        def checked(name: str, size: int | None) -> UserFunction | None:
            if given.get(name) is None and name != "dynamics":
                return None
            point = [state] if name.startswith("final") else [state, action]
            return UserFunction(name, given[name], point, parameters, size)

        self.running = Stage(
            checked("dynamics", state.size), checked("cost", 1), checked("constraints", None)
        )
        self.final = Stage(None, checked("final_cost", 1), checked("final_constraints", None))
        users = [user for user in (*self.running, *self.final) if user is not None]
        if parameters.size and not any("parameters" in user.extras for user in users):
            raise ModelError("parameters= was given, but no function has an argument of that name.")
        for user in users:
            user.require_repeatable(np.concatenate([state, action]), state.size, parameters)
        self.precision = max(user.precision for user in users)
        counts = [0 if s.constraints is None else s.constraints.size for s in self.stages]
        self.layout = Layout.of(state.size, action.size, *counts)

    @property
    def stages(self) -> tuple[Stage, Stage]:
        return self.running, self.final
