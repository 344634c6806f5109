"""Further numbers about each pair, such as a table's column of hours, for budgets to limit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.mdp.storage import Pairs


class Extra(NamedTuple):
    """The expected amount for each step, state and action; 0 where none is listed.

    Attributes:
        keys: ``(step * S + state) * A + action``, in rising order.
        per_outcome: Whether the amounts are means, which other transitions would change.
        fault: Why the column has no amounts. It matters only to whoever asks for them.
    """

    keys: Ints
    amounts: Floats
    per_outcome: bool = False
    fault: str | None = None

    @classmethod
    def faulty(cls, fault: str) -> Extra:
        return cls(np.empty(0, np.int64), np.empty(0), fault=fault)

    def at(self, step: int, states: Ints, actions: Ints, shape: tuple[int, int]) -> Floats:
        wanted = (step * shape[0] + states.astype(np.int64)) * shape[1] + actions
        places = np.searchsorted(self.keys, wanted)
        listed = (np.append(self.keys, -1)[places] == wanted) & (states < shape[0])
        return np.where(listed, np.append(self.amounts, 0.0)[places], 0.0)

    def of_pairs(self, pairs: Pairs, step: int, shape: tuple[int, int]) -> Floats:
        """Return each pair's amount. Nothing is used once the process has ended."""
        states = pairs.states()
        return np.where(pairs.terminal[states], 0.0, self.at(step, states, pairs.actions, shape))

    def under_new_transitions(self, name: str) -> Extra:
        if not self.per_outcome:
            return self
        return self.faulty(
            f"The column {name!r} differed between a pair's outcomes, and the transitions have "
            "been replaced. Give the usage as an array."
        )
