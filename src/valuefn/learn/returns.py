"""Discounted, n-step and lambda-returns. Time is axis 0, and further axes are a batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from valuefn.core.arrays import as_count, as_floats
from valuefn.core.columns import as_discount, as_flags
from valuefn.core.errors import ModelError
from valuefn.core.threads import run_blocks, split, thread_count
from valuefn.learn.recurrences import lambda_across, lambda_along, window_across, window_along

Returns = NDArray[np.floating[Any]]
# Below this many entries a second thread costs more than it saves.
_LEAST_SHARED = 200_000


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
    return _compute(lambda_along, lambda_across, columns, *factors)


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

    The arguments are those of `lambda_returns`. The time does not depend on ``n_steps``.

    Examples:
        >>> n_step_returns([1, 2, 3], [10, 20, 30], [0, 0, 1], discount=0.9, n_steps=2)
        array([19. ,  4.7,  3. ])
    """
    columns = _columns(rewards, next_values, terminated, truncated)
    length = min(as_count(n_steps, name="n_steps"), len(columns[0]))
    factor = columns[0].dtype.type(as_discount(discount))
    return _compute(window_along, window_across, columns, factor, length)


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
    if not isinstance(value, np.ma.MaskedArray) and hasattr(value, "dtype"):
        array = np.asarray(value)
        if array.dtype in (np.float32, np.float64):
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
    return [rewards, values, ended, cut]


def _compute(
    along: Callable[..., bool], across: Callable[..., bool], columns: list[Any], *options: Any
) -> Returns:
    """Run along each series where time is contiguous in memory, and else across the batch."""
    rewards = columns[0]
    if not rewards.size:
        return np.empty_like(rewards)
    steps, batch = len(rewards), math.prod(rewards.shape[1:])
    by_series = batch == 1 or rewards.strides[0] == rewards.itemsize
    if by_series:
        order = (*range(1, rewards.ndim), 0)
        flat = [_contiguous(column.transpose(order), (batch, steps)) for column in columns]
    else:
        flat = [_contiguous(column, (steps, batch)) for column in columns]
    out = np.empty_like(flat[0])
    threads = thread_count(None) if rewards.size >= 2 * _LEAST_SHARED else 1
    # Threads that wrote narrow strips of the same rows would share lines of the cache.
    threads = threads if by_series else max(min(threads, batch // 128), 1)
    blocks = split(batch, rewards.size // 4, threads, least=_LEAST_SHARED // 4)
    if by_series:
        finite = run_blocks(along, blocks, threads, *flat, out, *options)
    else:
        blocks = blocks if batch >= 128 * len(blocks) else [(0, batch)]
        scratch = np.empty((2, batch), out.dtype)
        finite = run_blocks(across, blocks, threads, *flat, out, scratch, *options)
    if by_series:
        out = out.reshape(*rewards.shape[1:], steps).transpose(-1, *range(rewards.ndim - 1))
    if not all(finite):
        raise _fault(*columns[:3])
    return np.asarray(out.reshape(rewards.shape))


def _contiguous(array: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    """Every input is made read-only, so that one compiled variant serves all."""
    view = np.ascontiguousarray(array).reshape(shape)
    view.setflags(write=False)
    return view.view(np.uint8) if view.dtype == np.bool_ else view


def _fault(rewards: Returns, values: Returns, terminated: Any) -> ModelError:
    for noun, column in ("reward", rewards), ("next value", np.where(terminated, 0, values)):
        for row, *rest in np.argwhere(~np.isfinite(column))[:1].tolist():
            where = f"row {row}" + f", column {', '.join(map(str, rest))}" * bool(rest)
            return ModelError(f"The {noun} in {where} is {column[row, *rest]}.")
    return ModelError(f"The returns are too large for {rewards.dtype}.")
