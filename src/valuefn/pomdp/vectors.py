"""Sets of alpha vectors, and the choice of the best one at a belief."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Actions, Floats, Indices, Ints
from valuefn.core.jit import vector_kernel
from valuefn.pomdp.dynamics import Belief


class Vectors(NamedTuple):
    """Alpha vectors of rewards. Each is stored over one block of states, and is ``floor`` off it.

    Group ``step * n_blocks + block`` has the vectors ``first[group]:first[group + 1]``, as a
    matrix with a row for each of the block's states that begins at ``values[offset[group]]``.
    Without a horizon there is one step.

    Attributes:
        block: The block of each state.
        place: The position of each state within its block.
    """

    block: Actions
    place: Indices
    n_blocks: int
    first: Ints
    offset: Ints
    values: Floats
    actions: Actions
    floor: float

    @classmethod
    def whole(cls, n_states: int, steps: Sequence[tuple[Floats, Ints]]) -> Vectors:
        """Hold each step's ``(N, S)`` vectors and their actions, with all states in one block."""
        first = np.cumsum([0, *(len(actions) for _, actions in steps)], dtype=np.int64)
        return cls(
            np.zeros(n_states, np.int32),
            np.arange(n_states, dtype=np.uint32),
            1,
            first,
            first * n_states,
            np.concatenate([np.empty(0), *(vectors.T.ravel() for vectors, _ in steps)]),
            np.concatenate([first[:0], *(actions for _, actions in steps)]).astype(np.int32),
            0.0,
        )

    @property
    def n_steps(self) -> int:
        return (self.first.size - 1) // self.n_blocks

    def span(self, step: int) -> slice:
        """The numbers of the vectors of a step. With no steps at all, none."""
        last = self.first.size - 1
        return slice(*(int(self.first[min(t * self.n_blocks, last)]) for t in (step, step + 1)))

    def dense(self, step: int, numbers: Ints | None = None) -> Floats:
        """Return the vectors of a step, or some of them by their sorted numbers, as rows."""
        span = self.span(step)
        numbers = np.arange(span.start, span.stop) if numbers is None else numbers
        dense = np.full((numbers.size, self.block.size), self.floor)
        groups = np.searchsorted(self.first, numbers, side="right") - 1
        for group in np.unique(groups).tolist():
            rows = np.flatnonzero(groups == group)
            states = np.flatnonzero(self.block == group % self.n_blocks)
            matrix = self.values[self.offset[group] : self.offset[group + 1]]
            chosen = matrix.reshape(states.size, -1)[:, numbers[rows] - self.first[group]]
            dense[np.ix_(rows, states)] = chosen.T
        return dense

    def scratch(self) -> Floats:
        return np.empty(int(np.diff(self.first).max(initial=0)))

    def best(self, belief: Belief, step: int = 0) -> tuple[int, float]:
        """Return the number of the best vector at a belief, and its value there."""
        return best_vector(self, step, *belief, np.empty(self.actions.size))

    def action(self, belief: Belief, step: int) -> int:
        """Return the index of the action to take. A single step serves for all."""
        return int(self.actions[self.best(belief, min(step, self.n_steps - 1))[0]])

    def from_start(self, roots: tuple[Floats, list[Belief]]) -> float:
        chances, beliefs = roots
        return math.fsum(p * self.best(b)[1] for p, b in zip(chances, beliefs, strict=True))


@vector_kernel
def best_vector(
    vectors: Vectors, step: int, states: Indices, weights: Floats, scores: Floats
) -> tuple[int, float]:
    low = vectors.block[states[0]] + 0
    high = low + 1
    for state in states:
        if vectors.block[state] != low:
            low, high = 0, vectors.n_blocks
    if (
        vectors.first[step * vectors.n_blocks + low]
        == vectors.first[step * vectors.n_blocks + high]
    ):
        low, high = 0, vectors.n_blocks  # the policy never comes here by itself
    best, most = 0, -math.inf
    for block in range(low, high):
        group = step * vectors.n_blocks + block
        count, outside = np.uint64(vectors.first[group + 1] - vectors.first[group]), 0.0
        for k in range(count):
            scores[k] = 0.0
        for i in range(states.size):
            if vectors.block[states[i]] != block:
                outside += weights[i]
                continue
            row = np.uint64(vectors.offset[group]) + np.uint64(vectors.place[states[i]]) * count
            weight = weights[i]
            for k in range(count):
                scores[k] += weight * vectors.values[row + k]
        for k in range(count):
            score = scores[k] + outside * vectors.floor
            if score > most:
                best, most = vectors.first[group] + np.int64(k), score
    return best, most
