"""``solve(model, method="rtdp")``, for stored and implicit models."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from valuefn.core.arrays import read_only
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.labels import Labels, sort_labels
from valuefn.core.run import Run
from valuefn.implicit.enumeration import compiled_if_possible, enumerate_rules, explorer_of
from valuefn.implicit.faults import retrace
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.rtdp.graph import Graph, PositiveRewardError
from valuefn.implicit.rtdp.loops import CHOICE, STATUS, VISITED
from valuefn.implicit.rtdp.search import Bounds, Search
from valuefn.implicit.rtdp.stored import StoredExplorer, ceiling
from valuefn.implicit.rules import LARGEST_LIMIT, Limits, TooLargeError
from valuefn.implicit.solution import RTDPSolution
from valuefn.mdp.model import MDP
from valuefn.mdp.storage import Stage

Heuristic = Callable[[Any], float]
_ADVICE = ", or give a heuristic that is closer to the values"
# In Python and compiled: how many states a search may meet, and how many it lists to find a bound.
_LIMITS = Limits(1_000_000, LARGEST_LIMIT, _ADVICE), Limits(5_000_000, LARGEST_LIMIT, _ADVICE)
_LISTED_FOR_A_BOUND = Limits(100_000, 3_000_000), Limits(1_000_000, 30_000_000)
_LISTED_BEFORE_ASSUMING = (Limits(500, 100_000),) * 2


class GainsWithoutEndingError(ModelError):
    """The states could be listed, but no constant is optimistic for all of them."""


def solve(
    model: MDP | ImplicitMDP,
    method: str,
    initial: object,
    run: Run,
    *,
    heuristic: Heuristic | None = None,
    max_states: int | None = None,
) -> RTDPSolution:
    if not isinstance(model, MDP | ImplicitMDP):
        raise TypeError(f"rtdp takes an MDP or an ImplicitMDP, not a {type(model).__name__}.")
    if initial is not None:
        raise TypeError("initial does not apply to rtdp. Give optimistic values as heuristic=.")
    if heuristic is not None and not callable(heuristic):
        raise ModelError(f"heuristic must be a function of the state, not {heuristic!r}.")
    if model.horizon is not None or getattr(model, "average", False):
        raise ModelError("rtdp needs a discount, or discount=1 for the total until the end.")
    if isinstance(model, ImplicitMDP):
        return _search_implicit(model, heuristic, max_states, run)
    if max_states is not None:
        raise TypeError("max_states does not apply to a stored model.")
    return _search_stored(model, heuristic, run)


def _constant(stage: Stage, discount: float, minimize: bool) -> float:
    if math.isinf(most := ceiling(stage, discount)):
        raise GainsWithoutEndingError(
            str(_no_heuristic("some step gains with no chance of ending"))
        )
    return -most if minimize else most


def _no_heuristic(reason: str) -> ModelError:
    return ModelError(
        f"No optimistic value can be derived, since {reason}. Give heuristic=, a function of the "
        "state that is never worse than its optimal value."
    )


def _search_stored(model: MDP, heuristic: Heuristic | None, run: Run) -> RTDPSolution:
    problem = model._problem
    stage, chances = problem.only_stage, problem.start_chances()
    roots = np.flatnonzero(chances).astype(np.int32)
    guide = heuristic or _constant(stage, model.discount, model.minimize)
    explorer = StoredExplorer(stage, problem.names)
    graph = Graph(explorer, roots, model.discount, model.minimize, guide, False, lambda state: None)
    search = Search(graph, chances[roots], problem.criterion.must_end, run)
    bounds, (known, choices, worths) = search.run(), _policy(graph)
    values = np.full(model.n_states, np.nan)
    policy = stage.pairs.actions[stage.pairs.first[: model.n_states]]
    values[known], policy[known] = worths, np.where(choices < 0, policy[known], choices)
    return _solution(search, graph, bounds, model.states, model.actions, values, policy, run)


def _search_implicit(
    model: ImplicitMDP, heuristic: Heuristic | None, max_states: int | None, run: Run
) -> RTDPSolution:
    rules, chances = model._rules, np.array(list(model._start.values()))
    roots, describe = np.arange(chances.size, dtype=np.int32), functools.partial(retrace, rules)

    def job(guide: Heuristic | float, is_assumed: bool, compiled: bool) -> RTDPSolution:
        explorer = explorer_of(
            model._prepared(compiled), _LIMITS[compiled].changed(max_states), compiled
        )
        graph = Graph(explorer, roots, model.discount, model.minimize, guide, is_assumed, describe)
        search = Search(graph, chances, model._criterion.must_end, run)
        bounds, (known, choices, worths) = search.run(), _policy(graph)
        states, order = explorer.sorted_labels(known)
        actions, places = sort_labels(explorer.action_labels(), "action")
        policy = np.append(places, np.int32(-1))[choices[order]]
        return _solution(search, graph, bounds, states, actions, worths[order], policy, run)

    stage = None
    if heuristic is None and model.minimize:
        is_small = (model.n_states or math.inf) <= _LISTED_FOR_A_BOUND[0].states
        stage = _listed(model, _LISTED_FOR_A_BOUND if is_small else _LISTED_BEFORE_ASSUMING)
        if stage is None:
            with contextlib.suppress(PositiveRewardError):
                return compiled_if_possible(rules, functools.partial(job, 0.0, True))
    guide: Heuristic | float
    if heuristic is not None:
        guide = heuristic
    elif stage := stage or _listed(model, _LISTED_FOR_A_BOUND):
        guide = _constant(stage, model.discount, model.minimize)
    else:
        kind = "negative cost" if model.minimize else "large reward"
        hint = "" if model.minimize else " (lambda state: 0 will do if no reward is positive)"
        raise _no_heuristic(f"a {kind} may lie in any of too many states to list{hint}")
    return compiled_if_possible(rules, functools.partial(job, guide, False))


def _listed(model: ImplicitMDP, limits: tuple[Limits, Limits]) -> Stage | None:
    try:
        return enumerate_rules(model._rules, limits)[0]
    except TooLargeError:
        return None


def _policy(graph: Graph) -> tuple[Any, Any, Any]:
    """The states that the policy reaches, with their actions (-1 for none) and values."""
    known = graph.walk(backs_up=False).known
    rows = graph.states[known + 1]
    chosen = np.append(graph.actions, np.int32(-1))[
        np.where(rows[:, STATUS] == VISITED, rows[:, CHOICE], -1)
    ]
    return known.copy(), chosen, graph.sign * graph.values[known + 1] + 0.0


def _solution(
    search: Search,
    graph: Graph,
    bounds: Bounds,
    states: Labels,
    actions: Labels,
    values: Any,
    policy: Any,
    run: Run,
) -> RTDPSolution:
    lower, upper, is_final = bounds
    gap = 0.0 if lower == upper else math.nextafter(upper - lower, math.inf)
    converged = gap <= search.tolerance(upper) or (is_final and run.tol is None and gap < math.inf)
    value = (lower + upper) / 2 if math.isfinite(lower) else upper
    low, high = sorted([graph.sign * lower + 0.0, graph.sign * upper + 0.0])
    solution = RTDPSolution(
        states=states,
        actions=actions,
        minimize=graph.sign < 0,
        values=read_only(values),
        policy=read_only(policy),
        value=graph.sign * value + 0.0,
        lower=low,
        upper=high,
        error_bound=gap,
        policy_loss_bound=gap,
        converged=converged,
        iterations=int(run.iterations),
        method="rtdp",
        seconds=run.seconds,
        visited=graph.n_visited,
        assumes_no_gain=graph.is_assumed and graph.n_visited < graph.explorer.n_found,
    )
    run.report(gap, 1.0)
    if is_final and not converged:
        raise ConvergenceError(
            f"Floating point can bring the bounds no closer than {gap:.3g}.", solution
        )
    return solution
