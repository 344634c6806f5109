"""The Bellman operator of a stored model."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Actions, Floats, Indices
from valuefn.core.jit import kernel, larger
from valuefn.core.rounding import UNDERFLOW, UNIT
from valuefn.core.threads import LARGEST_BLOCK, SMALL_WORK, run_blocks, split
from valuefn.mdp.chains.chain import Chain
from valuefn.mdp.chains.solver import DENSE_STATES
from valuefn.mdp.operator import Change
from valuefn.mdp.shaping import shaped_rewards
from valuefn.mdp.storage import AHEAD, Stage, expectation, prefetch_row

# Testing a pair's ceiling costs about as much as reading this many transitions.
_SKIPPING_PAYS_FROM = 6


class StoredOperator:
    """A `BellmanOperator` that reads as few transitions as it can.

    Where pairs share rows, each row's mean is taken once. Where rows are long, each pair
    remembers a ceiling on its worth, and is passed over while that cannot beat the best.
    """

    def __init__(self, stage: Stage, discount: float, threads: int) -> None:
        self.stage, self.discount, self.threads = stage, discount, threads
        self.pairs = pairs = stage.pairs
        self.rewards = stage.rewards
        self.n_states = pairs.n_states
        self.choice = pairs.first[:-1].copy()
        self._base_slack = 0.0
        self._row_means = self._ceilings = self._earlier = NO_FLOATS
        self._drift = self._earlier_slack = 0.0
        n_pairs, n_rows = pairs.row.size, pairs.rows.starts.size - 1
        #: About what one backup costs, in transitions read.
        self.work = 2 * n_pairs + pairs.n_transitions
        if pairs.shares_rows:
            self.work = 2 * n_pairs
            self._row_means = np.empty(n_rows)
            self._row_blocks = split(n_rows, pairs.rows.targets.size, threads, pairs.rows.starts)
        elif pairs.n_transitions >= _SKIPPING_PAYS_FROM * n_pairs and n_pairs > self.n_states:
            self._forget_ceilings()
        self._blocks = split(self.n_states, self.work, threads, pairs.first)

    def backup(self, values: Floats | None, out: Floats) -> Change:
        pairs, discount = self.pairs, self.discount
        if values is None:
            values, discount = np.zeros(self.n_states), 0.0
        elif self._row_means.size:
            arguments = *pairs.rows, values, self._row_means
            run_blocks(_row_means, self._row_blocks, self.threads, *arguments)
        elif self._ceilings.size:
            self._raise_ceilings(values)
        extremes = run_blocks(
            _back_up,
            self._blocks,
            self.threads,
            *(pairs.first, pairs.row, *pairs.rows, self.rewards, discount),
            *(self._row_means, self._ceilings, self._drift, values, out, self.choice),
        )
        low, high, size = extremes[0]
        for block_low, block_high, block_size in extremes[1:]:
            low, high, size = min(low, block_low), max(high, block_high), max(size, block_size)
        # The rewards do not appear: a pair's own rounding is relative to its worth, which is
        # near Tv or else too low to matter. So a huge penalty that is avoided blurs nothing.
        slack = self._mean_slack(size) + 16 * UNIT * max(-low, high) + self._base_slack
        return Change(low, high, size, slack + UNDERFLOW if slack else 0.0)

    def back_up_twice(self, values: Floats, scratch: Floats, times: int) -> int:
        """Back ``values`` up in place, at most ``2 * times``; return how many times it was."""
        if not times:
            return 0
        pairs = self.pairs
        work = pairs.row.size + pairs.n_transitions
        if work >= SMALL_WORK:
            return 0
        times = min(times, LARGEST_BLOCK // work)
        model = pairs.first, pairs.row, *pairs.rows, self.rewards, self.discount
        _back_up_often(times, values, scratch, self.choice, *model, NO_FLOATS, NO_FLOATS, 0.0)
        return times

    def chosen_actions(self, out: Actions) -> None:
        _take(self.pairs.actions, self.choice, out)

    def rebase(self, base: Floats) -> None:
        self.rewards, self._base_slack = shaped_rewards(
            self.stage, self.discount, base, self.threads
        )
        if self._ceilings.size:
            self._forget_ceilings()

    def chain(self) -> Chain:
        """The Markov chain and rewards of the chosen pairs."""
        # States at rest should come out at exactly 0, which a shift would spoil.
        free = self.n_states > DENSE_STATES and not self.stage.at_rest.any()
        return Chain.of_choice(
            self.pairs, self.rewards, self.choice, self.discount, self.threads, free
        )

    def _mean_slack(self, size: float) -> float:
        # A row of n entries sums to 1 within 2n units, and its mean rounds by n more.
        return (3 * self.pairs.longest_row + 24) * UNIT * size

    def _forget_ceilings(self) -> None:
        self._ceilings, self._earlier = self.rewards.copy(), np.zeros(self.n_states)
        self._drift = self._earlier_slack = 0.0

    def _raise_ceilings(self, values: Floats) -> None:
        """No pair gains more than the discounted greatest rise. One number raises them all."""
        rise, size = _greatest_rise(values, self._earlier)
        slack = self._mean_slack(size)
        margin = 2 * (slack + self._earlier_slack) + 8 * UNIT * (abs(self._drift) + abs(rise))
        self._drift += self.discount * rise + margin
        self._earlier_slack = slack


def pair_worths(stage: Stage, discount: float, values: Floats) -> Floats:
    """Return ``R + discount * P values`` for every pair."""
    rows = stage.pairs.rows
    means = np.empty(rows.starts.size - 1)
    run_blocks(_row_means, split(means.size, rows.targets.size, 1), 1, *rows, values, means)
    return stage.rewards + discount * means[stage.pairs.row]


@kernel
def _row_means(
    low: int,
    high: int,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    values: Floats,
    means: Floats,
) -> None:
    for row in range(np.uint64(low), np.uint64(high)):
        stop = starts[row + np.uint64(1)]
        means[row] = expectation(starts[row], stop, targets, probabilities, values)


@kernel
def _take(actions: Actions, choice: Indices, out: Actions) -> None:
    for state in range(choice.size):
        out[state] = actions[choice[state]]


@kernel
def _greatest_rise(values: Floats, earlier: Floats) -> tuple[float, float]:
    rise, size = -math.inf, 0.0
    for state in range(values.size):
        rise = larger(rise, values[state] - earlier[state])
        size = larger(size, abs(values[state]))
        earlier[state] = values[state]
    return rise, size


@kernel
def _back_up(
    low: int,
    high: int,
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    means: Floats,
    ceilings: Floats,
    drift: float,
    values: Floats,
    out: Floats,
    choice: Indices,
) -> tuple[float, float, float]:
    fall = rise = -math.inf
    size, one = 0.0, np.uint64(1)
    for state in range(np.uint64(low), np.uint64(high)):
        begin, end = np.uint64(first[state]), np.uint64(first[state + one])
        chosen: Any = np.uint64(choice[state])
        kept = chosen
        if discount == 0.0:
            best = rewards[kept]
            for pair in range(begin, end):
                if rewards[pair] > best:
                    best, chosen = rewards[pair], pair
        elif means.size:
            best = rewards[kept] + discount * means[pair_rows[kept]]
            for pair in range(begin, end):
                worth = rewards[pair] + discount * means[pair_rows[pair]]
                if worth > best:
                    best, chosen = worth, pair
        elif ceilings.size:
            soon = choice[min(state + np.uint64(AHEAD), np.uint64(high - 1))]
            prefetch_row(starts[pair_rows[soon]], targets, probabilities)
            row = pair_rows[kept]
            mean = expectation(starts[row], starts[row + one], targets, probabilities, values)
            best = rewards[kept] + discount * mean
            ceilings[kept] = best - drift
            for pair in range(begin, end):
                if (ceilings[pair] + drift > best) & (pair != kept):
                    row = pair_rows[pair]
                    stop = starts[row + one]
                    mean = expectation(starts[row], stop, targets, probabilities, values)
                    worth = rewards[pair] + discount * mean
                    ceilings[pair] = worth - drift
                    if worth > best:
                        best, chosen = worth, pair
        else:
            best = kept_worth = -math.inf
            for pair in range(begin, end):
                row = pair_rows[pair]
                mean = expectation(starts[row], starts[row + one], targets, probabilities, values)
                worth = rewards[pair] + discount * mean
                kept_worth = worth if pair == kept else kept_worth
                chosen = pair if worth > best else chosen
                best = larger(worth, best)
            chosen = kept if kept_worth == best else chosen
        out[state], choice[state] = best, chosen
        change = best - values[state]
        rise, fall = larger(rise, change), larger(fall, -change)
        size = larger(size, abs(values[state]) if change == change else math.inf)
    return -fall, rise, size


@kernel
def _back_up_often(
    times: int, values: Floats, scratch: Floats, choice: Indices, *model: Any
) -> None:
    for _ in range(2 * times):
        arguments: Any = np.int64(0), values.size, *model, values, scratch, choice
        _back_up(*arguments)
        values, scratch = scratch, values
