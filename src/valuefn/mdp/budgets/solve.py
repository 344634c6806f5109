"""Solve under budgets: find the best mix of corners, make it one policy, and prove its worth."""

from __future__ import annotations

import math
from dataclasses import fields
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.digits import format_bound
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.mdp.budgets.corners import Corner, Corners
from valuefn.mdp.budgets.limit import Constraint
from valuefn.mdp.budgets.mixing import SLIP, Mix, make_feasible, optimise, usage_scale
from valuefn.mdp.budgets.solution import Budget, BudgetSolution
from valuefn.mdp.certificate import RELATIVE_TOLERANCE, typical_size
from valuefn.mdp.evaluation import MDPEvaluation, evaluate_mdp
from valuefn.mdp.model import MDP
from valuefn.mdp.solve import read_initial

_COIN = (
    "With no discount, the best may need one toss of a coin at the start, which no policy by "
    "state can copy. Try a discount just below 1."
)


def solve_within(
    model: MDP, constraints: list[Constraint], method: str, initial: Any, run: Run
) -> BudgetSolution:
    problem = model._problem
    if model.horizon == 0:
        raise ModelError("With horizon=0 there is no decision to limit.")
    if initial is not None:
        initial = read_initial(problem.names, initial, problem.stages[0])[: model.n_states]
    corners, units = Corners(model, constraints, method, initial, run), np.eye(1 + len(constraints))
    corners.add(corners.best(units[0], None)[0])
    asked = np.array([constraint.bound for constraint in constraints])
    bounds = make_feasible(corners, asked, run)
    if bounds is None:
        raise _infeasible(corners, constraints, run)
    mix = optimise(corners, units[0], bounds, run.tol, run)
    parts = [(share, corners.found[place]) for place, share in enumerate(mix.shares) if share]
    if len(parts) == 2:
        parts = _neighbours(corners, parts, mix, bounds, run)
    chances = _as_one_policy(parts, model.n_actions)
    policy = chances if model.horizon is not None else chances[0]
    sizes = np.sum([share * corner.sizes for share, corner in parts], axis=0)

    own = _evaluate(model, policy, mix.target / 8, run)
    budgets, ceiling, kept = [], mix.ceiling, True
    scales = np.maximum(usage_scale(corners.found, asked), sizes[1:])
    for place, each in enumerate(constraints):
        used = _evaluate(corners.model_of(units[1 + place]), policy, SLIP * sizes[1 + place], run)
        kept &= used.lower - each.bound <= RELATIVE_TOLERANCE * scales[place]
        ceiling += mix.prices[place] * max(used.upper - bounds[place], 0.0)
        price = problem.names.signed(float(mix.prices[place]) * each.steps)
        error = max(used.upper - used.value, used.value - used.lower)
        figures = each.amount, used.value / each.steps, error / each.steps, price
        budgets.append(Budget(each.name, each.per_step, *figures))

    ceiling = problem.names.signed(math.nextafter(ceiling, math.inf))
    lower, upper = min(own.lower, ceiling), max(own.upper, ceiling)
    floor = 1e-12 * float(sizes[0] + mix.prices @ sizes[1:]) + 4 * own.error_bound
    if not sizes[0]:  # nothing is earned from the start, so the other states set the scale
        floor += RELATIVE_TOLERANCE * typical_size(own.values[np.isfinite(own.values)])
    converged = bool(kept and upper - lower <= max(mix.target, floor * (run.tol is None), 1e-300))
    run.report(upper - lower, 1.0)
    facts: dict[str, Any] = {
        "lower": lower,
        "upper": upper,
        "_loss": upper - lower,
        "converged": converged,
    }
    facts |= {"method": "linear_program", "iterations": int(run.iterations), "seconds": run.seconds}
    arrays = {field.name: getattr(own, field.name) for field in fields(own)}
    solution = BudgetSolution(**arrays | facts, budgets=tuple(budgets))
    if not converged and not run.at_limit():
        raise ConvergenceError(_shortcoming(solution, kept), solution)
    return solution


