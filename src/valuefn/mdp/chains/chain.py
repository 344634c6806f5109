"""A Markov chain with rewards, and plain sweeps over it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Indices
from valuefn.core.jit import kernel, larger
from valuefn.core.threads import Block, run_blocks, split
from valuefn.mdp.storage import Pairs, expectation, sparse_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Residual(NamedTuple):
    """Every entry of a residual lies within ``size`` of ``centre``."""

    centre: float
    size: float


@dataclass(frozen=True, eq=False)
class Chain:
    """The system ``v = rewards + discount * P v``, where ``P`` is not negative.

    Row ``s`` of ``P`` is the entries ``starts[s]:stops[s]`` of a model's own arrays. It
    ``shifts_freely`` if rows sum to 1 and the caller does not mind a constant added to ``v``.
    """

    starts: Indices
    stops: Indices
    targets: Indices
    probabilities: Floats
    rewards: Floats
    discount: float
    n_entries: int
    threads: int
    shifts_freely: bool = False

    @classmethod
    def of_choice(
        cls,
        pairs: Pairs,
        rewards: Floats,
        choice: Indices,
        discount: float,
        threads: int,
        shifts_freely: bool,
    ) -> Chain:
        size, rows = choice.size, pairs.rows
        starts, stops, earned = np.empty_like(choice), np.empty_like(choice), np.empty(size)
        arguments = choice, pairs.row, rows.starts, rewards, starts, stops, earned
        n_entries = sum(run_blocks(look_up, split(size, 2 * size, threads), threads, *arguments))
        return cls(starts, stops, *rows[1:], earned, discount, n_entries, threads, shifts_freely)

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

    @property
    def serial_blocks(self) -> list[Block]:
        """Blocks for slow work that one thread does in order."""
        return split(self.n_states, 4 * self.work, threads=1)

    def residual(self, low: float, high: float) -> Residual:
        """Measure a residual with these extremes."""
        centre = (low + high) / 2 if self.shifts_freely else 0.0
        return Residual(centre, max(high - centre, centre - low))

    def matrix(self) -> csr_array:
        return sparse_rows(*self.arrays, self.n_states)

    def sweep(self, values: Floats, out: Floats) -> tuple[float, float]:
        """Write ``r + discount * P values`` to ``out``; return the least and greatest change."""
        arguments = *self.arrays, self.rewards, self.discount, values, out
        lows, highs = zip(*run_blocks(_sweep, self.blocks, self.threads, *arguments), strict=True)
        return min(lows), max(highs)

    def sweep_again(self, values: Floats, image: Floats) -> Residual:
        """Move ``image`` to ``values``, sweep from there into ``image``, and give the residual."""
        values[:] = image
        return self.residual(*self.sweep(values, image))

    def looks_tridiagonal(self) -> bool:
        """Whether, in a sample of states, no step goes further than the next number."""
        if self.n_entries > 3 * self.n_states:
            return False
        return _steps_are_short(self.starts, self.stops, self.targets, 1 + self.n_states // 61)


@kernel
def _steps_are_short(starts: Indices, stops: Indices, targets: Indices, stride: int) -> bool:
    for state in range(0, starts.size, stride):
        for entry in range(starts[state], stops[state]):
            if abs(np.int64(targets[entry]) - state) > 1:
                return False
    return True


@kernel
def look_up(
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
        n_entries += int(np.int64(stops[state] - starts[state]))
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
