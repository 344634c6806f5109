"""Regularisation: as little as makes the model convex and its steps trustworthy."""

from __future__ import annotations

from valuefn.core.arrays import Floats
from valuefn.nonlinear.solver.plan import NO_ROWS, Plan, Sweep
from valuefn.nonlinear.solver.sweep import DONE, NOT_FINITE

LEAST, _FIRST, _MOST, _FACTOR = 1e-12, 1e-3, 1e12, 10.0
_FIRST_CONVEXITY, _CONVEXITY_FACTOR = 1 / 16, 4.0


class Failure(Exception):
    """Why no minimum was found. The plan is still the best one so far."""


class Unbounded(Failure):
    """The merit has fallen past all meaning."""


class Stalled(Failure):
    """Steps no longer help, as is usual where the minimum is on a corner."""


def exhausted() -> Failure:
    return Stalled(
        "Regularisation is exhausted: no step, however short, lowers the cost. "
        "The functions may have a kink or a jump here: smooth it."
    )


class Damping:
    """What is added to the model. All of it is 0 at a minimum that is not flat.

    Attributes:
        level: The share by which each action's curvature is raised (Levenberg and Marquardt).
        convexity: Up to 1, at which a cost that bends down is made convex. Without it, iLQR would
            need so high a level for such a cost that its steps would crawl.
        caution: A cost. Bounds and constraints that are near get a curvature of this over their
            distance squared, or steps would keep stopping just short of what the model cannot see.
        pull: Added to the curvature of each state, which holds the step near the plan.
        was_concave: Whether the last second-order model had to be damped more to be convex.
    """

    def __init__(self) -> None:
        self.level = self.convexity = self.caution = self.pull = 0.0
        self.was_concave = False

    def increase(self) -> None:
        if self.level >= _MOST:
            raise exhausted()
        self.level = self.level * _FACTOR or _FIRST

    def relax(self) -> None:
        self.level = self.level / _FACTOR if self.level > 2 * LEAST else 0.0
        self.caution /= _FACTOR
        is_needed = self.convexity >= _FIRST_CONVEXITY
        self.convexity = self.convexity / _CONVEXITY_FACTOR if is_needed else 0.0

    def sweep(self, plan: Plan, second_order: bool, gaps: Floats = NO_ROWS) -> Sweep:
        """Sweep as things stand. The model may turn out not to be convex."""
        amounts = self.level, 0.0 if second_order else self.convexity, self.caution, self.pull
        found = plan.sweep(second_order, amounts, gaps)
        if found.ending == NOT_FINITE:
            raise Failure(
                f"A derivative is not finite at step {found.step}, as that of a square root is at "
                "0. Smooth the function there, or start from another guess."
            )
        return found

    def convex_sweep(self, plan: Plan, second_order: bool, gaps: Floats = NO_ROWS) -> Sweep:
        """Sweep, adding whatever it takes to make the model convex."""
        self.was_concave = False
        while True:
            found = self.sweep(plan, second_order, gaps)
            # A model that is only just convex promises more than the whole cost.
            if found.ending == DONE and (second_order or found.saving <= 2 * found.size):
                return found
            if not second_order and self.convexity < 1:
                self.convexity = min(self.convexity * _CONVEXITY_FACTOR or _FIRST_CONVEXITY, 1.0)
            elif found.ending == DONE:
                return found
            else:
                self.was_concave = second_order
                self.increase()
