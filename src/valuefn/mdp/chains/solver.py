"""Solve one chain after another, learning which preconditioner suits them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Indices
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp.chains.bicgstab import BiCGStab
from valuefn.mdp.chains.chain import Chain
from valuefn.mdp.chains.elimination import solve_dense, solve_sparse
from valuefn.mdp.chains.factors import Factors
from valuefn.mdp.chains.orderings import along_flow, as_numbered, by_value

#: Up to this many states, elimination costs less than setting up an iteration.
DENSE_STATES = 128


class _Setting(NamedTuple):
    ordering: Callable[[Chain, Floats], Indices]
    lumping: float


# In the order in which they are tried.
_SETTINGS = (
    _Setting(by_value, 0.0),
    _Setting(by_value, 0.9),
    _Setting(as_numbered, 0.0),
    _Setting(along_flow, 0.0),
    _Setting(as_numbered, 0.9),
)
# The rest are counted in products. Below the first, a trial would cost more than it could save.
_GOOD_COST_PER_DIGIT = 8
_FIRST_PATIENCE = 30
_HOPELESS = 1500


class ChainSolver:
    """Brings values closer to a chain's solution. Nothing proved rests on how well it does."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._cost_per_digit: dict[_Setting, float] = {}
        self._patience = _FIRST_PATIENCE
        self._workspace: tuple[Factors, BiCGStab, Floats] | None = None
        self._eliminates = False
        #: Products done so far.
        self.products = 0

    def improve(self, chain: Chain, values: Floats, share: float, enough: float, guide: Floats) -> float:
        """Shrink the residual to about ``share`` of itself, or to ``enough``; return what is left.

        Args:
            values: Changed in place.
            guide: Values by which to order the states.
        """
        if chain.n_states <= DENSE_STATES:
            solve_dense(chain, values)
            return 0.0
        if self._workspace is None:
            size = chain.n_states
            self._workspace = Factors(size), BiCGStab(size), np.empty((2, size))
        image = self._workspace[2][0]
        residual = _residual(chain, values, image)
        # The iteration follows a preconditioned norm, so the true one gets some leeway.
        wanted, accepted = max(share * residual, enough), max(math.sqrt(share) * residual, enough)
        give_up_at = self.products + _HOPELESS
        while residual > accepted and not self._run.out_of_time():
            self._eliminates |= self.products >= give_up_at
            if self._eliminates:
                solve_sparse(chain, values, self._run)
                return 0.0
            residual = self._attempt(chain, values, residual, wanted, accepted, guide)
            if residual > accepted:
                if residual <= _noise(chain, values):
                    break
                _residual(chain, values, image)
        return residual

    def _attempt(
        self, chain: Chain, values: Floats, residual: float, wanted: float, accepted: float, guide: Floats
    ) -> float:
        """Iterate with one setting until the residual is accepted or patience runs out."""
        assert self._workspace is not None
        factors, krylov, (image, trial) = self._workspace
        setting = self._choose()
        image -= values
        image /= residual  # squares of the raw residual could overflow or underflow
        factors.build(chain, setting.ordering(chain, guide), setting.lumping, image, krylov.residual)

        def true_residual() -> float:
            factors.add_solution(krylov.solution, residual, values, trial)
            return _residual(chain, trial, image)

        norms = krylov.iterate(factors)
        first = norm = next(norms)
        aim, left, products, checked = first * wanted / residual, residual, 0, False
        for products, norm in enumerate(norms, 1):
            checked = norm <= aim
            if checked:
                earlier, left = left, true_residual()
                if left <= accepted or earlier / 2 < left <= _noise(chain, trial) or norm == 0:
                    break
                aim = norm * min(0.5 * accepted / left, 0.3)
            if products >= self._patience or not norm < math.inf or self._run.out_of_time():
                self._patience += self._patience // 2
                break
        if not checked:
            left = true_residual()
        self.products += max(products, 1)
        digits = math.log10(first / max(norm, UNIT * first)) if norm < first else 0.0
        self._cost_per_digit[setting] = max(products, 1) / max(digits, 0.05)
        import os
        if os.environ.get("DBG"): print("   ", setting[0].__name__, setting[1], products, f"{residual:.1e}->{left:.1e} want {wanted:.1e} digits {digits:.1f}")
        if not (left < residual or (norm < first and left < math.inf)):
            return residual
        values[:] = image
        return left

    def _choose(self) -> _Setting:
        costs = self._cost_per_digit
        best = min(costs, key=costs.__getitem__, default=None)
        if best is None or (costs[best] > _GOOD_COST_PER_DIGIT and len(costs) < len(_SETTINGS)):
            return _SETTINGS[len(costs)]
        return best


def _residual(chain: Chain, values: Floats, image: Floats) -> float:
    low, high = chain.sweep(values, image)
    return max(-low, high) if low <= high else math.inf


def _noise(chain: Chain, values: Floats) -> float:
    """The residual that rounding alone can leave."""
    return (16 + chain.n_entries / chain.n_states) * UNIT * float(np.abs(values).max())
