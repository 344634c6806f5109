"""Constraints, by an augmented Lagrangian around the descent (Bertsekas, 1982)."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.nonlinear.solver.damping import Failure, Unbounded
from valuefn.nonlinear.solver.descent import Descent
from valuefn.nonlinear.solver.plan import Plan
from valuefn.nonlinear.stages import call_once

#: The most that a constraint may pass 0 by; this share of its size, if that is below 1.
FEASIBILITY = 1e-8
_FIRST_PATIENCE = 20.0  # iterations after which the multipliers move, converged or not
_FIRST_STIFFNESS = 3.0  # a violation of the constraint's own size costs this many totals
_GROWTH, _PROGRESS = 10.0, 0.25
_HOPELESS, _SUSPECT = 1e12, 1e4  # growths of the stiffness
_GUESSED_GROWTH = 300.0  # a stiff penalty keeps the plan on the guessed side of an obstacle
_RUNAWAY = 1e4  # sizes of a constraint
_MOST_ROUNDS = 200
_SAMPLES = 4


class Lagrangian:
    """Sets a plan's multipliers and stiffness.

    Its own arrays have two rows, for the running and the final constraints, and each constraint
    has a stiffness of its own.
    """

    def __init__(self, plan: Plan, *, start_is_given: bool = False) -> None:
        """With ``start_is_given``, constraints at step 0 that no action can change are left out."""
        layout, self._plan = plan.layout, plan
        self._counts = counts = np.zeros_like(plan.stiffness)
        counts[:-1, : layout.n_constraints] = counts[-1, : layout.n_final_constraints] = 1
        if start_is_given:
            counts[0, : layout.n_constraints] = plan.problem._model.stages.steered
        self._sizes = self._growth = np.ones((2, layout.r))
        self._cost_size = 1.0

    def _by_kind(self, entries: Floats) -> Floats:
        return np.stack([entries[:-1].max(axis=0), entries[-1]])

    def _measure(self) -> None:
        """A constraint's size is what it changes by over the distance that the plan spans."""
        plan, layout = self._plan, self._plan.layout
        last, addresses = len(plan.law), plan.entries.addresses
        slopes = np.zeros((2, layout.r))
        for t in (*range(0, last, 1 + last // _SAMPLES), last):
            expansion = np.zeros(layout.expansion_shape)
            address = addresses.first if t < last else addresses.final_first
            call_once(address, plan.path[t], plan.context, plan.first_step + t, expansion)
            found = abs(expansion[layout.n + 1 :][: layout.r]).max(axis=1)
            slopes[t // last] = np.fmax(slopes[t // last], np.where(np.isfinite(found), found, 0))
        plan.entries.check()
        distances = self._by_kind(plan.constraints) / np.where(slopes > 0, slopes, np.inf)
        span = max(np.ptp(plan.states, axis=0).max(), distances.max()) or 1.0
        sizes = np.where(slopes > 0, slopes * span, self._by_kind(abs(plan.constraints)))
        self._sizes = np.where(sizes > 0, sizes, 1.0)
        self._cost_size = abs(plan.costs).sum() or 1.0

    def prepare(self, *, guessed: bool = False) -> None:
        """Choose the stiffness, from the sizes of the costs and the constraints along the plan."""
        self._measure()
        self._stiffen(np.array([[_GUESSED_GROWTH], [1.0]]) if guessed else 1.0)

    def _stiffen(self, factor: Floats | float) -> None:
        plan = self._plan
        self._growth = np.maximum(self._growth * factor, 1.0)
        stiffness = self._growth * (_FIRST_STIFFNESS * self._cost_size) / self._sizes**2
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
        plan, before, patience = self._plan, np.full_like(self._sizes, np.inf), _FIRST_PATIENCE
        for _ in range(_MOST_ROUNDS):
            path, cost = plan.path.copy(), plan.cost
            try:
                converged = descent.minimise(run, patience)
            except Unbounded:
                if not self._has_run_away():
                    raise
            except Failure:
                if self._growth.max() < _SUSPECT or self.violation <= FEASIBILITY:
                    raise
                break
            if self._has_run_away():  # the penalty is softer than the cost is concave
                plan.path, plan.cost = path, cost
                self._stiffen(_GROWTH**2)
                continue
            errors = self._update_multipliers()
            if run.at_limit() and not converged:
                plan.reprice()
                return False
            # A stiffness that was chosen for a far higher cost would make the descent crawl.
            if not 1 / 3 < (abs(plan.costs).sum() or 1.0) / self._cost_size < 3:
                self._measure()
            allowed = np.clip(FEASIBILITY, 1e-13 * self._sizes, FEASIBILITY * self._sizes)
            unmet = errors > allowed * max(1.0, plan.problem._model.precision / 1e-10)
            if converged and not unmet.any():
                return True
            if self._growth.max() > _HOPELESS:
                break
            self._stiffen(np.where(converged & unmet & (errors > _PROGRESS * before), _GROWTH, 1.0))
            before, patience = (errors, patience) if converged else (before, patience * 1.5)
        raise Failure(self._explain())

    def _has_run_away(self) -> bool:
        excess = self._by_kind(self._plan.constraints * self._counts)
        return bool(self._growth.max() < _HOPELESS and (excess > _RUNAWAY * self._sizes).any())

    def _update_multipliers(self) -> Floats:
        """Returns each constraint's violation, or its slack where it still has a price."""
        plan = self._plan
        moved = np.maximum(plan.multipliers + plan.stiffness * plan.constraints, 0.0)
        errors = abs(moved - plan.multipliers) / np.where(self._counts, plan.stiffness, 1.0)
        plan.multipliers[:] = moved
        return self._by_kind(np.maximum(errors, plan.constraints * self._counts))

    def _explain(self) -> str:
        excess = self._plan.constraints * self._counts
        t, j = np.unravel_index(excess.argmax(), excess.shape)
        name = (
            f"final_constraints[{j}]" if t == len(excess) - 1 else f"constraints[{j}] at step {t}"
        )
        return (
            f"The constraints cannot be met: {name} stays at {excess[t, j]:.6g}, above 0. "
            "They are infeasible, at least near this guess."
        )
