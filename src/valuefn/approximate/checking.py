"""What backing the fitted values up shows: a proof on all states, and on a sample a residual."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from valuefn.approximate.fitting import Backups
from valuefn.approximate.solution import Greedy, GreedyTable
from valuefn.approximate.spaces import Space
from valuefn.core.arrays import Floats, read_only
from valuefn.core.labels import Labels, sort_labels
from valuefn.core.rounding import UNIT
from valuefn.mdp.certificate import DiscountedProver
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.operator import Change

#: Gives the mean of values under the start, and a bound on its rounding.
FromStart = Callable[[Floats], tuple[float, float]]


def check_all(
    space: Space, weights: Floats, criterion: Criterion, minimize: bool, from_start: FromStart
) -> dict[str, Any]:
    """Return the fields of a solution that one backup of every state, at every step, gives."""
    horizon, discount, size = criterion.horizon, criterion.discount, len(space.states)
    by_step = weights.reshape(-1, weights.shape[-1])
    values = np.empty((len(by_step) + (horizon is not None), space.final.size))
    policy = np.zeros((len(by_step), space.final.size), np.int32)
    values[-1] = space.final
    residual = below = above = error = loss = 0.0
    for step in reversed(range(len(by_step))):
        values[step] = space.values(by_step[step], step)
        backed_up, slack = space.backup(values[step + (horizon is not None)], step)
        operator = space.operator_at(step)
        operator.chosen_actions(policy[step, : operator.n_states])
        change = backed_up - values[step]
        low, high = min(float(change.min()), 0.0), max(float(change.max()), 0.0)
        residual, slack = max(residual, -low, high), slack + 8 * UNIT * max(-low, high)
        if horizon is not None:
            below = (discount * below + slack - low) * (1 + 8 * UNIT)
            above = (discount * above + slack + high) * (1 + 8 * UNIT)
            loss = max(loss, below + above)
        elif discount < 1:
            prover = DiscountedProver(discount)
            proof = prover.estimate(Change(low, high, 0.0, slack), 0.0)
            below, above = (reach * prover.reach + proof.rounding for reach in (-low, high))
            loss = proof.loss
        else:  # without a discount, a small residual proves nothing
            below = above = loss = math.inf
        error = max(error, below, above)
    values, policy = values[:, :size], policy[:, :size]
    if minimize:
        values, below, above = 0.0 - values, above, below
    actions = space.actions
    if not isinstance(actions, Labels):
        actions, places = sort_labels(actions, "action")
        policy = np.append(places, -1).astype(np.int32)[policy]
    value, rounding = from_start(values[0])
    return {
        "value": value,
        "lower": math.nextafter(value - (below + rounding), -math.inf),
        "upper": math.nextafter(value + (above + rounding), math.inf),
        "states": space.states,
        "actions": actions,
        "values": read_only(values[0] if horizon is None else values),
        "policy": read_only(policy[0] if horizon is None else policy),
        "residual": residual,
        "n_checked": size,
        "error_bound": error,
        "policy_loss_bound": loss,
        "_greedy": GreedyTable(space.states, actions, values, policy),
    }


def check_sample(
    backups: Backups, weights: Floats, greedy: Greedy, value: float, actions: Labels | None
) -> dict[str, Any]:
    """Return the same fields where only the fitted states can be backed up."""
    rows, residual = backups.projection.rows, 0.0
    for step, own in enumerate(np.atleast_2d(weights)):
        later = own if weights.ndim == 1 else weights[step + 1] if step + 1 < len(weights) else None
        residual = max(residual, float(np.abs(backups.targets(later, step) - rows @ own).max()))
    return {
        "value": value,
        "lower": -math.inf,
        "upper": math.inf,
        "states": None,
        "actions": actions,
        "values": None,
        "policy": None,
        "residual": residual,
        "n_checked": rows.shape[0],
        "error_bound": math.inf,
        "policy_loss_bound": math.inf,
        "_greedy": greedy,
    }
