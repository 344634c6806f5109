"""Logged trials of states and actions, checked and laid end to end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from valuefn.core.arrays import Bools, Floats, as_floats, ranges
from valuefn.core.errors import ModelError
from valuefn.linear.stacks import FLOAT

Logged: TypeAlias = ArrayLike | Sequence[ArrayLike]


class Trials(NamedTuple):
    """Copies of the logs. ``starts[k]`` has the first row of trial ``k`` in each; then the ends."""

    states: Floats
    actions: Floats
    starts: NDArray[np.int64]

    @property
    def n_steps(self) -> int:
        return len(self.states) - len(self.starts) + 1

    def regression(self) -> tuple[Floats, Floats]:
        """Return ``[x[t], u[t]]`` and ``x[t+1]``, for every step within a trial."""
        moves = np.diff(self.starts[:, 0]) - 1
        before, taken = (ranges(first, moves) for first in self.starts[:-1].T)
        return np.hstack([self.states[before], self.actions[taken]]), self.states[before + 1]

    def same_trial(self, lag: int) -> Bools:
        """Whether each step and the one ``lag`` later belong to one trial."""
        trial = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts[:, 0]) - 1)
        same: Bools = trial[lag:] == trial[:-lag]
        return same

    def require_finite(self) -> None:
        for name, rows, starts in zip(("states", "actions"), self[:2], self.starts.T, strict=True):
            for row, column in np.argwhere(~np.isfinite(rows))[:1]:
                trial = np.searchsorted(starts, row, side="right") - 1
                where = f" of trial {trial}" if len(starts) > 2 else ""
                raise ModelError(
                    f"{name}[{row - starts[trial]}, {column}]{where} is {rows[row, column]}. "
                    "Cut the log into separate trials on either side of a gap."
                )


def _is_several(states: Any) -> bool:
    if not isinstance(states, (list, tuple)):
        return getattr(states, "ndim", 0) == 3
    # Rows of one trial all have one length, so lists that differ are trials of one state.
    rank = np.ndim(states[0]) if states else 0
    return rank > 1 or (rank == 1 and len({np.size(trial) for trial in states}) > 1)


def _table(value: Any, name: str) -> Floats:
    ready = type(value) is np.ndarray and value.dtype is FLOAT
    array: Floats = value if ready else as_floats(value, name=name)
    if array.ndim not in (1, 2):
        raise ModelError(f"{name} has shape {array.shape}, but (steps, width) was expected.")
    return array if array.ndim == 2 else array[:, None]


def _end_to_end(trials: Any, name: str) -> tuple[Floats, Any]:
    """Return the rows of all trials, and how many each has."""
    if isinstance(trials, np.ndarray) and trials.ndim > 1:
        count, steps = trials.shape[:2]
        rows = _table(trials.reshape(count * steps, *trials.shape[2:]), name)
        return rows.copy(), np.full(count, steps)
    try:
        return np.ascontiguousarray(_table(np.concatenate(trials), name)), list(map(len, trials))
    except (TypeError, ValueError):
        tables = [_table(trial, f"{name} of trial {k}") for k, trial in enumerate(trials)]
    for k, table in enumerate(tables):
        if table.shape[1] != tables[0].shape[1]:
            raise ModelError(
                f"{name} of trial {k} has {table.shape[1]} columns, "
                f"but trial 0 has {tables[0].shape[1]}."
            )
    return np.ascontiguousarray(np.concatenate(tables)), list(map(len, tables))


def _mismatch(n_actions: int, n_states: int, where: str) -> ModelError:
    return ModelError(
        f"actions{where} has {n_actions} rows, but {n_states} or {n_states - 1} were expected: "
        f"states has {n_states}."
    )


def as_trials(states: Logged, actions: Logged | None) -> Trials:
    if not _is_several(states):
        x = _table(states, "states").copy()
        u = np.empty((len(x), 0)) if actions is None else _table(actions, "actions").copy()
        if not 0 <= len(x) - len(u) <= 1:
            raise _mismatch(len(u), len(x), "")
        return Trials(x, u, np.array(((0, 0), (len(x), len(u))), np.int64))
    x, lengths = _end_to_end(states, "states")
    u, counts = np.empty((len(x), 0)), lengths
    if actions is not None:
        if not hasattr(actions, "__len__") or len(actions) != len(lengths):  # type: ignore[arg-type]
            raise ModelError(f"states has {len(lengths)} trials, so actions must have as many.")
        u, counts = _end_to_end(actions, "actions")
    sizes = np.array([lengths, counts], np.int64).T
    for k in np.flatnonzero(sizes[:, 0] == 0)[:1]:
        raise ModelError(f"Trial {k} has no states.")
    for k in np.flatnonzero((sizes[:, 1] > sizes[:, 0]) | (sizes[:, 1] < sizes[:, 0] - 1))[:1]:
        raise _mismatch(counts[k], lengths[k], f" of trial {k}")
    starts = np.zeros((len(sizes) + 1, 2), np.int64)
    np.cumsum(sizes, axis=0, out=starts[1:])
    return Trials(x, u, starts)
