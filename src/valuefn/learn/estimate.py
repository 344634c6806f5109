"""What a method of prediction returns."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, read_only
from valuefn.core.labels import Labels
from valuefn.core.transitions import Transitions
from valuefn.learn.curve import Curve
from valuefn.learn.learner import Learner, LinearLearner

if TYPE_CHECKING:
    from pandas import DataFrame


class Estimate:
    """Estimated values of the policy that made the data, or that its ratios describe.

    Nothing here is proved. Costs stay costs.

    Attributes:
        method: The method's name.
        discount: The discount.
        steps: The rows seen, over all pieces.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner, self._final = learner, learner.finished()
        self.method, self.discount, self.steps = learner.method, learner.discount, learner.steps

    @cached_property
    def values(self) -> Floats | None:
        """Each state's value, or None if the number of states is not known.

        In a table, a state seen only as a termination has 0, and one with no data has NaN.
        """
        final = self._final
        if isinstance(final, LinearLearner) and final.basis.is_table:
            return read_only(final.result)
        size = final.basis.n_states
        return None if size is None else read_only(final.predict(np.arange(size)))

    @property
    def weights(self) -> Floats | None:
        """The weights of the features or of the built-in network; None for a table."""
        final: Any = self._final
        if isinstance(final, LinearLearner):
            return None if final.basis.is_table else read_only(final.result)
        return read_only(final.function.weights) if final.is_network else None

    @property
    def function(self) -> Any:
        """The trained copy of a nonlinear value function, or None."""
        return getattr(self._final, "function", None)

    @cached_property
    def intervals(self) -> Floats | None:
        """For Monte Carlo's sample means, ``(S, 2)`` 95% confidence intervals; otherwise None."""
        found = self._final.intervals()
        return None if found is None else read_only(found)

    @property
    def visits(self) -> Any:
        """In a table, how many updates each state has had; otherwise None."""
        final = self._final
        if isinstance(final, LinearLearner) and final.basis.is_table:
            return final.memory.counts[:, 0].astype(np.int64)
        return None

    @property
    def states(self) -> Labels | None:
        """The labels that ``values`` follows."""
        basis = self._final.basis
        if basis.labels is None and basis.n_states is not None:
            return Labels(range(basis.n_states), "state")
        return basis.labels

    @property
    def curve(self) -> Curve:
        """The error of each target just before it was learnt from. It levels off at the noise."""
        return self._final.curve()

    def predict(self, states: ArrayLike) -> Floats:
        """Return the values of a batch of states, given as in the data or by label."""
        return self._final.predict(self._final.basis.numbered(states))

    def value_at(self, state: Any) -> float:
        """Return the value of one state, by label."""
        labels = self._final.basis.labels
        return float(self.predict([state if labels is None else labels.index(state)])[0])

    def update(self, more_data: Transitions, *, ratios: ArrayLike | None = None) -> Estimate:
        """Return the estimate after more data, which may go on with an unfinished episode."""
        learner = self._learner.copy()
        learner.feed(more_data, ratios)
        return Estimate(learner)

    def to_frame(self) -> DataFrame:
        """Return a row for each state, with its value, and its interval and visits if known."""
        import pandas as pd

        if self.states is None:
            raise TypeError("The states are not finitely many. Use predict.")
        low, high = (None, None) if self.intervals is None else self.intervals.T
        columns = {"value": self.values, "low": low, "high": high, "visits": self.visits}
        known = {name: column for name, column in columns.items() if column is not None}
        return pd.DataFrame(self.states.columns() | known)

    def __repr__(self) -> str:
        if self.visits is not None:
            size = f"{np.count_nonzero(self.visits):,} of {self.visits.size:,} states visited"
        else:
            size = "your function" if self.weights is None else f"{self.weights.size:,} weights"
        return f"Estimate: {self.method}, discount {self.discount:g}, {self.steps:,} steps; {size}"
