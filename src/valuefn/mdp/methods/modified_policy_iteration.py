"""Modified policy iteration: between backups, sweep the greedy policy alone."""

from __future__ import annotations

from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.driver import Position
from valuefn.mdp.methods.forcing import Forcing


class ModifiedPolicyIteration:
    """Sweeps each policy for as long as its residual is what holds the iteration back."""

    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator, self._run = operator, run
        self._forcing = Forcing()
        self._patience = 20

    def __call__(self, position: Position) -> None:
        chain, change = self._operator.chain(), position.change
        span = change.high - change.low
        wanted = max(self._forcing.share(span) * span, position.enough)
        done, stable = 0, self._forcing.policy_is_stable
        # A policy that keeps changing is not worth many sweeps, however slowly they converge.
        self._patience = min(2 * self._patience, 2**24) if stable else max(self._patience // 2, 20)
        while span > wanted and done < self._patience and not self._run.out_of_time():
            pairs, span = chain.sweep_twice(position.backed_up, position.values, 1 + done // 16)
            done += 2 * pairs
        self._forcing.left = span
