"""What the three verbs call for a finite MDP."""

from __future__ import annotations

from typing import Any

from valuefn.core.run import Run
from valuefn.core.sampling import Seed
from valuefn.core.transitions import Simulation
from valuefn.mdp.evaluation import evaluate_mdp as evaluate
from valuefn.mdp.evaluation import policy_table
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import PolicyLike
from valuefn.mdp.simulation import simulate_mdp
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import solve_mdp

__all__ = ["evaluate", "simulate", "solve"]


def solve(model: MDP, method: str, initial: Any, run: Run, limits: Any = None) -> MDPSolution:
    if limits is not None:
        from valuefn.mdp.budgets.limit import read_limits
        from valuefn.mdp.budgets.solve import solve_within

        if constraints := read_limits(model._problem, limits):
            return solve_within(model, constraints, method, initial, run)
    return solve_mdp(model, method, initial, run)


def simulate(
    model: MDP, policy: PolicyLike, episodes: int, steps: int | None, seed: Seed, run: Run
) -> Simulation:
    return simulate_mdp(policy_table(model, policy), episodes, steps, seed, run)
