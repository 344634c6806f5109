"""What one backup proves, however its input was found."""

from __future__ import annotations

import abc
import math
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.mdp.operator import Change, Position

#: The default tolerance, as a share of the median size of the nonzero values.
RELATIVE_TOLERANCE = 1e-8
_FINEST_SCALE = 1e-12


class Certificate(NamedTuple):
    """The values lie within ``spread + rounding`` of ``Tv + shift``; or the gain, of ``gain``.

    Attributes:
        spread: The part of the bound that more iterations would shrink.
        rounding: The part that they would not.
        loss: A bound on how far the greedy policy falls short in any state.
        duration: By how much a residual is magnified in the bound.
        is_proof: False for an estimate, which `Prover.confirm` has yet to make good.
        is_final: Whether iterating further is pointless.
    """

    shift: float
    spread: float
    rounding: float
    loss: float
    duration: float
    gain: float = 0.0
    is_proof: bool = True
    is_final: bool = False

    @property
    def error(self) -> float:
        return self.spread + self.rounding


class Prover(abc.ABC):
    """What the driver needs to know about a criterion."""

    #: No value is larger than this many of the largest best reward.
    reach = math.inf

    @abc.abstractmethod
    def estimate(self, change: Change, size: float) -> Certificate:
        """Say cheaply how good a backup is. No value is larger than ``size``."""

    def confirm(self, proof: Certificate, position: Position) -> Certificate:
        """Replace an estimate by a proof. That may be costly, and its bound infinite.

        ``position.enough`` is the error that is aimed for.
        """
        return proof

    def coarsest(self, size: float, reward_scale: float) -> float:
        """Return the largest error that passes by default, when rounding allows no better."""
        return RELATIVE_TOLERANCE * max(size, _FINEST_SCALE * reward_scale)

    def count(self, values: Floats) -> int:
        """Return the number of states, of which ``values`` may be one rank's part."""
        return values.size

    def largest(self, values: Floats) -> float:
        return float(np.abs(values).max())

    def scale(self, values: Floats, proof: Certificate) -> float:
        """Return the size to which the default tolerance is relative."""
        return typical_size(values)


class DiscountedProver(Prover):
    """With ``d = Tv - v`` and ``k = discount / (1 - discount)``, both the optimal values and the
    greedy policy's lie between ``Tv + k min d`` and ``Tv + k max d`` (MacQueen, 1966)."""

    def __init__(self, discount: float) -> None:
        self._discount, self.reach = discount, 1 / (1 - discount)

    def estimate(self, change: Change, size: float) -> Certificate:
        later = self._discount * self.reach
        below, above = later * change.low, later * change.high
        rounding = change.slack * self.reach  # the slack is wide enough for this arithmetic too
        # The midpoint is tightest, but it would move terminal and absorbing states off exactly 0.
        shift = 0.0 if below <= 0 <= above else (below + above) / 2
        spread = max(above - shift, shift - below)
        return Certificate(shift, spread, rounding, above - below + 2 * rounding, self.reach)


def typical_size(values: Floats) -> float:
    """Return the median size of the nonzero values."""
    sizes = np.abs(values)
    middle = (2 * sizes.size - 1 - np.count_nonzero(sizes)) // 2  # the zeros sort first
    sizes.partition(middle)
    return float(sizes[middle])
