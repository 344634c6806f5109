"""The value of a given policy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, read_only
from valuefn.core.errors import ModelError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import PolicyLike, PolicyTable, Tabulated, read_policy
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import checked, fields, find_values, solve_mdp


@dataclass(frozen=True, eq=False, repr=False)
class MDPEvaluation(MDPSolution):
    """The values of a given policy. For a random one, ``policy`` holds the likeliest actions."""

    _given: PolicyTable

    @property
    def policy_loss_bound(self) -> float:
        """The most that the policy falls short of the optimum, from any state.

        The first use solves the model.
        """
        return self._shortfall

    @property
    def action_probabilities(self) -> Floats:
        if self._given.probabilities is None:
            return super().action_probabilities
        totals = self._given.probabilities.sum(axis=2, keepdims=True)
        chances = self._given.probabilities / np.where(totals > 0, totals, 1.0)
        return _by_step(self.model, chances)  # type: ignore[no-any-return]

    def act(self, state: Any, t: int = 0) -> Any:
        action, chances = super().act(state, t), self._given.probabilities
        if chances is not None:
            here = chances[min(t, len(chances) - 1), self.model.states.index(state)]
            if np.count_nonzero(here) > 1:
                raise ModelError(
                    f"The policy is random in state {state!r}: see action_probabilities."
                )
        return action

    @property
    def _table(self) -> PolicyTable:
        return self._given

    @cached_property
    def _shortfall(self) -> float:
        best = solve_mdp(self.model, "auto", None, Run())
        differs = best.values != self.values  # equal infinities are no loss
        gap = float(np.abs(best.values[differs] - self.values[differs]).max(initial=0))
        gap = abs(best.value - self.value) if self.model.average else gap
        return (gap + best.error_bound + self.error_bound) * (1 + 4 * UNIT)


def policy_table(model: MDP, policy: PolicyLike) -> PolicyTable:
    """Read a policy, taking a solution's arrays as they are where its labels are the model's."""
    if (
        isinstance(policy, Tabulated)
        and (policy.states, policy.actions) == model._problem.names[:2]
    ):
        return read_policy(model._problem, np.maximum(policy.policy, 0))
    if not isinstance(policy, MDPSolution):
        return read_policy(model._problem, policy)
    solved = policy.model
    if solved.horizon not in (None, model.horizon):
        raise ModelError(
            f"The policy is for a horizon of {solved.horizon}, but the model has "
            f"{model._problem.criterion}."
        )
    if solved.states == model.states and solved.actions == model.actions:
        return PolicyTable(model._problem, policy._table.actions, policy._table.probabilities)
    return read_policy(model._problem, policy)


def evaluate_mdp(
    model: MDP, policy: PolicyLike, method: str, initial: MDPSolution | ArrayLike | None, run: Run
) -> MDPEvaluation:
    table = policy_table(model, policy)

    answer = find_values(model._problem, table.plan_at, table.varies, method, initial, run)
    result = fields(model, answer, method, run)
    if table.probabilities is not None:
        result["policy"] = _by_step(model, table.actions)
    return checked(MDPEvaluation(**result, _given=table), answer, run)


def _by_step(model: MDP, table: Any) -> Any:
    if model.horizon is None:
        return read_only(table[0])
    return np.broadcast_to(table, (model.horizon, *table.shape[1:]))
