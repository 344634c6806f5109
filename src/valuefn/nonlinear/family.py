"""What the three verbs call for a `ControlProblem`."""

from valuefn.nonlinear.simulation import evaluate, simulate
from valuefn.nonlinear.solver.planner import solve

__all__ = ["evaluate", "simulate", "solve"]
