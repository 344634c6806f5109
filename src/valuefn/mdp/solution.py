"""What solving or evaluating a finite MDP returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.arrays import Actions, Floats, as_count, read_only
from valuefn.core.digits import format_bound, format_within
from valuefn.core.errors import ModelError
from valuefn.mdp import distributions
from valuefn.mdp.bellman import pair_worths
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import PolicyTable

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class MDPSolution:
    """Values and a policy, with proofs of how good they are. Values have the model's sense.

    Attributes:
        values: ``(S,)``; with a horizon of ``N``, ``(N + 1, S)``.
        policy: Indices into ``model.actions``, ``(S,)``; with a horizon, ``(N, S)``.
        value: The expected value from the model's ``start``. For an average, it is the gain
            per step, and ``values`` is the bias.
        lower: The true ``value`` is at least this.
        upper: The true ``value`` is at most this.
        error_bound: No finite entry of ``values`` is further than this from the truth, and the
            infinite ones are exact. For an average it bounds the error of the gain instead.
        converged: False if ``time_limit`` or ``max_iter`` came first. The bounds still hold.
        iterations: The number of Bellman backups over all states.
    """

    model: MDP
    values: Floats
    policy: Actions
    value: float
    lower: float
    upper: float
    error_bound: float
    converged: bool
    iterations: int
    method: str
    seconds: float
    _loss: float

    @property
    def policy_loss_bound(self) -> float:
        """Following ``policy`` falls short of the optimum by at most this, from any state."""
        return self._loss

    def act(self, state: Any, t: int = 0) -> Any:
        """Return the label of the action to take in a state, at step ``t`` of a horizon."""
        return self.model.actions[int(self._at(self.policy, t)[self.model.states.index(state)])]

    def value_at(self, state: Any, t: int = 0) -> float:
        """Return the value of a state, at step ``t`` of a horizon."""
        return float(self._at(self.values, t)[self.model.states.index(state)])

    def q_values(self, t: int | None = None) -> Floats:
        """Return the worth of taking each action once and going on as ``values`` says.

        The shape is ``(S, A)``; with a horizon, ``(N, S, A)`` unless one step ``t`` is asked
        for. Forbidden pairs are infinitely bad.
        """
        problem, horizon = self.model._problem, self.model.horizon
        if horizon is not None and t is None:
            steps = [self.q_values(step) for step in range(horizon)]
            return np.reshape(steps, (horizon, *problem.names.shape))
        self._at(self.policy, t or 0)
        stage = problem.stage_at(t or 0)
        later = np.append(problem.names.signed(self._at(self.values, (t or 0) + 1)), 0.0)
        worths = pair_worths(stage, self.model.discount, later)
        if self.model.average:
            worths -= problem.names.signed(self.value)
        return problem.names.signed(stage.pairs.table(worths, problem.names.shape))

    def stationary_distribution(self) -> Floats:
        """Return the long-run share of time in each state, ``(S,)``, from the model's start.

        A terminal state keeps whatever reaches it. Whatever ends in no named state is missing.
        """
        if self.model.horizon is not None:
            raise ModelError("A model with a horizon has no long run. Use occupancy().")
        return distributions.stationary(self._table)

    def occupancy(self, *, by_action: bool = False) -> Floats:
        """Return the expected discounted number of decisions in each state, from the start.

        The shape is ``(S,)``, or ``(S, A)`` with ``by_action``; a horizon adds a leading axis
        for the step. Terminal states have none.
        """
        if self.model.average:
            raise ModelError("An average has no finite count. Use stationary_distribution().")
        visits = distributions.occupancy(self._table)
        if not by_action:
            return visits
        chances = self.action_probabilities
        return np.where(chances > 0, visits[..., None], 0.0) * chances

    @property
    def action_probabilities(self) -> Floats:
        """The chance of each action: the shape of ``policy``, with a last axis of ``A``."""
        return np.array(self.policy[..., None] == np.arange(self.model.n_actions), np.float64)

    def to_frame(self) -> DataFrame:
        """Return one row per state, and per step of a horizon, with its action and value.

        Each field of tuple labels gets a column. A terminal state has no action.
        """
        from valuefn.mdp.frame import solution_frame

        return solution_frame(self.model._problem, self.policy, self.values)

    @cached_property
    def _table(self) -> PolicyTable:
        return PolicyTable(self.model._problem, self.policy.reshape(-1, self.model.n_states))

    def _at(self, table: Any, t: int) -> Any:
        if self.model.horizon is None:
            return table
        if as_count(t, name="t", least=0) >= len(table):
            raise ModelError(f"t is {t}, but it must be below {len(table)} with this horizon.")
        return table[int(t)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state, values=read_only(state["values"]), policy=read_only(state["policy"])
        )

    def __repr__(self) -> str:
        status = "converged" if self.converged else "NOT converged"
        model, error = self.model, self.error_bound
        return (
            f"{type(self).__name__}: {model.n_states:,} states, {model._problem.criterion}\n"
            f"  value {format_within(self.value, error)}, "
            f"{'the gain' if model.average else 'every state'} within {format_bound(error)}\n"
            f"  {status} after {self.iterations:,} iterations of {self.method}, "
            f"{self.seconds:.2g} s"
        )
