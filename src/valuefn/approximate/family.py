"""What `solve` calls for ``fitted_value_iteration`` and ``approximate_lp``."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sized
from typing import Any, Literal, NamedTuple

import numpy as np
from numba.extending import is_jitted

from valuefn.approximate.checking import check_all, check_sample
from valuefn.approximate.drawing import Drawer
from valuefn.approximate.fitting import Backups, Fit, fit_backward, fit_forever
from valuefn.approximate.program import broken, solve_program, worst_spread
from valuefn.approximate.projection import as_matrix
from valuefn.approximate.simulated import FittedActions, Tried, sample_states
from valuefn.approximate.solution import ApproximateSolution
from valuefn.approximate.spaces import Listed, checked_relevance
from valuefn.approximate.unstored import Grid, Lookahead, listed_space
from valuefn.core.arrays import Floats, as_count, as_floats, read_only
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.labels import plain_labels
from valuefn.core.run import Run
from valuefn.core.sampling import Seed, generator
from valuefn.core.simulator import Simulator
from valuefn.features import Features, as_features
from valuefn.features.given import Function
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.parts import (
    grid_numbers,
    grid_sample,
    list_part,
    numbers_by_state,
    stored_if_small,
)
from valuefn.implicit.rules import TooLargeError
from valuefn.mdp.build.names import state_values
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.model import MDP

ApproximateMethod = Literal["fitted_value_iteration", "approximate_lp"]
# In Python and compiled: the states that are sampled, and the most that are all checked.
_SAMPLES, _MOST_CHECKED = (2000, 10_000), (100_000, 5_000_000)
_STARTS = 20_000
_Found = tuple[Fit, dict[str, Any]]


class _Job(NamedTuple):
    is_program: bool
    features: Features
    samples: Any
    state_weights: Any
    initial: object
    criterion: Criterion
    sign: float
    rng: np.random.Generator
    run: Run


def solve(
    model: object,
    method: str,
    initial: object,
    run: Run,
    *,
    features: object = None,
    samples: Any = None,
    state_weights: object = None,
    horizon: int | None = None,
    seed: Seed = 0,
    max_states: int | None = None,
) -> ApproximateSolution:
    is_program, kind = method == "approximate_lp", type(model).__name__
    if not isinstance(model, MDP | ImplicitMDP | Simulator):
        raise TypeError(f"{method} takes an MDP, an ImplicitMDP or a Simulator, not a {kind}.")
    if features is None:
        raise TypeError(f"{method} needs features=: a matrix, a function or one of vf.features.")
    if max_states is not None and not isinstance(model, ImplicitMDP):
        raise TypeError(f"max_states= does not apply to this {kind}.")
    criterion = _criterion(model, is_program, horizon)
    if initial is not None and (is_program or criterion.horizon is not None):
        raise TypeError("initial applies only to fitted value iteration without a horizon.")
    is_listed = isinstance(samples, Iterable) and isinstance(samples, Sized)
    if samples is not None and (isinstance(samples, str) or not (is_listed and len(samples))):
        samples = as_count(samples, name="samples, unless it is a sequence of states,")
    options = as_features(features), samples, state_weights, initial
    job = _Job(is_program, *options, criterion, 1.0 - 2 * model.minimize, generator(seed), run)
    if isinstance(model, Simulator):
        fit, fields = _solve_simulated(model, job)
    elif isinstance(model, MDP):
        fit, fields = _solve_stored(model, job)
    else:
        fit, fields = _solve_implicit(model, job, max_states)
    run.report(fields["error_bound"], 1.0)
    solution = ApproximateSolution(
        weights=read_only(job.sign * fit.weights + 0.0),
        minimize=model.minimize,
        horizon=criterion.horizon,
        converged=fit.converged,
        iterations=run.iterations,
        method=method,
        seconds=run.seconds,
        **fields,
    )
    if fit.fault:
        raise ConvergenceError(fit.fault, solution)
    return solution


def _criterion(
    model: MDP | ImplicitMDP | Simulator, is_program: bool, horizon: int | None
) -> Criterion:
    if isinstance(model, Simulator):
        if is_program:
            raise TypeError(
                "approximate_lp needs probabilities, which a Simulator lacks. Use "
                "fitted_value_iteration."
            )
        if model.discount is None and horizon is None:
            raise ModelError("Give the Simulator a discount, or solve it with horizon=.")
        criterion = Criterion.checked(model.discount, horizon)
    elif horizon is not None:
        raise TypeError("horizon= applies to a Simulator. Use model.replace(horizon=...).")
    else:
        criterion = model._problem.criterion if isinstance(model, MDP) else model._criterion
    if criterion.average or criterion.horizon == 0:
        raise ModelError(f"The approximate methods do not take the criterion {criterion}.")
    if is_program and (criterion.horizon is not None or criterion.discount == 1):
        raise ModelError(
            f"approximate_lp needs a discount below 1 and no horizon, not {criterion}. Use "
            "fitted_value_iteration."
        )
    return criterion


def _fit(backups: Backups, job: _Job) -> Fit:
    if job.is_program and isinstance(backups, Listed):
        return solve_program(backups, job.run)
    if job.criterion.horizon is not None:
        return fit_backward(backups, job.criterion.horizon, job.run)
    return fit_forever(backups, _first_weights(backups, job), job.run)


def _first_weights(backups: Backups, job: _Job) -> Floats | None:
    """Read ``initial``: an earlier solution, weights, or values of all the listed states."""
    if job.initial is None:
        return None
    given = getattr(job.initial, "weights", None)
    are_weights = given is not None
    given = given if are_weights else getattr(job.initial, "values", job.initial)
    first = job.sign * as_floats(given, name="initial")
    if np.isfinite(first).all():
        if (
            not are_weights
            and isinstance(backups, Listed)
            and first.shape == (len(backups.states),)
        ):
            return backups.projection(first[backups.fitted])
        if first.shape == (job.features.n_features,):
            return first
    raise ModelError(
        f"initial must be a solution with these features, {job.features.n_features} finite "
        "weights, or a value for each state of a stored model."
    )


def _solve_stored(model: MDP, job: _Job) -> _Found:
    problem, states, size = model._problem, model.states, model.n_states
    active = job.features.of_model(states)
    rows = as_matrix(active, job.features.n_features)
    relevance = checked_relevance(
        job.state_weights, states, lambda given: state_values(given, states, name="state_weights")
    )
    ended = np.logical_and.reduce([stage.pairs.terminal[:size] for stage in set(problem.stages)])
    if job.criterion.is_total:  # no discount would bring an absorbing state's value to 0
        ended = problem.only_stage.at_rest[:size]
    chosen = np.ones(size, np.bool_)
    if isinstance(job.samples, int):
        shares = relevance * ~ended
        if job.samples < np.count_nonzero(shares):
            counts = job.rng.multinomial(job.samples, shares / shares.sum())
            chosen, relevance = counts > 0, relevance if job.is_program else counts.astype(float)
    elif job.samples is not None:
        chosen = np.isin(np.arange(size), list(map(states.index, plain_labels(job.samples))))
    space = Listed(problem, rows, ended, relevance, chosen, job.run.threads)
    fit = _fit(space, job)
    return fit, check_all(space, fit.weights, job.criterion, model.minimize, problem.from_start)


def _solve_implicit(model: ImplicitMDP, job: _Job, max_states: int | None) -> _Found:
    is_compiled, run = is_jitted(model._rules.outcomes), job.run
    most = _MOST_CHECKED[is_compiled and not isinstance(job.features, Function)]
    most = most if max_states is None else as_count(max_states, name="max_states")
    stored = stored_if_small(model) if (model.n_states or 0) <= most else None
    if stored is not None and stored.n_states <= most:
        weights = job.state_weights
        if weights is not None and model.shape is not None:
            weights = numbers_by_state(model, weights, model.states, "state_weights")
        return _solve_stored(stored, job._replace(state_weights=weights))

    def listing(chosen: list[Any], walked: int = 0, unweighted: Any = ()) -> Listed:
        try:
            part = list_part(model, chosen, walked, job.rng)
        except TooLargeError:
            raise ModelError("The sampled states have too many outcomes. Lower samples=.") from None
        return listed_space(model, part, job.features, job.state_weights, run.threads, unweighted)

    if job.samples is None or isinstance(job.samples, int):
        count = job.samples or max(_SAMPLES[is_compiled], 20 * job.features.n_features)
        if count >= (model.n_states or math.inf):
            space = listing(list(model.states))
        else:
            spread = grid_sample(model, count // 2, job.rng)
            space = listing(spread, max(count - len(spread), 1))
    else:
        chosen = list(plain_labels(job.samples))
        if model.shape is not None:
            grid_numbers(model, chosen)
        space = listing(chosen)
    fit = _fit(space, job)
    if (model.n_states or math.inf) > most:
        greedy = Lookahead(model, job.features, job.sign * fit.weights)
        value = float(greedy.values(list(model.start), 0) @ list(model.start.values()))
        return fit, check_sample(space, fit.weights, greedy, value, None)

    grid = Grid(model, job.features, run.threads)
    sampled, added = {space.states[k]: None for k in space.fitted.tolist()}, dict[Any, None]()
    while job.is_program and job.samples is None and fit.converged:
        values = grid.values(fit.weights, 0)
        excess = broken(values, grid.backup(values, 0)[0], model.discount, run.tol)
        worst = (grid.states[k] for k in worst_spread(excess, len(sampled) // 4 + 1).tolist())
        new = {state: None for state in worst if state not in sampled and state not in added}
        if not new or run.at_limit():
            fit = fit._replace(converged=not new)
            break
        added |= new
        fit = _fit(listing([*sampled, *added], unweighted=list(added)), job)
    return fit, check_all(grid, fit.weights, job.criterion, model.minimize, grid.from_start)


def _solve_simulated(simulator: Simulator, job: _Job) -> _Found:
    drawer = Drawer(simulator, job.features, job.rng.spawn(1)[0])
    states = sample_states(drawer, job.samples, job.criterion, job.run)
    tried = Tried(drawer, states, job.criterion.discount, job.state_weights)
    fit = _fit(tried, job)
    weights = job.sign * fit.weights
    worths = tried.by_step(fit.weights)
    greedy = FittedActions(job.features, simulator.actions, weights, worths, drawer.widens)
    starts = drawer.rows(drawer.first_states(_STARTS if callable(simulator.reset) else 1))
    value = float((starts @ np.atleast_2d(weights)[0]).mean())
    return fit, check_sample(tried, fit.weights, greedy, value, simulator.actions)
