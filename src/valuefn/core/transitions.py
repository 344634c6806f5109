"""Steps of experience, recorded or simulated."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from valuefn.core.arrays import Bools, Floats, as_count, as_floats, read_only
from valuefn.core.columns import as_column, as_flags, read_actions, read_states, require_rows
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, plain_labels
from valuefn.core.sampling import mean_interval


class Steps(NamedTuple):
    """The columns of `Transitions`."""

    states: NDArray[Any]
    actions: NDArray[Any]
    rewards: Floats
    next_states: NDArray[Any]
    terminated: Bools
    truncated: Bools


class Transitions:
    """One row per step, in time order, episode after episode. A slice of rows is one too.

    Args:
        states: The state before each step: whole numbers from 0, vectors, or labels such as
            text, which are then numbered. For a finite model, its index in ``model.states``.
        actions: The action taken, or None. For a finite model, its index in ``model.actions``.
        rewards: What the step earned; for a model of costs, what it cost.
        next_states: The state after it; -1 where the episode ended in no named state.
        terminated: True where the process ended, so that nothing follows.
        truncated: True where the record stops although the process goes on.
        n_states: The number of states, where they are finitely many.

    Attributes:
        state_labels, action_labels: What the numbers stand for, or None.
        minimize: Whether ``rewards`` holds costs.
        ratios: The importance ratios that a table gave, or None.
    """

    n_states: int | None = None
    state_labels: Labels | None = None
    action_labels: Labels | None = None
    minimize: bool = False
    ratios: Floats | None = None
    _name_row: Callable[[int], str] = str

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike | None,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        n_states: int | None = None,
    ) -> None:
        earned = as_floats(rewards, name="rewards").copy()
        if earned.ndim != 1:
            raise ModelError(f"rewards has shape {earned.shape}, but needs one number a row.")
        ended = as_flags(terminated, name="terminated").copy()
        cut = np.zeros_like(ended) if truncated is None else as_flags(truncated, name="truncated")
        steps = Steps(
            as_column(states, name="states"),
            np.zeros(earned.size, np.int32)
            if actions is None
            else as_column(actions, name="actions"),
            earned,
            as_column(next_states, name="next_states"),
            ended,
            cut.copy(),
        )
        require_rows(steps._asdict(), earned.size)
        if not np.isfinite(earned).all():
            row = np.isfinite(earned).argmin()
            raise ModelError(f"The reward in row {row} is {earned[row]}.")
        self.n_states = None if n_states is None else as_count(n_states, name="n_states")
        before, after, self.state_labels = read_states(
            steps.states, steps.next_states, ended, self.n_states
        )
        if self.state_labels is not None:
            self.n_states = len(self.state_labels)
        taken, self.action_labels = read_actions(steps.actions)
        self._steps = steps._replace(states=before, actions=taken, next_states=after)

    @classmethod
    def from_table(cls, table: Any, *, sheet: str | None = None) -> Transitions:
        """Read a log from a DataFrame, or a text, Excel or Parquet file as people save it.

        Args:
            table: Has the columns ``state``, ``reward`` or ``cost``, ``next_state`` and
                ``terminated``; perhaps also ``action``, ``truncated``, ``episode`` and ``ratio``.
            sheet: The sheet of a workbook.
        """
        from valuefn.formats.log_table import read_log

        return read_log(table, sheet)

    def __getitem__(self, rows: slice) -> Transitions:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("Transitions takes a slice of consecutive rows, such as [10:20].")
        part = object.__new__(Transitions)
        part._steps = Steps._make(column[rows] for column in self._steps)
        part.n_states, part.minimize = self.n_states, self.minimize
        part.state_labels, part.action_labels = self.state_labels, self.action_labels
        part.ratios = None if self.ratios is None else self.ratios[rows]
        return part

    def _labelled(self) -> Transitions:
        """Return the same steps with their whole-numbered states, or tuples of them, as labels."""
        states, next_states = self._steps.states, self._steps.next_states
        both = np.concatenate([states, next_states])
        found, codes = np.unique(both, axis=0, return_inverse=True)
        before, after = np.split(codes.ravel().astype(np.int32), 2)
        data = self[:]
        data._steps = self._steps._replace(states=before, next_states=after)
        data.state_labels, data.n_states = Labels(plain_labels(found), "state"), len(found)
        return data

    def _tabular(self) -> Transitions:
        """Return the steps with any tuples of whole numbers numbered, as a table needs them."""
        states, next_states = self._steps.states, self._steps.next_states
        is_whole = states.dtype.kind in "biu" and next_states.dtype.kind in "biu"
        return self._labelled() if states.ndim == 2 and is_whole and len(self) else self

    def _require_unbroken(self) -> None:
        """Raise unless, inside each episode, a row starts where the one before it ended."""
        states, _, _, next_states, terminated, truncated = self._steps
        differs = next_states[:-1] != states[1:]
        differs = differs.any(axis=tuple(range(1, differs.ndim))) if differs.ndim > 1 else differs
        for row in np.flatnonzero(differs & ~(terminated | truncated)[:-1])[:1]:
            reached, left = (
                state.tolist() if self.state_labels is None else self.state_labels[state]
                for state in (next_states[row], states[row + 1])
            )
            name = self._name_row(row)
            raise ModelError(
                f"The step in row {name} leads to state {reached!r}, but row "
                f"{self._name_row(row + 1)} starts in {left!r}. If an episode stops at row "
                f"{name}, mark it terminated or truncated."
            )

    @property
    def states(self) -> NDArray[Any]:
        return read_only(self._steps.states)

    @property
    def actions(self) -> NDArray[Any]:
        return read_only(self._steps.actions)

    @property
    def rewards(self) -> Floats:
        return read_only(self._steps.rewards)

    @property
    def next_states(self) -> NDArray[Any]:
        return read_only(self._steps.next_states)

    @property
    def terminated(self) -> Bools:
        return read_only(self._steps.terminated)

    @property
    def truncated(self) -> Bools:
        return read_only(self._steps.truncated)

    def __len__(self) -> int:
        return self._steps.rewards.size

    def __repr__(self) -> str:
        return f"Transitions: {len(self):,} steps"


class Simulation(Transitions):
    """Simulated episodes. The steps are replayed when first read, so returns cost no memory.

    Attributes:
        returns: The discounted return of each episode.
        lengths: The number of steps in each episode.
        mean: The mean of ``returns``.
        interval: A 95% confidence interval for the policy's value, widened by whatever the
            episodes that were cut short could still have earned.
    """

    def __init__(
        self,
        returns: Floats,
        lengths: NDArray[np.int64],
        cut_tail: tuple[float, float],
        replay: Callable[[], Steps],
        n_states: int | None,
    ) -> None:
        self.returns = read_only(returns)
        self.lengths = read_only(lengths)
        self.mean = float(returns.mean())
        low, high = mean_interval(returns)
        self.interval = float(low + cut_tail[0]), float(high + cut_tail[1])
        self.n_states = n_states
        self._replay = replay

    @cached_property
    def _steps(self) -> Steps:  # type: ignore[override]
        return self._replay()

    def __len__(self) -> int:
        return int(self.lengths.sum())

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"Simulation: {self.returns.size:,} episodes, {len(self):,} steps\n"
            f"  mean return {self.mean:.6g}, 95% interval {low:.6g} to {high:.6g}"
        )
