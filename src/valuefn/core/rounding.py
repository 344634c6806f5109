"""Arithmetic on pairs of floats, good for about 32 digits (Dekker, 1971)."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import intrinsic

from valuefn.core.jit import helper

#: No float64 operation is off by more than this share of its result, underflow aside.
UNIT = 2.0**-53
#: More than any amount of underflow can lose.
UNDERFLOW = 1e-305


@intrinsic  # type: ignore[untyped-decorator]
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, rounded once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@helper
def add(high: float, low: float, term: float) -> tuple[float, float]:
    """Add ``term`` to the number ``high + low``."""
    total = high + term
    taken = total - high
    return total, low + ((high - (total - taken)) + (term - taken))


@helper
def add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """Add ``a * b`` to the number ``high + low``."""
    product = a * b
    return add(high, low + fma(a, b, -product), product)


@helper
def divide(high: float, low: float, by_high: float, by_low: float) -> tuple[float, float]:
    """Divide ``high + low`` by ``by_high + by_low``."""
    quotient = high / by_high
    remainder = fma(-quotient, by_high, high) + low - quotient * by_low
    return quotient, remainder / by_high
