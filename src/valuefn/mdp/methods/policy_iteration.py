"""Policy iteration: evaluate each greedy policy to the tolerance."""

from __future__ import annotations

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.chains.solver import ChainSolver
from valuefn.mdp.driver import Position


class PolicyIteration:
    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator = operator
        self._solver = ChainSolver(run)

    def __call__(self, position: Position) -> None:
        self.evaluate(position, share=0.0)

    def evaluate(self, position: Position, share: float) -> float:
        """Shrink the greedy policy's residual to about ``share``; return what is left."""
        values = position.backed_up
        guide: Floats = values if position.base is None else position.base
        return self._solver.improve(self._operator.chain(), values, share, position.enough, guide)
