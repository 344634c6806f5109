"""What one backup proves about a discounted model, however its input was found.

With ``d = Tv - v`` and ``k = discount / (1 - discount)``, both the optimal values and those of
the greedy policy lie between ``Tv + k min d`` and ``Tv + k max d`` (MacQueen, 1966).
"""

from __future__ import annotations

from typing import NamedTuple

from valuefn.mdp.operator import Change


class Certificate(NamedTuple):
    """The values lie within ``spread + rounding`` of ``Tv + shift``.

    Attributes:
        spread: The part of the bound that more iterations would shrink.
        rounding: The part that they would not.
        loss: A bound on how far the greedy policy falls short in any state.
        duration: By how much a residual is magnified in the bound.
    """

    shift: float
    spread: float
    rounding: float
    loss: float
    duration: float

    @property
    def error(self) -> float:
        return self.spread + self.rounding


def certify_discounted(change: Change, discount: float) -> Certificate:
    duration = 1 / (1 - discount)
    below, above = discount * duration * change.low, discount * duration * change.high
    rounding = change.slack * duration  # the slack is wide enough for this arithmetic too
    # The midpoint is tightest, but it would move terminal and absorbing states off exactly 0.
    shift = 0.0 if below <= 0 <= above else (below + above) / 2
    spread = max(above - shift, shift - below)
    return Certificate(shift, spread, rounding, above - below + 2 * rounding, duration)
