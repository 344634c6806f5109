"""What solving or evaluating a `ControlProblem` returns."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, as_count, read_only
from valuefn.core.errors import ModelError
from valuefn.linear.stacks import as_vector

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False, frozen=True)
class Trajectory:
    """Where a policy leads from the start, without noise.

    Attributes:
        states: ``(N + 1, n)``
        actions: ``(N, m)``
        costs: ``(N + 1,)``: the cost of each step, then the final cost.
        value: Their sum.
        constraint_violation: The most that a constraint passes 0 by.
        action_bounds: The rows ``lower`` and ``upper``, infinite where there is no bound.
    """

    states: Floats
    actions: Floats
    costs: Floats
    value: float
    constraint_violation: float
    action_bounds: Floats
    method: str
    converged: bool
    iterations: int
    seconds: float

    def __reduce__(self) -> tuple[Any, ...]:
        return frozen, (type(self), *(getattr(self, field.name) for field in fields(self)))

    def to_frame(self) -> pd.DataFrame:
        """One row for each step: ``t``, the state ``x0...``, the action ``u0...`` and the cost."""
        import pandas as pd

        actions = np.vstack([self.actions, np.full(self.actions.shape[1], np.nan)])
        columns = {
            f"{letter}{i}": column
            for letter, table in (("x", self.states), ("u", actions))
            for i, column in enumerate(table.T)
        }
        return pd.DataFrame({"t": np.arange(len(actions)), **columns, "cost": self.costs})

    def __repr__(self) -> str:
        return f"Trajectory: {len(self.actions):,} steps, cost {self.value:.10g}{self._breach()}"

    def _breach(self) -> str:
        excess = self.constraint_violation
        return f", constraints violated by {excess:.2g}" if excess else ""


def frozen(kind: type, *values: Any) -> Any:
    return kind(*(read_only(v) if isinstance(v, np.ndarray) else v for v in values))


@dataclass(eq=False, repr=False, frozen=True)
class ControlSolution(Trajectory):
    """A local minimum, and a feedback policy about it. A lower minimum may lie elsewhere.

    Attributes:
        gain: ``(N, m, n)``, with ``action = feedforward[t] - gain[t] @ state`` within the bounds.
        stationarity: What one more Newton step was predicted to save, in the cost's units.
        cost_history: The cost of the first rollout, and after each iteration from there.
        multipliers: ``(N + 1, r)``: what a unit of room in each constraint would save. The last
            row is for the final constraints.
    """

    gain: Floats
    stationarity: float
    cost_history: Floats
    multipliers: Floats

    #: No proof stands behind the value: only that small changes do not lower it.
    is_local = True

    @cached_property
    def feedforward(self) -> Floats:
        """``(N, m)``"""
        pull: Floats = np.einsum("tij,tj->ti", self.gain, self.states[:-1])
        return read_only(self.actions + pull)

    def act(self, state: ArrayLike, t: int = 0) -> Floats:
        """Return the action for a state near the plan's at step ``t``, within the bounds."""
        if (step := as_count(t, name="t", least=0)) >= len(self.actions):
            raise ModelError(f"t is {t}, but it must be below the horizon, {len(self.actions)}.")
        away = as_vector(state, "state", self.states.shape[1]) - self.states[step]
        action: Floats = (self.actions[step] - self.gain[step] @ away).clip(*self.action_bounds)
        return action

    def __repr__(self) -> str:
        state = "a local minimum" if self.converged else "NOT converged"
        return (
            f"ControlSolution: cost {self.value:.10g}, {state}{self._breach()}\n"
            f"  {self.method}, {self.iterations:,} iterations, {self.seconds:.3g} s, "
            f"stationarity {self.stationarity:.2g}"
        )
