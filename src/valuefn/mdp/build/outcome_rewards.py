"""Rewards given per transition: their mean for the solvers, and themselves for simulation."""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats, Indices
from valuefn.core.jit import kernel, prefetch
from valuefn.core.rounding import UNIT, add, add_product, divide
from valuefn.mdp.build.rows import Outcomes
from valuefn.mdp.storage import AHEAD, NONE, OutcomeRewards


class RewardStore:
    """Collects the rewards of the pairs whose outcomes earn different amounts."""

    def __init__(self, n_pairs: int, most_entries: int, minimize: bool) -> None:
        self._sign = -1.0 if minimize else 1.0
        self.means = np.empty(n_pairs)
        self._starts = np.empty(n_pairs, np.uint32)
        self._values = np.empty(most_entries)
        self._size = 0

    def add(self, outcomes: Outcomes, pairs: slice) -> None:
        """Fill in ``means[pairs]``, as rewards; ``-inf`` for a pair that they forbid."""
        starts, stops, _, probabilities, rewards = outcomes.read_only()
        self._size = _add_rewards(
            *(starts, stops, probabilities, rewards),
            self._sign,
            self.means[pairs],
            self._starts[pairs],
            self._values,
            self._size,
        )

    def finish(self) -> OutcomeRewards | None:
        self._values.resize(self._size, refcheck=False)
        return OutcomeRewards(self._starts, self._values) if self._size else None


@kernel
def _add_rewards(
    starts: Indices,
    stops: Indices,
    probabilities: Floats,
    rewards: Floats,
    sign: float,
    means: Floats,
    kept_starts: Indices,
    kept: Floats,
    size: int,
) -> int:
    for pair in range(means.size):
        soon = starts[min(pair + 2 * AHEAD, means.size - 1)]
        prefetch(probabilities, soon)
        prefetch(rewards, soon)
        # Twice the precision, so that large rewards of both signs cannot cancel into noise.
        total = total_low = mass = mass_low = not_finite = doubt = 0.0
        stop, varies, barred = size, False, False
        for entry in range(starts[pair], stops[pair]):
            chance, reward = probabilities[entry], sign * rewards[entry] + 0.0
            barred |= reward == -math.inf
            if chance > 0.0:
                kept[stop] = reward
                varies |= reward != kept[size]
                stop += 1
                not_finite += 0.0 if abs(reward) < math.inf else reward
                total, total_low = add_product(total, total_low, chance, reward)
                # A chance such as 0.1 was rounded on its way here. One such as 0.25 was not.
                doubt += 0.0 if np.float32(chance) == chance else UNIT * abs(chance * reward)
                mass, mass_low = add(mass, mass_low, chance)
        kept_starts[pair] = NONE
        if not 0.0 < mass < math.inf:  # the row is at fault, unless the pair is forbidden
            means[pair] = -math.inf if barred else 0.0
        elif not_finite != 0.0:
            means[pair] = not_finite
        elif varies:
            high, low = divide(total, total_low, mass, mass_low)
            # A fair bet must not come out as a sure, tiny gain: without discount, that is infinite.
            means[pair] = high + low if abs(high + low) > 2 * doubt else 0.0
            kept_starts[pair] = size
            size = stop
        else:
            means[pair] = kept[size]
    return size
