"""Bound the value of a given policy."""

from __future__ import annotations

import heapq
import math
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.pomdp import informed
from valuefn.pomdp.bounds import DEFAULT_MEMORY, DEFAULT_SECONDS, Bounds
from valuefn.pomdp.dynamics import Belief, branch
from valuefn.pomdp.graph import PolicyGraph, graph_values
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.policies import POMDPPolicy, Rule, checked_policy
from valuefn.pomdp.solution import POMDPEvaluation, POMDPSolution
from valuefn.pomdp.vectors import Vectors

#: Beliefs are taken for the same where they agree to this many decimals.
_DECIMALS = 13
_NODE_BYTES = 800


def evaluate(
    model: POMDP, policy: POMDPPolicy, method: str, initial: object, run: Run
) -> POMDPEvaluation:
    if method != "auto" or initial is not None:
        raise TypeError("method= and initial= do not apply to evaluating a POMDP's policy.")
    run.limit_by_default(DEFAULT_SECONDS)
    checked, bounds = checked_policy(model, policy), blank_bounds(model, run)
    if isinstance(checked, PolicyGraph):
        _evaluate_graph(checked, bounds)
        return bounds.result(POMDPEvaluation, "policy_graph")
    own = policy if isinstance(policy, POMDPSolution) and policy.model._same_as(model) else None
    follow_beliefs(checked.action if isinstance(checked, Vectors) else checked, bounds, own)
    return bounds.result(POMDPEvaluation, "belief_tree")


def blank_bounds(model: POMDP, run: Run) -> Bounds:
    n_terms = model._dynamics.n_terms() + 2 * model.n_states + model.n_observations
    return Bounds(model, run, informed.rounding(model, n_terms))


def _evaluate_graph(graph: PolicyGraph, bounds: Bounds) -> None:
    model, run = bounds.model, bounds.run
    if 48 * len(graph) * model.n_states > 2 * DEFAULT_MEMORY:
        raise ModelError("This graph has too many nodes and states to evaluate. Simulate it.")
    chances, beliefs = model._roots
    firsts = list(zip(graph.first_nodes(model), beliefs, strict=True))

    def note(values: Floats, spread: float) -> None:
        lower = float(chances @ [values[node, b.states] @ b.weights for node, b in firsts])
        bounds.note(lower, lower + spread)

    def enough(values: Floats, spread: float) -> bool:
        run.iterations += 1
        note(values, spread)
        return bounds.closed or run.at_limit()

    note(*graph_values(model, graph, enough))


def follow_beliefs(
    rule: Rule, bounds: Bounds, own: POMDPSolution | None = None, most_bytes: float = DEFAULT_MEMORY
) -> None:
    """Follow the likeliest beliefs that a policy reaches, until what is left hardly matters.

    Args:
        own: The solution of this very model whose policy it is, if there is one.
    """
    model, run, tree = bounds.model, bounds.run, _BeliefTree(rule, bounds, own)
    # The solution's own bounds hold for its policy, and may be the tighter.
    lower, upper = -math.inf, math.inf
    if own is not None:
        lower, upper = sorted(map(model.mdp._problem.names.signed, (own.lower, own.upper)))
    while True:
        least, most = tree.bounds()
        lower, upper = max(lower, least), min(upper, most)
        bounds.note(lower, upper)
        late = run.seconds > 0.9 * run.time_limit or run.iterations >= run.max_iter
        if bounds.closed or late or not tree.waiting or tree.size > most_bytes:
            return
        goal = min(2 * run.iterations + 16, run.max_iter)
        while tree.waiting and run.iterations < goal and run.seconds <= 0.9 * run.time_limit:
            tree.expand()
            run.iterations += 1
            if tree.size > most_bytes:
                break


