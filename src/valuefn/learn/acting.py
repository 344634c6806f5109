"""A policy in any of its forms, as something that acts in a stream."""

from __future__ import annotations

import copy
import inspect
from bisect import bisect_right
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import as_floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, plain_label
from valuefn.core.protocols import Controller, Policy
from valuefn.learn.sources.streams import Stream
from valuefn.mdp.build.names import SUM_TOLERANCE
from valuefn.mdp.evaluation import MDPEvaluation


class Actor(NamedTuple):
    """``act(state, t)`` gives an action's index, or the action itself where none has an index."""

    act: Callable[[Any, int], Any]
    reset: Callable[[], object] = lambda: None


def read_actors(policy: Any, stream: Stream, rng: np.random.Generator) -> list[Actor]:
    """Return an actor for each lane. A controller has a memory, so each lane needs its own."""
    if isinstance(policy, Controller) and not isinstance(policy, Policy):
        copies = [policy, *(copy.deepcopy(policy) for _ in range(stream.n_lanes - 1))]
        return [
            Actor(_by_label(lambda state, t, own=own: own.step(state), stream, rng), own.reset)
            for own in copies
        ]
    return [Actor(_rule(policy, stream, rng))] * stream.n_lanes


def _rule(policy: Any, stream: Stream, rng: np.random.Generator) -> Callable[[Any, int], Any]:
    if isinstance(policy, MDPEvaluation) and policy.model.horizon is None:
        model, chances = policy.model, policy.action_probabilities
        return _by_label(
            lambda state, t: dict(
                zip(model.actions, chances[model.states.index(state)], strict=True)
            ),
            *(stream, rng),
        )
    if isinstance(policy, Policy):
        return _by_label(policy.act, stream, rng)
    if callable(policy):
        try:
            is_timed = "t" in inspect.signature(policy).parameters
        except ValueError:  # some built-in functions hide their signature
            is_timed = False
        if is_timed:
            return _by_label(lambda state, t: policy(state, t=t), stream, rng)
        return _by_label(lambda state, t: policy(state), stream, rng)
    if isinstance(policy, Mapping):
        return _by_label(lambda state, t: policy[state], stream, rng)
    return _by_index(policy, stream, rng)


def _by_label(
    choose: Callable[..., Any], stream: Stream, rng: np.random.Generator
) -> Callable[[Any, int], Any]:
    actions = stream.actions

    def act(state: Any, t: int) -> Any:
        try:
            choice = choose(state, t)
        except Exception as error:
            raise ModelError(f"The policy failed in state {state!r}: {error!r}") from error
        if actions is None:
            return np.array(choice)
        if isinstance(choice, dict):
            running = _running_totals(np.array([list(choice.values())], np.float64), [state])[0]
            choice = list(choice)[bisect_right(running, rng.random())]
        index = actions.find(choice)
        return _array_action(choice, state, actions) if index is None else index

    return act


def _array_action(choice: Any, state: Any, actions: Labels) -> int:
    if isinstance(choice, np.ndarray):
        choice = choice.item() if choice.size == 1 else tuple(choice.tolist())
    index = actions.find(plain_label(choice))
    if index is None:
        raise ModelError(
            f"The policy takes {choice!r} in state {state!r}, but there is no such action. "
            f"{actions.hint(choice)}"
        )
    return index


def _by_index(policy: Any, stream: Stream, rng: np.random.Generator) -> Callable[[Any, int], Any]:
    table, n_actions = as_floats(policy, name="policy"), len(stream.actions or ())
    fits = table.ndim > 0 and len(table) == (stream.n_states or len(table))
    if not fits or not n_actions or table.shape[1:] not in ((), (n_actions,)):
        raise ModelError(
            f"policy has shape {table.shape}. It must have an action index or {n_actions} "
            "probabilities for each numbered state; otherwise, give a function of the state."
        )
    states = Labels(range(len(table)), "state")
    if table.ndim == 2:
        running = _running_totals(table, states)
        return lambda state, t: bisect_right(running[states.index(state)], rng.random())
    for state in np.flatnonzero(~np.isin(table, np.arange(n_actions)))[:1]:
        raise ModelError(
            f"The policy has {table[state]:g} for state {state}, but actions are indexed 0 to "
            f"{n_actions - 1}. To use labels, give a dict."
        )
    chosen = table.astype(int).tolist()
    return lambda state, t: chosen[states.index(state)]


def _running_totals(chances: Any, states: Any) -> Any:
    totals = chances.sum(axis=1)
    for row in np.flatnonzero(~((chances >= 0).all(axis=1) & (abs(totals - 1) <= SUM_TOLERANCE))):
        raise ModelError(
            f"The policy's probabilities in state {states[row]!r} are {chances[row]}. They must "
            "not be negative, and must sum to 1."
        )
    running = chances.cumsum(axis=1)
    return (running / running[:, -1:]).tolist()
