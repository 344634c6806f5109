"""A long horizon: backups at sampled beliefs for the steps that exact ones did not reach."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.pomdp import informed
from valuefn.pomdp.bounds import Bounds
from valuefn.pomdp.graph import Planner
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.unrolled import Steps, can_unroll, search_unrolled

_MOST_BELIEFS = 1024
_EXPLORATION = 0.3
_SAMPLING_SHARE = 0.5  # of the time left, where a search follows


def extend(model: POMDP, exact: Steps, bounds: Bounds, most_bytes: float) -> tuple[Steps, float]:
    """Return vectors for all steps, last step first, and an upper bound on the start's value.

    Args:
        exact: The vectors of the last steps, if there are any.
    """
    run, left = bounds.run, (model.horizon or 0) - len(exact)
    row_bytes = 8 * model.n_states * left
    if row_bytes * 3 * model.n_actions > most_bytes:
        raise ModelError(
            f"A policy for {model.horizon:,} steps does not fit in max_memory. Raise it, or give "
            "a discount in place of the horizon."
        )
    tail = exact[-1][0] if exact else np.zeros((1, model.n_states))
    hopes = informed.first_bounds(model, informed.INFORMED, bounds)
    upper = informed.from_start(model, hopes[0])
    planner, random = Planner(model), np.random.default_rng(0)
    best, most = _blind(planner, tail, left)
    bounds.note(most, upper)
    # Sampling finds the better policy on some models, but only the search lowers the upper bound.
    searches = can_unroll(model, run, most_bytes)
    deadline = _SAMPLING_SHARE * run.time_limit + (1 - _SAMPLING_SHARE) * run.seconds
    count, took = 8, 0.0
    while count <= min(_MOST_BELIEFS, most_bytes / 6 / row_bytes) and not bounds.closed:
        began, steps, following = run.seconds, [], tail
        if began + 2 * took > (deadline if searches else run.time_limit) or run.at_limit():
            break
        for beliefs in reversed(_sample(planner, hopes[:left], count, random, bounds)):
            if run.out_of_time():
                break
            steps.append(_back_up_at(planner, beliefs, following))
            following = steps[-1][0]
        if len(steps) == left and (value := informed.from_start(model, following.T)) > most:
            best, most = steps, value
        run.iterations += 1
        bounds.note(most, upper)
        count, took = 2 * count, run.seconds - began
    if searches and not (bounds.closed or run.at_limit()):
        found = search_unrolled(planner, bounds, most_bytes - row_bytes * count / 2)
        if found and informed.from_start(model, found[-1][0].T) > most:
            return found, bounds.upper
    return exact + best, bounds.upper


def _blind(planner: Planner, tail: Floats, left: int) -> tuple[Steps, float]:
    """Plans that repeat one action, and then go on with one of the ``tail`` vectors."""
    model = planner.model
    actions, rewards = np.arange(model.n_actions), model._dynamics.rewards
    sweeper = informed.Sweeper(model._dynamics, informed.BLIND, 1)
    table = np.repeat(tail[(tail @ model.start).argmax()][:, None], model.n_actions, axis=1)
    steps: Steps = []
    while len(steps) < left and (swept := sweeper.sweep(table, rewards[:, 0].copy(), bool)):
        table = swept[0]
        steps.append((table.T, actions))
    return steps, informed.from_start(model, table)


def _sample(
    planner: Planner, hopes: list[Floats], count: int, random: np.random.Generator, bounds: Bounds
) -> list[Floats]:
    """Return beliefs for each step, met by acting mostly as the upper bound advises."""
    model, (chances, roots) = planner.model, planner.model._roots
    beliefs = np.array([roots[k].dense(model.n_states) for k in np.arange(count) % chances.size])
    found = []
    for table in hopes:
        if bounds.run.out_of_time():
            return []
        found.append(beliefs)
        actions = (beliefs @ table).argmax(axis=1)
        explores = random.random(count) < _EXPLORATION
        actions[explores] = random.integers(model.n_actions, size=explores.sum())
        beliefs = beliefs.copy()
        for action in np.unique(actions).tolist():
            rows, sensor = actions == action, planner.sensors[action]
            reached = beliefs[rows] @ planner.moves[action]
            totals = np.cumsum(reached @ sensor, axis=1)
            levels = (1 - random.random(len(totals))) * totals[:, -1]
            reached *= sensor[:, (totals < levels[:, None]).sum(axis=1)].T.toarray()
            beliefs[rows] = reached / reached.sum(axis=1, keepdims=True)
    return found


def _back_up_at(planner: Planner, beliefs: Floats, following: Floats) -> tuple[Floats, Ints]:
    model = planner.model
    most = np.full(len(beliefs), -np.inf)
    plans = np.zeros((len(beliefs), model.n_observations + 1), np.int64)
    for action in range(model.n_actions):
        reached, values = (
            beliefs @ planner.moves[action],
            beliefs @ model._dynamics.rewards[:, action],
        )
        plan = np.zeros_like(plans)
        plan[:, -1] = action
        for signal, states, chances in planner.signals(action):
            scores = (reached[:, states] * chances) @ following[:, states].T
            plan[:, signal] = scores.argmax(axis=1)
            values += model.discount * scores.max(axis=1)
        better = values > most
        most[better], plans[better] = values[better], plan[better]
    plans = np.unique(plans, axis=0)
    return planner.back_up(plans[:, -1], plans[:, :-1], following), plans[:, -1]
