"""What the three verbs call for an `ImplicitMDP`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from valuefn.core.labels import sort_labels
from valuefn.core.run import Run
from valuefn.implicit.model import MOST_SWEPT, ImplicitMDP
from valuefn.implicit.policies import RandomPolicyError, as_function, places_on_grid, restricted
from valuefn.implicit.simulation import simulate
from valuefn.implicit.solution import ImplicitSolution, RTDPSolution
from valuefn.implicit.sweeping import sweep_grid
from valuefn.mdp.evaluation import MDPEvaluation, evaluate_mdp
from valuefn.mdp.policies import Tabulated
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import solve_mdp

__all__ = ["evaluate", "simulate", "solve"]


def _can_sweep(model: ImplicitMDP) -> bool:
    return (model.n_states or math.inf) <= MOST_SWEPT and not model._criterion.is_total


def solve(
    model: ImplicitMDP,
    method: str,
    initial: object,
    run: Run,
    *,
    heuristic: Callable[[Any], float] | None = None,
    max_states: int | None = None,
) -> ImplicitSolution | MDPSolution:
    wants_search = heuristic is not None or max_states is not None
    if method == "auto" and model.horizon is None and (wants_search or not _can_sweep(model)):
        from valuefn.implicit.rtdp import family

        try:
            return family.solve(
                model, "rtdp", initial, run, heuristic=heuristic, max_states=max_states
            )
        except family.GainsWithoutEndingError:
            return solve_mdp(model.stored(), "auto", None, run)
    if wants_search:
        raise TypeError('heuristic= and max_states= apply only to method="rtdp".')
    return sweep_grid(model, method, initial, run)


def _as_array(model: ImplicitMDP, policy: Any) -> Any:
    """Return a result's action indices where they are the model's, since asking it is slow."""
    if isinstance(policy, Tabulated) and not callable(model.actions):
        fits = (policy.states, policy.actions) == (
            model.states,
            sort_labels(model.actions, "action")[0],
        )
        if fits and policy.policy.shape[:-1] in ((), (model.horizon,)):
            return policy.policy
    return policy


def evaluate(
    model: ImplicitMDP, policy: Any, method: str, initial: Any, run: Run
) -> ImplicitSolution | MDPEvaluation:
    """Sweep the grid if that can be done. Otherwise store the states that the policy reaches."""
    if _can_sweep(model) and not isinstance(policy, RTDPSolution):
        with contextlib.suppress(RandomPolicyError):
            swept = sweep_grid(
                model, method, initial, run, places_on_grid(model, _as_array(model, policy))
            )
            return replace(swept, policy_loss_bound=math.inf)  # that would take a solve
    decide, _ = as_function(model, policy)
    reached = model._stored(restricted(model, policy))
    found = evaluate_mdp(reached, lambda state, t=0: decide(state, t), method, initial, run)
    vars(found)["_shortfall"] = math.inf  # that model has no other action to compare with
    return found
