"""A policy for an `ImplicitMDP`, in any of its forms."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from valuefn.core.arrays import Actions, as_floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import sort_labels
from valuefn.core.protocols import Policy
from valuefn.implicit.faults import is_terminal
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.rules import Rules
from valuefn.implicit.solution import ImplicitSolution
from valuefn.implicit.sweep_loops import NO_CHOICE
from valuefn.mdp.build.names import call_on_state, describe_pair

#: Gives the action, or a dict of actions and probabilities, for a state and a step.
Decide = Callable[[Any, int], Any]


class RandomPolicyError(Exception):
    """The policy has no single action for some state."""


def as_function(model: ImplicitMDP, policy: Any) -> tuple[Decide, bool]:
    """Return the policy as a function, and whether it depends on the step."""
    has_steps = model.horizon is not None
    if isinstance(policy, Policy):
        return policy.act, has_steps
    if callable(policy):
        function = getattr(policy, "py_func", policy)
        if has_steps and "t" in inspect.signature(function).parameters:
            return lambda state, t: function(state, t=t), True
        return lambda state, t: function(state), False
    if isinstance(policy, Mapping):
        return lambda state, t: policy[state], False
    table, labels = index_table(model, policy), sort_labels(model.actions, "action")[0]  # type: ignore[arg-type]
    return (
        lambda state, t: labels[table[min(t, len(table) - 1), model.states.index(state)]],
        len(table) > 1,
    )


def index_table(model: ImplicitMDP, policy: Any) -> Actions:
    if callable(model.actions) or model.shape is None:
        raise ModelError(
            "An array of indices needs a model with shape= and a fixed sequence of actions. "
            "Give a solution, a function or a dict."
        )
    array, size = as_floats(policy, name="policy"), len(model.states)
    if array.shape not in ((size,), model.shape, (model.horizon, size)):
        raise ModelError(f"policy has shape {array.shape}, but there are {size:,} states.")
    table = array.reshape(-1, size)
    for step, state in np.argwhere(~np.isin(table, range(-1, len(model.actions))))[:1]:
        raise ModelError(
            f"The policy has {table[step, state]:g} for state {model.states[state]!r}, but "
            f"actions are indexed 0 to {len(model.actions) - 1}."
        )
    return table.astype(np.int32)


def places_on_grid(model: ImplicitMDP, policy: Any) -> Actions:
    """Return each state's place among its actions: a row for each step, or one for all."""
    offer = model.actions
    if not callable(offer):
        table, labels = None, sort_labels(offer, "action")[0]
        if type(policy) is ImplicitSolution and policy.states == model.states:
            fits = policy.policy.shape[:-1] in ((), (model.horizon,)) and policy.actions == labels
            table = policy.policy.reshape(-1, len(model.states)) if fits else None
        elif not (callable(policy) or isinstance(policy, Policy | Mapping)):
            table = index_table(model, policy)
        if table is not None:
            return np.array([*map(offer.index, labels), NO_CHOICE], np.int32)[table]
    decide, varies = as_function(model, policy)
    steps = range((model.horizon or 1) if varies else 1)
    return np.array([list(_places(model, decide, t)) for t in steps], np.int32)


def _places(model: ImplicitMDP, decide: Decide, t: int) -> Iterator[int]:
    rules = model._rules.uncompiled()
    for state in model._box:
        if is_terminal(rules, state):
            yield NO_CHOICE
            continue
        action = call_on_state(lambda state: decide(state, t), state, name="The policy")
        if isinstance(action, Mapping):
            raise RandomPolicyError
        yield checked_offer(rules, state, action).index(action)


def checked_offer(rules: Rules, state: Any, *actions: Any) -> Any:
    offer = rules.actions
    listed = (
        call_on_state(lambda state: list(offer(state)), state, name="actions")
        if callable(offer)
        else offer
    )
    for action in (action for action in actions if action not in listed):
        raise ModelError(f"The policy uses {describe_pair(state, action)}, which is not offered.")
    return listed


def restricted(model: ImplicitMDP, policy: Any) -> Rules:
    """Return rules that offer only what the policy may do, at any step."""
    rules, (decide, varies) = model._rules.uncompiled(), as_function(model, policy)

    def used(state: Any) -> list[Any]:
        choices = [decide(state, t) for t in range((model.horizon or 1) if varies else 1)]
        parts = (c if isinstance(c, Mapping) else {c: 1} for c in choices)
        actions = [action for part in parts for action, chance in part.items() if chance]
        checked_offer(rules, state, *actions)
        return actions

    return dataclasses.replace(rules, actions=used)
