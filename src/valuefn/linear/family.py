"""What the three verbs call for an LQR or an LQG."""

from valuefn.linear.control.simulation import simulate
from valuefn.linear.control.solve import evaluate, solve

__all__ = ["evaluate", "simulate", "solve"]
