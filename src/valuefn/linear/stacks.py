"""Checks that turn a caller's matrices into stacks: arrays of ``(steps, rows, columns)``.

A constant is a stack of one, and a vector is a matrix of one row, so kernels know one form.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from valuefn.core.arrays import Floats, as_floats, read_only
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.core.run import Run
from valuefn.linear.matrices.entries import copy, is_finite
from valuefn.linear.matrices.factors import SLACK, cholesky, factor_covariance
from valuefn.linear.matrices.views import at, scratch, view, workspace

#: The most numbers in one result: 32 GB.
MOST_NUMBERS = 4_000_000_000
#: Multiplications in one call of a kernel, which then takes well under a second.
WORK_PER_CALL = 400_000_000

#: Stands for a stack that is not given or not wanted.
NO_STACK: Floats = np.empty((0, 0, 0))

FLOAT = np.dtype(np.float64)

_Result = TypeVar("_Result")


def audibly(work: int, call: Callable[[], _Result]) -> _Result:
    """Make a call of about ``work`` multiplications that cannot be cut up, and hear Ctrl-C."""
    if work <= 10 * WORK_PER_CALL:
        return call()
    return cast(_Result, Run(threads=1).wait_for(call))


class Checked(NamedTuple):
    """A stack that an earlier model checked, and that a variant of it shares."""

    stack: Floats


@functools.lru_cache(maxsize=256)
def _small_zeros(rows: int, columns: int) -> Floats:
    return np.zeros((1, rows, columns))


def zeros(rows: int, columns: int) -> Floats:
    """A stack of one zero matrix, not to be written to."""
    return _small_zeros(rows, columns) if rows * columns < 4096 else np.zeros((1, rows, columns))


def shown(stack: Floats, *, vector: bool = False) -> Floats:
    """Return a stack as callers know it: read-only, with a time axis only if it varies."""
    entries = stack[:, 0] if vector else stack
    return read_only(entries[0] if len(stack) == 1 else entries)


def window(stack: Floats, first: int, last: int) -> Floats:
    """Return the entries for ``range(first, last)``, where the last entry holds from then on."""
    if len(stack) == 1:
        return stack
    return stack.take(np.arange(first, last), axis=0, mode="clip")


@kernel
def all_finite(entries: Floats) -> bool:
    return is_finite(view(entries))


def require_finite(array: Floats, name: str) -> None:
    if not all_finite(array.ravel()):
        for place in np.argwhere(~np.isfinite(array))[:1].tolist():
            where = f"{name}{place}" if place else name
            raise ModelError(f"{where} is {array[tuple(place)]}, but it must be finite.")


def require_no_infinity(observations: Floats, name: str) -> None:
    """NaN is allowed, as a missing entry."""
    if np.isinf(observations).any():
        require_finite(np.where(np.isnan(observations), 0.0, observations), name)


def owned(value: Any, name: str) -> Floats:
    """Return a finite float64 copy."""
    plain = type(value) is np.ndarray and value.dtype is FLOAT
    array: Floats = (value if plain else as_floats(value, name=name)).copy()
    require_finite(array, name)
    return array


def _wrong_shape(name: str, found: tuple[int, ...], wanted: str, reason: str) -> ModelError:
    return ModelError(f"{name} has shape {found}, but {wanted} was expected: {reason}.")


def as_matrices(
    value: object, name: str, rows: int | str, columns: int | str, reason: str
) -> Floats:
    """Check a matrix, with or without a time axis. A size that is free is given as its letter."""
    array = value.stack if isinstance(value, Checked) else owned(value, name)
    found = array.shape
    if array.ndim < 2:  # a row or a column, as the size that is known decides
        is_row = array.size == columns or (rows == 1 and columns != 1)
        array = array.reshape((1, 1, array.size) if is_row else (1, array.size, 1))
    elif array.ndim == 2:
        array = array[None]
    if array.ndim == 3 and len(array):
        _, height, width = array.shape
        fits = (height == rows or type(rows) is str) and (width == columns or type(columns) is str)
        if fits and (rows != columns or height == width):
            return array
    wanted = f"({rows}, {columns}) or (steps, {rows}, {columns})"
    raise _wrong_shape(name, found, wanted, reason)


def as_vectors(value: object, name: str, size: int, reason: str) -> Floats:
    """Check a vector, with or without a time axis. A number stands for all its entries."""
    array = value.stack[:, 0] if isinstance(value, Checked) else owned(value, name)
    if array.ndim == 0:
        return np.full((1, 1, size), array)
    is_column = array.shape == (size, 1)
    if array.size and (array.shape[-1] == size or is_column or array.ndim == size == 1):  # noqa: SIM102
        if array.ndim <= 2:
            return array.reshape(-1, 1, size)
    raise _wrong_shape(name, array.shape, f"({size},) or (steps, {size})", reason)


def as_vector(value: object, name: str, size: int, *, gaps: bool = False) -> Floats:
    """Check one state, action or observation. With ``gaps``, NaN is allowed."""
    array = as_floats(value, name=name)
    if array.size != size or (array.ndim > 1 and size not in array.shape):
        raise ModelError(f"{name} has shape {array.shape}, but ({size},) was expected.")
    vector = array.flatten()
    if not all_finite(vector):
        (require_no_infinity if gaps else require_finite)(vector, name)
    return vector


@kernel
def _symmetrise(stack: Floats) -> int:
    """Average each matrix with its transpose. Returns where they really differ, or -1."""
    n = stack.shape[1]
    for t in range(len(stack)):
        matrix = at(stack, t)
        for i in range(n):
            for j in range(i):
                lower, upper = matrix[i, j], matrix[j, i]
                if lower != upper:
                    size = math.sqrt(abs(matrix[i, i])) * math.sqrt(abs(matrix[j, j])) + abs(upper)
                    if abs(lower - upper) > SLACK * size:
                        return int((t * n + i) * n + j)
                    matrix[i, j] = matrix[j, i] = 0.5 * lower + 0.5 * upper
    return -1


def as_symmetric(value: object, name: str, size: int, reason: str) -> Floats:
    """Check a symmetric matrix. A number or a vector stands for a diagonal matrix."""
    if isinstance(value, Checked):
        return as_matrices(value, name, size, size, reason)
    array = owned(value, name)
    if array.ndim == 0 or array.shape == (size,):
        return (np.eye(size) * array)[None]
    stack = as_matrices(Checked(array), name, size, size, reason)
    if (place := _symmetrise(stack)) >= 0:
        t, i, j = map(int, np.unravel_index(place, stack.shape))
        raise ModelError(
            f"{_at_step(name, stack, t)} is not symmetric: entry [{i}, {j}] is "
            f"{stack[t, i, j]:.12g}, but [{j}, {i}] is {stack[t, j, i]:.12g}."
        )
    return stack


def _at_step(name: str, stack: Floats, t: int) -> str:
    return name if len(stack) == 1 else f"{name} at step {t}"


@kernel
def _least_pivot(stack: Floats, space: Floats) -> float:
    """The least of `cholesky`'s ratios, or ``-1 - t`` if matrix ``t`` is not semidefinite."""
    n, least = stack.shape[1], 1.0
    first, second = scratch(view(space), 0, n, n), scratch(view(space), 1, n, n)
    for t in range(len(stack)):
        copy(first, at(stack, t))
        ratio = cholesky(first)
        if ratio == 0.0 and factor_covariance(first, at(stack, t), second) < 0:
            return -1.0 - t
        least = min(least, ratio)
    return least


