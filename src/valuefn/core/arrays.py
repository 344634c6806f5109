"""Array types, and the checks that turn a caller's input into them."""

from __future__ import annotations

import math
import numbers
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from valuefn.core.errors import ModelError

Floats: TypeAlias = NDArray[np.float64]
Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.integer[Any]]
Actions: TypeAlias = NDArray[np.int32]
# Kernels index with unsigned numbers, which spares Numba's test for a negative index.
Indices: TypeAlias = NDArray[np.uint32]

# Stands for "not given" in a kernel, where None would compile a second variant.
NO_FLOATS: Floats = np.empty(0)

_Array = TypeVar("_Array", bound=NDArray[Any])


def as_floats(value: object, *, name: str) -> Floats:
    """Return ``value`` as a C-ordered float64 array, copying only where it must."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cUSMm":
            raise TypeError(f"found {array.dtype.name} entries")
        return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{name} must be a rectangular array of real numbers: {error}") from None


def as_number(value: object, *, name: str) -> float:
    """Return ``value`` as a float that is not NaN."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or math.isnan(value):
        raise ModelError(f"{name} must be a number, not {value!r}.")
    return float(value)


def as_count(value: object, *, name: str, least: int = 1) -> int:
    """Return ``value`` as a whole number of at least ``least``; ``1e6`` is one."""
    number = as_number(value, name=name)
    if not number.is_integer() or number < least:
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(number)


def read_only(array: _Array) -> _Array:
    """Return a view for callers. Kernels keep the writable original: one compiled variant."""
    view = array.view()
    view.setflags(write=False)
    return view


def offsets(counts: Ints | Bools) -> Indices:
    """Return where each of a run of segments starts, and where the last one ends."""
    starts = np.zeros(counts.size + 1, np.uint32)
    np.cumsum(counts, dtype=np.uint32, out=starts[1:])
    return starts


def ranges(starts: Ints, counts: Ints) -> Ints:
    """Return ``starts[i] + arange(counts[i])`` for every ``i``, end to end."""
    ends = np.cumsum(counts, dtype=np.int64)
    positions: Ints = np.repeat(starts - (ends - counts), counts)
    positions += np.arange(positions.size)
    return positions


def at_least(array: NDArray[Any], size: int) -> NDArray[Any]:
    """Return the array, or a copy with zeros after it. Pages cost nothing until written."""
    if size <= len(array):
        return array
    larger = np.zeros((max(4 * len(array), size), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
