"""One worker's share of a sweep: a stretch between two solved points, from left to right."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from valuefn.analysis.choices import advantages
from valuefn.analysis.warm import WarmSolves
from valuefn.core.arrays import Actions, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.run import Run
from valuefn.mdp.model import MDP
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import solve_mdp

# By default, locating the changes between two points of the grid may read about this many
# transitions per backup in all, within these limits on the number of solves.
_REFINING_WORK, _FEWEST_PROBES, _MOST_PROBES = 1e6, 24, 400
_PROBES_PER_CHANGE = 4


class Lead(NamedTuple):
    """The places where a solution's policy surely beats another, and by how much."""

    places: Ints
    gains: Floats


@dataclass(frozen=True, eq=False)
class Point:
    at: float
    solution: MDPSolution

    @cached_property
    def tie(self) -> float:
        """Two actions whose worths are closer than this cannot be told apart."""
        values = self.solution.values
        if self.solution.model._problem.criterion.is_total:
            values = values[np.isfinite(values)]
        return 2 * self.solution.error_bound + 1e-14 * float(np.abs(values).max(initial=0))

    def lead_over(self, policy: Actions) -> Lead | None:
        """None means that the policy is as good here as the solution's own, in every state."""
        own = self.solution.policy
        places = np.flatnonzero(own != policy)
        if not places.size:
            return None
        gains = advantages(self.solution, places, own, policy)
        sure = gains > self.tie
        return Lead(places[sure], gains[sure]) if sure.any() else None

    def admits(self, policy: Actions) -> bool:
        return self.lead_over(policy) is None


class Change(NamedTuple):
    """``policy`` takes over near ``at``, and surely between ``low`` and ``high``."""

    at: float
    low: float
    high: float
    policy: Actions


class Stretch(NamedTuple):
    first: Actions
    changes: list[Change]
    values: dict[float, float]


class Solver(NamedTuple):
    """Builds and solves the model at a point."""

    build_model: Callable[[float], MDP]
    threads: int | None

    def __call__(
        self, at: float, near: Sequence[Point] = (), warm: WarmSolves | None = None
    ) -> Point:
        """Start from the polynomial through the values of points that are ``near``."""
        try:
            model = self.build_model(at)
        except ModelError as error:
            raise ModelError(f"At {at:.12g}: {error}") from error
        if not isinstance(model, MDP):
            raise TypeError(f"build_model must return an MDP, not {type(model).__name__}.")
        if near:
            require_same_labels(model, at, near[0])
        if near and model.horizon is None:
            guess, places = np.zeros(model.n_states), [point.at for point in near]
            for point in near:
                weight = math.prod([(at - x) / (point.at - x) for x in places if x != point.at])
                values = point.solution.values
                if point.solution.model._problem.criterion.is_total:
                    values = np.where(np.isinf(values), 0.0, values)
                guess += weight * values
            return Point(at, (warm or WarmSolves(self.threads)).solve(model, guess))
        return Point(at, solve_mdp(model, "auto", None, Run(threads=self.threads)))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # a lambda, or a function from a notebook, has no name to be found by

        return _load_solver, (cloudpickle.dumps(self.build_model), self.threads)


def _load_solver(pickled: bytes, threads: int | None) -> Solver:
    import cloudpickle

    return Solver(cloudpickle.loads(pickled), threads)


def require_same_labels(model: MDP, at: float, other: Point) -> None:
    for name in "states", "actions", "horizon", "minimize":
        mine, theirs = getattr(model, name), getattr(other.solution.model, name)
        if mine != theirs:
            raise ModelError(
                f"The model has {name} = {mine!r} at {at:.12g}, but {theirs!r} at {other.at:.12g}. "
                "Policies can be compared only if these stay the same."
            )


def walk(
    solver: Solver, left: Point, right: Point, inner: list[float], width: float, thrifty: bool
) -> Stretch:
    """Solve the ``inner`` points, and bracket each change to ``width``, or as thrift allows."""
    walker = _Walker(solver, left, width, thrifty)
    walker.cover(left, right, inner, [])
    first, changes = left.solution.policy, walker.changes
    if changes and changes[0].low <= left.at + width and left.admits(changes[0].policy):
        first = changes.pop(0).policy  # the other was best at the very edge alone
    return Stretch(first, changes, walker.values)


