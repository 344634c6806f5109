"""Alternate the two passes until a Newton step could save nothing."""

from __future__ import annotations

import math
import os

import numpy as np

from valuefn.core.run import Run
from valuefn.nonlinear.solver.plan import Plan, Sweep
from valuefn.nonlinear.solver.sweep import DONE, NOT_FINITE

#: The default tolerance, as a share of the sum of the costs' sizes.
RELATIVE_TOLERANCE = 1e-10
#: Without a limit from the caller, a solve gives up after this many iterations.
MOST_ITERATIONS = 10_000
#: The dynamics' curvature is left out while a step saves more than this share of the cost.
FIRST_ORDER_UNTIL = {"auto": 0.01, "ilqr": 0.0, "ddp": math.inf}
LEAST_DAMPING, FIRST_DAMPING, MOST_DAMPING = 1e-12, 1e-6, 1e12
SHARES = tuple(0.5**k for k in range(9))
_ENORMOUS = 1e100
_MOST_IDLE = 8
K = dict(up=10.0, down=10.0, accept=0.01, fallback=0, first=1e-6, good=0.5, bad=0.05, drop=1e-12)


class Failure(Exception):
    """Why no minimum was found. The plan is still the best one so far."""


def more(damping: float, least: float = FIRST_DAMPING) -> float:
    if damping >= MOST_DAMPING:
        raise Failure(
            "Regularisation is exhausted: no step, however short, lowers the cost. "
            "The functions may have a kink or a jump here: smooth it."
        )
    return damping * K["up"] or least


def less(damping: float) -> float:
    return damping / K["down"] if damping > K["drop"] else 0.0


def convex_sweep(plan: Plan, second_order: bool, damping: float, *gaps: np.ndarray) -> tuple[Sweep, float]:
    """Sweep with the least damping, from this one up, that makes the model convex."""
    while (found := checked(plan.sweep(second_order, damping, *gaps))).ending != DONE:
        damping = more(damping, K["first"])
    return found, damping


def checked(found: Sweep) -> Sweep:
    if found.ending == NOT_FINITE:
        raise Failure(
            f"A derivative is not finite at step {found.step}, as that of a square root is at 0. "
            "Smooth the function there, or start from another guess."
        )
    return found


class Descent:
    """The search for a minimum of a plan's merit.

    Attributes:
        history: The cost at the start and after each iteration.
        stationarity: What the last sweep predicted that a full step would save.
    """

    def __init__(self, plan: Plan, method: str, warm: bool = False) -> None:
        self.plan, self._until = plan, FIRST_ORDER_UNTIL[method]
        self._second_order = method == "ddp" or (warm and method == "auto")
        self._damping = 0.0
        self.history: list[float] = []
        self.stationarity = math.inf

    def minimise(self, run: Run, slack: float = 0.0) -> bool:
        """Returns False at a limit. ``slack`` is a looser tolerance, for a first estimate."""
        plan, idle, doubted = self.plan, 0, False
        precision = plan.problem._model.precision
        while not run.at_limit():
            if K["fallback"] and self._second_order and self._until < 1 and (found := plan.sweep(True, self._damping)).ending != DONE:
                found, self._damping = convex_sweep(plan, False, self._damping)
            elif not (K["fallback"] and self._second_order and self._until < 1):
                found, self._damping = convex_sweep(plan, self._second_order, self._damping)
            noise = 8 * precision * (found.size + found.leverage) + 1e-200
            goal = max(RELATIVE_TOLERANCE * found.size, noise) if run.tol is None else run.tol
            goal = max(goal, slack)
            if found.saving <= goal and (self._damping or not self._second_order):
                if doubted:  # only the damping makes the step look small
                    self._damping = more(MOST_DAMPING)
                doubted, bend = True, self._undamped_sweep(noise)
                if bend is None:
                    doubted = False
                    self._count(run, found, goal)
                    continue
                found = bend
            self.stationarity = found.saving
            if found.saving <= goal:
                self._polish(noise)
                return True
            before = plan.merit
            if not self._search(found, noise):
                self._damping = more(self._damping, K["first"])
                continue
            self._second_order = found.saving <= max(self._until * found.size, goal) or (
                self._second_order and self._until > 0
            )
            idle = 0 if before - plan.merit > noise else idle + 1
            doubted &= idle > 0 or before - plan.merit <= goal
            self._count(run, found, goal)
            if idle > _MOST_IDLE:
                raise Failure(f"Rounding hides any further saving, short of the tolerance {goal:.3g}.")
        return False

    def settle(self) -> None:
        """After a stop, make the gains and the stationarity those of the plan as it stands."""
        try:
            self.stationarity = convex_sweep(self.plan, self._second_order, 0.0)[0].saving
        except Failure:
            self.plan.gains[:], self.stationarity = 0.0, math.inf

    def _count(self, run: Run, found: Sweep, goal: float) -> None:
        run.iterations += 1
        self.history.append(self.plan.cost)
        left = math.log(max(found.saving / goal, 1.0)) if goal else math.inf
        run.report(math.inf, max(1 + left / math.log(RELATIVE_TOLERANCE), 0.0))
        if self.plan.merit < min(-_ENORMOUS, -1e20 * abs(self.history[0])):
            raise Failure(
                "The cost falls without bound. Check its sign, or give action_bounds= or a cost "
                "that grows with the action."
            )
        if run.iterations >= MOST_ITERATIONS and math.isinf(min(run.max_iter, run.time_limit)):
            raise Failure(
                f"No minimum was reached in {MOST_ITERATIONS:,} iterations. The cost may have a "
                "kink or no lower bound. To go on, pass the solution as initial=, with max_iter=."
            )

    def _search(self, found: Sweep, noise: float) -> bool:
        """Take the longest share of the step that saves a fair part of what it promised."""
        plan = self.plan
        for share in SHARES:
            merit = plan.attempt(share)
            if plan.merit - merit + noise >= K["accept"] * share * (2 - share) * found.saving:
                plan.accept(merit)
                if share >= K["good"]:
                    self._damping = less(self._damping)
                elif share < K["bad"]:
                    self._damping = more(self._damping, K["first"])
                return True
        return False

    def _polish(self, noise: float) -> None:
        """The last Newton step costs one rollout, and doubles the digits of the actions."""
        merit = self.plan.attempt(1.0)
        if merit <= self.plan.merit + noise:
            self.plan.accept(merit)
            self.history[-1] = self.plan.cost

    def _undamped_sweep(self, noise: float) -> Sweep | None:
        """Sweep with all curvature and the least damping. Returns None after leaving a saddle."""
        for self._damping in (0.0, LEAST_DAMPING):  # noqa: B020
            if (found := checked(self.plan.sweep(True, self._damping))).ending == DONE:
                return found
        if self._leave_saddle(found.step, noise):
            return None
        found, self._damping = convex_sweep(self.plan, True, LEAST_DAMPING)
        return found

    def _leave_saddle(self, t: int, noise: float) -> bool:
        """Move the action at step ``t`` where the cost bends down, with later steps following."""
        plan = self.plan
        if t >= len(plan.changes) or not np.isfinite(plan.last_curvature).all():
            return False
        plan.changes[:], plan.gains[: t + 1] = 0.0, 0.0
        direction = np.linalg.eigh(plan.last_curvature, "U").eigenvectors[:, 0]
        plan.changes[t] = direction * (1 + abs(plan.actions).max())
        for share in (sign * 0.25**k for k in range(12) for sign in (1, -1)):
            if (merit := plan.attempt(share)) < plan.merit - noise:
                plan.accept(merit)
                return True
        return False
