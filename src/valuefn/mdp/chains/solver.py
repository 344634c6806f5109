"""Solve one chain after another, learning which preconditioner suits them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp.chains.bicgstab import BiCGStab
from valuefn.mdp.chains.chain import Chain, Residual
from valuefn.mdp.chains.elimination import solve_dense, solve_sparse
from valuefn.mdp.chains.factors import Factors
from valuefn.mdp.chains.orderings import Order, along_flow, as_numbered, by_value

#: Up to this many states, elimination costs less than setting up an iteration.
DENSE_STATES = 128


class _Setting(NamedTuple):
    """How to precondition.

    Attributes:
        fresh: Whether the order is found anew for every chain.
        good_cost: With this few products per digit, trying further settings is unlikely to pay.
    """

    ordering: Callable[[Chain, Floats], Order]
    fresh: bool
    lumping: float
    good_cost: float


# In the order in which they are tried: for chains that drift, that diffuse, and the rest.
_SETTINGS = (
    _Setting(by_value, False, 0.0, 8),
    _Setting(by_value, True, 0.93, 50),
    _Setting(as_numbered, False, 0.0, 50),
    _Setting(along_flow, True, 0.0, 50),
    _Setting(as_numbered, False, 0.9, 50),
    _Setting(by_value, True, 0.0, 50),
)
_ALONG_FLOW, _AS_NUMBERED = _SETTINGS[3], _SETTINGS[2]
_LEAST_PRODUCTS = 6
_HOPELESS = 3000  # products, after which one system is left to elimination
# One attempt's own account of its residual cannot be trusted below this share of the first.
_DEEPEST = 1e-11


class ChainSolver:
    """Brings values closer to a chain's solution. Nothing proved rests on how well it does."""

    def __init__(self, n_states: int, run: Run) -> None:
        self._n_states, self._run = n_states, run
        self._cost_per_digit: dict[_Setting, float] = {}
        self._orders: dict[object, Order] = {}
        self._patience = 2.0
        self._eliminates = False
        #: Products done so far.
        self.products = 0

    @cached_property
    def _workspace(self) -> tuple[Factors, BiCGStab]:
        return Factors(self._n_states), BiCGStab(self._n_states)

    @property
    def is_nearly_direct(self) -> bool:
        """Whether an order that can be kept has gained a digit with about every product."""
        return any(c <= 1.5 and not setting.fresh for setting, c in self._cost_per_digit.items())

    def improve(
        self,
        chain: Chain,
        values: Floats,
        image: Floats,
        residual: Residual,
        share: float,
        enough: float,
        guide: Floats,
        *,
        once: bool = False,
    ) -> float:
        """Shrink the residual to about ``share`` of itself, or to ``enough``; return what is left.

        Args:
            values: Used up.
            image: On entry a sweep from ``values``, with this ``residual``; on return, the result.
            guide: Values by which to order the states.
            once: Give up after one setting.
        """
        if chain.n_states <= DENSE_STATES:
            solve_dense(chain, image)
            return 0.0
        # The iteration follows a preconditioned norm, so the plain one gets some leeway.
        wanted = max(share * residual.size, enough)
        accepted = max(share**0.8 * residual.size, enough)
        give_up_at = self.products + _HOPELESS
        while residual.size > accepted and not self._run.out_of_time():
            self._eliminates |= self.products >= give_up_at
            if self._eliminates:
                solve_sparse(chain, image, self._run)
                return 0.0
            setting, least = self._choose(chain), _DEEPEST * residual.size
            factors, krylov = self._workspace
            factors.build(chain, self._order(setting, chain, guide), setting.lumping)
            # Squares of the raw residual could overflow or underflow, so it is scaled to 1.
            factors.precondition(image, values, *residual, krylov.residual)
            aims = max(wanted, least) / residual.size, max(accepted, least) / residual.size
            left, self._cost_per_digit[setting] = self._iterate(
                chain, setting, *aims, enough / residual.size
            )
            if left < math.inf:
                factors.add_solution(krylov.solution, residual.size, values)
            if least < accepted >= left * residual.size:
                image[:] = values
                return left * residual.size
            residual = chain.residual(*chain.sweep(values, image))
            rounding = (16 + chain.n_entries / chain.n_states) * UNIT * np.abs(values).max()
            if once or residual.size <= rounding:
                break
        return residual.size

    def _iterate(
        self, chain: Chain, setting: _Setting, wanted: float, accepted: float, enough: float
    ) -> tuple[float, float]:
        """Return the share of the residual that is left, and the products per digit gained.

        The share is infinite if the iteration did harm.
        """
        factors, krylov = self._workspace
        norms = krylov.iterate(factors)
        first = norm = next(norms)
        aim, left, products = first * wanted, 1.0, 1
        patience = self._patience * setting.good_cost
        for products, norm in enumerate(norms, 1):
            # The set-up is paid for, so the first few products are nearly free.
            if norm <= (aim if products >= _LEAST_PRODUCTS else min(aim, first * enough)):
                left = chain.residual(*factors.plain_residual(krylov.residual)).size
                if left <= accepted:
                    break
                aim = norm * min(0.5 * accepted / left, 0.3)
            if products >= patience or not norm < math.inf or self._run.out_of_time():
                break
        self.products += products
        if left == 1.0 and norm < first:
            left = chain.residual(*factors.plain_residual(krylov.residual)).size
        if left > accepted:
            self._patience *= 1.25
        if not norm < first:
            return math.inf, 20.0 * patience
        digits = math.log10(first / max(norm, UNIT * first))
        return left, products / max(digits, 0.05)

    def _choose(self, chain: Chain) -> _Setting:
        costs = self._cost_per_digit
        if costs:
            best = min(costs, key=costs.__getitem__)
            if any(cost <= setting.good_cost for setting, cost in costs.items()):
                return best
            return next((setting for setting in _SETTINGS if setting not in costs), best)
        # In these two cases one order is known to make the factors all but exact.
        if chain.n_entries < 1.2 * chain.n_states:
            return _ALONG_FLOW
        return _AS_NUMBERED if chain.looks_tridiagonal() else _SETTINGS[0]

    def _order(self, setting: _Setting, chain: Chain, guide: Floats) -> Order:
        if setting.fresh:
            return setting.ordering(chain, guide)
        if setting.ordering not in self._orders:
            self._orders[setting.ordering] = setting.ordering(chain, guide)
        return self._orders[setting.ordering]
