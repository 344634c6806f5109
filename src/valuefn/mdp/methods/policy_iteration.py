"""Policy iteration: evaluate each greedy policy to the tolerance."""

from __future__ import annotations

from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.chains.chain import Chain, Residual
from valuefn.mdp.chains.solver import DENSE_STATES, ChainSolver
from valuefn.mdp.driver import Position
from valuefn.mdp.methods.small import iterate_small


class PolicyIteration:
    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator, self._run = operator, run
        self.solver = ChainSolver(operator.n_states, run)

    def __call__(self, position: Position) -> None:
        if self._operator.n_states <= DENSE_STATES:
            iterate_small(self._operator, position, self._run)
            return
        chain = self._operator.chain()
        residual = chain.residual(position.change.low, position.change.high)
        self.evaluate(chain, position, residual, share=0.0)

    def evaluate(
        self,
        chain: Chain,
        position: Position,
        residual: Residual,
        share: float,
        *,
        once: bool = False,
    ) -> float:
        """Shrink the residual of the position's last sweep to about ``share``; return the rest."""
        values, image, _, enough, base = position
        guide = image if base is None else base
        return self.solver.improve(chain, values, image, residual, share, enough, guide, once=once)
