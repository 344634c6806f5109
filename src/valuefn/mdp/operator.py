"""The Bellman operator, as the drivers see it.

The drivers and their certificates use nothing else of a model, so an operator that stores no
matrix, or keeps its arrays elsewhere, can stand in for the stored one.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from valuefn.core.arrays import Actions, Floats


class Change(NamedTuple):
    """What a backup ``Tv`` did, as computed.

    Attributes:
        low: The least entry of ``Tv - v``.
        high: The greatest.
        size: The largest magnitude in ``v``.
        slack: A bound on the rounding in every entry of ``Tv`` and of ``Tv - v``, whether
            ``T`` takes the best pairs or the chosen ones.
    """

    low: float
    high: float
    size: float
    slack: float


class Position(NamedTuple):
    """Where the iteration stands after a backup that was not good enough.

    Attributes:
        values: The backup's input. A method may use it as scratch.
        backed_up: Its output, which the method turns into the next input.
        enough: A residual this small would meet the tolerance, or the limit of rounding.
        base: What the operator measures values from, if it has been rebased.
    """

    values: Floats
    backed_up: Floats
    change: Change
    enough: float
    base: Floats | None


class BellmanOperator(Protocol):
    """``(Tv)(s) = max over a of R(s, a) + discount * sum P(s' | s, a) v(s')``.

    Terminal states are worth 0 in every vector that it is given, and in every one it returns.
    """

    n_states: int
    discount: float

    def backup(self, values: Floats | None, out: Floats) -> Change:
        """Write ``Tv`` to ``out``. None stands for zeros, for which no transition is read."""

    def back_up_steps(self, values: Floats, actions: Actions) -> tuple[int, Change]:
        """Back the last row of ``values`` up into the rows above, for one step or more.

        ``actions`` has one row fewer. Returns the number of steps and the last one's change,
        with the greatest size and slack of them all.
        """

    def chosen_actions(self, out: Actions) -> None:
        """Write the actions that the last backup chose."""

    def rebase(self, base: Floats) -> None:
        """From now on, measure values from ``base``: the fixed point becomes ``v* - base``.

        A small correction rounds far less than the values themselves, and this is how
        discounts near 1 get tight proofs. The slack covers the rounding of the change.
        """