class _BeliefTree:
    """A Markov chain of beliefs. One that is not yet expanded earns its bounds, and ends."""

    def __init__(self, rule: Rule, bounds: Bounds, own: POMDPSolution | None) -> None:
        model = self._model = bounds.model
        self._run, self._out = bounds.run, model._branches()
        self._rule, self._own = rule, own
        self._varies = model.horizon is not None or getattr(rule, "varies", False)
        self._hopes = informed.first_bounds(model, informed.INFORMED, bounds)
        self._fears = informed.first_bounds(model, informed.INFORMED, bounds, worst=True)
        self._numbers: dict[tuple[int, bytes, bytes], int] = {}
        self._open: dict[int, tuple[Belief, int]] = {}
        self._payoffs: list[tuple[float, float]] = []
        self._reach: list[float] = []
        self._edges: tuple[list[float], ...] = [], [], []
        self.waiting: list[tuple[float, int]] = []
        self._beliefs: list[Floats] = []
        self.size, self._merged = 0, 0.0
        self._roots = [
            self._node(belief, 0, chance) for chance, belief in zip(*model._roots, strict=True)
        ]

    def _node(self, belief: Belief, step: int, reach: float) -> int:
        key = step, belief.states.tobytes(), belief.weights.round(_DECIMALS).tobytes()
        number = self._numbers.setdefault(key, len(self._payoffs))
        if number == len(self._payoffs):
            self._payoffs.append(self._range(belief, step))
            self._reach.append(0.0)
            self._open[number] = belief, step
            self._beliefs.append(belief.weights)
            self.size += _NODE_BYTES + 24 * belief.states.size
        else:
            self._merged = max(self._merged, np.abs(self._beliefs[number] - belief.weights).sum())
        self._reach[number] += reach
        least, most = self._payoffs[number]
        if number in self._open and most > least:
            heapq.heappush(self.waiting, (self._reach[number] * (least - most), number))
        return number

    def _range(self, belief: Belief, step: int) -> tuple[float, float]:
        if step == self._model.horizon:
            return 0.0, 0.0
        step *= self._model.horizon is not None
        least = -float((belief.weights @ self._fears[step][belief.states]).max())
        if self._own is not None and self._own._shortfall < math.inf:
            least = max(least, self._own._vectors.best(belief, step)[1] - self._own._shortfall)
        return least, float((belief.weights @ self._hopes[step][belief.states]).max())

    def expand(self) -> None:
        number = heapq.heappop(self.waiting)[1]
        while number not in self._open and self.waiting:
            number = heapq.heappop(self.waiting)[1]
        if number not in self._open:
            return
        (belief, step), dynamics, out = self._open.pop(number), self._model._dynamics, self._out
        action = self._rule(belief, step)
        reward = float(belief.weights @ dynamics.rewards[belief.states, action])
        self._payoffs[number] = reward, reward
        branch(dynamics, *belief, action, 0.0, out)
        for signal in np.flatnonzero(out.chances).tolist():
            share = dynamics.discount * float(out.chances[signal])
            child = self._node(out.belief(signal), step + self._varies, share * self._reach[number])
            for column, entry in zip(self._edges, (number, child, share), strict=True):
                column.append(entry)
            self.size += 100

    def bounds(self) -> tuple[float, float]:
        """Sweep the chain until its values stand still, and allow for how far they are from it."""
        from scipy.sparse import csr_array

        model, size = self._model, len(self._payoffs)
        sources, targets, shares = self._edges
        parts: Any = shares, (np.array(sources, np.int64), np.array(targets, np.int64))
        chain, payoffs = csr_array(parts, shape=(size, size)), np.array(self._payoffs)
        values, duration = payoffs, model._duration()
        largest = max(map(abs, model._reward_range)) * duration
        while True:
            old, values = values, payoffs + chain @ values
            error = float(np.abs(values - old).max()) * duration
            least, most = model._roots[0] @ values[self._roots]
            if error <= max(1e-4 * (most - least), 8 * UNIT * largest * duration):
                break
            if self._run.out_of_time():
                break
        error += self._merged * largest * duration
        return float(least - error), float(most + error)
