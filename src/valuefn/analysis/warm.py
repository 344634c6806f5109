"""Solving from values that are nearly right, where the policy has little left to change."""

from __future__ import annotations

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.core.threads import thread_count
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.certificate import DiscountedProver
from valuefn.mdp.chains.solver import DENSE_STATES
from valuefn.mdp.driver import Method, iterate
from valuefn.mdp.methods.modified_policy_iteration import ModifiedPolicyIteration
from valuefn.mdp.methods.policy_iteration import PolicyIteration
from valuefn.mdp.model import MDP
from valuefn.mdp.operator import Position
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import checked, fields, read_initial, solve_mdp

_MOST_SWEEPS_PER_DIGIT = 20


class WarmSolves:
    """Evaluates each policy in full: the caution that pays from a cold start only costs here.

    Sweeps do that until they once prove slow. For the rest of the series, linear solves do. What
    either has learnt or laid out is kept from one model to the next.
    """

    def __init__(self, threads: int | None) -> None:
        self._threads = thread_count(threads)
        self._sweeps_pay = True
        self._latest: StoredOperator | None = None

    def solve(self, model: MDP, guess: Floats) -> MDPSolution:
        """Start from ``guess``, which is in the model's own sense."""
        run = Run(threads=self._threads)
        if model.discount == 1:
            return solve_mdp(model, "auto", guess, run)
        stage = model._problem.only_stage
        operator = StoredOperator(stage, model.discount, run.threads)
        start = read_initial(model._problem.names, guess, stage)
        is_small = operator.n_states <= DENSE_STATES
        improve = PolicyIteration(operator, run) if is_small else self._method(operator, run)
        answer = iterate(operator, DiscountedProver(model.discount), improve, start, run)
        return checked(MDPSolution(**fields(model, answer, "policy_iteration", run)), answer, run)

    def _method(self, operator: StoredOperator, run: Run) -> Method:
        latest, self._latest = self._latest, operator
        if latest is None or latest.n_states != operator.n_states:
            self._solving = PolicyIteration(operator, run)
        # The sweeper holds a copy of the rows that it has met, times the discount.
        if not (latest and latest.pairs is operator.pairs and latest.discount == operator.discount):
            self._sweeping = ModifiedPolicyIteration(operator, run)

        def improve(position: Position) -> None:
            values, image, change, enough, _ = position
            chain = operator.chain()
            residual = chain.residual(change.low, change.high)
            if self._sweeps_pay:
                _, self._sweeps_pay = self._sweeping.sweep(
                    chain, values, image, residual, enough, most_per_digit=_MOST_SWEEPS_PER_DIGIT
                )
                if self._sweeps_pay:
                    return
                residual = chain.sweep_again(values, image)
            self._solving.evaluate(chain, position, residual, share=0.0)

        return improve
