"""Where a policy spends its time. These are solved to rounding level, but carry no proof."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.run import Run
from valuefn.mdp.chains.chain import Chain
from valuefn.mdp.chains.solver import ChainSolver
from valuefn.mdp.graph.components import closed_components
from valuefn.mdp.mixture import policy_operator
from valuefn.mdp.policies import PolicyTable

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def occupancy(policy: PolicyTable) -> Floats:
    problem = policy.problem
    size, criterion = problem.n_states, problem.criterion
    if criterion.is_total:
        return _total_visits(policy)[:size]
    if criterion.horizon is None:
        moves = _moves(policy, 0)[:size, :size]
        return _visits(moves, problem.start_chances(), criterion.discount) * _live(policy, 0)
    visits, chances = np.empty((criterion.horizon, size)), problem.start_chances()
    for step in range(criterion.horizon):
        if step == 0 or policy.varies:
            onward = _moves(policy, step)[:size, :size].T
        visits[step] = chances * _live(policy, step)
        chances = criterion.discount * (onward @ chances)
    return visits


def at_horizon(policy: PolicyTable, visits: Floats) -> Floats:
    """Return the discounted chance of each live state at the horizon, from the `occupancy`."""
    size = policy.problem.n_states
    moves = _moves(policy, len(visits) - 1)[:size, :size]
    chances: Floats = policy.problem.criterion.discount * (visits[-1] @ moves)
    return chances


def _total_visits(policy: PolicyTable) -> Floats:
    """With no discount, a closed class that can be reached is visited without end."""
    moves, start, _, closed = _classes(policy)
    visits = np.zeros(closed.size)
    visits[~closed] = _visits(moves[~closed][:, ~closed], start[~closed], 1.0)
    reached = reachable(policy)
    visits[closed & reached & ~policy.plan_at(0).stage.pairs.terminal] = np.inf
    return visits


def reachable(policy: PolicyTable) -> Bools:
    """Return the states that a constant policy can visit from the start."""
    from scipy.sparse.csgraph import dijkstra

    starts = np.flatnonzero(policy.problem.start_chances())
    steps = dijkstra(_moves(policy, 0), indices=starts, unweighted=True, min_only=True)
    return np.isfinite(steps)


def _classes(policy: PolicyTable) -> tuple[csr_array, Floats, Ints, Bools]:
    """Return the chain, its start, each state's class, and whether that class is closed."""
    pairs = policy.plan_at(0).stage.pairs
    start = np.zeros(pairs.n_states)
    start[: policy.problem.n_states] = policy.problem.start_chances()
    components, closed = closed_components(pairs, np.ones(pairs.row.size, np.bool_))
    classes = components.of_state.astype(np.intp)
    return _moves(policy, 0), start, classes, closed[classes]


def stationary(policy: PolicyTable) -> Floats:
    """Weigh each closed class's own distribution by the chance of ending up in it."""
    moves, start, classes, closed = _classes(policy)
    weights = np.ones(classes.max() + 1)
    if np.ptp(classes[closed]):
        arrivals = start + _visits(moves[~closed][:, ~closed], start[~closed], 1.0) @ moves[~closed]
        weights = np.bincount(classes[closed], arrivals[closed]) / arrivals[closed].sum()
    shares = _between_returns(moves[closed][:, closed], classes[closed])
    shares *= weights[classes[closed]] / np.bincount(classes[closed], shares)[classes[closed]]
    distribution = np.zeros(closed.size)
    distribution[closed] = shares
    return distribution[: policy.problem.n_states]


def _between_returns(moves: csr_array, classes: Ints) -> Floats:
    """Return the visits to each state between two visits to its class's busiest state."""
    # Counting from a rare state would make the others' counts astronomical, and wrong.
    busy = _visits(moves, np.ones(classes.size), 1 - 1e-2 / max(classes.size, 1000), share=1e-6)
    order = np.lexsort((-busy, classes))
    anchors = order[np.unique(classes[order], return_index=True)[1]]
    others = np.ones(classes.size, np.bool_)
    others[anchors] = False
    visits = np.ones(classes.size)
    if others.any():
        first_steps = moves[anchors].sum(axis=0)
        visits[others] = _visits(moves[others][:, others], first_steps[others], 1.0)
    return visits


def _moves(policy: PolicyTable, step: int) -> csr_array:
    matrix = policy_operator(policy.plan_at(step), 1.0, threads=1).chain().matrix()
    matrix.sum_duplicates()
    return matrix


def _live(policy: PolicyTable, step: int) -> Bools:
    return ~policy.problem.stage_at(step).pairs.terminal[: policy.problem.n_states]


def _visits(moves: csr_array, start: Floats, discount: float, share: float = 0.0) -> Floats:
    """Solve ``x = start + discount * x @ moves``."""
    run, visits = Run(), start.copy()
    if start.any():
        chain = Chain.of_matrix(moves.T.tocsr(), start, discount, run.threads)
        residual = chain.residual(0.0, float(start.max()))
        solver = ChainSolver(start.size, run)
        solver.improve(chain, np.zeros(start.size), visits, residual, share, 0.0, visits)
    return np.maximum(visits, 0.0)
