"""Checks of the arrays and sizes that describe a control problem."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Floats, as_count, as_floats
from valuefn.core.errors import ModelError


def finite(value: object, name: str) -> Floats:
    """Return a copy. Unlike the linear family's check, this needs nothing compiled."""
    array = as_floats(value, name=name).copy()
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise ModelError(f"{name}{place} is {np.atleast_1d(array)[*place]}, but it must be finite.")
    return array


def as_point(value: object, name: str) -> Floats:
    array = finite(value, name)
    if not array.size or array.size not in (*array.shape, 1):
        raise ModelError(f"{name} has shape {array.shape}, but it must be a vector.")
    return array.ravel()


def as_parameters(value: object) -> Floats:
    if value is None:
        return NO_FLOATS
    array = finite(value, "parameters")
    if not array.size:
        raise ModelError("parameters is empty.")
    return array


def as_rows(value: object, name: str, rows: int, columns: int) -> Floats:
    """Check a trajectory. With one column, a vector will do."""
    array = finite(value, name)
    if array.shape != (rows, columns) and (columns, array.shape) != (1, (rows,)):
        raise ModelError(f"{name} has shape {array.shape}, but ({rows}, {columns}) was expected.")
    return array.reshape(rows, columns)


def _sides(bounds: Any) -> list[Floats]:
    try:
        lower, upper = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ModelError("action_bounds must be a pair (lower, upper).") from None
    return [
        as_floats(default if side is None else side, name="action_bounds")
        for side, default in ((lower, -math.inf), (upper, math.inf))
    ]


def as_bounds(bounds: object, n_actions: int) -> Floats:
    """Return the rows ``lower`` and ``upper``."""
    checked = np.empty((2, n_actions))
    for row, side in zip(checked, _sides(bounds), strict=True):
        if side.shape not in ((), (1,), (n_actions,)):
            raise ModelError(
                f"action_bounds has a side of shape {side.shape}, but a number or ({n_actions},) "
                "was expected. Limits that vary with the step belong in constraints=."
            )
        row[:] = side
    lower, upper = checked
    for i in np.flatnonzero(~((lower <= upper) & (lower < math.inf) & (upper > -math.inf)))[:1]:
        raise ModelError(f"action_bounds leaves action {i} no value: {lower[i]} to {upper[i]}.")
    return checked


def sizes(
    n_states: int, actions: object, horizon: int | None, n_actions: int | None, bounds: object
) -> tuple[int, int]:
    """Return the horizon and the number of actions, from whichever arguments tell them."""
    shape = () if actions is None else as_floats(actions, name="initial_actions").shape
    if horizon is None and not shape:
        raise ModelError("Give horizon=, or initial_actions= with a row for each step.")
    steps = as_count(shape[0] if horizon is None else horizon, name="horizon")
    told = [side.size for side in _sides(bounds) if side.ndim == 1]
    if n_actions is None and len(shape) > 1:
        n_actions = shape[1]
    elif n_actions is None and told:
        n_actions = max(told)
    elif n_actions is None and shape:
        n_actions = 1 if shape[0] == steps else shape[0]
    elif n_actions is None and n_states > 1:
        raise ModelError("Give n_actions=, or initial_actions= with a column for each action.")
    return steps, as_count(1 if n_actions is None else n_actions, name="n_actions")


def as_actions(value: object, name: str, horizon: int, bounds: Floats) -> Floats:
    """Check a row for each step, or one action for all. They are clipped to the bounds."""
    array, n_actions = finite(0.0 if value is None else value, name), bounds.shape[1]
    if array.shape in ((), (n_actions,)):
        array = np.broadcast_to(array, (horizon, n_actions))
    clipped: Floats = as_rows(array, name, horizon, n_actions).clip(*bounds)
    return clipped
