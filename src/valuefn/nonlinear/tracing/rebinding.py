"""A copy of a user's function that sees tracing versions of NumPy, `math`, `min` and `max`.

``np.zeros`` and ``math.sin`` ask nothing of their arguments' class, so symbols alone cannot reach
them. Only the copy's own names are rebound: no module is patched, and other threads see nothing.
"""

from __future__ import annotations

import builtins
import functools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.extending import is_jitted

from valuefn.nonlinear.tracing.arrays import SymbolArray, traced
from valuefn.nonlinear.tracing.symbols import OPERATIONS, Symbol, lift

_MODULES = np, np.linalg, math
_LIBRARIES = "numpy", "scipy", "casadi", "numba", "pandas"
_MAKERS = {
    *[np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.copy, np.diag],
    *[np.zeros, np.ones, np.empty, np.full, np.eye, np.identity],
    *[np.zeros_like, np.ones_like, np.empty_like, np.full_like],
}
_MATH_NAMES = {
    "pow": "power",
    **{f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]},
}


class _LikeFloat(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, float | Symbol)


class _Float(float, metaclass=_LikeFloat):
    dtype = np.dtype(float)

    def __new__(cls, value: Any = 0.0) -> Any:
        return lift(value) if isinstance(value, Symbol | SymbolArray) else float(value)


def _extreme(builtin: Callable[..., Any], name: str) -> Callable[..., Any]:
    def extreme(*arguments: Any, **options: Any) -> Any:
        entries = list(arguments[0] if len(arguments) == 1 else arguments)
        if options or not any(isinstance(entry, Symbol | SymbolArray) for entry in entries):
            return builtin(entries, **options)
        return functools.reduce(OPERATIONS[name], entries)

    return extreme


_BUILTINS = vars(builtins) | {
    "float": _Float,
    "max": _extreme(max, "maximum"),
    "min": _extreme(min, "minimum"),
}


def _from_math(function: Callable[..., Any]) -> Callable[..., Any]:
    operation = OPERATIONS.get(_MATH_NAMES.get(function.__name__, function.__name__))

    def call(*arguments: Any) -> Any:
        is_traced = any(isinstance(argument, Symbol) for argument in arguments)
        return (operation if operation and is_traced else function)(*arguments)

    # The remainder of `math` rounds to the nearest, and NumPy's down.
    return function if function is math.remainder else call


def _from_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        return traced(function(*traced(arguments), **options))

    def make(*arguments: Any, **options: Any) -> Any:
        def is_float(kind: Any) -> bool:
            return kind is _Float or kind is np.float64

        if is_float(options.get("dtype")) or is_float(arguments[-1]):
            loosened = [object if is_float(argument) else argument for argument in arguments]
            return call(*loosened, **options | ({"dtype": object} if "dtype" in options else {}))
        made = call(*arguments, **options)
        has_floats = isinstance(made, np.ndarray) and made.dtype == float and made.ndim
        if has_floats and not any(made is argument for argument in arguments):
            return traced(made.astype(object))  # so that symbols can be written into it
        return made

    for method in ("reduce", "accumulate", "outer") * isinstance(function, np.ufunc):
        setattr(call, method, getattr(function, method))
    return make if function in _MAKERS else call


class _Module:
    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return rebound(getattr(self._module, name))


class _Object:
    """Stands in for ``self``, so that the methods that a method calls are rebound too."""

    def __init__(self, original: Any) -> None:
        vars(self)["__original"] = original

    def __getattribute__(self, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        return own if name == "__dict__" else rebound(getattr(own["__original"], name))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _copy(function: Any, copies: dict[Any, Any]) -> Any:
    names = function.__globals__ | {"__builtins__": _BUILTINS}
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    copy = copies[function] = types.FunctionType(
        function.__code__, names, function.__name__, function.__defaults__, cells
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    for name in names.keys() & _names(function.__code__):
        names[name] = rebound(names[name], copies)
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        if original != types.CellType():  # which is how to ask whether a cell is empty
            cell.cell_contents = rebound(original.cell_contents, copies)
    return copy


def rebound(value: Any, copies: dict[Any, Any] | None = None) -> Any:
    """Return the tracing version of a function or module, and any other value as it is."""
    copies = {} if copies is None else copies
    if any(value is module for module in _MODULES):
        return _Module(value)
    if not callable(value) or isinstance(value, type):
        return value
    if is_jitted(value):
        return rebound(value.py_func, copies)
    if isinstance(value, functools.partial):
        return functools.partial(rebound(value.func, copies), *value.args, **value.keywords)
    if isinstance(value, types.MethodType):
        owner = value.__self__
        owner = owner if isinstance(owner, type) or type(owner) is _Object else _Object(owner)
        return types.MethodType(rebound(value.__func__, copies), owner)
    if isinstance(type(value).__call__, types.FunctionType) and not hasattr(value, "__name__"):
        return rebound(value.__call__, copies)
    library = (getattr(value, "__module__", None) or "").partition(".")[0]
    if library == "math":
        return _from_math(value)
    if isinstance(value, np.ufunc) or (library == "numpy" and hasattr(value, "__name__")):
        return _from_numpy(value)
    if isinstance(value, types.FunctionType) and library not in _LIBRARIES:
        return copies.get(value) or _copy(value, copies)
    return value
