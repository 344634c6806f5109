"""One exact backup, by incremental pruning (Cassandra, Littman and Zhang, 1997)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from valuefn.core.arrays import Actions, Floats
from valuefn.core.jit import helper, kernel, larger
from valuefn.core.run import Run
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.dynamics import Dynamics
from valuefn.pomdp.exact.pruning import BUDGET, CANCELLED, Pool, compare, prune, swap
from valuefn.pomdp.model import POMDP

_Result = TypeVar("_Result")
_STOPPED, _CRAMPED = -1, -2
_QUICK_WORK = 4_000_000  # what is tried before a thread is worth starting


class OutOfMeans(Exception):
    """Time or memory ran out part of the way through a backup."""


class Layer(NamedTuple):
    """Vectors with their plans, and the most by which pruning lowered their envelope."""

    vectors: Floats
    actions: Actions
    successors: Actions
    loss: float


class Backer:
    """Backs up sets of vectors, within a run's time and a number of bytes."""

    def __init__(self, model: POMDP, run: Run, most_bytes: float) -> None:
        self._dynamics, self._run = model._dynamics, run
        self._shape = model.n_states, model.n_observations
        # Half the memory is left for the layers that are kept.
        self._most_room = most_bytes / 2 / (24 * model.n_states + 4 * model.n_observations + 20)
        self._pool = Pool.blank(*self._shape, int(min(512, max(self._most_room, 4))))
        self._is_long = False

    def back_up(self, old: Floats, margin: float) -> Layer:
        """Return the next layer. Each pruning may drop what is best by at most ``margin``."""
        while True:
            count, loss = self._metered(
                lambda: _back_up(self._dynamics, old, margin, self._pool),
                lambda r: r[0] != _STOPPED,
            )
            if count != _CRAMPED:
                break
            room = int(min(max(4 * len(self._pool.vectors), 2 * loss), self._most_room))
            if room < loss:
                raise OutOfMeans
            del self._pool
            self._pool = Pool.blank(*self._shape, room)
        plans = self._pool.plans[:count]
        return Layer(
            self._pool.vectors[:count].copy(), plans[:, -1].copy(), plans[:, :-1].copy(), loss
        )

    def thinned(self, layer: Layer, margin: float) -> Layer:
        """Drop the vectors that later ones, or ties, have left best nowhere."""
        rises = self.rises(layer.vectors, layer.vectors, margin, skip_own=True)
        kept = rises > margin
        if kept.all():
            return layer
        loss = layer.loss + float(np.maximum(rises[~kept], 0).sum())
        return Layer(layer.vectors[kept], layer.actions[kept], layer.successors[kept], loss)

    def rises(
        self, vectors: Floats, others: Floats, margin: float = -math.inf, *, skip_own: bool = False
    ) -> Floats:
        """Bound how far each of ``vectors`` rises above the envelope of ``others``."""
        rises = np.empty(len(vectors))
        self._metered(lambda: compare(vectors, others, margin, skip_own, rises, self._pool), bool)
        return rises

    def _metered(self, call: Callable[[], _Result], is_whole: Callable[[_Result], bool]) -> _Result:
        """Make a quick call here, and a long one where it can be cancelled."""
        meter = self._pool.meter
        if not self._is_long:
            meter[BUDGET] = _QUICK_WORK
            if is_whole(result := call()):
                return result
        meter[BUDGET] = 2**62
        found = self._run.wait_for(call, lambda: meter.put(CANCELLED, 1))
        if found is None:
            raise OutOfMeans
        self._is_long = 2**62 - meter[BUDGET] > _QUICK_WORK / 4
        return found


@helper
def _project(
    dynamics: Dynamics, old: Floats, action: int, signal: int, low: int, pool: Pool
) -> bool:
    """Write what each old vector adds if it follows an observation; False if none can occur."""
    keep_compact()
    n_states, possible = old.shape[1], False
    for target in range(n_states):
        seen, pool.belief[target] = dynamics.sensor_row[target, action], 0.0
        for k in range(dynamics.sensor_starts[seen], dynamics.sensor_starts[seen + 1]):
            if dynamics.signals[k] == signal:
                pool.belief[target] += dynamics.discount * dynamics.likelihoods[k]
                possible = True
    for k in range(len(old) if possible else 0):
        pool.plans[low + k, signal] = k
        for state in range(n_states):
            row, total = dynamics.row[state, action], 0.0
            for entry in range(dynamics.starts[row], dynamics.starts[row + 1]):
                target = dynamics.targets[entry]
                total += dynamics.chances[entry] * pool.belief[target] * old[k, target]
            pool.vectors[low + k, state] = total
    pool.meter[BUDGET] -= n_states * (1 + 4 * len(old))
    return possible


@kernel
def _back_up(dynamics: Dynamics, old: Floats, margin: float, pool: Pool) -> tuple[int, float]:
    """Return the number of new vectors and the loss; or `_CRAMPED` and the room that it needs.

    The pool holds the finished actions, then the sums so far, one observation's terms, and the
    new sums.
    """
    keep_compact()
    vectors, plans = pool.vectors, pool.plans
    done, worst = int(np.int64(0)), 0.0
    for action in range(dynamics.row.shape[1]):
        summed, loss = done + 1, 0.0
        if summed > len(vectors):
            return _CRAMPED, float(summed)
        for state in range(old.shape[1]):
            vectors[done, state] = dynamics.rewards[state, action]
        plans[done, dynamics.n_signals] = action
        for signal in range(dynamics.n_signals):
            if summed + len(old) > len(vectors):
                return _CRAMPED, float(summed + len(old))
            if not _project(dynamics, old, action, signal, summed, pool):
                for k in range(done, summed):
                    plans[k, signal] = -1
                continue
            terms, lost = prune(summed, summed + len(old), margin, pool)
            if terms < 0:
                return _STOPPED, 0.0
            end, loss = terms, loss + lost
            if terms + (summed - done) * (terms - summed) > len(vectors):
                return _CRAMPED, float(terms + (summed - done) * (terms - summed))
            for k in range(done, summed):
                if pool.meter[BUDGET] < 0 or pool.meter[CANCELLED]:
                    return _STOPPED, 0.0
                pool.meter[BUDGET] -= (terms - summed) * old.shape[1]
                for term in range(summed, terms):
                    for state in range(old.shape[1]):
                        vectors[end, state] = vectors[k, state] + vectors[term, state]
                    for other in range(plans.shape[1]):
                        plans[end, other] = plans[k, other]
                    plans[end, signal] = plans[term, signal]
                    end += 1
            if summed - done > 1 and terms - summed > 1:  # adding one vector to all keeps all
                end, lost = prune(terms, end, margin, pool)
                if end < 0:
                    return _STOPPED, 0.0
                loss += lost
            for k in range(end - terms):
                swap(pool, done + k, terms + k)
            summed = done + end - terms
        done, worst = summed, larger(worst, loss)
    done, lost = prune(done - done, done, margin, pool)
    return done, worst + lost
