"""Spread good news backwards through the model, backing states up in place as it arrives.

A backup carries a reward one step, so a goal a thousand steps away takes a thousand of them,
and evaluating a policy that does not yet lead there is no help. A wave carries it all the way
in about the time of one.
"""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Bools, Floats, Indices
from valuefn.core.jit import kernel
from valuefn.core.run import Run
from valuefn.core.threads import LARGEST_BLOCK
from valuefn.mdp.bellman import StoredOperator


def spread_gains(
    operator: StoredOperator, values: Floats, sources: Bools, least_gain: float, run: Run
) -> tuple[int, float]:
    """Back up the ``sources``, then whatever leads to a state that gained, each about once.

    Changes ``values`` and the operator's choice. Returns the number of backups, and the sum
    of the gains that came from a change of action.
    """
    pairs, size = operator.pairs, operator.n_states
    queue = np.empty(2 * size, np.uint32)
    head, tail = 0, int(np.count_nonzero(sources))
    queue[:tail] = np.flatnonzero(sources)
    n_sources, gained = tail, 0.0
    at_a_time = 1 + LARGEST_BLOCK * size // (8 * (pairs.n_transitions + size))
    while head < tail and not run.out_of_time():
        head, tail, gain = _spread(
            *(head, head + at_a_time, tail, n_sources, queue, sources, least_gain),
            *(*pairs.predecessors, pairs.first, pairs.row, *pairs.rows),
            *(operator.rewards, operator.discount, values, operator.choice),
        )
        gained += gain
    return head, gained


@kernel
def _spread(
    head: int,
    pause: int,
    tail: int,
    n_sources: int,
    queue: Indices,
    queued: Bools,
    least_gain: float,
    source_starts: Indices,
    sources: Indices,
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
    choice: Indices,
) -> tuple[int, int, float]:
    one, gained = np.uint64(1), 0.0
    while head < tail and head < pause:
        state = queue[head]
        head += 1
        chosen = kept = choice[state]
        best = kept_worth = -math.inf
        for pair in range(first[state], first[state + one]):
            row, stay, mean = pair_rows[pair], 0.0, 0.0
            for entry in range(starts[row], starts[row + one]):
                stays = targets[entry] == state
                stay += probabilities[entry] if stays else 0.0
                mean += 0.0 if stays else probabilities[entry] * values[targets[entry]]
            # The worth of repeating the action until it leaves the state.
            worth = (rewards[pair] + discount * mean) / (1.0 - discount * min(stay, 1.0))
            kept_worth = worth if pair == kept else kept_worth
            if worth > best:
                best, chosen = worth, np.uint32(pair)
        rises = best - values[state] > least_gain
        values[state] = best
        if best > kept_worth:
            choice[state] = chosen
            gained += best - kept_worth
        queued[state] = rises or head <= n_sources  # otherwise the news may yet reach it
        if queued[state]:
            for entry in range(source_starts[state], source_starts[state + one]):
                source = sources[entry]
                if not queued[source] and tail < queue.size:
                    queued[source], queue[tail] = True, source
                    tail += 1
    return head, tail, gained
