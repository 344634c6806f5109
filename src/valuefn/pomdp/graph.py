"""Policy graphs: controllers with finitely many memories."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.core.arrays import Actions, Floats, Ints, as_count, read_only
from valuefn.core.errors import ModelError
from valuefn.pomdp.model import POMDP


@dataclass(frozen=True, eq=False, repr=False)
class PolicyGraph:
    """A policy that needs no belief: each node has an action, and a next node per observation.

    Attributes:
        actions: ``(N,)`` indices into ``model.actions``.
        successors: ``(N, Z)`` nodes; -1 where the observation cannot occur.
        start: The first node; or one for each value of ``model.known`` that can be seen first.
    """

    actions: Actions
    successors: Actions
    start: int | tuple[int, ...] = 0

    def __post_init__(self) -> None:
        actions, successors = np.array(self.actions), np.array(self.successors)
        whole = actions.dtype.kind in "iu" and successors.dtype.kind in "iu"
        if not (whole and successors.ndim == 2 and actions.shape == successors.shape[:1]):
            raise ModelError("A graph needs integers: N actions, and (N, Z) successors.")
        nodes = [as_count(node, name="start", least=0) for node in np.atleast_1d(self.start)]
        if successors.min(initial=0) < -1 or max(successors.max(initial=0), *nodes) >= len(actions):
            raise ModelError(f"The nodes of this graph must be numbered below {len(actions)}.")
        vars(self).update(
            actions=read_only(actions.astype(np.int32)),
            successors=read_only(successors.astype(np.int32, order="C")),
        )

    def first_nodes(self, model: POMDP) -> Ints:
        """Check that the graph fits ``model``, and return its node for each first belief."""
        n_roots, starts = model._roots[0].size, np.atleast_1d(self.start)
        in_range = 0 <= self.actions.min() <= self.actions.max() < model.n_actions
        if not in_range or self.successors.shape[1] != model.n_observations:
            raise ModelError("The graph is for other actions or observations than the model's.")
        if starts.size not in (1, n_roots):
            raise ModelError(f"The graph has {starts.size} first nodes, for {n_roots} beliefs.")
        return np.broadcast_to(starts, n_roots).astype(np.int64)

    def complete(self) -> Actions:
        """The successors, with a node staying where it is on an observation it does not expect."""
        own = np.arange(len(self.actions), dtype=np.int32)[:, None]
        return np.where(self.successors < 0, own, self.successors)

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"PolicyGraph: {len(self):,} nodes, {self.successors.shape[1]:,} observations"


class Planner:
    """Works out the vectors of plans: an action, and then a given vector per observation."""

    def __init__(self, model: POMDP) -> None:
        self.model, dynamics = model, model._dynamics
        rows = model.mdp._problem.only_stage.pairs.rows
        self.moves = [rows.matrix(column, model.n_states) for column in dynamics.row.T]
        self.sensors = [matrix.tocsc() for matrix in model.sensor]

    def signals(self, action: int) -> Any:
        """Yield each possible observation, the states that give it, and how likely it is there."""
        sensor = self.sensors[action]
        for signal in np.flatnonzero(np.diff(sensor.indptr)):
            entries = slice(sensor.indptr[signal], sensor.indptr[signal + 1])
            yield signal, sensor.indices[entries], sensor.data[entries]

    def back_up(self, actions: Ints, successors: Ints, following: Floats) -> Floats:
        vectors = np.empty((len(actions), self.model.n_states))
        for action in np.unique(actions).tolist():
            plans = np.flatnonzero(actions == action)
            ahead = np.zeros((self.model.n_states, plans.size))
            for signal, states, chances in self.signals(action):
                ahead[states] += (
                    chances[:, None] * following.T[states][:, successors[plans, signal]]
                )
            expected = self.model.discount * (self.moves[action] @ ahead).T
            vectors[plans] = self.model._dynamics.rewards[:, action] + expected
        return vectors


def graph_values(
    model: POMDP,
    graph: PolicyGraph,
    enough: Callable[[Floats, float], bool],
    guess: Floats | None = None,
) -> tuple[Floats, float]:
    """Return lower bounds ``(N, S)`` on a graph's values, and how far off they can be.

    Sweeps go on until those two are ``enough``. Rounding is left to the caller. A ``guess`` applies
    only without a horizon.
    """
    planner, successors = Planner(model), graph.complete()
    values, step = np.zeros((len(graph), model.n_states)) if guess is None else guess, 0
    while step != model.horizon:
        old, values = values, planner.back_up(graph.actions, successors, values)
        step += 1
        change, ahead = values - old, model.discount * model._duration(step)
        found = values + ahead * change.min(), ahead * float(np.ptp(change))
        if enough(*found):
            return found
    return values, 0.0
