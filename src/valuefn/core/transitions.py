"""Steps of experience, recorded or simulated."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from valuefn.core.arrays import Bools, Floats, as_count, as_floats, read_only
from valuefn.core.errors import ModelError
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
    """One row per step, in time order, episode after episode.

    Args:
        states: The state before each step. For a finite model, its index in ``model.states``.
        actions: The action taken. For a finite model, its index in ``model.actions``.
        rewards: What the step earned; for a model of costs, what it cost.
        next_states: The state after it; -1 where the episode ended in no named state.
        terminated: True where the process ended, so that nothing follows.
        truncated: True where the record stops although the process goes on.
        n_states: The number of states, where they are finitely many.
    """

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        n_states: int | None = None,
    ) -> None:
        ended = np.array(terminated, dtype=bool)
        steps = Steps(
            np.array(states),
            np.array(actions),
            as_floats(rewards, name="rewards").copy(),
            np.array(next_states),
            ended,
            np.zeros_like(ended) if truncated is None else np.array(truncated, dtype=bool),
        )
        for name, column in zip(Steps._fields, steps, strict=True):
            if column.shape[:1] != (steps.rewards.size,):
                raise ModelError(
                    f"{name} has shape {column.shape}, but there are {steps.rewards.size} rewards."
                )
        for row in np.flatnonzero(~np.isfinite(steps.rewards))[:1]:
            raise ModelError(f"The reward in row {row} is {steps.rewards[row]}.")
        self._steps = steps
        self.n_states = None if n_states is None else as_count(n_states, name="n_states")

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
