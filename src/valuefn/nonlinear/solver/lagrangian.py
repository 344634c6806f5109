"""Constraints, by an augmented Lagrangian around the descent (Bertsekas, 1982)."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.nonlinear.solver.descent import Descent, Failure
from valuefn.nonlinear.solver.plan import Plan

#: The most that a constraint may pass 0 by; this share of its size, if that is below 1.
FEASIBILITY = 1e-8
_FIRST_STIFFNESS = 100.0  # a violation of the constraint's own size costs this many totals
_GROWTH, _PROGRESS, _MOST_GROWTH = 10.0, 0.1, 1e16
_MOST_ROUNDS = 200


class Lagrangian:
    """Sets a plan's multipliers and stiffness. Each constraint has a stiffness of its own."""

    def __init__(self, plan: Plan, *, start_is_given: bool = False) -> None:
        """With ``start_is_given``, constraints at step 0 that no action can change are left out."""
        layout, self._plan = plan.layout, plan
        self._counts = np.zeros_like(plan.stiffness)
        self._counts[:-1, : layout.n_constraints] = self._counts[-1, : layout.n_final_constraints] = 1
        if start_is_given:
            self._counts[0, : layout.n_constraints] = plan.problem._model.stages.steered
        self._sizes = np.zeros((2, layout.r))
        self._growth = np.ones((2, layout.r))
        self._softest = self._growth

    def _by_kind(self, entries: Floats) -> Floats:
        """The largest entry of each running constraint, and those of the final ones."""
        return np.stack([entries[:-1].max(axis=0), entries[-1]])

    def _measure(self) -> Floats:
        plan = self._plan
        sizes = self._by_kind(abs(plan.constraints))
        self._sizes = np.maximum(self._sizes, sizes)
        return sizes

    def prepare(self) -> None:
        """Choose the stiffness, from the sizes of the costs and the constraints along the plan."""
        plan = self._plan
        self._measure()
        sizes = np.where(self._sizes > 0, self._sizes, 1.0)
        self._softest = _FIRST_STIFFNESS * (abs(plan.costs).sum() or 1.0) / sizes**2
        self._stiffen(1.0)

    def _stiffen(self, factor: Floats | float) -> None:
        plan = self._plan
        self._growth = np.maximum(self._growth * factor, 1.0)
        stiffness = self._softest * self._growth
        plan.stiffness[:-1], plan.stiffness[-1] = stiffness
        plan.stiffness *= self._counts
        plan.reprice()

    def shift(self) -> None:
        multipliers = self._plan.multipliers
        multipliers[:-2] = multipliers[1:-1]
        multipliers *= self._counts
        self._stiffen(1 / _GROWTH)

    @property
    def violation(self) -> float:
        return float((self._plan.constraints * self._counts).max(initial=0.0))

    def minimise(self, descent: Descent, run: Run) -> bool:
        plan, before = self._plan, np.inf
        for _ in range(_MOST_ROUNDS):
            finished = descent.minimise(run)
            moved = np.maximum(plan.multipliers + plan.stiffness * plan.constraints, 0.0)
            # This is the violation, or the slack of a constraint that still has a price.
            errors = abs(moved - plan.multipliers) / np.where(self._counts, plan.stiffness, 1.0)
            errors = self._by_kind(np.maximum(errors, plan.constraints * self._counts))
            allowed = np.maximum(1e-12 * self._measure(), FEASIBILITY * self._sizes.clip(max=1.0))
            allowed *= max(1.0, plan.problem._model.precision / 1e-10)
            plan.multipliers[:] = moved
            if not finished or (errors <= allowed).all():
                plan.reprice()
                return finished
            slow = (errors > allowed) & (errors > _PROGRESS * before)
            if (self._growth[slow] >= _MOST_GROWTH).any():
                break
            self._stiffen(np.where(slow, _GROWTH, 1.0))
            before = errors
        raise Failure(self.unmet())

    def unmet(self) -> str:
        excess = self._plan.constraints * self._counts
        t, j = np.unravel_index(excess.argmax(), excess.shape)
        name = f"final_constraints[{j}]" if t == len(excess) - 1 else f"constraints[{j}] at step {t}"
        return (
            f"The constraints cannot be met: {name} stays at {excess[t, j]:.6g}, above 0. "
            "They are infeasible, at least near this guess."
        )
