"""Spread good news backwards through the model, backing states up in place as it arrives.

A backup carries a reward one step, so a goal a thousand steps away takes a thousand of them,
and evaluating a policy that does not yet lead there is no help. A wave carries it all the way
in about the time of a few.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Bools, Floats, Indices
from valuefn.core.jit import kernel, larger, prefetch
from valuefn.core.run import Run
from valuefn.core.threads import LARGEST_BLOCK
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.operator import Position
from valuefn.mdp.storage import prefetch_states

_UNTOUCHED, _WAITING, _DONE = 0, 1, 2
_SAMPLE = 200
_USUAL_ITERATIONS = 20  # a run that takes more is probably passing news along step by step
_FLAT = 1e-6  # most residuals agree to this share of the greatest gain
_SHARE = 0.25  # of the work of each backup, which waves may spend


class Waves:
    """Sends a wave when the residual is the same almost everywhere but in a few states."""

    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator, self._run = operator, run
        self._earlier_span = 0.0
        # Counted in waves over all states. Where shared rows make backups cheap but not waves,
        # the first has to be saved up for.
        full_work = operator.pairs.n_transitions + 2 * operator.pairs.row.size
        self._income = _SHARE * operator.work / full_work
        self._credit = self._income - _SHARE
        self._is_first = True

    def send_if_useful(self, position: Position) -> bool:
        """Perhaps change ``position.backed_up`` and the operator's choice; say whether."""
        operator, values = self._operator, position.backed_up
        pairs, span = operator.pairs, position.change.high - position.change.low
        is_slow = span > self._earlier_span / 4
        self._earlier_span = span
        self._credit += self._income
        if (
            operator.discount == 1
            or pairs.row.size == values.size
            or not is_slow
            or self._credit < 0
        ):
            return False
        stride = 1 + values.size // _SAMPLE
        sample = np.sort(values[::stride] - position.values[::stride])
        low, usual, high = sample[
            [sample.size // 8, sample.size // 2, 3 * sample.size // 4]
        ].tolist()
        peak = position.change.high - usual
        is_flat = high - low < _FLAT * peak
        if not (is_flat or (self._run.iterations > _USUAL_ITERATIONS and peak > 0)):
            return False
        sources = values - position.values > usual + peak / 2
        hopeful = self._is_first and self._run.iterations <= 4  # later values mean something
        if hopeful or not operator.stage.at_rest.any():
            # Values that all drift together have a common limit. Going there leaves only the news.
            values += usual * operator.discount / (1 - operator.discount)
            values[operator.stage.at_rest] = 0.0
        backups = self._spread(values, sources, position.enough, hopeful=hopeful)
        self._credit -= backups / values.size
        self._is_first = False
        return True

    def _spread(self, values: Floats, sources: Bools, least_gain: float, *, hopeful: bool) -> int:
        """Back up the ``sources``, then whatever leads to a state that gained, each about once.

        If ``hopeful``, a successor that the wave is about to reach counts as being as good as
        the state itself. Otherwise every step that may slip backwards weakens the news.
        """
        operator, pairs = self._operator, self._operator.pairs
        queue, marks = np.empty(2 * values.size, np.uint32), sources.astype(np.uint8)
        head = 0
        n_sources = tail = int(np.count_nonzero(sources))
        queue[:tail] = np.flatnonzero(sources)
        at_a_time = 1 + LARGEST_BLOCK * values.size // (8 * (pairs.n_transitions + values.size))
        while head < tail and not self._run.out_of_time():
            head, tail = _spread(
                *(head, head + at_a_time, tail, n_sources, queue, marks, least_gain, hopeful),
                *(*pairs.predecessors, pairs.first, pairs.row, *pairs.rows),
                *(operator.rewards, operator.discount, values, operator.choice),
            )
        return head


@kernel
def _spread(
    head: int,
    pause: int,
    tail: int,
    n_sources: int,
    queue: Indices,
    marks: NDArray[np.uint8],
    least_gain: float,
    hopeful: bool,
    predecessor_starts: Indices,
    predecessors: Indices,
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
    choice: Indices,
) -> tuple[int, int]:
    one = np.uint64(1)
    while head < tail and head < pause:
        prefetch_states(
            queue, head, tail - 1, first, pair_rows, starts, targets, probabilities, rewards
        )
        prefetch(predecessor_starts, queue[min(head + 24, tail - 1)])
        prefetch(predecessors, predecessor_starts[queue[min(head + 16, tail - 1)]])
        state, old_tail, is_source = queue[head], tail, head < n_sources
        head += 1
        for entry in range(predecessor_starts[state], predecessor_starts[state + one]):
            if marks[predecessors[entry]] == _UNTOUCHED and tail < queue.size:
                marks[predecessors[entry]], queue[tail] = _WAITING, predecessors[entry]
                tail += 1

        chosen, best = choice[state], -math.inf
        as_good = _WAITING if hopeful and not is_source else _DONE + 1
        for pair in range(first[state], first[state + one]):
            row, stay, mean = pair_rows[pair], 0.0, 0.0
            for entry in range(starts[row], starts[row + one]):
                target, chance = targets[entry], probabilities[entry]
                stays = (target == state) | (marks[target] == as_good)
                stay += chance * stays
                mean += chance * (not stays) * values[target]
            # The worth of repeating the action until it leaves the state.
            worth = (rewards[pair] + discount * mean) / larger(
                1.0 - discount * stay, 1.0 - discount
            )
            if worth > best or (worth == best and pair == choice[state]):
                best, chosen = worth, np.uint32(pair)

        gains = best - values[state] > least_gain
        if gains or is_source or not hopeful:
            values[state], choice[state] = best, chosen
        marks[state] = _DONE
        if not (gains or is_source):  # take it all back: the news may yet come by another way
            marks[state] = _UNTOUCHED
            while tail > old_tail:
                tail -= 1
                marks[queue[tail]] = _UNTOUCHED
    return head, tail
