"""A horizon for the discounted search, by making the step a part of the state."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ConvergenceError
from valuefn.core.run import Progress, Run
from valuefn.pomdp import informed
from valuefn.pomdp.bounds import Bounds
from valuefn.pomdp.graph import Planner, PolicyGraph
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.search.solve import solve_by_search

Steps = list[tuple[Floats, Ints]]
#: What an entry of the unrolled model takes to build, and a unit of work in its first bounds.
_ENTRY_BYTES, _ENTRY_SECONDS, _WORK_SECONDS = 200, 1e-7, 2e-9
_SEARCH_SHARE = 0.9  # of the time left; the rest is for working out the vectors


def can_unroll(model: POMDP, run: Run, most_bytes: float) -> bool:
    layers, dynamics = (model.horizon or 0) + 1, model._dynamics
    entries = layers * (model.mdp.n_transitions + model._sensor_size * model.n_actions)
    work = layers**2 * informed.Sweeper(dynamics, informed.INFORMED, 1).work
    seconds = 0.005 + entries * _ENTRY_SECONDS + work * _WORK_SECONDS
    fits = entries * _ENTRY_BYTES <= most_bytes and work <= informed.FIRST_BOUNDS_WORK
    return fits and 5 * seconds < run.time_limit - run.seconds


def search_unrolled(planner: Planner, bounds: Bounds, most_bytes: float) -> Steps | None:
    """Lower the upper bound. Return vectors, last step first, unless the means run out."""
    run, before, least = bounds.run, bounds.run.iterations, bounds.lower + bounds.slack

    def note(progress: Progress) -> None:
        run.iterations = before + progress.iterations
        bounds.note(max(least, progress.lower), progress.upper)

    model = _unrolled(planner)
    seconds = _SEARCH_SHARE * max(run.time_limit - run.seconds, 0.0)
    trials = None if run.max_iter == np.inf else int(run.max_iter) - before
    tol = None if run.tol is None else max(run.tol - 2 * bounds.slack, 0.0)
    try:
        found = solve_by_search(
            model, None, Run(tol, seconds, trials, run.threads, note), most_bytes / 2
        )
    except ConvergenceError as error:  # the gap is all rounding, so no finer one is in reach
        found, bounds.slack = error.solution, max(bounds.slack, bounds.gap / 2)
    assert found.policy_graph is not None
    return _vectors_of(found.policy_graph, planner, run, most_bytes)


def _unrolled(planner: Planner) -> POMDP:
    """The states are copied for each step, and once more for ever after, where nothing is earned.

    The search needs a discount well below 1, so later rewards are raised to make up for one. That
    rounds by less than the slack of the bounds.
    """
    from scipy import sparse

    model = planner.model
    steps = np.arange((model.horizon or 0) + 1)
    discount = min(model.discount, 1 - 1 / steps.size)
    scales = (model.discount / discount if discount else 1.0) ** steps * (steps < steps[-1])
    onward = sparse.coo_array((np.ones(steps.size), (steps, np.minimum(steps + 1, steps[-1]))))
    return POMDP(
        [sparse.kron(onward, moves, "csr") for moves in planner.moves],
        [sparse.kron(np.ones((steps.size, 1)), sensor, "csr") for sensor in planner.sensors],
        np.kron(scales[:, None], model._dynamics.rewards),
        discount=discount,
        start=np.kron(steps == 0, model.start),
        known=None if model.known is None else np.tile(model.known, steps.size),
    )


def _vectors_of(graph: PolicyGraph, planner: Planner, run: Run, most_bytes: float) -> Steps | None:
    """Work out what the graph's nodes earn in the model itself, at each step that they can have."""
    model = planner.model
    layers = [np.unique(graph.start)]
    while len(layers) < (model.horizon or 0):
        onward = graph.successors[layers[-1]]
        layers.append(np.unique(onward[onward >= 0]))
    if 24 * model.n_states * sum(map(len, layers)) > most_bytes:
        return None
    steps: Steps = []
    vectors, later = np.zeros((1, model.n_states)), layers[0][:1]
    for nodes in reversed(layers):
        if run.out_of_time():
            return None
        # After an observation that a node does not expect, any of the later vectors will do.
        onward = np.searchsorted(later, graph.successors[nodes]).clip(max=later.size - 1)
        vectors, later = planner.back_up(graph.actions[nodes], onward, vectors), nodes
        steps.append((vectors, graph.actions[nodes]))
    return steps
