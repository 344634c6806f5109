"""What `explain` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from valuefn.core.arrays import Actions
from valuefn.core.digits import format_bound, format_within
from valuefn.core.labels import Labels
from valuefn.mdp.evaluation import MDPEvaluation
from valuefn.mdp.policies import Tabulated

if TYPE_CHECKING:
    from pandas import DataFrame


class Clause(NamedTuple):
    """One line of a rule. The lines of a rule cover each state exactly once, ends aside.

    Attributes:
        conditions: All of these hold in the line's states.
        action: What to do there, and what instead where that is forbidden.
        n_states: How many states have to act by it, counting each step of a horizon.
    """

    conditions: tuple[str, ...]
    action: str
    n_states: int

    def __str__(self) -> str:
        when = f"if {' and '.join(self.conditions)}" if self.conditions else "always"
        return f"{when}: {self.action}"


@dataclass(frozen=True, eq=False, repr=False)
class Rule(Tabulated):
    """A policy of a few lines, and what it loses. Print it, or use it as any other policy.

    Attributes:
        policy: Indices into ``actions``, shaped as the solution's. Each is allowed.
        evaluation: The rule's own values, as `evaluate` gives them.
        optimum: The best value from the start.
        loss: By how much the rule falls short of that.
        error_bound: ``loss`` is proved to within this.
    """

    clauses: tuple[Clause, ...]
    states: Labels
    actions: Labels
    policy: Actions
    evaluation: MDPEvaluation
    optimum: float
    loss: float
    error_bound: float

    @property
    def value(self) -> float:
        """The rule's expected value from the model's start."""
        return self.evaluation.value

    @property
    def verdict(self) -> str:
        """The loss, in a sentence."""
        model = self.evaluation.model
        noun = "cost" if model.minimize else "value"
        best = f"the best {noun}, {format_within(self.optimum, self.error_bound)}"
        where = "per step" if model.average else "from the start"
        if self.loss <= self.error_bound:
            bound = format_bound(self.error_bound)
            return f"Loses nothing {where} against {best} (to within {bound})."
        if self.loss == math.inf:
            return f"Loses without limit {where} against {best}. A rule of more lines may not."
        share = f" ({100 * self.loss / abs(self.optimum):.2g}%)" if self.optimum else ""
        return f"Loses {self.loss:.4g}{share} {where} against {best}."

    def act(self, state: Any, t: int = 0) -> Any:
        """Return the label of the action to take in a state, at step ``t`` of a horizon."""
        return self.evaluation.act(state, t)

    def to_frame(self) -> DataFrame:
        """Return one row per state, with the rule's action and its value there."""
        return self.evaluation.to_frame()

    def __repr__(self) -> str:
        return "\n".join([*map(str, self.clauses), self.verdict])
