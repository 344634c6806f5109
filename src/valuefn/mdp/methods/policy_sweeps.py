"""Modified policy iteration for an operator that has no matrix at hand to solve with."""

from __future__ import annotations

from typing import Protocol

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.mdp.methods.forcing import Forcing
from valuefn.mdp.operator import Change, Position

_LEAST_PATIENCE, _MOST_PATIENCE = 24, 2**16
_STEADY = 0.01


class Follower(Protocol):
    def follow(self, values: Floats, out: Floats, run: Run) -> Change | None:
        """Back up with the actions that the last backup chose. None if time ran out."""


class PolicySweeps:
    """Between backups, sweeps with each state's best action alone."""

    def __init__(self, operator: Follower, run: Run) -> None:
        self._operator, self._run = operator, run
        self._forcing, self._patience = Forcing(), _LEAST_PATIENCE

    def __call__(self, position: Position) -> None:
        size = (position.change.high - position.change.low) / 2
        wanted = max(self._forcing.share(size) * size, position.enough / 2)
        # A policy that keeps changing is not worth many sweeps, however slowly they converge.
        longer = min(self._patience * 2, _MOST_PATIENCE)
        self._patience = longer if self._forcing.policy_is_stable else _LEAST_PATIENCE
        latest, spare, rate = position.backed_up, position.values, 0.0
        for _ in range(self._patience):
            if (change := self._operator.follow(latest, spare, self._run)) is None:
                break
            latest, spare, earlier, size = spare, latest, size, (change.high - change.low) / 2
            if not wanted < size < earlier:
                break
            # Where ends are rare, one slow mode is soon all that is left. Its series can be summed.
            steady, rate = abs(size / earlier - rate), size / earlier
            if steady < _STEADY * (1 - rate) and change.low * change.high == 0 and rate > 0.9:
                spare -= latest
                spare *= rate / (rate - 1)
                latest += spare
                break
        self._forcing.left = size
        position.backed_up[:] = latest


def no_improvement(position: Position) -> None:
    """Value iteration: the next backup starts from the last."""
