"""The corners of the set of occupancies: policies that are not random, and what each amounts to."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Actions, Floats, Indices
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp import distributions
from valuefn.mdp.budgets.limit import Constraint
from valuefn.mdp.budgets.loops import Rests, led_to
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import PolicyTable, chosen_pairs
from valuefn.mdp.solve import solve_mdp
from valuefn.mdp.storage import Stage


class Corner(NamedTuple):
    """A policy. Its arrays have an axis for the step, of length 1 where there is no horizon.

    Attributes:
        totals: Its reward from the start, and then its usage under each limit.
        sizes: The same sums with every term made positive, as a scale for each.
    """

    actions: Actions
    visits: Floats
    totals: Floats
    sizes: Floats


class Corners:
    """Finds the corner that is best for any weighted sum of the reward and the usages."""

    def __init__(
        self, model: MDP, constraints: list[Constraint], method: str, start: Floats | None, run: Run
    ) -> None:
        self._problem, self._method, self._run = model._problem, method, run
        #: For each stage, a row of rewards and a row for each usage.
        self._amounts = [
            np.array([stage.rewards, *(each.usage[step] for each in constraints)])
            for step, stage in enumerate(self._problem.stages)
        ]
        self._guess, self._rests = start, None
        if self._problem.criterion.is_total:
            stage, (amounts,) = self._problem.only_stage, self._amounts
            amounts[:, stage.at_rest[stage.pairs.states()]] = 0.0  # the process has ended there
            free = (amounts[0] == 0) & (amounts <= 0).all(axis=0)
            self._rests = Rests(stage.pairs, free & (not model.must_end))
        self.found: list[Corner] = []

    def model_of(self, weights: Floats, *, for_pricing: bool = False) -> MDP:
        """Return the model whose rewards are the weighted sum; ``for_pricing``, rounded up."""
        problem, stages = self._problem, []
        slack = 2 * (weights.size + 1) * UNIT * (for_pricing and np.count_nonzero(weights) > 1)
        for stage, amounts in zip(problem.stages, self._amounts, strict=True):
            rewards = weights @ amounts
            if slack:
                rewards += (slack * np.abs(weights)) @ np.abs(amounts)
            stages.append(Stage(stage.pairs, rewards))
        final, criterion = problem.final_values, problem.criterion
        if for_pricing and self._rests is not None:
            stages = [self._rests.with_stops(stages[0].rewards)]
            criterion = replace(criterion, must_end=True)
        return MDP._of(
            replace(
                problem,
                stages=tuple(stages),
                criterion=criterion,
                names=problem.names._replace(minimize=False),
                final_values=None if final is None else weights[0] * problem.names.signed(final),
            )
        )

    def best(self, weights: Floats, tol: float | None) -> tuple[Actions, float]:
        """Return the best policy for the weighted sum, and a bound on what any policy earns."""
        run = self._run.side_job()
        run.tol = tol
        try:
            model = self.model_of(weights, for_pricing=True)
            solution = solve_mdp(model, self._method, self._guess, run)
        except ConvergenceError as error:  # its bounds hold all the same
            if error.solution is None:
                raise
            solution = error.solution
        except ModelError as error:
            if not (self.found and self._problem.criterion.average):
                raise
            raise ModelError(
                "The least usage per step depends on where the process starts, as some states "
                "cannot be reached from others. Keep only those that can, or give a discount."
            ) from error
        self._run.iterations += run.iterations
        if solution.model.horizon is None:
            self._guess = np.array(solution.values)
        policy = solution.policy
        return policy if self._rests is None else self._rests.without_stops(policy), solution.upper

    def add(self, policy: Actions) -> bool:
        """Keep a policy, and say whether it is new."""
        actions = policy.reshape(-1, self._problem.n_states)
        if any(np.array_equal(actions, corner.actions) for corner in self.found):
            return False
        self.found.append(self.measure(actions))
        return True

    def measure(self, actions: Actions) -> Corner:
        problem = self._problem
        table, size = PolicyTable(problem, actions), problem.n_states
        count = distributions.stationary if problem.criterion.average else distributions.occupancy
        visits = count(table).reshape(-1, size)
        if problem.criterion.average:
            led = led_to(problem.only_stage.pairs, actions[0], int(visits.argmax()))
            if led is not None:
                return self.measure(led[None])
        totals, sizes = np.zeros((2, len(self._amounts[0])))
        for step, own in enumerate(visits):
            pairs: Indices = chosen_pairs(problem.stage_at(step).pairs, actions[step])[:size]
            amounts = self._amounts[min(step, len(self._amounts) - 1)][:, pairs]
            endless = np.isinf(own)
            for state in np.flatnonzero(endless & amounts.any(axis=0))[:1]:
                raise ModelError(
                    f"A policy can stay for ever around {problem.names.state(state)}, where its "
                    "reward or its usage has no finite total. Give a discount or a horizon."
                )
            own[endless] = 1.0  # nothing is earned or used there
            totals += amounts @ own
            sizes += np.abs(amounts) @ own
        if problem.final_values is not None:
            final = problem.final_rewards()[:size] * distributions.at_horizon(table, visits)
            totals[0], sizes[0] = totals[0] + final.sum(), sizes[0] + np.abs(final).sum()
        return Corner(actions, visits, totals, sizes)