def _shortcoming(solution: BudgetSolution, kept: bool) -> str:
    gap = format_bound(solution.upper - solution.lower)
    found = f"is proved only within {gap} of the best" if kept else "passes a limit"
    if solution.model.discount < 1 or solution.model.horizon is not None:
        return f"The policy {found}, and floating point allows no better. Raise tol."
    return f"The policy {found}. {_COIN}"


def _evaluate(model: MDP, policy: Floats, tol: float, run: Run) -> MDPEvaluation:
    """Evaluate as finely as rounding allows, whatever time is left: the proof needs it."""
    try:
        return evaluate_mdp(model, policy, "auto", None, Run(tol or None, threads=run.threads))
    except ConvergenceError as error:
        if error.solution is None:
            raise
        found: MDPEvaluation = error.solution
        return found
    except ModelError as error:
        if not model.average:
            raise
        raise ConvergenceError(f"The best mix has loops that never meet. {_COIN}") from error


def _as_one_policy(parts: list[tuple[float, Corner]], n_actions: int) -> Floats:
    """Take each action in proportion to its occupancy, which gives that same occupancy."""
    main = max(parts, key=lambda part: part[0])[1].actions
    chances, rows = np.zeros((main.size, n_actions)), np.arange(main.size)
    for share, corner in parts:
        chances[rows, corner.actions.ravel()] += share * corner.visits.ravel()
    unseen = np.flatnonzero(~chances.any(axis=1))
    chances[unseen, main.ravel()[unseen]] = 1.0
    chances /= chances.sum(axis=1, keepdims=True)
    return chances.reshape(*main.shape, n_actions)


def _neighbours(
    corners: Corners, parts: list[tuple[float, Corner]], mix: Mix, bounds: Floats, run: Run
) -> list[tuple[float, Corner]]:
    """Bisect the way between two corners, for an equally good mix that is random in one state."""
    binding = 1 + int(np.argmax(mix.prices * np.abs(parts[0][1].totals - parts[1][1].totals)[1:]))
    goal = sum(share * corner.totals[binding] for share, corner in parts)
    under, over = sorted((corner for _, corner in parts), key=lambda c: c.totals[binding])
    for _ in range(2 * under.actions.size.bit_length()):
        differing = (under.actions != over.actions) & (under.visits > 0) & (over.visits > 0)
        places = np.flatnonzero(differing)
        if places.size <= 1 or run.at_limit():
            break
        # Where only one of the two goes, only that one's action is known to be good.
        actions = np.where(under.visits > 0, under.actions, over.actions)
        actions.flat[places[::2]] = over.actions.flat[places[::2]]
        between = corners.measure(actions)
        under, over = (between, over) if between.totals[binding] <= goal else (under, between)
    span = over.totals[binding] - under.totals[binding]
    share = min(max((goal - under.totals[binding]) / span, 0.0), 1.0) if span else 0.0
    totals = (1 - share) * under.totals + share * over.totals
    within = totals[1:] <= bounds + SLIP * ((1 - share) * under.sizes + share * over.sizes)[1:]
    if within.all() and totals[0] >= mix.value - mix.target / 4:
        return [part for part in [(1 - share, under), (share, over)] if part[0]]
    return parts


def _infeasible(corners: Corners, constraints: list[Constraint], run: Run) -> ModelError:
    """Name the first limit that cannot be kept with those before it, and the least that can."""
    asked, kept = np.array([each.bound for each in constraints]), np.empty(0)
    for count in range(1, asked.size):
        wider = make_feasible(corners, asked[:count], run)
        if wider is None:
            break
        kept = wider
    each, goal = constraints[kept.size], -np.eye(1 + asked.size)[1 + kept.size]
    least = (0.0 - optimise(corners, goal, kept, None, run).value) / each.steps
    unit = 10.0 ** (math.floor(math.log10(abs(least) or 1)) - 6)
    others = ", ".join(repr(other.name) for other in constraints[: kept.size])
    return ModelError(
        f"No policy keeps {each.name!r} within {each.amount:.10g} "
        f"{'per step' if each.per_step else 'in total'}"
        f"{f' as well as the limit on {others}' if others else ''}. The least that is feasible is "
        f"{math.ceil(least / unit - 1e-6) * unit:.7g}."
    )
