"""The forms in which a policy may be given to `evaluate` and `simulate`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from valuefn.core.errors import ModelError
from valuefn.pomdp.dynamics import Belief
from valuefn.pomdp.graph import PolicyGraph
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.solution import POMDPSolution
from valuefn.pomdp.vectors import Vectors

POMDPPolicy: TypeAlias = POMDPSolution | PolicyGraph | Vectors | Callable[..., Hashable] | Hashable
#: From a belief and the step to an action's index.
Rule: TypeAlias = Callable[[Belief, int], int]


def checked_policy(model: POMDP, policy: Any) -> Vectors | PolicyGraph | Rule:
    if isinstance(policy, POMDPSolution):
        _require_fit(model, policy.model)
        return policy._vectors
    if isinstance(policy, Vectors):
        if policy.block.size != model.n_states or policy.actions.max() >= model.n_actions:
            raise ModelError("These vectors were read for a model with other states or actions.")
        return policy
    if isinstance(policy, PolicyGraph):
        policy.first_nodes(model)
        return policy
    if isinstance(policy, Hashable) and policy in model.actions:
        stay = np.zeros((1, model.n_observations), np.int32)
        return PolicyGraph(np.array([model.actions.index(policy)], np.int32), stay)
    if not callable(policy):
        hint = f" {model.actions.hint(policy)}" if isinstance(policy, str) else ""
        raise ModelError(
            "A policy for a POMDP is its solution, a PolicyGraph, a function from the belief to "
            f"an action, or the label of one action; not this {type(policy).__name__}.{hint}"
        )
    takes_step = _has_parameter(policy, "t")

    def rule(belief: Belief, step: int) -> int:
        dense = belief.dense(model.n_states)
        return model.actions.index(policy(dense, t=step) if takes_step else policy(dense))

    rule.varies = takes_step  # type: ignore[attr-defined]
    return rule


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _require_fit(model: POMDP, own: POMDP) -> None:
    for name in "states", "actions":
        if getattr(own, name) != getattr(model, name):
            raise ModelError(
                f"The solution has the {name} {getattr(own, name)!r}, but the model has "
                f"{getattr(model, name)!r}."
            )
    if own.horizon is not None and (model.horizon is None or model.horizon > own.horizon):
        raise ModelError(f"The solution has decisions for only {own.horizon:,} steps.")
