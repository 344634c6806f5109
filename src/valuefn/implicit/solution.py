"""What sweeping an `ImplicitMDP`, or searching any model by RTDP, returns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.arrays import Actions, Floats, as_count, read_only
from valuefn.core.digits import format_bound, format_within
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.policies import Tabulated

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class ImplicitSolution(Tabulated):
    """Values and a policy for every state of a grid, with the fields of an `MDPSolution`.

    It holds no function, so it can be saved.

    Attributes:
        states: The states that the arrays follow.
        actions: The actions that ``policy`` indexes. It has -1 in a terminal state.
        values: ``(S,)``; with a horizon of ``N``, ``(N + 1, S)``.
    """

    states: Labels
    actions: Labels
    minimize: bool
    values: Floats
    policy: Actions
    value: float
    lower: float
    upper: float
    error_bound: float
    policy_loss_bound: float
    converged: bool
    iterations: int
    method: str
    seconds: float

    def act(self, state: Any, t: int = 0) -> Any:
        """Return the action to take in a state, at step ``t`` of a horizon; None at an end."""
        action = int(self._at(self.policy, t)[self._index(state)])
        return None if action < 0 else self.actions[action]

    def value_at(self, state: Any, t: int = 0) -> float:
        return float(self._at(self.values, t)[self._index(state)])

    def to_frame(self) -> DataFrame:
        """Return one row per state, and per step of a horizon, with its action and value."""
        from valuefn.mdp.frame import policy_frame

        return policy_frame(self.states, self.actions, self.policy, self.values)

    def _index(self, state: Any) -> int:
        return self.states.index(state)

    def _at(self, table: Any, t: int) -> Any:
        if table.ndim == 1:
            return table
        if as_count(t, name="t", least=0) >= len(table):
            raise ModelError(f"t is {t}, but it must be below {len(table)} with this horizon.")
        return table[int(t)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state, values=read_only(state["values"]), policy=read_only(state["policy"])
        )

    def _summary(self) -> str:
        error = self.error_bound
        return (
            f"{len(self.states):,} states\n"
            f"  value {format_within(self.value, error)}, every state within {format_bound(error)}"
        )

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}: {self._summary()}\n"
            f"  {'converged' if self.converged else 'NOT converged'} after {self.iterations:,} "
            f"iterations of {self.method}, {self.seconds:.2g} s"
        )


@dataclass(frozen=True, eq=False, repr=False)
class RTDPSolution(ImplicitSolution):
    """A policy for the states that it can reach from the start, and bounds on ``value`` alone.

    For a stored model the arrays cover all states, with NaN for the value of any other. Its
    action there is the first that is allowed.

    Attributes:
        values: Optimistic. Where the policy is likely to go, they are close to the optimum.
        error_bound: How far ``value`` can be from the optimum.
        policy_loss_bound: How far the policy can fall short, from the start.
        visited: The number of states whose outcomes were listed.
        assumes_no_gain: True if the optimistic bound rests on there being no negative cost in
            the states that were not seen.
    """

    visited: int
    assumes_no_gain: bool

    def _index(self, state: Any) -> int:
        index = self.states.find(state)
        if index is None or math.isnan(self.values[index]):
            raise ModelError(
                f"The search has no answer for state {state!r}, as "
                + ("its policy never gets there" if self.converged else "it was stopped early")
                + ". Solve model.replace(start=...) from that state."
            )
        return index

    def _summary(self) -> str:
        covered = np.count_nonzero(~np.isnan(self.values))
        return (
            f"{self.visited:,} states visited, {covered:,} in the policy\n"
            f"  value {format_within(self.value, self.error_bound)}, "
            f"from {self.lower:.10g} to {self.upper:.10g}"
            + ", if no unseen state has a negative cost"
            * self.assumes_no_gain
        )
