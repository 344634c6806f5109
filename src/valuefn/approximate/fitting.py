"""Fitted value iteration: back up, and project the result on the features."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple, Protocol

import numpy as np

from valuefn.approximate.projection import Projection, Rows
from valuefn.core.arrays import Floats
from valuefn.core.errors import ConvergenceError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp.certificate import RELATIVE_TOLERANCE, typical_size

#: Values this many times what the rewards could add up to mean divergence.
_RUNAWAY = 1000.0
#: Up to this many features, solving for one policy's fixed point costs less than it saves.
_MOST_LEAPING = 200
_WINDOW = 16


class Backups(Protocol):
    """States at which targets can be worked out, in the sense of rewards."""

    discount: float

    @property
    def projection(self) -> Projection: ...

    def targets(self, weights: Floats | None, step: int) -> Floats:
        """Back up from the next step's weights, or with None from the final values."""

    def slopes(self) -> Rows:
        """Return the derivative of the last targets by the weights."""


class Fit(NamedTuple):
    """``weights`` has a row for each step of a horizon. ``fault`` says why it could not settle."""

    weights: Floats
    converged: bool
    fault: str = ""


def _diverged(iterations: int) -> ConvergenceError:
    return ConvergenceError(
        f"Fitted value iteration diverged within {iterations:,} iterations: the fit magnifies "
        "errors faster than the discount shrinks them. Try local features such as Tiles, or "
        'weigh the states that a good policy visits. method="approximate_lp" cannot diverge.'
    )


def _size(values: Floats) -> float:
    return max(float(values.max()), -float(values.min()))


def fit_backward(backups: Backups, horizon: int, run: Run) -> Fit:
    """Fit each step of a horizon. At a limit, the earlier steps repeat the last that was fitted."""
    project = backups.projection
    weights = np.zeros((horizon, project.rows.shape[1]))
    nothing, reach = np.zeros(weights.shape[1]), 0.0
    for step in reversed(range(horizon)):
        is_last = step + 1 == horizon
        targets = backups.targets(None if is_last else weights[step + 1], step)
        weights[step] = project(targets)
        weights[step] += project(targets - project.rows @ weights[step])
        run.iterations += 1
        reach = max(reach, _size(targets) * is_last)
        if not _size(targets) <= _RUNAWAY * reach * (horizon - step):
            # Rewards may differ by step, and are looked at only when in doubt.
            earned = (_size(backups.targets(nothing, t)) for t in range(step, horizon))
            reach = max(reach, *earned)
            if not _size(targets) <= _RUNAWAY * reach * (horizon - step):
                raise _diverged(run.iterations)
        run.report(math.inf, 1 - step / horizon)
        if step and run.at_limit():
            weights[:step] = weights[step]
            return Fit(weights, converged=False)
    return Fit(weights, converged=True)


class _Step(NamedTuple):
    """One fitted backup: from ``weights`` it moves by ``move``, and no value by over ``change``."""

    weights: Floats
    move: Floats
    values: Floats
    change: float


def _step(backups: Backups, weights: Floats) -> _Step:
    project = backups.projection
    values = project.rows @ weights
    # Fitting the difference lets each iteration mend the rounding of the one before.
    move = project(backups.targets(weights, 0) - values)
    return _Step(weights, move, values, _size(project.rows @ move))


def _leap(backups: Backups, here: _Step) -> _Step | None:
    """Go where the iteration would end if the policy stayed, provided that it would end."""
    growth = backups.projection(backups.slopes())
    if not np.abs(np.linalg.eigvals(growth)).max() < 1 - 1e-9:
        return None
    return _step(backups, here.weights + np.linalg.solve(np.eye(len(growth)) - growth, here.move))


def fit_forever(backups: Backups, initial: Floats | None, run: Run) -> Fit:
    """Iterate until what is left of the fitted values' movement is within the tolerance."""
    rows, discount = backups.projection.rows, backups.discount
    nothing = np.zeros(rows.shape[1])
    reward_scale = _size(backups.targets(nothing, 0))
    here = _step(backups, nothing if initial is None else initial)
    duration = 1 / (1 - discount) if discount < 1 else math.inf
    patience = 200 + (20 * duration if discount < 1 else 5000)
    first, first_size = here.change, _size(here.values)
    recent = deque([here.change], maxlen=_WINDOW + 1)
    least, stalls, next_leap, leapt = math.inf, 0, 2, 1.0
    while True:
        run.iterations += 1
        size = _size(here.values)
        reach = reward_scale * min(duration, leapt * run.iterations) + first_size
        if not size + here.change <= _RUNAWAY * reach:
            raise _diverged(run.iterations)
        left = here.change * _steps_left(recent, discount)
        target = RELATIVE_TOLERANCE * size if run.tol is None else run.tol
        if run.tol is None and left <= target:
            target = RELATIVE_TOLERANCE * typical_size(here.values)
        # A new least change must be clearly less, or rounding could renew the patience for ever.
        least, stalls = (here.change, 0) if here.change < 0.999 * least else (least, stalls + 1)
        is_noise = here.change <= (16 if stalls < _WINDOW else 2**16) * UNIT * size
        if left <= target / 2 or is_noise:
            return Fit(here.weights + here.move, converged=True)
        is_growing = size > 2 * reach and here.change > 2 * least
        if is_growing and (stalls > patience or run.at_limit()):
            raise _diverged(run.iterations)
        if run.at_limit():
            return Fit(here.weights + here.move, converged=False)
        if stalls > patience:
            fault = (
                f"Fitted value iteration does not settle: after {run.iterations:,} iterations it "
                f"still moves a value by {here.change:.3g} each time. It diverges slowly or cycles."
            )
            return Fit(here.weights, False, fault)
        digits = math.log(first / here.change) / -math.log(RELATIVE_TOLERANCE)
        run.report(math.inf, min(max(digits, 0.0), 1.0))
        there = None
        if run.iterations >= next_leap and len(nothing) <= _MOST_LEAPING:
            there = _leap(backups, here)
            if there is None or not there.change < 0.9 * min(here.change, least):
                there, next_leap = None, run.iterations + 2 + run.iterations // 2
            else:
                recent.clear()
                leapt = max(leapt, _size(there.values) / (reward_scale or 1.0))
        here = there or _step(backups, here.weights + here.move)
        recent.append(here.change)


def _steps_left(recent: deque[float], discount: float) -> float:
    """Return how many times the last change is still to come, judging by the rate so far."""
    rate = discount
    if len(recent) > _WINDOW and recent[0]:
        seen = (recent[-1] / recent[0]) ** (1 / _WINDOW)
        rate = max(seen, discount) if discount < 1 else seen
    return 1 / (1 - rate) if rate < 1 else 1 / UNIT
