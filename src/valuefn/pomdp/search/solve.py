"""Drive the search: first bounds, then rounds of trials of whichever style is paying best."""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.run import Run
from valuefn.pomdp import informed
from valuefn.pomdp.bounds import Bounds
from valuefn.pomdp.graph import PolicyGraph, graph_values
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.search.beliefs import MERGED_ROUNDINGS
from valuefn.pomdp.search.blocks import find_blocks
from valuefn.pomdp.search.state import Search
from valuefn.pomdp.search.store import DEPTH, TRIALS, VALUES, WORK
from valuefn.pomdp.search.trials import DRAWN, HOPEFUL, ON_POLICY
from valuefn.pomdp.solution import POMDPSolution

#: How a trial chooses its way, and the share of the gap that it aims to leave.
_STYLES = (HOPEFUL, 0.95), (DRAWN, 0.2), (ON_POLICY, 0.1)
_LEAST_WORK, _MOST_WORK = 50_000, 4_000_000  # of one call of the kernel
#: The share of the gap that may be given up for a smaller policy.
_THINNING = 0.002
_SETUP_SECONDS = 8e-8  # for each state and action, once the first bounds are known
_COPY_SECONDS = 4e-9  # to lay out one entry of the policy at the end


def solve_by_search(
    model: POMDP, initial: POMDPSolution | None, run: Run, most_bytes: float
) -> POMDPSolution:
    def late(share: float) -> bool:
        return run.seconds + _SETUP_SECONDS * model._dynamics.row.size >= share * run.time_limit

    blocks = find_blocks(model, lambda: late(0.6))
    n_terms = model._dynamics.n_terms() + 4 * int(np.diff(blocks.first).max())
    slack = informed.rounding(model, n_terms + model.n_observations + MERGED_ROUNDINGS)
    bounds = Bounds(model, run, slack)
    graph, values = _first_policy(model, initial, bounds, most_bytes)
    least = informed.from_start(model, values.T)

    def accuracy(table: Floats) -> float:
        estimate = informed.from_start(model, table)
        return max(bounds.fine(estimate) / 10, 2e-4 * (estimate - least))

    hopes = informed.fixed_point(
        model._dynamics,
        informed.INFORMED,
        accuracy,
        lambda: late(0.75),
        informed.FIRST_BOUNDS_WORK,
        run.threads,
    )
    search = Search(model, blocks, hopes, graph, values, most_bytes)
    del hopes, values
    _note(search, bounds)
    _close_in(search, bounds)

    duration, (least, most) = model._duration(), search.bounds()
    margin = _THINNING * max(most - least, 0.0) / (duration + 1)
    floor = model._reward_range[0] * duration
    vectors, graph = search.policy(margin, margin * duration + slack / 2, floor, run.out_of_time)
    _note(search, bounds)
    return bounds.result(POMDPSolution, "point_based", graph, vectors, 0.0)


def _note(search: Search, bounds: Bounds) -> None:
    least, most = search.bounds()
    bounds.note(least - _THINNING * max(most - least, 0.0), most)


def _close_in(search: Search, bounds: Bounds) -> None:
    run, counts = bounds.run, search.counts
    noise = bounds.slack / bounds.model._duration() / 8

    def late(share: float = 0.99) -> bool:
        return run.seconds + _COPY_SECONDS * int(counts[VALUES]) >= share * run.time_limit

    def finished() -> bool:
        return bounds.closed or late() or run.iterations >= run.max_iter

    gains, costs, spent = (np.zeros(len(_STYLES)) for _ in range(3))
    while not finished():
        neglected = spent.min() <= 0.05 * spent.sum()
        style = int(spent.argmin() if neglected else (gains / costs).argmax())
        began, gap = int(counts[WORK]), bounds.gap
        end, last_trial = began + max(began // 30, _LEAST_WORK), int(min(run.max_iter, 2**62))
        while not finished() and (counts[WORK] < end or counts[DEPTH] >= 0):
            work = end - int(counts[WORK])
            if work <= 0:  # a trial ends in the style that it began in
                work, last_trial = _MOST_WORK, int(counts[TRIALS]) + 1
            goal = (1 - 2 * _THINNING) * (bounds.tolerance() - 2 * bounds.slack)
            fits = search.advance(min(work, _MOST_WORK), last_trial, *_STYLES[style], goal, noise)
            run.iterations = int(counts[TRIALS])
            _note(search, bounds)
            if not fits:
                return
            if not late(0.9):
                search.tidy(late)
        search.spread(0.01 * bounds.gap, late)
        _note(search, bounds)
        gains[style] = 0.7 * gains[style] + math.log(gap / bounds.gap) if bounds.gap > 0 else 0
        costs[style] = 0.7 * costs[style] + counts[WORK] - began + 1
        spent[style] += counts[WORK] - began + 1


def _first_policy(
    model: POMDP, initial: POMDPSolution | None, bounds: Bounds, most_bytes: float
) -> tuple[PolicyGraph, Floats]:
    """Return a graph and what its nodes achieve: one per action for ever, and ``initial``'s."""
    run = bounds.run

    def late() -> bool:
        return run.seconds >= 0.4 * run.time_limit

    def accuracy(table: Floats) -> float:
        return bounds.fine(informed.from_start(model, table)) / 2

    values = informed.fixed_point(
        model._dynamics, informed.BLIND, accuracy, late, informed.FIRST_BOUNDS_WORK / 5, run.threads
    ).T
    actions = np.arange(model.n_actions, dtype=np.int32)
    successors = np.repeat(actions[:, None], model.n_observations, axis=1)
    if initial is None:
        return PolicyGraph(actions, successors), values
    graph = initial.policy_graph
    if graph is None:
        raise ModelError("initial must be a solution that has a policy graph.")
    graph.first_nodes(model)
    if 40 * len(graph) * model.n_states > most_bytes:
        raise ModelError("The vectors of initial do not fit in max_memory. Raise it.")
    if initial.model._same_as(model):
        earlier = initial._vectors.dense(0)
    else:  # its plans carry over to another model, but its numbers do not
        earlier = graph_values(model, graph, lambda low, off: late() or off <= accuracy(low.T))[0]
    actions = np.append(actions, graph.actions)
    successors = np.vstack([successors, graph.complete() + model.n_actions])
    return PolicyGraph(actions, successors), np.vstack([values, earlier])
