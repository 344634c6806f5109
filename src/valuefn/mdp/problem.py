"""The checked contents of an `MDP`, as the solvers see them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.rounding import UNIT
from valuefn.mdp.build.names import Names, Start, StateValues, start_distribution, state_values
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.extras import Extra
from valuefn.mdp.storage import TERMINAL_ROW, Stage

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Problem:
    """Stages, labels, criterion and boundary conditions that agree with each other.

    Attributes:
        stages: One for each step, or one for all steps.
        start: None for a uniform start.
        final_values: In the user's sense; None for zeros.
        extras: The spare columns of the table that the model came from, by heading.
    """

    stages: tuple[Stage, ...]
    names: Names
    criterion: Criterion
    start: Floats | None
    final_values: Floats | None
    extras: Mapping[str, Extra] = field(default_factory=dict)

    @classmethod
    def checked(
        cls,
        stages: tuple[Stage, ...],
        names: Names,
        criterion: Criterion,
        start: Start,
        final_values: StateValues | None,
        extras: Mapping[str, Extra] | None = None,
    ) -> Problem:
        if len(stages) > 1 and criterion.horizon != len(stages):
            raise ModelError(f"The model has {len(stages)} stages, which fix its horizon.")
        final = None
        if final_values is not None:
            if criterion.horizon is None:
                raise ModelError("final_values needs a horizon at which to count them.")
            final = state_values(final_values, names.states, name="final_values")
            for state in np.flatnonzero(stages[-1].pairs.terminal[: final.size] & (final != 0))[:1]:
                raise ModelError(
                    f"final_values gives state {names.states[state]!r} {final[state]:g}, "
                    "but that state is terminal, and so worth 0."
                )
        chances = start_distribution(start, names.states)
        return cls(stages, names, criterion, chances, final, extras or {})

    @classmethod
    def chained(
        cls,
        parts: Sequence[Problem],
        discount: float | None,
        start: Start,
        final_values: StateValues | None,
    ) -> Problem:
        """Return the problem in which each of ``parts`` follows the one before."""
        if not parts:
            raise ModelError("There must be at least one stage.")
        first = parts[0]
        stages: list[Stage] = []
        for step, part in enumerate(parts):
            if not part.criterion.horizon:
                raise ModelError(f"Stage {step} needs horizon=1, or the steps that it lasts.")
            for what, mine, others in zip(Names._fields, part.names, first.names, strict=True):
                if mine != others:
                    raise ModelError(
                        f"Stage {step} has {what} = {mine!r}, but stage 0 has {others!r}. "
                        "All stages need the same labels, and all rewards or all costs."
                    )
            if discount is None and part.criterion.discount != first.criterion.discount:
                raise ModelError(f"Stages 0 and {step} differ in discount. Give one for all.")
            if part.final_values is not None and step < len(parts) - 1:
                raise ModelError(f"Stage {step} has final_values, but is not the last.")
            stages += map(part.stage_at, range(part.criterion.horizon))
        return cls.checked(
            tuple(stages),
            first.names,
            Criterion.checked(
                first.criterion.discount if discount is None else discount, len(stages)
            ),
            first.start if start is None else start,
            parts[-1].final_values if final_values is None else final_values,
        )

    @property
    def n_states(self) -> int:
        return len(self.names.states)

    @property
    def only_stage(self) -> Stage:
        if len(self.stages) > 1:
            raise ModelError("This model varies by step. Use one of model.stages.")
        return self.stages[0]

    def stage_at(self, step: int) -> Stage:
        return self.stages[min(step, len(self.stages) - 1)]

    def start_chances(self) -> Floats:
        return (
            np.full(self.n_states, 1 / self.n_states) if self.start is None else self.start.copy()
        )

    def final_rewards(self) -> Floats:
        """The final values as rewards, with a 0 for the unnamed end if any stage has one."""
        final = np.zeros(max(stage.pairs.n_states for stage in self.stages))
        if self.final_values is not None:
            final[: self.n_states] = self.names.signed(self.final_values)
        return final

    def from_start(self, values: Floats) -> tuple[float, float]:
        """Return the mean of ``values`` under the start, and a bound on its rounding."""
        if self.criterion.is_total and np.isinf(values).any():
            infinite = set(values[np.isinf(values) & (self.start_chances() > 0)].tolist())
            if infinite:
                return sum(infinite), 0.0
            values = np.where(np.isinf(values), 0.0, values)
        terms = values / values.size if self.start is None else values * self.start
        # NumPy sums pairwise above blocks of 128. Normalising the start took such a sum too.
        depth = 2 * (24 + math.log2(values.size))
        return float(terms.sum()), depth * UNIT * float(np.abs(terms).sum())

    def reward_table(self) -> Floats:
        stage = self.only_stage
        return stage.pairs.table(stage.rewards, self.names.shape)

    def transition_matrix(self) -> csr_array:
        pairs, (n_states, n_actions) = self.only_stage.pairs, self.names.shape
        rows = np.full((pairs.n_states, n_actions), TERMINAL_ROW, np.uint32)
        rows[pairs.states(), pairs.actions] = pairs.row
        matrix = pairs.rows.matrix(rows[:n_states].ravel(), pairs.n_states)[:, :n_states]
        matrix.sum_duplicates()
        return matrix