def independence(stack: Floats) -> float:
    """The least share of an entry's variance that is its own; negative if not semidefinite."""
    n = stack.shape[1]
    return _least_pivot(stack, workspace(2, n, n))


def as_covariances(value: object, name: str, size: int, reason: str) -> tuple[Floats, float]:
    """Check a covariance. Returns it and its `independence`."""
    stack = as_symmetric(value, name, size, reason)
    if (least := independence(stack)) >= 0:
        return stack, least
    t = int(-1 - least)
    variances = stack[t].diagonal()
    if variances.min() < 0:
        cause = f"its variance [{variances.argmin()}] is {variances.min():.6g}"
    else:
        cause = f"its least eigenvalue is {np.linalg.eigvalsh(stack[t])[0]:.6g}"
    raise ModelError(
        f"{_at_step(name, stack, t)} is not positive semidefinite, so not a covariance: {cause}."
    )


@kernel
def _factor_each(out: Floats, stack: Floats, spare: Floats) -> None:
    for t in range(len(stack)):
        factor_covariance(at(out, t), at(stack, t), view(spare))


def factors_of(covariances: Floats) -> Floats:
    """Return ``F`` with ``F[t].T @ F[t] == covariances[t]``."""
    out = np.empty(covariances.shape)
    _factor_each(out, covariances, np.empty(covariances.shape[1:]))
    return out


def require_constant(stack: Floats, name: str, reason: str) -> None:
    if len(stack) > 1:
        raise ModelError(f"{name} has a time axis of {len(stack)} steps, but {reason}.")


def require_steps(stack: Floats, name: str, least: int, most: int, reason: str) -> None:
    """A stack that varies must have from ``least`` to ``most`` entries."""
    if len(stack) > 1 and not least <= len(stack) <= most:
        wanted = f"{least} or {most}" if least < most else f"{most}"
        raise ModelError(
            f"{name} has a time axis of {len(stack)} steps, but {wanted} were expected: {reason}."
        )


def require_room(numbers: int, what: str, remedy: str) -> None:
    if numbers > MOST_NUMBERS:
        raise ModelError(
            f"{what} would take {numbers:,} numbers, and the limit is {MOST_NUMBERS:,}. {remedy}"
        )
