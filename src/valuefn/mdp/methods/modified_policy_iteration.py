"""Modified policy iteration: between backups, sweep the greedy policy alone."""

from __future__ import annotations

import math
from functools import cached_property

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.chains.chain import Chain, Residual
from valuefn.mdp.chains.sweeper import DEEPEST, Sweeper
from valuefn.mdp.methods.forcing import Forcing
from valuefn.mdp.methods.value_iteration import INERTIA
from valuefn.mdp.operator import Position

_LONG_ROWS = 64
_LEAST_PATIENCE, _MOST_PATIENCE = 64, 2**24


class ModifiedPolicyIteration:
    """Sweeps each policy for as long as its residual is what holds the iteration back."""

    def __init__(self, operator: StoredOperator, run: Run, inertia: float = INERTIA) -> None:
        self._inertia = inertia if operator.discount == 1 else 0.0
        self._operator, self._run = operator, run
        self._forcing = Forcing()
        self._patience = _LEAST_PATIENCE

    def __call__(self, position: Position) -> None:
        chain = self._chain()
        residual = chain.residual(position.change.low, position.change.high)
        wanted = max(self._forcing.share(residual.size) * residual.size, position.enough)
        # A policy that keeps changing is not worth many sweeps, however slowly they converge.
        patience = self._patience * 2 if self._forcing.policy_is_stable else self._patience // 2
        self._patience = min(max(patience, _LEAST_PATIENCE), _MOST_PATIENCE)
        self._forcing.left, _ = self.sweep(
            chain, position.values, position.backed_up, residual, wanted, most=self._patience
        )

    def _chain(self) -> Chain:
        return self._operator.chain()

    def _has_long_rows(self, chain: Chain) -> bool:
        return chain.n_entries >= _LONG_ROWS * chain.n_states

    @cached_property
    def _sweeper(self) -> Sweeper:
        return Sweeper(self._operator.n_states, self._inertia)

    def sweep(
        self,
        chain: Chain,
        values: Floats,
        image: Floats,
        residual: Residual,
        wanted: float,
        *,
        most: float = math.inf,
        most_per_digit: float = math.inf,
    ) -> tuple[float, bool]:
        """Correct ``image``, a sweep from ``values``, until its residual is as ``wanted``.

        Returns the residual, and whether the sweeps stayed within both limits.
        """
        # Long rows often mix in a step or two, which would be over before they were copied.
        earlier = math.inf if self._has_long_rows(chain) else 0.0
        while wanted < residual.size < earlier / 4:
            earlier, residual = residual.size, chain.sweep_again(values, image)
        size, wanted = residual.size, max(wanted, DEEPEST * residual.size)
        if not size > wanted:
            return size, True
        self._sweeper.start(chain, values, image, residual)
        done, needed, per_digit = 0, 2.0, 0.0
        while size > wanted and done < most and per_digit <= most_per_digit:
            # The rate changes as the sweeps go on, so it is not trusted far ahead.
            earlier = size
            times, size = self._sweeper.sweep_twice(math.ceil(min(needed, max(done, 4)) / 2))
            done += 2 * times
            if size > wanted:
                per_digit = 2 * times / max(math.log10(earlier / size), 1e-12)
                needed = per_digit * math.log10(size / wanted)
            if self._run.out_of_time():
                break
        self._sweeper.finish(image)
        return size, size <= wanted
