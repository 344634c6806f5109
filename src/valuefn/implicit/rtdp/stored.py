"""A stored model as a search sees it, and the best constant heuristic that it allows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints, offsets, ranges
from valuefn.core.labels import Labels
from valuefn.core.rounding import UNIT
from valuefn.implicit.faults import estimates
from valuefn.mdp.bellman import pair_worths
from valuefn.mdp.build.listed import END, Listing
from valuefn.mdp.build.names import Names
from valuefn.mdp.storage import Stage


class StoredExplorer:
    """Implements `rules.Explorer`, with the model's own numbers."""

    def __init__(self, stage: Stage, names: Names) -> None:
        self._stage, self._names, self.n_found = stage, names, len(names.states)

    def visit(self, numbers: Ints) -> tuple[Listing, Bools]:
        pairs = self._stage.pairs
        ended, firsts = pairs.terminal[numbers], pairs.first[numbers]
        counts = (pairs.first[numbers + 1] - firsts) * ~ended
        listed = ranges(firsts, counts)
        entries, lengths = pairs.rows.entries(pairs.row[listed])
        targets = pairs.rows.targets[entries].astype(np.int32)
        targets[targets == self.n_found] = END
        listing = Listing(
            *(numbers.repeat(counts), pairs.actions[listed], offsets(lengths).astype(np.int64)),
            *(targets, pairs.rows.probabilities[entries]),
            self._names.signed(self._stage.rewards[listed]).repeat(lengths),
        )
        return listing, ended

    def label(self, number: int) -> Any:
        return self._names.states[number]

    def sorted_labels(self, numbers: Ints) -> tuple[Labels, Ints]:
        order = np.argsort(numbers)
        return Labels(tuple(map(self.label, numbers[order].tolist())), "state"), order

    def action_labels(self) -> list[Any]:
        return list(self._names.actions)

    def measure(self, function: Callable[[Any], float], numbers: Ints) -> Floats:
        return estimates(function, map(self.label, numbers.tolist()))


def ceiling(stage: Stage, discount: float) -> float:
    """The least ``c >= 0`` that no backup raises, as a reward; infinite if there is none."""
    gains = stage.rewards > 0
    if not gains.any():
        return 0.0
    idle = Stage(stage.pairs, np.zeros(gains.size))
    ending = pair_worths(idle, 1.0, stage.pairs.terminal.astype(float))[gains]
    fading = (1 - discount) + discount * ending
    margin = 1 + (3 * stage.pairs.longest_row + 16) * UNIT
    return float((stage.rewards[gains] / fading).max()) * margin if fading.all() else math.inf
