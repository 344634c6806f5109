"""Discounted, n-step and lambda-returns. Time is axis 0, and further axes are a batch."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from valuefn.core.arrays import as_count, as_floats, read_only
from valuefn.core.columns import as_discount, as_flags
from valuefn.core.errors import ModelError
from valuefn.core.threads import run_blocks, thread_count
from valuefn.learn.recurrences import (
    lambda_across,
    lambda_along,
    lambda_interleaved,
    window_across,
    window_along,
)

Returns = NDArray[np.floating[Any]]
Kernel = Callable[..., bool]
# Below this many entries a second thread costs more than it saves.
_LEAST_SHARED = 200_000
# The steps of one series that are worked on at once, within the first-level cache.
_STAGED = 512
_NARROW = 24
_is_writable = attrgetter("flags.writeable")


def lambda_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    discount: float,
    lam: float,
) -> Returns:
    """Return ``G[t] = r[t] + discount * ((1 - lam) * next_values[t] + lam * G[t + 1])``.

    Args:
        rewards: ``(T, ...)``. The result is float32 if this and ``next_values`` are.
        next_values: The value of the state that each step reaches. It is ignored, and may be
            NaN, where the step is terminated.
        terminated: Where the process ends: the return is ``r[t]``.
        truncated: Where the record stops. There, and in the last row, the return is
            ``r[t] + discount * next_values[t]``.

    Examples:
        >>> lambda_returns([1, 2, 3], [10, 20, 30], [0, 0, 0], discount=0.9, lam=1)
        array([27.1, 29. , 30. ])
    """
    columns = _columns(rewards, next_values, terminated, truncated)
    real = columns[0].dtype.type
    factors = real(as_discount(discount)), real(as_discount(lam, name="lam"))
    return _compute(lambda_along, lambda_across, columns, 0, *factors)


def n_step_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    discount: float,
    n_steps: int,
) -> Returns:
    """Return ``n_steps`` discounted rewards, or those that are left, and then the value reached.

    The arguments are those of `lambda_returns`. The time hardly depends on ``n_steps``.

    Examples:
        >>> n_step_returns([1, 2, 3], [10, 20, 30], [0, 0, 1], discount=0.9, n_steps=2)
        array([19. ,  4.7,  3. ])
    """
    columns = _columns(rewards, next_values, terminated, truncated)
    length = min(as_count(n_steps, name="n_steps"), len(columns[0]))
    factor = columns[0].dtype.type(as_discount(discount))
    return _compute(window_along, window_across, columns, length, factor, length)


def discounted_returns(
    rewards: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    discount: float,
    next_values: ArrayLike | None = None,
) -> Returns:
    """Return the discounted sum of the rewards from each step to its episode's end.

    Where the record stops first, ``next_values`` stands for the rest; by default 0.

    Examples:
        >>> discounted_returns([1, 1, 4], [0, 1, 1], discount=0.5)
        array([1.5, 1. , 4. ])
    """
    earned = _reals(rewards, "rewards")
    tails = np.zeros_like(earned) if next_values is None else next_values
    return lambda_returns(earned, tails, terminated, truncated, discount=discount, lam=1)


def _reals(value: ArrayLike, name: str) -> Returns:
    if type(value) is np.ndarray or (hasattr(value, "dtype") and not hasattr(value, "filled")):
        array = np.asarray(value)
        if array.dtype.char in "fd" and array.dtype.isnative:
            return array
    return as_floats(value, name=name)


def _columns(*given: Any) -> list[NDArray[Any]]:
    rewards, values = _reals(given[0], "rewards"), _reals(given[1], "next_values")
    if rewards.dtype != values.dtype:
        rewards, values = rewards.astype(np.float64), values.astype(np.float64)
    ended = as_flags(given[2], name="terminated")
    cut = ended if given[3] is None else as_flags(given[3], name="truncated")
    if not rewards.ndim:
        raise ModelError("rewards must have a row for each step.")
    for name, column in ("next_values", values), ("terminated", ended), ("truncated", cut):
        if column.shape != rewards.shape:
            raise ModelError(f"{name} has shape {column.shape}, but rewards {rewards.shape}.")
    return [rewards, values, ended.view(np.uint8), cut.view(np.uint8)]


def _compute(
    along: Kernel, across: Kernel, columns: list[Any], overlap: int, *options: Any
) -> Returns:
    """Run along each series where time is contiguous in memory, and else across the batch."""
    rewards, steps = columns[0], len(columns[0])
    if not rewards.size:
        return np.empty(rewards.shape, rewards.dtype)
    batch, shape = rewards.size // steps, rewards.shape
    # A few windows side by side fill no register, and are quicker to copy apart.
    by_series = batch <= (_NARROW if overlap else 1) or rewards.strides[0] == rewards.itemsize
    is_interleaved = not by_series and batch < _NARROW
    if by_series:
        columns = [column.T for column in columns]
        layout, room = (batch, steps), (6, min(max(_STAGED, 4 * overlap), steps) + overlap)
    elif is_interleaved:
        layout, room = (1, rewards.size), (2, _STAGED)
    else:
        layout, room = (steps, batch), (2, batch)
    flat = [column.ravel().reshape(layout) for column in columns]
    if not all(map(_is_writable, flat)):
        flat = list(map(read_only, flat))  # each mixture would compile another variant
    out: Returns = np.empty(layout, rewards.dtype)
    kernel = along if by_series else across

    def work(low: int, high: int) -> bool:
        return kernel(low, high, *flat, out, np.empty(room, out.dtype), *options)

    # Threads that wrote narrow strips of the same rows would share lines of the cache.
    most = min(rewards.size // _LEAST_SHARED, batch if by_series else batch // 256)
    if is_interleaved:
        arguments: Any = *flat, out, np.empty(room, out.dtype), *options, batch
        finite = lambda_interleaved(*arguments)
    elif most < 2:
        finite = work(0, batch)
    else:
        threads = min(thread_count(None), most)
        blocks = list(pairwise(batch * part // threads for part in range(threads + 1)))
        finite = all(run_blocks(work, blocks, threads))
    if not finite:
        raise _fault(*(column.T if by_series else column for column in columns[:3]))
    result: Returns = out.reshape(shape[::-1]).T if by_series else out.reshape(shape)
    return result


def _fault(rewards: Returns, values: Returns, terminated: Any) -> ModelError:
    for noun, column in ("reward", rewards), ("next value", np.where(terminated, 0, values)):
        for row, *rest in np.argwhere(~np.isfinite(column))[:1].tolist():
            where = f"row {row}" + f", column {', '.join(map(str, rest))}" * bool(rest)
            return ModelError(f"The {noun} in {where} is {column[row, *rest]}.")
    return ModelError(f"The returns are too large for {rewards.dtype}.")