class _Walker:
    def __init__(self, solver: Solver, left: Point, width: float, thrifty: bool) -> None:
        self._solver, self._width, self._warm = solver, width, WarmSolves(solver.threads)
        self._policy = left.solution.policy
        self.changes: list[Change] = []
        self.values: dict[float, float] = {}
        model = left.solution.model
        work = 1 + model.n_transitions * (model.horizon or 1)
        allowance = min(max(_REFINING_WORK // work, _FEWEST_PROBES), _MOST_PROBES)
        self._allowance = allowance if thrifty else math.inf

    def cover(self, left: Point, right: Point, inner: list[float], outer: list[Point]) -> None:
        """Halving keeps each guess an interpolation, and few models in memory."""
        if not inner:
            self._locate(left, right, outer, self._allowance, 0)
            return
        half = len(inner) // 2
        middle = self._solve(inner[half], left, right, outer)
        self.cover(left, middle, inner[:half], [right, *outer])
        self.cover(middle, right, inner[half + 1 :], [left, *outer])

    def _solve(self, at: float, left: Point, right: Point, outer: list[Point]) -> Point:
        # Further points sharpen the guess, unless they are so close that errors are magnified.
        near = [left, right]
        for point in outer[:3]:
            if min(abs(point.at - other.at) for other in near) > (right.at - left.at) / 4:
                near.append(point)
        point = self._solver(at, near, self._warm)
        self.values[at] = point.solution.value
        return point

    def _locate(
        self, left: Point, right: Point, outer: list[Point], probes: float, slow: int
    ) -> float:
        """Record the changes up to ``right``, and return how many of the probes are left."""
        if (lead := right.lead_over(self._policy)) is None:
            return probes
        span, middle = right.at - left.at, (left.at + right.at) / 2
        roots, blurs = crossings(
            self._policy, left, right, lead, outer if span > self._width else []
        )
        first, blur = float(roots[0]), float(blurs.min())
        count = 1 + np.count_nonzero(roots[1:] - roots[:-1] > span / 64)
        # A few probes are wasted on a crowd of changes.
        is_crowd = probes <= _FEWEST_PROBES and count > max(probes / _PROBES_PER_CHANGE, 1)
        if (
            span <= max(self._width, blur)
            or probes < 1
            or is_crowd
            or middle in (left.at, right.at)
        ):
            self._policy, blur = self._successor(right, lead), float(blurs.max())
            at = (first + float(roots[-1])) / 2
            self.changes.append(Change(at, left.at - blur, right.at + blur, self._policy))
            return probes
        at = middle
        if slow < 2 and count * _PROBES_PER_CHANGE <= max(probes, _PROBES_PER_CHANGE):
            # Just past the estimate, so that a right one leaves a narrow bracket in two probes.
            reach = 0.45 * max(self._width, blur)
            at = first + reach if first - left.at <= right.at - first else first - reach
            at = at if left.at < at < right.at else middle
        probe = self._solve(at, left, right, outer)
        slow_left, slow_right = (
            (slow + 1) * (side > 0.6 * span) for side in (at - left.at, right.at - at)
        )
        probes -= 1
        is_shared = not np.array_equal(probe.solution.policy, right.solution.policy)
        kept = probes // 2 if is_shared and probes < math.inf else 0
        spare = self._locate(left, probe, [right, *outer], probes - kept, slow_left)
        return self._locate(probe, right, [left, *outer], spare + kept, slow_right)

    def _successor(self, right: Point, lead: Lead) -> Actions:
        """Change only the actions that are surely beaten."""
        new = right.solution.policy
        if right.solution.model._problem.criterion.is_total:
            return new  # with no discount, a tied action may be a step of an endless loop
        policy = self._policy.copy()
        policy.put(lead.places, new.take(lead.places))
        return policy


def crossings(
    old: Actions, left: Point, right: Point, lead: Lead, outer: list[Point]
) -> tuple[Floats, Floats]:
    """Estimate where ``old`` gives way, in rising order, and by how much errors blur that."""
    new, (places, after) = right.solution.policy, lead
    before = advantages(left.solution, places, new, old)
    if not (np.isfinite(before) & np.isfinite(after) & (before < after)).all():
        return np.array([(left.at + right.at) / 2]), np.zeros(1)
    slopes = (after - before) / (right.at - left.at)
    roots = _roots(left.at, before, slopes)
    # The slope changes at a breakpoint, so two points on one side of it tell more.
    for near, gains in (left, before), (right, after):
        for far in outer[:2]:
            if np.array_equal(far.solution.policy, near.solution.policy):
                rise = advantages(far.solution, places, new, old) - gains
                if (np.isfinite(rise) & (rise * (far.at - near.at) > 0)).all():
                    better = _roots(near.at, gains, rise / (far.at - near.at))
                    if left.at <= better.min() <= right.at:
                        roots = better
    return np.sort(roots.clip(left.at, right.at)), max(left.tie, right.tie) / slopes


def _roots(at: float, gains: Floats, slopes: Floats) -> Floats:
    return at - gains / slopes
