"""Check the columns of recorded steps. Every fault names its row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Bools, Floats, Ints, as_floats, as_number
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, plain_labels, sort_labels

Column = NDArray[Any]


def as_discount(value: object, *, name: str = "discount") -> float:
    """Return ``value`` as a number from 0 to 1."""
    number = value if type(value) is float else as_number(value, name=name)
    if not 0 <= number <= 1:
        raise ModelError(f"{name} must be between 0 and 1, not {value!r}.")
    return number


def as_flags(value: object, *, name: str) -> Bools:
    """Return booleans, from booleans or 0 and 1. NumPy would take "False" and NaN for true."""
    array = np.asarray(value)
    if array.dtype == np.bool_:
        return array
    numbers = as_floats(array, name=name)
    for place in np.argwhere(np.atleast_1d((numbers != 0) & (numbers != 1)))[:1]:
        found = np.atleast_1d(numbers)[tuple(place)]
        raise ModelError(f"{name} in row {place[0]} is {found:g}; it must be true or false.")
    return numbers.astype(np.bool_)


def as_column(value: Any, *, name: str) -> Column:
    """Return an array of numbers with a row for each item, or else one of objects."""
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim == 1:
            array = np.array(array.tolist())  # a DataFrame keeps vectors and tuples as objects
        if array.dtype.kind in "biuf" or array.ndim == 0:
            return array
    except ValueError:
        pass
    items = [tuple(item) if isinstance(item, list | np.ndarray) else item for item in value]
    if any(isinstance(item, dict | set) for item in items):
        raise ModelError(f"{name} must hold numbers, vectors or hashable labels.")
    return np.fromiter(items, object, len(items))


def require_rows(columns: Mapping[str, Column], count: int) -> None:
    for name, column in columns.items():
        if column.shape[:1] != (count,) or (name.endswith("ated") and column.ndim > 1):
            where = f", so row {min(len(column), count)} is incomplete" if column.ndim == 1 else ""
            raise ModelError(
                f"{name} has shape {column.shape}, but there are {count} rewards{where}."
            )


def read_states(
    states: Column, next_states: Column, terminated: Bools, n_states: int | None
) -> tuple[Column, Column, Labels | None]:
    """Return copies of both columns, numbered if they hold labels, and those labels."""
    if states.dtype == object or next_states.dtype == object:
        before, after = list(plain_labels(states)), list(plain_labels(next_states))
        for row in np.flatnonzero(terminated).tolist():
            after[row] = None if after[row] == -1 or _is_missing(after[row]) else after[row]
        _require_filled(before, "state", np.zeros_like(terminated))
        _require_filled(after, "next state", terminated)
        found = list(dict.fromkeys(label for label in before + after if label is not None))
        if not all(type(label) is int and label >= 0 for label in found):
            labels = sort_labels(found, "state")[0]
            return _numbered(before, labels), _numbered(after, labels), labels
        states = np.array(before, np.int64)
        next_states = np.array([-1 if label is None else label for label in after], np.int64)
    if states.shape != next_states.shape:
        raise ModelError(f"states has shape {states.shape}, but next_states {next_states.shape}.")
    for noun, column in ("state", states), ("next state", next_states):
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            bad = ~np.isfinite(column).reshape(len(column), -1).all(axis=1)
            for row in np.flatnonzero(bad if noun == "state" else bad & ~terminated)[:1]:
                raise ModelError(f"The {noun} in row {row} is {column[row]}.")
    if n_states is not None:
        before_indices, after_indices, _ = as_indices(states, next_states, terminated, n_states)
        states, next_states = before_indices, after_indices
    if states.ndim == 1 and all(map(_fits_indices, (states, next_states))):
        return states.astype(np.int32), next_states.astype(np.int32), None
    return states.copy(), next_states.copy(), None


def as_indices(
    states: Column, next_states: Column, terminated: Bools, n_states: int | None
) -> tuple[Ints, Ints, int]:
    """Return both columns as indices into a table, and the size that it needs."""
    if states.ndim != 1:
        raise ModelError(
            f"Each state has the shape {states.shape[1:]}, but a table needs whole numbers or "
            "labels. Pass features=."
        )
    limit, size = n_states or _MOST_STATES, n_states or 0
    if next_states.dtype.kind == "f":
        next_states = np.where(terminated & np.isnan(next_states), -1, next_states)
    for noun, column in ("state", states), ("next state", next_states):
        least, most = column.min(initial=0), column.max(initial=0)
        if least < 0 or most >= limit or column.dtype.kind == "f":
            bad = (column < 0) | (column >= limit)
            if column.dtype.kind == "f":
                bad |= column != np.floor(column)
            if noun == "next state":
                bad &= ~terminated | (column != -1)
            for row in np.flatnonzero(bad)[:1]:
                raise ModelError(
                    f"The {noun} in row {row} is {column[row]}, but states are numbered 0 to "
                    f"{limit - 1:,}." + " For other states, pass features=." * (n_states is None)
                )
        size = max(size, int(most) + 1)
    return states.astype(np.int32, copy=False), next_states.astype(np.int32, copy=False), size


def read_actions(actions: Column) -> tuple[Column, Labels | None]:
    """Return a copy of the column, numbered if it holds labels, and those labels."""
    if actions.dtype != object:
        return actions.copy(), None
    taken = list(plain_labels(actions))
    _require_filled(taken, "action", np.zeros(len(taken), np.bool_))
    labels = sort_labels(list(dict.fromkeys(taken)), "action")[0]
    return _numbered(taken, labels), labels


def as_ratios(value: object, count: int) -> Floats:
    """Return one importance ratio for each of ``count`` rows."""
    ratios = np.require(as_floats(value, name="ratios"), requirements="W")
    if ratios.shape != (count,):
        raise ModelError(f"ratios has shape {ratios.shape}, but there are {count} rows.")
    for row in np.flatnonzero(~((ratios >= 0) & (ratios < np.inf)))[:1]:
        raise ModelError(f"The ratio in row {row} is {ratios[row]}; it must be 0 or more.")
    return ratios


#: A table of more states than this is taken for a mistake, such as identifiers used as numbers.
_MOST_STATES = 2**29


def _fits_indices(column: Column) -> bool:
    if column.dtype.kind not in "biu":
        return False
    return int(column.min(initial=0)) >= -(2**31) and int(column.max(initial=0)) < 2**31


def _is_missing(label: Any) -> bool:
    return label is None or (isinstance(label, float) and label != label)


def _require_filled(labels: list[Any], noun: str, excused: Bools) -> None:
    for row, label in enumerate(labels):
        if _is_missing(label) and not excused[row]:
            raise ModelError(f"The {noun} in row {row} is {label}.")


def _numbered(column: list[Any], labels: Labels) -> Ints:
    places = {label: place for place, label in enumerate(labels)} | {None: -1}
    return np.fromiter(map(places.__getitem__, column), np.int32, len(column))
