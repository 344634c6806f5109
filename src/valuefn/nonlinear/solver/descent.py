"""Alternate the two passes until a Newton step could save nothing."""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.run import Run
from valuefn.nonlinear.solver.damping import LEAST, Damping, Failure, Stalled, Unbounded, exhausted
from valuefn.nonlinear.solver.plan import Plan, Sweep
from valuefn.nonlinear.solver.sweep import DONE

#: The default tolerance, as a share of the sum of the costs' sizes.
RELATIVE_TOLERANCE = 1e-10
#: Without a limit from the caller, a solve gives up after this many iterations.
MOST_ITERATIONS = 10_000
#: The dynamics' curvature is left out while a step promises more than this share of the cost.
FIRST_ORDER_UNTIL = {"auto": 0.01, "ilqr": 0.0, "ddp": math.inf}
#: The least share of a step that is tried before damping takes over.
LEAST_SHARE = 1 / 256
_CAUTION = 0.01  # as a share of what a step that was cut short had promised
_ENORMOUS = 1e100
_PROBES = 1e-1, -1e-1, 1e-3, -1e-3, 1e-6, -1e-6
_MOST_IDLE = 8


class Descent:
    """The search for a minimum of a plan's merit.

    Whatever the method, it ends on a second-order sweep with no more damping than that needs.

    Attributes:
        history: The cost at the start and after each iteration.
        stationarity: What the last sweep predicted that a full step would save.
    """

    def __init__(self, plan: Plan, method: str, warm: bool = False) -> None:
        self.plan, self._until, self._damping = plan, FIRST_ORDER_UNTIL[method], Damping()
        self._second_order, self._seems_near = method == "ddp", warm and method == "auto"
        self._first_share, self._began = 1.0, 0
        self._crawl = 1e-3  # a damped step that saves less than this share may be near a saddle
        self.history: list[float] = []
        self.stationarity = math.inf

    def minimise(self, run: Run, most: float = math.inf) -> bool:
        """Returns False at a limit, or after ``most`` iterations."""
        last = run.iterations + most
        plan, damping, idle, doubted = self.plan, self._damping, 0, False
        precision = plan.problem._model.precision
        while not run.at_limit() and run.iterations < last:
            found = self._sweep()
            noise = 8 * precision * (found.size + found.leverage) + 1e-200
            goal = max(RELATIVE_TOLERANCE * found.size, noise) if run.tol is None else run.tol
            if damping.was_concave and goal < found.saving < self._crawl * found.size:
                if self._leave_saddle(plan.sweep(True, (LEAST, 0.0, 0.0, 0.0)), noise):
                    self._count(run, math.inf, goal)
                else:
                    self._crawl /= 100
                continue
            if found.saving <= goal and (
                damping.level or damping.caution > noise or not self._second_order
            ):
                if doubted:  # so it is only the damping that makes the step look small
                    raise exhausted()
                if (exact := self._undamped_sweep(noise)) is None:
                    self._count(run, math.inf, goal)
                    continue
                found, doubted = exact, True
            self.stationarity, before = found.saving, plan.merit
            if found.saving <= goal:
                is_doubtful = damping.level or plan.problem._model.stages.may_have_kinks
                if is_doubtful and self._probe(max(goal, noise)):
                    doubted = False
                    self._count(run, math.inf, goal)
                    continue
                self._polish(noise)
                return True
            if not self._search(found, noise):
                damping.increase()
                continue
            until = self._until * (30 if self._second_order else 1)  # so as not to flit
            self._second_order = until == math.inf or found.saving <= max(until * found.size, goal)
            idle = 0 if before - plan.merit > noise else idle + 1
            doubted &= before - plan.merit <= goal and damping.level > 0
            self._count(run, found.saving, goal)
            if idle > _MOST_IDLE:
                raise Stalled(
                    f"Rounding hides any further saving, though a step promises {found.saving:.3g} "
                    f"and the tolerance is {goal:.3g}."
                )
        return False

    def start_over(self, run: Run) -> None:
        """Forget the damping that other functions needed."""
        self._damping, self._first_share, self._began = Damping(), 1.0, run.iterations

    def settle(self) -> None:
        """After a stop, make the gains and the stationarity those of the plan as it stands."""
        try:
            self.stationarity = Damping().convex_sweep(self.plan, self._second_order).saving
        except Failure:
            self.plan.law[:], self.stationarity = 0.0, math.inf

    def _sweep(self) -> Sweep:
        """A warm start uses all curvature at once, unless that shows it to be far off after all."""
        if self._seems_near:
            self._seems_near = False
            if (found := self._damping.sweep(self.plan, True)).ending == DONE:
                self._second_order = True
                return found
        return self._damping.convex_sweep(self.plan, self._second_order)

    def _count(self, run: Run, saving: float, goal: float) -> None:
        run.iterations += 1
        self.history.append(self.plan.cost)
        left = math.log(max(saving / goal, 1.0)) if goal else math.inf
        run.report(math.inf, max(1 + left / math.log(RELATIVE_TOLERANCE), 0.0))
        if self.plan.merit < -_ENORMOUS and self.plan.merit < -1e20 * abs(self.history[0]):
            raise Unbounded(
                "The cost is unbounded below. Check its sign, or give action_bounds= or a cost "
                "that grows with the action."
            )
        if run.iterations - self._began >= MOST_ITERATIONS and math.isinf(
            min(run.max_iter, run.time_limit)
        ):
            raise Stalled(
                f"No minimum was reached in {MOST_ITERATIONS:,} iterations. The cost may have a "
                "kink, or be unbounded below. To go on, give max_iter=."
            )

    def _search(self, found: Sweep, noise: float) -> bool:
        """Take the longest share of the step that saves a little of what it promised."""
        plan, share = self.plan, self._first_share
        while share >= LEAST_SHARE:
            merit = plan.attempt(share)
            saved, promised = plan.merit - merit, share * (2 - share) * found.saving
            if saved + noise >= 0.01 * promised:
                plan.accept(merit)
                if share >= 0.5:
                    self._damping.relax()
                else:
                    self._damping.caution = _CAUTION * promised
                if share < min(0.1, self._first_share):
                    self._damping.increase()
                self._first_share = min(share * (4 if saved > 0.75 * promised else 2), 1.0)
                return True
            share /= 2
        self._first_share = 1.0
        self._damping.caution = _CAUTION * 2 * LEAST_SHARE * found.saving
        return False

    def _polish(self, noise: float) -> None:
        """The last Newton step costs one rollout, and doubles the digits of the actions."""
        merit = self.plan.attempt(1.0)
        if merit <= self.plan.merit + noise:
            self.plan.accept(merit)
            self.history[-1] = self.plan.cost

    def _probe(self, goal: float) -> bool:
        """Where the cost is flat or has corners, derivatives can miss a peak. So try some steps."""
        plan = self.plan
        newton = plan.law[:, :, -1].copy()
        # Multiples of the golden angle: a direction with no pattern, and the same one every time.
        turns = np.sin(2.4 * np.arange(1, newton.size + 1)).reshape(newton.shape)
        plan.law[:, :, -1] = turns * (1 + abs(plan.actions).max())
        for share in _PROBES:
            if (merit := plan.attempt(share)) < plan.merit - goal:
                plan.accept(merit)
                return True
        plan.law[:, :, -1] = newton
        return False

    def _undamped_sweep(self, noise: float) -> Sweep | None:
        """Sweep with all curvature and the least damping. Returns None after leaving a saddle."""
        damping, self._first_share = self._damping, 1.0
        damping.caution = 0.0
        for level in (0.0, LEAST):
            damping.level = level
            if (found := damping.sweep(self.plan, True)).ending == DONE:
                return found
        return None if self._leave_saddle(found, noise) else damping.convex_sweep(self.plan, True)

    def _leave_saddle(self, found: Sweep, noise: float) -> bool:
        """Move the action at the step where a sweep saw the cost bend down; later ones follow."""
        plan, t = self.plan, found.step
        if found.ending == DONE or t >= len(plan.law) or not np.isfinite(plan.last_curvature).all():
            return False
        plan.law[:, :, -1], plan.law[: t + 1] = 0.0, 0.0
        direction = np.linalg.eigh(plan.last_curvature, "U").eigenvectors[:, 0]
        plan.law[t, :, -1] = direction * (1 + abs(plan.actions).max())
        for share in (sign * 0.25**k for k in range(12) for sign in (-1, 1)):
            if (merit := plan.attempt(share)) < plan.merit - noise:
                plan.accept(merit)
                return True
        return False
