"""Solving from values that are nearly right, where the policy has little left to change."""

from __future__ import annotations

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.certificate import DiscountedProver
from valuefn.mdp.chains.solver import DENSE_STATES
from valuefn.mdp.driver import iterate
from valuefn.mdp.methods.modified_policy_iteration import ModifiedPolicyIteration
from valuefn.mdp.methods.policy_iteration import PolicyIteration
from valuefn.mdp.model import MDP
from valuefn.mdp.operator import Position
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import checked, fields, read_initial, solve_mdp

_MOST_SWEEPS_PER_DIGIT = 20


class WarmSolves:
    """Evaluates each policy in full: the caution that pays from a cold start only costs here.

    Sweeps do that until they once prove slow. For the rest of the series, linear solves do.
    """

    def __init__(self) -> None:
        self._sweeps_pay = True

    def solve(self, model: MDP, guess: Floats, run: Run) -> MDPSolution:
        problem = model._problem
        if model.discount == 1 or model.n_states <= DENSE_STATES:
            return solve_mdp(model, "auto", guess, run)
        operator = StoredOperator(problem.only_stage, model.discount, run.threads)
        solving, sweeping = PolicyIteration(operator, run), ModifiedPolicyIteration(operator, run)

        def improve(position: Position) -> None:
            values, image, change, enough, _ = position
            chain = operator.chain()
            residual = chain.residual(change.low, change.high)
            if self._sweeps_pay:
                wanted = max(residual.size / 1000, enough)
                _, self._sweeps_pay = sweeping.sweep(
                    chain, values, image, residual, wanted, most_per_digit=_MOST_SWEEPS_PER_DIGIT
                )
                if self._sweeps_pay:
                    return
                residual = chain.sweep_again(values, image)
            solving.evaluate(chain, position, residual, share=0.0)

        start = read_initial(problem.names, guess, problem.only_stage)
        answer = iterate(operator, DiscountedProver(model.discount), improve, start, run)
        return checked(MDPSolution(**fields(model, answer, "policy_iteration", run)), answer, run)
