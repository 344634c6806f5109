"""The default method. It decides by progress per counted unit of work, never by the clock.

1. Sweep the greedy policy while that converges quickly, as it does where states mix well.
2. Otherwise solve for its values, only as accurately as the next improvement deserves.
3. Where the residual sits in a few states, first spread it backwards in a wave.
"""

from __future__ import annotations

import numpy as np

from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.chains.solver import DENSE_STATES
from valuefn.mdp.driver import Position
from valuefn.mdp.methods.forcing import Forcing
from valuefn.mdp.methods.policy_iteration import PolicyIteration
from valuefn.mdp.methods.wave import spread_gains
import os
DBG=os.environ.get("DBG")
# Two sweeps must shrink the residual to this share, or a preconditioned solve is cheaper.
_SLOWEST_SWEEPS = 0.7
_SAMPLE = 200


class Auto:
    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator, self._run = operator, run
        self._evaluation = PolicyIteration(operator, run)
        self._forcing = Forcing()
        self._sweeping, self._solves = True, 0
        self._next_wave, self._wave_pause = 0, 1

    def __call__(self, position: Position) -> None:
        if self._operator.n_states <= DENSE_STATES:
            self._evaluation(position)
            return
        span = position.change.high - position.change.low
        share = self._forcing.share(span)
        if DBG: print(self._run.iterations, f"span {span:.2e} share {share:.1e} t={self._run.seconds*1e3:.1f}")
        if self._sweeping:
            self._sweeping = self._sweep(position, span, max(share * span, position.enough))
            if self._sweeping:
                return
        if self._solves >= self._next_wave and self._operator.pairs.row.size > self._operator.n_states:
            self._consider_wave(position)
        self._solves += 1
        self._forcing.left = self._evaluation.evaluate(position, share)

    def _sweep(self, position: Position, span: float, wanted: float) -> bool:
        """Sweep until the span is as wanted. Return False on finding that too slow."""
        chain = self._operator.chain()
        while span > wanted and not self._run.out_of_time():
            earlier, (_, span) = span, chain.sweep_twice(position.backed_up, position.values, 1)
            if DBG: print("   sweeps", span/earlier)
            if span > _SLOWEST_SWEEPS * earlier and span > wanted:
                return False
        self._forcing.left = span
        return True

    def _consider_wave(self, position: Position) -> None:
        operator, values = self._operator, position.backed_up
        stride = 1 + values.size // _SAMPLE
        sample = np.sort(values[::stride] - position.values[::stride])
        low, usual, high = sample[[sample.size // 8, sample.size // 2, sample.size * 3 // 4]].tolist()
        gains = np.subtract(values, position.values, out=position.values)
        peak = float(gains.max()) - usual
        if DBG: print("   wave?", low, usual, high, peak)
        flatness = 1e-6 if self._solves < 3 else 1e-1
        if not high - low < flatness * peak:
            return
        if self._solves == 0:
            # Values that all drift together have a common limit. Going there leaves only the news.
            values += usual * operator.discount / (1 - operator.discount)
            values[operator.pairs.terminal] = 0.0
        sources = gains > usual + peak / 2
        backups, gained = spread_gains(operator, values, sources, position.enough, self._run)
        plain = float(np.abs(gains - usual).sum())
        if DBG: print("   wave", backups, gained, plain, f"t={self._run.seconds*1e3:.1f}")
        cost = backups / values.size * operator.pairs.n_transitions / operator.work
        self._wave_pause = 1 if gained > cost * plain else 2 * self._wave_pause
        self._next_wave = self._solves + self._wave_pause
