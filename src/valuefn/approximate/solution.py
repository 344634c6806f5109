"""What the approximate methods return."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from valuefn.core.arrays import Actions, Floats, as_count, read_only
from valuefn.core.digits import format_bound
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.policies import Tabulated


class Greedy(Protocol):
    """Values and actions for one state at a time. Without a horizon, ``step`` is 0."""

    def action(self, state: Any, step: int) -> Any: ...

    def value(self, state: Any, step: int) -> float: ...


class GreedyTable(NamedTuple):
    """A `Greedy` whose arrays have a row for each step, or one for all."""

    states: Labels
    actions: Labels
    values: Floats
    policy: Actions

    def action(self, state: Any, step: int) -> Any:
        action = int(self.policy[step, self.states.index(state)])
        return None if action < 0 else self.actions[action]

    def value(self, state: Any, step: int) -> float:
        return float(self.values[step, self.states.index(state)])


@dataclass(frozen=True, eq=False, repr=False)
class ApproximateSolution(Tabulated):
    """Values that are linear in features, and their greedy policy. Costs stay costs.

    ``converged`` says that the method finished, and not that the features were good enough.
    Where states were only sampled nothing is proved: the bounds are infinite, and ``states``,
    ``values`` and ``policy`` are None.

    Attributes:
        weights: ``(k,)``; with a horizon of ``N``, ``(N, k)``.
        value: The mean of the approximate values at the start.
        lower, upper: Bounds on the optimal value from the start.
        values: ``(S,)``; with a horizon, ``(N + 1, S)``. They are 0 where the process has ended.
        policy: Indices into ``actions``.
        residual: The most that a backup changes the value of a checked state.
        n_checked: The number of those states.
        sampled: Whether they are only a sample.
        error_bound: How far any value can be from the optimum.
        policy_loss_bound: How far the policy can fall short, from any state.
    """

    weights: Floats
    value: float
    lower: float
    upper: float
    states: Labels | None  # type: ignore[assignment]
    actions: Labels | None  # type: ignore[assignment]
    values: Floats | None
    policy: Actions | None  # type: ignore[assignment]
    residual: float
    n_checked: int
    error_bound: float
    policy_loss_bound: float
    minimize: bool
    horizon: int | None
    converged: bool
    iterations: int
    method: str
    seconds: float
    _greedy: Greedy

    @property
    def sampled(self) -> bool:
        return self.values is None

    def act(self, state: Any, t: int = 0) -> Any:
        """Return the greedy action in a state, at step ``t`` of a horizon."""
        return self._greedy.action(state, self._step(t, 0))

    def value_at(self, state: Any, t: int = 0) -> float:
        return self._greedy.value(state, self._step(t, 1))

    def _step(self, t: int, beyond: int) -> int:
        if self.horizon is None:
            return 0
        if as_count(t, name="t", least=0) >= self.horizon + beyond:
            raise ModelError(f"t is {t}, but the horizon is {self.horizon}.")
        return int(t)

    def __getstate__(self) -> bytes:
        import cloudpickle  # features are often a lambda

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        for name, part in pickle.loads(state).items():
            vars(self)[name] = read_only(part) if isinstance(part, np.ndarray) else part

    def __repr__(self) -> str:
        where = f"{self.n_checked:,} sampled" if self.sampled else f"all {self.n_checked:,}"
        proof = "no bound is proved"
        if self.error_bound < np.inf:
            proof = (
                f"the optimum is from {self.lower:.6g} to {self.upper:.6g}; every state within "
                f"{format_bound(self.error_bound)}"
            )
        return (
            f"ApproximateSolution: {self.weights.shape[-1]:,} features\n"
            f"  value {self.value:.6g}, Bellman residual {self.residual:.3g} on {where} states\n"
            f"  {proof}\n"
            f"  {'converged' if self.converged else 'NOT converged'} after {self.iterations:,} "
            f"iterations of {self.method}, {self.seconds:.2g} s"
        )
