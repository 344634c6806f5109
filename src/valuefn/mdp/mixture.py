"""The operator of a fixed policy, random or not."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats, offsets
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.policies import Plan
from valuefn.mdp.shaping import shaped_rewards
from valuefn.mdp.storage import TERMINAL_ROW, Pairs, Rows, Stage


def policy_operator(plan: Plan, discount: float, threads: int) -> StoredOperator:
    if plan.weights.size:
        return _MixtureOperator(plan, discount, threads)
    return StoredOperator(plan.stage, discount, threads)


class _MixtureOperator(StoredOperator):
    """Sweeps rows that are mixed in advance. Proofs refer to the unmixed, unrounded ones."""

    def __init__(self, plan: Plan, discount: float, threads: int) -> None:
        self._plan = plan
        zeros = np.zeros(plan.stage.pairs.n_states)
        rewards, slack = shaped_rewards(plan.stage, discount, zeros, threads, plan.weights)
        super().__init__(Stage(_mix(plan), rewards), discount, threads)
        self._base_slack = slack

    def rebase(self, base: Floats) -> None:
        stage, weights = self._plan
        self.rewards, self._base_slack = shaped_rewards(
            stage, self.discount, base, self.threads, weights
        )

    def _mean_slack(self, size: float) -> float:
        return 2 * super()._mean_slack(size)  # mixing rounds each probability again


def _mix(plan: Plan) -> Pairs:
    """Give each state one row: those of its pairs, weighted, end to end."""
    pairs, rows = plan.stage.pairs, plan.stage.pairs.rows
    states, (entries, lengths) = pairs.states(), rows.entries(pairs.row)
    weights = plan.weights / np.bincount(states, plan.weights)[states]
    starts = np.insert(offsets(lengths)[pairs.first], TERMINAL_ROW, 0)
    mixed = Rows(
        starts, rows.targets[entries], rows.probabilities[entries] * weights.repeat(lengths)
    )
    numbers = np.arange(pairs.n_states + 1, dtype=np.uint32)
    row = np.where(pairs.terminal, np.uint32(TERMINAL_ROW), numbers[1:])
    return Pairs(mixed, numbers, pairs.actions[pairs.first[:-1]], row)
