"""Optimal sequential decisions: build a model, solve it, and get a policy with proved bounds."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from valuefn import features, gallery, learn
    from valuefn.core.errors import ConvergenceError, ModelError
    from valuefn.core.protocols import Controller, Policy
    from valuefn.core.run import Progress
    from valuefn.core.simulator import Simulator
    from valuefn.core.transitions import Simulation, Transitions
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

# Importing NumPy and Numba takes half a second, so each name is loaded when it is first used.
_HOMES = {
    "ConvergenceError": "core.errors",
    "ModelError": "core.errors",
    "Controller": "core.protocols",
    "Policy": "core.protocols",
    "Progress": "core.run",
    "Simulation": "core.transitions",
    "Transitions": "core.transitions",
    "Simulator": "core.simulator",
    "LinearSystem": "linear.system",
    "LQR": "linear.control.model",
    "LQG": "linear.control.model",
    "LQRSolution": "linear.control.solution",
    "LQGSolution": "linear.control.solution",
    "LQGController": "linear.control.solution",
    "SteadyFilter": "linear.control.steady_filter",
    "steady_state_filter": "linear.control.steady_filter",
    "LinearFit": "linear.estimation.fitting",
    "fit_linear": "linear.estimation.fitting",
    "StateEstimates": "linear.estimation.kalman",
    "kalman_filter": "linear.estimation.kalman",
    "kalman_smoother": "linear.estimation.kalman",
    "NoiseFit": "linear.estimation.noise",
    "fit_noise": "linear.estimation.noise",
    "KalmanFilter": "linear.estimation.online",
    "MDPEvaluation": "mdp.evaluation",
    "MDP": "mdp.model",
    "MDPSolution": "mdp.solution",
    "load": "formats.files",
    "load_policy": "formats.files",
    "save": "formats.files",
    "evaluate": "verbs",
    "simulate": "verbs",
    "solve": "verbs",
    "ControlProblem": "nonlinear.problem",
    "ControlSolution": "nonlinear.solution",
    "Trajectory": "nonlinear.solution",
    "MPC": "nonlinear.mpc",
    "linearize": "nonlinear.linearize",
    "rk4": "nonlinear.integration",
    "ImplicitMDP": "implicit.model",
    "ImplicitSolution": "implicit.solution",
    "RTDPSolution": "implicit.solution",
    "POMDP": "pomdp.model",
    "POMDPSolution": "pomdp.solution",
    "POMDPEvaluation": "pomdp.solution",
    "BeliefController": "pomdp.solution",
    "PolicyGraph": "pomdp.graph",
    "POMDPSimulation": "pomdp.simulation",
}

__all__ = [
    "LQG",
    "LQR",
    "MDP",
    "MPC",
    "POMDP",
    "BeliefController",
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
    "LinearFit",
    "LinearSystem",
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
    "Simulation",
    "Simulator",
    "StateEstimates",
    "SteadyFilter",
    "Trajectory",
    "Transitions",
    "evaluate",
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
    "rk4",
    "save",
    "simulate",
    "solve",
    "steady_state_filter",
]


def __dir__() -> list[str]:
    return sorted(__all__)


if not TYPE_CHECKING:  # hidden, so that a type checker still catches a misspelt name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'valuefn' has no attribute {name!r}")
        module = importlib.import_module(f"valuefn.{_HOMES.get(name, name)}")
        globals()[name] = found = getattr(module, name) if name in _HOMES else module
        return found
