"""How a model is held: rows of probabilities, the pairs that use them, and their rewards.

States and actions are indices here, and costs have been negated into rewards. Where an episode
can end in no named state, one extra terminal state follows the named ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Actions, Bools, Floats, Indices, Ints, offsets, ranges
from valuefn.core.jit import helper, kernel, prefetch, vector_kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_Entry = TypeVar("_Entry", bound=np.generic)

#: The empty row, which belongs to the only pair of each terminal state.
TERMINAL_ROW = 0
#: How many states ahead to prefetch: enough to cover the wait for main memory.
AHEAD = 16
_LONG_ROW = 48
#: Stands for "none" in an array of indices.
NONE = 2**32 - 1


class Rows(NamedTuple):
    """Distributions of the next state, each stored once. Every probability is positive."""

    starts: Indices
    targets: Indices
    probabilities: Floats

    def lengths(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    def entries(self, chosen: Ints) -> tuple[Ints, Indices]:
        """Return the places of the chosen rows' entries, end to end, and each row's count."""
        starts = self.starts[chosen]
        lengths = self.starts[chosen + 1] - starts
        return ranges(starts, lengths), lengths

    def matrix(self, chosen: Ints, n_states: int) -> csr_array:
        """Return a copy of the chosen rows."""
        starts, stops = self.starts[chosen], self.starts[chosen + 1]
        return sparse_rows(starts, stops, self.targets, self.probabilities, n_states)


def sparse_rows(
    starts: Indices, stops: Indices, targets: Indices, probabilities: Floats, n_states: int
) -> csr_array:
    """Return a matrix whose row ``i`` is a copy of the entries ``starts[i]:stops[i]``."""
    from scipy.sparse import csr_array

    lengths = stops - starts
    entries = ranges(starts, lengths)
    parts = probabilities[entries], targets[entries], offsets(lengths)
    return csr_array(parts, shape=(starts.size, n_states))


@dataclass(frozen=True, eq=False)
class Pairs:
    """The allowed state-action pairs, state by state, and what is derived from them alone.

    Attributes:
        first: State ``s`` has the pairs ``first[s]:first[s + 1]``, and at least one.
        actions: The action of each pair.
        row: The row of each pair.
    """

    rows: Rows
    first: Indices
    actions: Actions
    row: Indices

    @property
    def n_states(self) -> int:
        return self.first.size - 1

    def states(self) -> Ints:
        """The state of each pair."""
        return np.repeat(np.arange(self.n_states), np.diff(self.first))

    @property
    def graph(self) -> tuple[Indices, Indices, Indices, Indices]:
        """The arrays that lead from a state to its successors."""
        return self.first, self.row, self.rows.starts, self.rows.targets

    def any_per_state(self, marked: Bools) -> Bools:
        """Which states have a marked pair."""
        found = np.zeros(self.n_states, np.bool_)
        _mark_owners(self.first, marked, found)
        return found

    def table(self, per_pair: Floats, shape: tuple[int, int]) -> Floats:
        """Spread numbers over ``(S, A)``: ``-inf`` where forbidden, 0 in terminal states."""
        table = np.full((self.n_states, shape[1]), -np.inf)
        table[self.states(), self.actions] = per_pair
        table[self.terminal] = 0.0
        return table[: shape[0]]

    def entries(self, table: NDArray[_Entry]) -> NDArray[_Entry]:
        """Return each pair's entry of an ``(S, A)`` table; any at all for the unnamed end."""
        return table[np.minimum(self.states(), len(table) - 1), self.actions]

    @cached_property
    def terminal(self) -> Bools:
        ended: Bools = self.row[self.first[:-1]] == TERMINAL_ROW
        return ended

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        return _count_transitions(self.rows.starts, self.row)

    @property
    def n_transitions(self) -> int:
        """The number of transitions, counting a shared row once for each pair."""
        return self._sizes[0]

    @property
    def longest_row(self) -> int:
        return self._sizes[1]

    @property
    def shares_rows(self) -> bool:
        """Whether it pays to work through the rows first and the pairs afterwards."""
        return 3 * (self.rows.targets.size + self.rows.starts.size) < 2 * self.n_transitions

    @cached_property
    def predecessors(self) -> tuple[Indices, Indices]:
        """Starts and entries of the lists of other states that can move to each state."""
        starts = np.zeros(self.n_states + 2, np.uint32)
        seen = np.full(self.n_states, NONE, np.uint32)
        _list_predecessors(*self.graph, seen, starts[2:], starts[:0])
        np.cumsum(starts, out=starts)
        sources = np.empty(starts[-1], np.uint32)
        seen.fill(NONE)
        _list_predecessors(*self.graph, seen, starts[1:], sources)
        return starts[:-1], sources


