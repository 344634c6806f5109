"""Optimal sequential decisions: build a model, solve it, and get a policy with proved bounds."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from valuefn.core.lazy import lazy_names

if TYPE_CHECKING:
    from valuefn import features, gallery, learn
    from valuefn.analysis.breakpoints import sensitivity
    from valuefn.analysis.rule import Rule
    from valuefn.analysis.rules import explain
    from valuefn.analysis.sweep import Sensitivity
    from valuefn.approximate.solution import ApproximateSolution
    from valuefn.core.errors import ConvergenceError, ModelError
    from valuefn.core.protocols import Controller, Policy
    from valuefn.core.run import Progress
    from valuefn.core.simulator import Simulator
    from valuefn.core.transitions import Simulation, Transitions
    from valuefn.display.plotting import plot
    from valuefn.display.reporting import report
    from valuefn.distributed.blocks import MDPBlock
    from valuefn.formats.files import load, load_policy, save
    from valuefn.implicit.model import ImplicitMDP
    from valuefn.implicit.solution import ImplicitSolution, RTDPSolution
    from valuefn.linear.control.model import LQG, LQR
    from valuefn.linear.control.solution import LQGController, LQGSolution, LQRSolution
    from valuefn.linear.control.steady_filter import SteadyFilter, steady_state_filter
    from valuefn.linear.estimation.fitting import LinearFit, fit_linear
    from valuefn.linear.estimation.kalman import StateEstimates, kalman_filter, kalman_smoother
    from valuefn.linear.estimation.noise import NoiseFit, fit_noise
    from valuefn.linear.estimation.online import KalmanFilter
    from valuefn.linear.system import LinearSystem
    from valuefn.mdp.budgets.limit import Limit
    from valuefn.mdp.budgets.solution import BudgetSolution
    from valuefn.mdp.evaluation import MDPEvaluation
    from valuefn.mdp.model import MDP
    from valuefn.mdp.solution import MDPSolution
    from valuefn.nonlinear.integration import rk4
    from valuefn.nonlinear.linearize import linearize
    from valuefn.nonlinear.mpc import MPC
    from valuefn.nonlinear.problem import ControlProblem
    from valuefn.nonlinear.solution import ControlSolution, Trajectory
    from valuefn.pomdp.graph import PolicyGraph
    from valuefn.pomdp.model import POMDP
    from valuefn.pomdp.simulation import POMDPSimulation
    from valuefn.pomdp.solution import BeliefController, POMDPEvaluation, POMDPSolution
    from valuefn.verbs import evaluate, simulate, solve

__version__ = "0.1.0"

_HOMES = {
    "approximate.solution": ["ApproximateSolution"],
    "analysis.breakpoints": ["sensitivity"],
    "analysis.rule": ["Rule"],
    "analysis.rules": ["explain"],
    "analysis.sweep": ["Sensitivity"],
    "core.errors": ["ConvergenceError", "ModelError"],
    "core.protocols": ["Controller", "Policy"],
    "core.run": ["Progress"],
    "core.simulator": ["Simulator"],
    "core.transitions": ["Simulation", "Transitions"],
    "display.plotting": ["plot"],
    "display.reporting": ["report"],
    "distributed.blocks": ["MDPBlock"],
    "formats.files": ["load", "load_policy", "save"],
    "implicit.model": ["ImplicitMDP"],
    "implicit.solution": ["ImplicitSolution", "RTDPSolution"],
    "linear.control.model": ["LQG", "LQR"],
    "linear.control.solution": ["LQGController", "LQGSolution", "LQRSolution"],
    "linear.control.steady_filter": ["SteadyFilter", "steady_state_filter"],
    "linear.estimation.fitting": ["LinearFit", "fit_linear"],
    "linear.estimation.kalman": ["StateEstimates", "kalman_filter", "kalman_smoother"],
    "linear.estimation.noise": ["NoiseFit", "fit_noise"],
    "linear.estimation.online": ["KalmanFilter"],
    "linear.system": ["LinearSystem"],
    "mdp.budgets.limit": ["Limit"],
    "mdp.budgets.solution": ["BudgetSolution"],
    "mdp.evaluation": ["MDPEvaluation"],
    "mdp.model": ["MDP"],
    "mdp.solution": ["MDPSolution"],
    "nonlinear.integration": ["rk4"],
    "nonlinear.linearize": ["linearize"],
    "nonlinear.mpc": ["MPC"],
    "nonlinear.problem": ["ControlProblem"],
    "nonlinear.solution": ["ControlSolution", "Trajectory"],
    "pomdp.graph": ["PolicyGraph"],
    "pomdp.model": ["POMDP"],
    "pomdp.simulation": ["POMDPSimulation"],
    "pomdp.solution": ["BeliefController", "POMDPEvaluation", "POMDPSolution"],
    "verbs": ["evaluate", "simulate", "solve"],
}

__all__ = [
    "LQG",
    "LQR",
    "MDP",
    "MPC",
    "POMDP",
    "ApproximateSolution",
    "BeliefController",
    "BudgetSolution",
    "ControlProblem",
    "ControlSolution",
    "Controller",
    "ConvergenceError",
    "ImplicitMDP",
    "ImplicitSolution",
    "KalmanFilter",
    "LQGController",
    "LQGSolution",
    "LQRSolution",
    "Limit",
    "LinearFit",
    "LinearSystem",
    "MDPBlock",
    "MDPEvaluation",
    "MDPSolution",
    "ModelError",
    "NoiseFit",
    "POMDPEvaluation",
    "POMDPSimulation",
    "POMDPSolution",
    "Policy",
    "PolicyGraph",
    "Progress",
    "RTDPSolution",
    "Rule",
    "Sensitivity",
    "Simulation",
    "Simulator",
    "StateEstimates",
    "SteadyFilter",
    "Trajectory",
    "Transitions",
    "evaluate",
    "explain",
    "features",
    "fit_linear",
    "fit_noise",
    "gallery",
    "kalman_filter",
    "kalman_smoother",
    "learn",
    "linearize",
    "load",
    "load_policy",
    "plot",
    "report",
    "rk4",
    "save",
    "sensitivity",
    "simulate",
    "solve",
    "steady_state_filter",
]


if not TYPE_CHECKING:  # hidden, so that a type checker still catches a misspelt name
    __getattr__, __dir__ = lazy_names(globals(), _HOMES)

if "IPython" in sys.modules:
    from valuefn.display.notebook import register

    register()
