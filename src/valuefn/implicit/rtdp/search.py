"""Grow the graph along the greedy policy until that closes, then prove how good it is.

Values start optimistic and stay so, which bounds the optimum from one side. The exact value of a
policy that never leaves the graph bounds it from the other. Backups alone can take for ever to see
a dead end or a free loop, so when they stall, the stored solvers settle the graph as it stands.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Actions, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.implicit.rtdp.graph import Graph
from valuefn.implicit.rtdp.loops import STATUS, UNSEEN, VISITED
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.certificate import RELATIVE_TOLERANCE, DiscountedProver
from valuefn.mdp.driver import Answer, iterate
from valuefn.mdp.methods.auto import auto
from valuefn.mdp.policies import Plan
from valuefn.mdp.total.solve import find_total

_SETTLING_COST = 60  # about how many walks over the whole graph an exact solve takes
_LEAST_PATIENCE = 20_000  # states walked, for what an exact solve costs however small
_TRIAL_SHARE = 8  # trials may add one state for so many that the policy reaches


class Bounds(NamedTuple):
    """On the value from the start, as a reward. ``is_final`` if no search can improve them."""

    lower: float
    upper: float
    is_final: bool


class Search:
    def __init__(self, graph: Graph, chances: Floats, must_end: bool, run: Run) -> None:
        self._graph, self._chances, self._must_end, self._run = graph, chances, must_end, run

    def _from_start(self, values: Floats, outward: float) -> float:
        terms = self._chances * values
        total = float(terms.sum()) if terms.min() > -math.inf else -math.inf
        return (
            total + outward * 128 * UNIT * float(abs(terms).sum())
            if math.isfinite(total)
            else total
        )

    def _upper(self) -> float:
        return self._from_start(self._graph.values[self._graph.roots], 1)

    def tolerance(self, upper: float) -> float:
        if self._run.tol is not None:
            return self._run.tol
        return RELATIVE_TOLERANCE * abs(upper) if math.isfinite(upper) else 0.0

    def run(self) -> Bounds:
        graph, run, stalled, fineness = self._graph, self._run, 0, 0.05
        while not run.at_limit():
            known, tips, residual = graph.walk(backs_up=True)
            run.iterations += 1
            run.report(math.inf, 0.0)
            if tips.size:
                stalled = 0
                self._run_trials(tips.copy(), known.size // _TRIAL_SHARE)
                continue
            stalled += known.size + 200
            upper = self._upper()
            if residual <= fineness * self.tolerance(upper):
                lower = self._lower()
                if upper == lower or upper - lower <= self.tolerance(upper):
                    return Bounds(lower, upper, False)
                fineness /= 30
                stalled += _LEAST_PATIENCE + _SETTLING_COST * graph.n_visited * (lower == -math.inf)
            if stalled > _LEAST_PATIENCE + _SETTLING_COST * graph.n_visited:
                if (bounds := self._settle()) is not None:
                    return bounds
                stalled = 0
        return Bounds(self._lower(), self._upper(), False)

    def _run_trials(self, queue: Actions, allowance: int) -> None:
        """Go on from the tips along the best actions, which spares walks on a long, thin graph."""
        queue = self._graph.visit(queue)
        while 0 < queue.size <= allowance and not self._run.out_of_time():
            allowance -= queue.size
            queue = self._graph.visit(queue)

    def _solve(self, inside: Ints, only_chosen: bool) -> tuple[Answer, Ints]:
        graph, run = self._graph, self._run.side_job()
        stage, pairs = graph.stage(inside, only_chosen)
        run.tol = self.tolerance(self._upper()) / 8 or None
        guess = np.append(np.nan_to_num(graph.values[inside], neginf=0.0), 0.0)
        guess[stage.at_rest] = 0.0
        if graph.discount < 1:
            operator = StoredOperator(stage, graph.discount, run.threads)
            prover = DiscountedProver(graph.discount)
            return iterate(operator, prover, auto(operator, run), guess, run), pairs

        def describe(state: int) -> str:
            return f"state {graph.explorer.label(int(inside[state]) - 1)!r}"

        start = guess if only_chosen else None
        return find_total(Plan(stage), self._must_end, auto, start, describe, run), pairs

    def _lower(self) -> float:
        """The proved value of the policy, or minus infinity if it leads off the graph."""
        graph = self._graph
        known, tips, _ = graph.walk(backs_up=False)
        if tips.size:
            return -math.inf
        inside = known + 1
        answer, _ = self._solve(inside, only_chosen=True)
        return self._proved(inside, answer.values[:-1], answer.error)

    def _proved(self, inside: Ints, achieved: Floats, error: float) -> float:
        """Given what a closed policy achieves, check the heuristic and return the lower bound."""
        graph, least = self._graph, np.full(len(self._graph.values), -math.inf)
        least[inside] = (
            achieved if error == math.inf and np.isinf(achieved).all() else achieved - error
        )
        if graph.has_heuristic:
            promised = graph.promised[inside]
            slack = 1e-9 * np.abs(np.nan_to_num(promised, neginf=0.0))
            for state in inside[least[inside] > promised + slack][:1]:
                given = graph.sign * graph.promised[state]
                raise ModelError(
                    f"The heuristic is not admissible: it gives {given:.9g} "
                    f"for state {graph.explorer.label(int(state) - 1)!r}, where a policy achieves "
                    f"{graph.sign * least[state] + 0.0:.9g}. It must be optimistic."
                )
        return self._from_start(least[graph.roots], -1)

    def _settle(self) -> Bounds | None:
        """Solve the graph exactly, with the fringe at its heuristic. None unless that closes."""
        graph = self._graph
        inside = 1 + np.flatnonzero(graph.states[1:, STATUS] != UNSEEN)
        answer, pairs = self._solve(inside, only_chosen=False)
        if not answer.settled:
            return None
        values, visited = answer.values[:-1], graph.states[inside, STATUS] == VISITED
        ceilings = np.where(np.isinf(values), values, values + answer.error)
        graph.adopt_solution(
            inside[visited], pairs[answer.actions[:-1][visited]], ceilings[visited]
        )
        known, tips, _ = graph.walk(backs_up=False)
        if (values == math.inf).any():
            self._proved(inside, np.where(values == math.inf, values, -math.inf), 0.0)
        upper = self._upper()
        if tips.size and upper > -math.inf:
            self._run_trials(tips.copy(), 0)
            return None
        reached = np.isin(inside, known + 1)
        if tips.size:  # no policy avoids a dead end
            return Bounds(upper, upper, True)
        return Bounds(
            self._proved(inside[reached], values[reached], answer.error + answer.loss), upper, True
        )
