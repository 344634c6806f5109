"""A Markov chain with rewards, and plain sweeps over it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.arrays import Floats, Indices, offsets, ranges
from valuefn.core.jit import kernel, larger
from valuefn.core.threads import LARGEST_BLOCK, SMALL_WORK, Block, run_blocks, split
from valuefn.mdp.storage import Pairs, expectation

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Chain:
    """The system ``v = rewards + discount * P v``, where ``P`` is not negative.

    Row ``s`` of ``P`` is the entries ``starts[s]:stops[s]`` of a model's own arrays.
    """

    starts: Indices
    stops: Indices
    targets: Indices
    probabilities: Floats
    rewards: Floats
    discount: float
    n_entries: int
    threads: int

    @classmethod
    def of_choice(
        cls, pairs: Pairs, rewards: Floats, choice: Indices, discount: float, threads: int
    ) -> Chain:
        size, rows = choice.size, pairs.rows
        starts, stops, earned = np.empty_like(choice), np.empty_like(choice), np.empty(size)
        arguments = choice, pairs.row, rows.starts, rewards, starts, stops, earned
        n_entries = sum(run_blocks(_look_up, split(size, 2 * size, threads), threads, *arguments))
        return cls(starts, stops, *rows[1:], earned, discount, n_entries, threads)

    @classmethod
    def of_matrix(cls, matrix: csr_array, rewards: Floats, discount: float, threads: int) -> Chain:
        bounds, targets = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
        entries = bounds[:-1], bounds[1:], targets, matrix.data
        return cls(*entries, rewards, discount, matrix.nnz, threads)

    @property
    def n_states(self) -> int:
        return self.starts.size

    @property
    def work(self) -> int:
        """About what one sweep costs, in transitions read."""
        return self.n_entries + 2 * self.n_states

    @property
    def arrays(self) -> tuple[Indices, Indices, Indices, Floats]:
        return self.starts, self.stops, self.targets, self.probabilities

    @cached_property
    def blocks(self) -> list[Block]:
        return split(self.n_states, self.work, self.threads)

    def matrix(self) -> csr_array:
        from scipy.sparse import csr_array

        lengths = self.stops - self.starts
        entries = ranges(self.starts, lengths)
        parts = self.probabilities[entries], self.targets[entries], offsets(lengths)
        return csr_array(parts, shape=(self.n_states, self.n_states))

    def sweep(self, values: Floats, out: Floats) -> tuple[float, float]:
        """Write ``r + discount * P values`` to ``out``; return the least and greatest change."""
        arguments = *self.arrays, self.rewards, self.discount, values, out
        lows, highs = zip(*run_blocks(_sweep, self.blocks, self.threads, *arguments), strict=True)
        return min(lows), max(highs)

    def sweep_twice(self, values: Floats, scratch: Floats, times: int) -> tuple[int, float]:
        """Sweep ``values`` in place up to ``2 * times``; return the times and the last change's span."""
        if times > 1 and self.work < SMALL_WORK:
            times = min(times, LARGEST_BLOCK // self.work)
            arguments = *self.arrays, self.rewards, self.discount, values, scratch
            low, high = _sweep_often(times, *arguments)
            return times, high - low
        self.sweep(values, scratch)
        low, high = self.sweep(scratch, values)
        return 1, high - low


@kernel
def _look_up(
    low: int,
    high: int,
    choice: Indices,
    pair_rows: Indices,
    row_starts: Indices,
    pair_rewards: Floats,
    starts: Indices,
    stops: Indices,
    rewards: Floats,
) -> int:
    n_entries = 0
    for state in range(np.uint64(low), np.uint64(high)):
        row = pair_rows[choice[state]]
        starts[state], stops[state] = row_starts[row], row_starts[row + np.uint64(1)]
        rewards[state] = pair_rewards[choice[state]]
        n_entries += np.int64(stops[state] - starts[state])
    return n_entries


@kernel
def _sweep(
    low: int,
    high: int,
    starts: Indices,
    stops: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
    out: Floats,
) -> tuple[float, float]:
    fall = rise = -math.inf
    for state in range(np.uint64(low), np.uint64(high)):
        mean = expectation(starts[state], stops[state], targets, probabilities, values)
        out[state] = rewards[state] + discount * mean
        change = out[state] - values[state]
        rise, fall = larger(rise, change), larger(fall, -change)
    return -fall, rise


@kernel
def _sweep_often(times: int, *arguments: Any) -> tuple[float, float]:
    chain, values, scratch = arguments[:-2], arguments[-2], arguments[-1]
    extremes, start = (0.0, 0.0), np.int64(0)
    for _ in range(2 * times):
        extremes = _sweep(*(start, values.size, *chain, values, scratch))
        values, scratch = scratch, values
    return extremes
