"""One view of every result that has a value or an action for each of some states."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.analysis.fields import Field, at_rest, without_ends
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.evaluation import MDPEvaluation
from valuefn.mdp.solution import MDPSolution


@dataclass(frozen=True)
class Tabular:
    """Arrays are ``(steps, S)``, with one step where there is no horizon.

    Attributes:
        policy: -1 where there is no action to take; None for values alone.
        chances: ``(steps, S, A)`` for a random policy.
        focus: The state through which a plot slices the fields that it has no axis for.
        ended: The states in which there is nothing to decide, if that is known.
    """

    states: Labels
    actions: Labels
    policy: Ints | None
    values: Floats
    noun: str
    has_steps: bool
    chances: Floats | None = None
    focus: int = 0
    ended: Bools | None = None

    @classmethod
    def of(cls, result: Any) -> Tabular:
        result = getattr(result, "evaluation", result)  # a rule
        if isinstance(result, MDPSolution):
            return cls._of_solution(result)
        states, values = getattr(result, "states", None), getattr(result, "values", None)
        if states is None or values is None:
            raise ModelError(f"This {type(result).__name__} has no list of states to draw over.")
        policy = getattr(result, "policy", None)
        has_steps, values = values.ndim == 2, np.atleast_2d(values)
        if policy is not None:
            values = values[: len(np.atleast_2d(policy))]
            policy = np.where(np.isnan(values), -1, policy)
        noun = "cost" if getattr(result, "minimize", False) else "value"
        actions = getattr(result, "actions", Labels((), "action"))
        focus = int(np.argmax(~np.isnan(values[0])))
        return cls(states, actions, policy, values, noun, has_steps, focus=focus)

    @classmethod
    def _of_solution(cls, solution: MDPSolution) -> Tabular:
        model, problem = solution.model, solution.model._problem
        if model.horizon == 0:
            raise ModelError("With horizon=0 there is no decision to show.")
        policy = np.atleast_2d(solution.policy)
        ended = [stage.pairs.terminal[: model.n_states] for stage in problem.stages]
        chances = None
        if isinstance(solution, MDPEvaluation) and solution._given.probabilities is not None:
            chances = solution.action_probabilities.reshape(*policy.shape, -1)
        return cls(
            model.states,
            model.actions,
            np.where(ended, -1, policy),
            np.atleast_2d(solution.values)[: len(policy)],
            "bias" if model.average else "cost" if model.minimize else "value",
            model.horizon is not None,
            chances,
            0 if problem.start is None else int(problem.start.argmax()),
            at_rest(model),
        )

    def drawable(self) -> tuple[list[Field], Bools]:
        """Return the fields to draw against, and the states that have a place along them."""
        ended = np.zeros(len(self.states), np.bool_) if self.ended is None else self.ended
        labels, fields = without_ends(self.states, ended)
        return fields, np.ones_like(ended) if labels is self.states else ~ended
