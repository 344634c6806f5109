"""`SymbolArray`, an array of symbols, and the NumPy functions that need telling about it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import casadi
import numpy as np

from valuefn.nonlinear.tracing.symbols import OPERATIONS, Symbol, choose, length, lift, refuse


class SymbolArray(np.ndarray[Any, Any]):
    """Indexing, shapes and broadcasting are NumPy's own, so they cannot be mistraced."""

    __array_ufunc__ = Symbol.__array_ufunc__
    __array_function__ = Symbol.__array_function__  # type: ignore[assignment]

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        if dtype is float or dtype == np.float64:
            return self.copy()
        return super().astype(dtype, *arguments, **options)


def plain(value: Any) -> Any:
    """Strip the tracing classes from an argument, so that NumPy does not call back."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if isinstance(value, Symbol) or hasattr(value, "__array__"):
        return np.asarray(value)
    return value


def traced(value: Any) -> Any:
    """Give every array of objects in a result the tracing class."""
    if type(value) in (list, tuple):
        return type(value)(map(traced, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(SymbolArray) if value.ndim else value.item()
    return value


def _entrywise(operation: Callable[..., Any], count: int, **options: Any) -> Any:
    return np.frompyfunc(lambda *entries: operation(*map(lift, entries)), count, 1, **options)


def from_casadi(matrix: Any) -> Any:
    entries = np.empty(matrix.numel(), object)
    for i, node in enumerate(casadi.densify(matrix).nonzeros()):
        entries[i] = Symbol(casadi.SX(node))
    return entries.reshape(matrix.shape, order="F").view(SymbolArray)


def to_casadi(array: Any) -> Any:
    """A column for a number or a vector, else a matrix."""
    entries = np.asarray(array, object)
    column = casadi.vertcat(casadi.SX(0, 1), *(lift(entry).node for entry in entries.ravel("F")))
    return column.reshape(entries.shape) if entries.ndim == 2 else column


def apply_ufunc(ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    (out,) = options.pop("out", [None])
    options.pop("dtype", None)
    if ufunc.signature is not None:  # a product, which NumPy can do for any objects
        entrywise = ufunc
    elif ufunc.__name__ in OPERATIONS:
        entrywise = _entrywise(OPERATIONS[ufunc.__name__], ufunc.nin, identity=ufunc.identity)
    else:
        refuse(f"{ufunc.__name__} is not among the functions that can be traced. Do without it")
    result = traced(getattr(entrywise, method)(*plain(inputs), **options))
    if out is None:
        return result
    out[...] = result
    return out


def apply_function(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    if function in _FUNCTIONS:
        return traced(_FUNCTIONS[function](*arguments, **options))
    if function in _REDUCTIONS:  # these go on to a ufunc, which must still see the class
        subject = np.asarray(arguments[0]).view(SymbolArray)
        return traced(getattr(subject, _REDUCTIONS[function])(*arguments[1:], **options))
    return traced(function(*plain(arguments), **{k: plain(v) for k, v in options.items()}))


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return traced(_entrywise(choose, 3)(*plain((condition, if_true, if_false))))


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for ufunc, limit in zip([np.maximum, np.minimum] * 2, [a_min, a_max, min, max], strict=True):
        a = a if limit is None else apply_ufunc(ufunc, "__call__", (a, limit), {})
    return a


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = np.asarray(x, object).view(SymbolArray)
    along = {"axis": axis, "keepdims": keepdims}
    of_vectors = x.ndim == 1 or isinstance(axis, int)
    if ord in (None, "fro") or (ord == 2 and of_vectors):
        return _entrywise(length, 1)(plain((x * x).sum(**along)))
    if not (of_vectors and ord >= 1):
        refuse(f"the norm of order {ord} cannot be traced. Write it out")
    return abs(x).max(**along) if ord == np.inf else (abs(x) ** ord).sum(**along) ** (1 / ord)


def _square(matrix: Any) -> Any:
    if np.ndim(matrix) != 2:
        refuse("linear algebra can be traced for one matrix at a time. Use a loop")
    return casadi.sparsify(to_casadi(matrix))


def _solve(a: Any, b: Any) -> Any:
    return from_casadi(casadi.solve(_square(a), to_casadi(b))).reshape(np.shape(b))


def _interpolate(x: Any, xp: Any, fp: Any) -> Any:
    pieces = zip(itertools.pairwise(xp), itertools.pairwise(fp), strict=True)
    result = _where(x < xp[0], fp[0], fp[-1])
    for (left, right), (low, high) in pieces:
        line = low + (high - low) / (right - left) * (x - left)
        result = _where((left <= x) & (x < right), line, result)
    return result


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.interp: _interpolate,
    np.round: lambda a, decimals=0: np.rint(a * 10.0**decimals) / 10.0**decimals,
    np.any: functools.partial(np.logical_or.reduce, axis=None),
    np.all: functools.partial(np.logical_and.reduce, axis=None),
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda a: _solve(a, np.eye(len(a))),
    np.linalg.det: lambda a: Symbol(casadi.densify(casadi.det(_square(a)))),
}
_REDUCTIONS = {np.max: "max", np.amax: "max", np.min: "min", np.amin: "min"}
