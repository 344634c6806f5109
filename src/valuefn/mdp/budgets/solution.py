"""What solving under budgets returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.digits import format_within
from valuefn.mdp.evaluation import MDPEvaluation

if TYPE_CHECKING:
    from pandas import DataFrame


class Budget(NamedTuple):
    """How one `Limit` fared, in the units in which it was given.

    Attributes:
        used: What the policy uses in expectation, proved to within ``error_bound``.
        shadow_price: The change in ``value`` for each unit more of the limit: positive for
            rewards, negative for costs, and 0 where the limit does not bind.
    """

    name: str
    per_step: bool
    limit: float
    used: float
    error_bound: float
    shadow_price: float

    def __str__(self) -> str:
        return (
            f"{self.name}: uses {format_within(self.used, self.error_bound)} of {self.limit:.10g} "
            f"{'per step' if self.per_step else 'in total'}; shadow price {self.shadow_price:.6g}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class BudgetSolution(MDPEvaluation):
    """The best policy within the limits, from the model's start. It may be random.

    ``values`` are the policy's own. Both its ``value`` and the best that the limits allow lie
    between ``lower`` and ``upper``. A limit may be passed by rounding, as ``budgets`` shows; the
    bounds are then for a limit that much wider.

    Attributes:
        budgets: One for each limit, in order.
    """

    budgets: tuple[Budget, ...]

    @property
    def shadow_prices(self) -> Floats:
        """The slope of ``value`` in each limit. At a corner it lies between the two slopes."""
        return np.array([budget.shadow_price for budget in self.budgets])

    @property
    def usage(self) -> Floats:
        """What the policy uses of each limit, in that limit's units."""
        return np.array([budget.used for budget in self.budgets])

    @property
    def policy_loss_bound(self) -> float:
        """How far the policy can fall short of the best within the limits, from the start."""
        return self._loss

    def to_frame(self) -> DataFrame:
        """As for any solution, with the likeliest action and its ``probability``."""
        frame, name = super().to_frame(), "probability"
        while name in frame:
            name += "_"
        frame.insert(frame.shape[1] - 1, name, self.action_probabilities.max(axis=-1).ravel())
        return frame

    def __repr__(self) -> str:
        return "\n  ".join([super().__repr__(), *map(str, self.budgets)])
