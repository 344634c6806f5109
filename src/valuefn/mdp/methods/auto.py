"""The default method. It decides by progress per counted unit of work, never by the clock.

1. Sweep the greedy policy, while that gains digits more cheaply than a linear solve would.
2. Otherwise solve for its values, only as accurately as the next improvement deserves.
3. Where all the news is in a few states, first spread it backwards in a wave.
"""

from __future__ import annotations

from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.chains.solver import DENSE_STATES
from valuefn.mdp.driver import Method
from valuefn.mdp.methods.forcing import Forcing
from valuefn.mdp.methods.modified_policy_iteration import ModifiedPolicyIteration
from valuefn.mdp.methods.policy_iteration import PolicyIteration
from valuefn.mdp.methods.wave import Waves
from valuefn.mdp.operator import Position

# What a digit costs by a linear solve, counted in sweeps: with factors that are all but exact,
# and with ordinary ones.
_BEST_SOLVE, _USUAL_SOLVE = 25, 70


def auto(operator: StoredOperator, run: Run) -> Method:
    return (PolicyIteration if operator.n_states <= DENSE_STATES else _Auto)(operator, run)


class _Auto:
    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator = operator
        self._solving = PolicyIteration(operator, run)
        self._sweeping: ModifiedPolicyIteration | None = ModifiedPolicyIteration(
            operator, run, inertia=0.0
        )
        self._forcing, self._waves = Forcing(), Waves(operator, run)
        # With no chance in the model, sweeps are at their cheapest and a good order is dear.
        self._solve_cost = _BEST_SOLVE if operator.pairs.longest_row > 1 else _USUAL_SOLVE

    def __call__(self, position: Position) -> None:
        values, image = position.values, position.backed_up
        waved = self._waves.send_if_useful(position)
        chain = self._operator.chain()
        residual = chain.residual(position.change.low, position.change.high)
        share = self._forcing.share(residual.size)
        if waved:
            residual = chain.sweep_again(values, image)
        is_trial = False
        if self._sweeping is not None and not chain.looks_tridiagonal():
            wanted = max(share * residual.size, position.enough)
            self._forcing.left, quick = self._sweeping.sweep(
                chain, values, image, residual, wanted, most_per_digit=self._solve_cost
            )
            if quick:
                return
            is_trial, residual = self._solve_cost == _BEST_SOLVE, chain.sweep_again(values, image)
        self._forcing.left = self._solving.evaluate(chain, position, residual, share, once=is_trial)
        if is_trial and not self._solving.solver.is_nearly_direct:
            self._solve_cost = _USUAL_SOLVE
        else:
            self._sweeping = None
