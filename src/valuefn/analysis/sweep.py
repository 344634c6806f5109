"""What `sensitivity` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from valuefn.analysis.fields import shown
from valuefn.core.arrays import Actions, Floats, as_number
from valuefn.core.digits import format_bound, format_within
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_LINES, _MOST_NAMED = 20, 3


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """Where the best policy changes, as one parameter goes from ``low`` to ``high``.

    Attributes:
        breakpoints: The points of change, in rising order.
        policies: The best policy on each stretch, shaped as a solution's: one more than there
            are breakpoints. A mere tie between actions is no change.
        brackets: ``(breakpoints, 2)``: each change lies between these. Changes that are closer
            together than that count as one.
        spacing: No two neighbouring solves are further apart. A policy that takes over and
            gives way to the same one again, within less than this, can be missed.
        parameters: Every point that was solved, in rising order.
        values: The best value from the start at each of those points.
    """

    low: float
    high: float
    breakpoints: Floats
    policies: list[Actions]
    brackets: Floats
    spacing: float
    parameters: Floats
    values: Floats
    states: Labels
    actions: Labels
    minimize: bool
    seconds: float

    @property
    def resolution(self) -> float:
        """The widest bracket; with no breakpoint, the ``spacing``."""
        return float(np.diff(self.brackets).max()) if self.breakpoints.size else self.spacing

    def policy_at(self, parameter: float) -> Actions:
        """Return the policy of the stretch that holds ``parameter``."""
        if not self.low <= as_number(parameter, name="parameter") <= self.high:
            raise ModelError(f"The sweep covers {self.low:g} to {self.high:g}, not {parameter:g}.")
        return self.policies[int(np.searchsorted(self.breakpoints, parameter))]

    def to_frame(self) -> DataFrame:
        """Return one row for each stretch: its ends, and what changes as it begins."""
        import pandas as pd

        edges = [self.low, *self.breakpoints, self.high]
        changes = ["", *map(self._change, range(self.breakpoints.size))]
        return pd.DataFrame({"from": edges[:-1], "to": edges[1:], "change": changes})

    def _change(self, number: int) -> str:
        before, after = self.policies[number : number + 2]
        places, parts = np.flatnonzero(before != after), []
        for place in places[:_MOST_NAMED].tolist():
            step, state = divmod(place, len(self.states))
            old, new = (shown(self.actions[policy.flat[place]]) for policy in (before, after))
            when = f" at step {step}" * (before.ndim == 2)
            parts.append(f"in {shown(self.states[state])}{when}, {old} -> {new}")
        more = places.size - len(parts)
        return "; ".join(parts) + f"; and {more:,} more" * (more > 0)

    def __repr__(self) -> str:
        count = self.breakpoints.size
        lines = [
            f"Sensitivity: {count:,} change{'s' * (count != 1)} of policy from {self.low:g} to "
            f"{self.high:g}, in {self.parameters.size:,} solves"
        ]
        for number, point in enumerate(self.breakpoints[:_MOST_LINES]):
            width = float(np.ptp(self.brackets[number]))
            lines.append(f"at {format_within(point, width)}: {self._change(number)}")
        if count > _MOST_LINES:
            lines.append(f"... and {count - _MOST_LINES:,} more")
        placed = f"Each is placed to within {format_bound(self.resolution)}. " * (count > 0)
        if count and self.resolution > self.spacing / 4:
            placed += "Give resolution= to tell near ones apart. "
        lines.append(
            f"{placed}A policy that comes and goes within {format_bound(self.spacing)} "
            "can be missed."
        )
        return "\n  ".join(lines)