class OutcomeRewards(NamedTuple):
    """Rewards that depend on the next state. Only simulation needs them.

    Those of a pair begin at ``starts[pair]`` and follow its row; `NONE` where all are equal.
    """

    starts: Indices
    values: Floats


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of a decision process: the pairs and the expected reward of each."""

    pairs: Pairs
    rewards: Floats
    outcome_rewards: OutcomeRewards | None = None

    @cached_property
    def at_rest(self) -> Bools:
        """The states that are terminal, or that no action leaves or earns anything in."""
        pairs = self.pairs
        resting = np.empty(pairs.n_states, np.bool_)
        _mark_resting(*pairs.graph, self.rewards, resting)
        return resting


@vector_kernel
def _mean_of_run(
    start: np.uint64, stop: np.uint64, targets: Indices, probabilities: Floats, values: Floats
) -> tuple[float, bool]:
    """Take the mean as if the targets were consecutive, which vectorises; say if they are."""
    total, strays, first = 0.0, np.uint64(0), np.uint64(targets[start])
    for step in range(np.uint64(stop - start)):
        total += probabilities[start + step] * values[first + step]
        strays |= targets[start + step] ^ (first + step)
    return total, not strays


@helper
def expectation(
    start: int, stop: int, targets: Indices, probabilities: Floats, values: Floats
) -> float:
    """Return the mean of ``values`` under the entries ``start:stop`` of a `Rows`."""
    entry, end, one = np.uint64(start), np.uint64(stop), np.uint64(1)
    total = 0.0
    if end - entry <= np.uint64(4):
        # A fixed count lets the compiler unroll this fully, with none of a loop's set-up.
        for _ in range(4):
            if entry == end:
                break
            total += probabilities[entry] * values[targets[entry]]
            entry += one
        return total
    if (
        end - entry >= np.uint64(_LONG_ROW)
        and targets[end - one] - targets[entry] == end - entry - one
    ):
        total, is_run = _mean_of_run(entry, end, targets, probabilities, values)
        if is_run:
            return total
        total = 0.0
    # Separate sums, because one would wait on each addition.
    second = third = fourth = 0.0
    while end - entry >= np.uint64(4):
        total += probabilities[entry] * values[targets[entry]]
        entry += one
        second += probabilities[entry] * values[targets[entry]]
        entry += one
        third += probabilities[entry] * values[targets[entry]]
        entry += one
        fourth += probabilities[entry] * values[targets[entry]]
        entry += one
    total = (total + second) + (third + fourth)
    while entry < end:
        total += probabilities[entry] * values[targets[entry]]
        entry += one
    return total


@helper
def prefetch_row(start: int, targets: Indices, probabilities: Floats) -> None:
    """Ask for the head of a row that will soon be read. The processor foresees the rest."""
    prefetch(targets, start)
    prefetch(targets, start + 7)
    prefetch(probabilities, start)
    prefetch(probabilities, start + 7)


@helper
def prefetch_states(
    order: Indices,
    place: int,
    last: int,
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
) -> None:
    """Ask early for each link from a state to its rows, when ``order`` jumps about in memory."""
    prefetch(first, order[min(place + 24, last)])
    prefetch(pair_rows, first[order[min(place + 16, last)]])
    prefetch(rewards, first[order[min(place + 16, last)]])
    prefetch(starts, pair_rows[first[order[min(place + 10, last)]]])
    start = starts[pair_rows[first[order[min(place + 5, last)]]]]
    prefetch_row(start, targets, probabilities)
    prefetch(probabilities, start + 15)


@kernel
def _count_transitions(starts: Indices, pair_rows: Indices) -> tuple[int, int]:
    total = longest = 0
    for row in pair_rows:
        length = np.int64(starts[row + 1]) - np.int64(starts[row])
        total += int(length)
        longest = int(length) if length > longest else longest
    return total, longest


@kernel
def _mark_owners(first: Indices, marked: Bools, found: Bools) -> None:
    state = np.uint64(0)
    for pair in range(np.uint64(marked.size)):
        state += np.uint64(pair == first[state + np.uint64(1)])
        found[state] |= marked[pair]


@kernel
def _list_predecessors(
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    seen: Indices,
    cursors: Indices,
    sources: Indices,
) -> None:
    """Advance a cursor per target, and write there unless ``sources`` is empty."""
    for state in range(seen.size):
        seen[state] = state
        for pair in range(first[state], first[state + 1]):
            row = pair_rows[pair]
            for entry in range(starts[row], starts[row + 1]):
                target = targets[entry]
                if seen[target] != state:
                    seen[target] = state
                    if sources.size:
                        sources[cursors[target]] = state
                    cursors[target] += 1


@kernel
def _mark_resting(
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    rewards: Floats,
    resting: Bools,
) -> None:
    for state in range(resting.size):
        rests = True
        for pair in range(first[state], first[state + 1]):
            row = pair_rows[pair]
            rests = rewards[pair] == 0.0
            for entry in range(starts[row], starts[row + 1] if rests else starts[row]):
                rests &= targets[entry] == state
            if not rests:
                break
        resting[state] = rests
