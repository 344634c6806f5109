"""Monte Carlo: values as the means of returns, or as their regression on features."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Bools, Floats, Ints
from valuefn.core.jit import kernel
from valuefn.learn.basis import Basis, Rows
from valuefn.learn.curve import blocks
from valuefn.learn.episodes import Sifter
from valuefn.learn.learner import Learner, LinearLearner, open_length
from valuefn.learn.least_squares import LeastSquaresTD
from valuefn.learn.rates import Rate
from valuefn.learn.temporal import regress
from valuefn.learn.traces import lengthened

# Columns of the sums that are kept for each state. An episode's returns are not independent, so
# each episode is one observation: its count n, and its sum s of returns less the state's first.
_FIRST, _EPISODE, _OPEN_N, _OPEN_S, _M, _N, _S, _NN, _NS, _SS = range(10)


class FromReturns(Learner):
    """Makes a learner take each usable return as a step that terminates."""

    measure = "root mean square error of the return"
    sifter: Sifter

    def copy(self) -> Self:
        twin = super().copy()
        twin.sifter = copy.copy(self.sifter)
        return twin

    def _waiting(self, rows: Rows) -> int:
        return open_length(rows)

    def _take(self, rows: Rows, count: int) -> None:
        if not count:
            return
        rows = rows.part(slice(count))
        visits = self.sifter.sift(rows, is_numbered=self.basis.n_states is not None)
        returns = rows._replace(rewards=visits.returns)
        for block in blocks(self.tally.done, count, self.block_length):
            used = block.start + np.flatnonzero(visits.usable[block])
            states, ended = rows.states[used], np.ones(used.size, np.bool_)
            targets = Rows(states, visits.returns[used], states, ended, ended, NO_FLOATS)
            squares = self._fit(targets, visits.episodes[used]) if used.size else 0.0
            self._note(returns, block, squares, used.size)

    def _fit(self, targets: Rows, episodes: Ints) -> float:
        return self._learn(targets, slice(0, targets.size))

    def _conclude(self) -> None:
        self.sifter.require_unbiased()
        super()._conclude()


class FittedReturns(FromReturns, LeastSquaresTD):
    """The least-squares fit, which is what LSTD makes of steps that all terminate."""

    def __init__(self, basis: Basis, discount: float, first_visit: bool) -> None:
        super().__init__(basis, discount, 0.0)
        self.method, self.is_multi_step = "Monte Carlo", True
        self.sifter = Sifter(discount, first_visit)


class AveragedReturns(FromReturns, LinearLearner):
    """Steps of a given size, or in a table steps of ``1 / N``, which give the sample mean."""

    method = "Monte Carlo"

    def __init__(
        self, basis: Basis, discount: float, step: float, initial: Any, first_visit: bool
    ) -> None:
        super().__init__(basis, discount, step, initial)
        self.sifter, self._sums = Sifter(discount, first_visit), np.zeros((0, 10))

    def _learn(self, rows: Rows, block: slice) -> float:
        active = self.basis.active(rows.states)
        return regress(
            *(*active, *active, rows.rewards, rows.terminated, NO_FLOATS, NO_FLOATS, 0.0),
            *(*Rate(self.step, 1.0, 1.0), self.weights, *self.memory),
        )

    def _fit(self, targets: Rows, episodes: Ints) -> float:
        if not self.step:
            if len(self._sums) < len(self.weights):
                self._sums = lengthened(self._sums, len(self.weights))
            _add_returns(targets.states, targets.rewards, episodes, self._sums)
        return super()._fit(targets, episodes)

    def intervals(self) -> Floats | None:
        from scipy.special import stdtrit

        if self.step:
            return None
        sums = lengthened(self._sums, len(self.weights))
        n, s = sums[:, _OPEN_N], sums[:, _OPEN_S]
        sums[:, _M:] += np.column_stack([n > 0, n, s, n * n, n * s, s * s])
        half = np.where(sums[:, _M] > 0, np.inf, 0.0)
        several: Bools = sums[:, _M] > 1
        m, n, s, nn, ns, ss = sums[several, _M:].T
        scatter = np.maximum(ss - 2 * (s / n) * ns + (s / n) ** 2 * nn, 0.0)
        half[several] = stdtrit(m - 1, 0.975) * np.sqrt(scatter * m / (m - 1)) / n
        return np.column_stack([self.result - half, self.result + half])


@kernel
def _add_returns(states: Ints, returns: Floats, episodes: Ints, sums: Floats) -> None:
    for row in range(returns.size):
        own = sums[states[row]]
        n, s = own[_OPEN_N], own[_OPEN_S]
        if n == 0:
            own[_FIRST] = returns[row]
        elif own[_EPISODE] != episodes[row]:
            own[_M] += 1
            own[_N] += n
            own[_S] += s
            own[_NN] += n * n
            own[_NS] += n * s
            own[_SS] += s * s
            n = s = 0.0
        own[_EPISODE], own[_OPEN_N] = episodes[row], n + 1
        own[_OPEN_S] = s + (returns[row] - own[_FIRST])
