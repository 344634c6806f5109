"""`Symbol`, a number that records what is done to it, and refuses what it cannot record.

A bare CasADi symbol is never shown to a user's function, because it turns into NaN in `float`
and spreads over matrices by rules other than NumPy's.
"""

from __future__ import annotations

import contextvars
import math
import numbers
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import casadi
import numpy as np


class Untraceable(BaseException):
    """Holds the fix and the stack. It is no `Exception`, so a user's ``except`` lets it pass."""


#: Refusals so far in this trace, in case a bare ``except`` has swallowed one.
refusals: contextvars.ContextVar[list[Untraceable]] = contextvars.ContextVar("refusals")


def refuse(advice: str) -> NoReturn:
    refusal = Untraceable(advice, traceback.extract_stack())
    refusals.get([]).append(refusal)
    raise refusal


class Symbol:
    """A traced number. Comparisons give traced numbers too: 1 for true, 0 for false."""

    __slots__ = ("node", "squared")

    def __init__(self, node: Any, squared: Symbol | None = None) -> None:
        self.node = node
        # A length has no derivative at 0, but its square has.
        self.squared = squared

    def _constant(self, advice: str) -> float:
        if not self.node.is_constant():
            refuse(advice)
        return float(self.node)

    def __float__(self) -> float:
        return self._constant(
            "it needs a plain float there. Use NumPy's functions, such as np.sin, and build "
            "arrays with np.array([...]) or np.concatenate instead of writing into them"
        )

    def __bool__(self) -> bool:
        return bool(
            self._constant(
                "it branches on its arguments there. Use np.where, np.clip, np.maximum or "
                "np.minimum, and & and | in place of 'and' and 'or'"
            )
        )

    def __index__(self) -> int:
        return int(
            self._constant(
                "it needs a plain integer there. To look a row up by the step, give the table as "
                "parameters= and use parameters[t]; to round, use np.floor"
            )
        )

    __int__ = __index__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        from valuefn.nonlinear.tracing.arrays import apply_ufunc

        return apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        from valuefn.nonlinear.tracing.arrays import apply_function

        return apply_function(function, arguments, options)

    def item(self) -> Symbol:
        return self

    sum = copy = squeeze = conjugate = __pos__ = item

    def __repr__(self) -> str:
        return "<traced number>"


def lift(value: Any) -> Symbol:
    if isinstance(value, Symbol):
        return value
    if isinstance(value, np.ndarray) and value.size == 1:
        return lift(value.item())
    if not isinstance(value, numbers.Real | np.bool_):
        refuse(f"a {type(value).__name__} stands there for a real number. Use plain NumPy")
    return Symbol(casadi.SX(float(value)))


def _unary(name: str) -> Callable[[Any], Any]:
    code = getattr(casadi, f"OP_{name.upper()}")
    return lambda a: Symbol(casadi.SX.unary(code, lift(a).node))


def _binary(name: str) -> Callable[[Any, Any], Any]:
    code = getattr(casadi, f"OP_{name.upper()}")
    return lambda a, b: Symbol(casadi.SX.binary(code, lift(a).node, lift(b).node))


_exp, _log, _log1p, _sqrt, _floor, _abs, _not, _tanh = map(
    _unary, ["exp", "log", "log1p", "sqrt", "floor", "fabs", "not", "tanh"]
)
_times, _less, _at_most, _larger, _fmod, _copysign, _or_zero = map(
    _binary, ["mul", "lt", "le", "fmax", "fmod", "copysign", "if_else_zero"]
)


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    return _or_zero(condition, if_true) + _or_zero(_not(condition), if_false)


def length(squared: Any) -> Symbol:
    """The root of a sum of squares, with a slope of 0 at 0, so that ``norm(v) * v`` has one."""
    return Symbol(_sqrt(_larger(squared, 1e-150)).node, lift(squared))


def _multiply(a: Any, b: Any) -> Any:
    return a.squared if a is b and getattr(a, "squared", None) is not None else _times(a, b)


def _power(base: Any, exponent: Any) -> Any:
    base, exponent = lift(base), lift(exponent)
    if exponent.node.is_constant() and float(exponent) == 2:
        return _multiply(base, base)
    return Symbol(base.node**exponent.node)


