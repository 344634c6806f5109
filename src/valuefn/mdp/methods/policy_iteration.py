"""Policy iteration: evaluate each greedy policy to the tolerance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.chains.chain import Chain, Residual
from valuefn.mdp.chains.solver import DENSE_STATES, ChainSolver
from valuefn.mdp.methods.small import iterate_small
from valuefn.mdp.operator import Position

_FIRST_HORIZON, _LONGEST_HORIZON = 1e4, 1e14


class PolicyIteration:
    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator, self._run = operator, run
        self._horizon, self._earlier_rows = _FIRST_HORIZON, operator.choice[:0]
        self.solver = ChainSolver(operator.n_states, run)

    def __call__(self, position: Position) -> None:
        if self._operator.n_states <= DENSE_STATES and self._operator.discount < 1:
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
        if chain.discount < 1:
            return self.solver.improve(
                chain, values, image, residual, share, enough, guide, once=once
            )

        # With no discount, a policy that never ends has no solution. Discounting the correction
        # alone gives every policy one, and leaves the fixed point where it is (Bertsekas and
        # Ioffe, 1996). The horizon follows how far corrections are seen to carry.
        discount = 1 - 1 / self._horizon
        rewards = chain.rewards + (1 - discount) * (image - chain.rewards) - residual.centre
        image -= residual.centre  # a gain, summed over that horizon, would swamp the rest
        before, residual = image.copy(), residual._replace(centre=0.0)
        chain = replace(chain, rewards=rewards, discount=discount)
        left = self.solver.improve(chain, values, image, residual, share, enough, guide, once=once)
        correction, most = image - before, 2 * self._horizon * residual.size
        carried = float(np.ptp(correction))
        if not carried <= 2 * most:  # impossible but for a solve that went astray
            image[:] = before
            self._horizon = max(self._horizon / 100, _FIRST_HORIZON)
            return residual.size
        # A policy that is still changing may be one that never ends, and carries any distance.
        growth = 100 if np.array_equal(chain.starts, self._earlier_rows) else 2
        wanted = carried / (residual.size or np.inf) * 10 / max(share, 1e-3)
        self._horizon = min(max(wanted, _FIRST_HORIZON), growth * self._horizon, _LONGEST_HORIZON)
        self._earlier_rows = chain.starts
        return left
