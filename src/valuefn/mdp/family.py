"""What the three verbs call for a finite MDP."""

from __future__ import annotations

from valuefn.core.run import Run
from valuefn.core.sampling import Seed
from valuefn.core.transitions import Simulation
from valuefn.mdp.evaluation import evaluate_mdp as evaluate
from valuefn.mdp.evaluation import policy_table
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import PolicyLike
from valuefn.mdp.simulation import simulate_mdp
from valuefn.mdp.solve import solve_mdp as solve

__all__ = ["evaluate", "simulate", "solve"]


def simulate(
    model: MDP, policy: PolicyLike, episodes: int, steps: int | None, seed: Seed, run: Run
) -> Simulation:
    return simulate_mdp(policy_table(model, policy), episodes, steps, seed, run)