def _remainder(a: Any, b: Any) -> Any:
    rest = _fmod(a, b)
    return rest + _or_zero(rest * b < 0, b)


def _round(a: Any) -> Any:
    rounded = _floor(a + 0.5)
    return rounded - ((rounded - a == 0.5) & (rounded % 2 == 1))


def _log_add_exp(a: Any, b: Any) -> Any:
    # With `abs` in place of `choose`, the curvature would be lost where a == b.
    first = a >= b
    return choose(first, a, b) + _log1p(_exp(choose(first, b - a, a - b)))


#: What each ufunc, by name, does to symbols.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _unary(name.replace("arc", "a"))
        for name in [
            *["sin", "cos", "tan", "arcsin", "arccos", "arctan", "erf", "sign", "floor", "ceil"],
            *["sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "fabs"],
            *["exp", "expm1", "log", "log1p", "sqrt"],
        ]
    },
    "add": _binary("add"),
    "subtract": _binary("sub"),
    "multiply": _multiply,
    "divide": _binary("div"),
    "negative": _unary("neg"),
    "reciprocal": _unary("inv"),
    "absolute": _abs,
    "square": lambda a: _multiply(a, a),
    "cbrt": lambda a: _copysign(_abs(a) ** (1 / 3), a),
    "hypot": lambda a, b: length(a * a + b * b),
    "arctan2": _binary("atan2"),
    "copysign": _copysign,
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_divide": lambda a, b: _floor((a - _remainder(a, b)) / b + 0.5),
    "rint": _round,
    "trunc": lambda a: _copysign(_floor(_abs(a)), a),
    "exp2": lambda a: 2.0**a,
    "log2": lambda a: _log(a) / math.log(2),
    "log10": lambda a: _log(a) / math.log(10),
    "logaddexp": _log_add_exp,
    "expit": lambda a: 0.5 + 0.5 * _tanh(0.5 * a),
    "heaviside": lambda a, at_zero: choose(a == 0, at_zero, a > 0),
    "less": _less,
    "less_equal": _at_most,
    "greater": lambda a, b: _less(b, a),
    "greater_equal": lambda a, b: _at_most(b, a),
    "equal": _binary("eq"),
    "not_equal": _binary("ne"),
    **dict.fromkeys(["power", "float_power"], _power),
    **dict.fromkeys(["positive", "conjugate"], lift),
    **dict.fromkeys(["maximum", "fmax"], _larger),
    **dict.fromkeys(["minimum", "fmin"], _binary("fmin")),
    **dict.fromkeys(["deg2rad", "radians"], lambda a: a * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda a: a * (180 / math.pi)),
    **dict.fromkeys(["logical_and", "bitwise_and"], _binary("and")),
    **dict.fromkeys(["logical_or", "bitwise_or"], _binary("or")),
    **dict.fromkeys(["logical_not", "invert"], _not),
}

_REFLECTED = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "pow": "power",
    "mod": "remainder",
    "floordiv": "floor_divide",
    "and": "bitwise_and",
    "or": "bitwise_or",
}
_COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}


def _operator(name: str, reflected: bool) -> Callable[[Symbol, Any], Any]:
    def operate(own: Symbol, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        is_number = isinstance(other, Symbol | float | int)
        operation = OPERATIONS[name] if is_number else getattr(np, name)
        return operation(other, own) if reflected else operation(own, other)

    return operate


def _add_methods() -> None:
    for name, operation in OPERATIONS.items():  # NumPy's loops over objects call these
        setattr(Symbol, name, operation)
    for short, name in {"neg": "negative", "abs": "absolute", "invert": "invert"}.items():
        setattr(Symbol, f"__{short}__", OPERATIONS[name])
    for short, name in (_REFLECTED | _COMPARISONS).items():
        setattr(Symbol, f"__{short}__", _operator(name, reflected=False))
    for short, name in _REFLECTED.items():
        setattr(Symbol, f"__r{short}__", _operator(name, reflected=True))
    setattr(Symbol, "__hash__", Symbol.__index__)  # noqa: B010


_add_methods()
