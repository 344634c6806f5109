"""Costs are measured from the target, so a value keeps its digits however far off that is."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.linear.matrices.factors import EPSILON
from valuefn.linear.stacks import window
from valuefn.linear.system import Stacks


def _miss(
    system: Stacks, target: Floats, action: Floats, steps: int, first: int = 0
) -> tuple[Floats, Floats]:
    """How far a step from each target lands from the next, and the size of the terms in that."""
    A, B, offset, here, held = (
        window(stack, first, steps) for stack in (system.A, system.B, system.offset, target, action)
    )
    following = window(target, first + 1, steps + 1)
    miss = here @ A.mT - following + held @ B.mT + offset
    return miss, abs(here) @ abs(A.mT) + abs(following) + abs(held) @ abs(B.mT) + abs(offset)


def drift(
    system: Stacks, target: Floats, action: Floats, steps: int, first: int = 0
) -> Floats | None:
    """Return the offset of the dynamics of ``x - target``, or None if it is only rounding."""
    miss, size = _miss(system, target, action, steps, first)
    return None if np.all(abs(miss) <= 16 * EPSILON * size) else miss


def holding_action(system: Stacks, target: Floats, Q: Floats, R: Floats, steps: int) -> Floats:
    """Return the action that leads from each target to the next; of several, the cheapest.

    Where there is none, it is the one that misses by least, as the diagonal of ``Q`` weighs it.
    """
    B = window(system.B, 0, steps)
    prices = _diagonal_roots(window(R, 0, steps))
    units = 1 / np.where(prices > 0, prices, 1.0)
    reach = np.linalg.norm(B * units[:, None], axis=2)
    # Any weights find an action that holds exactly. These do so whatever the units.
    action = _nearest(system, target, B, 1 / np.where(reach > 0, reach, 1.0), units, steps)
    miss, size = _miss(system, target, action, steps)
    failing = abs(miss) > 1e-9 * size
    if not failing.any():
        return action
    weights = _diagonal_roots(window(Q, 0, steps))
    if np.any(failing[:, 0] & (weights == 0) & (reach > 0)):
        t, _, i = np.argwhere(failing)[0]
        when = f" at step {t}" if len(miss) > 1 else ""
        raise ModelError(
            f"No action holds the target{when}: state {i} moves off it. "
            "Give target_action=, which is 0 for a plain cost on the action."
        )
    return _nearest(system, target, B, weights, units, steps)


def _diagonal_roots(stack: Floats) -> Floats:
    roots: Floats = np.sqrt(abs(stack.diagonal(axis1=1, axis2=2)))
    return roots


def _nearest(
    system: Stacks, target: Floats, B: Floats, weights: Floats, units: Floats, steps: int
) -> Floats:
    inverse = np.linalg.pinv(weights[:, :, None] * B * units[:, None], rcond=1e-13)
    solver = (units[:, :, None] * inverse * weights[:, None]).mT
    action = np.zeros((1, 1, B.shape[2]))
    for _ in range(2):  # the second pass leaves a miss of rounding size
        action = action - _miss(system, target, action, steps)[0] @ solver
    # An action that should be 0 is left as noise, which no term of the miss would excuse.
    noise = 16 * EPSILON * _miss(system, target, action, steps)[1] @ abs(solver)
    return np.where(abs(action) <= noise, 0.0, action)
