"""Optimal sequential decisions: build a model, solve it, and get a policy with proved bounds."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from valuefn import gallery
    from valuefn.core.errors import ConvergenceError, ModelError
    from valuefn.core.protocols import Controller, Policy
    from valuefn.core.run import Progress
    from valuefn.core.transitions import Simulation, Transitions
    from valuefn.formats.files import load, save
    from valuefn.mdp.evaluation import MDPEvaluation
    from valuefn.mdp.model import MDP
    from valuefn.mdp.solution import MDPSolution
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
    "MDPEvaluation": "mdp.evaluation",
    "MDP": "mdp.model",
    "MDPSolution": "mdp.solution",
    "load": "formats.files",
    "save": "formats.files",
    "evaluate": "verbs",
    "simulate": "verbs",
    "solve": "verbs",
}

__all__ = [
    "MDP",
    "Controller",
    "ConvergenceError",
    "MDPEvaluation",
    "MDPSolution",
    "ModelError",
    "Policy",
    "Progress",
    "Simulation",
    "Transitions",
    "evaluate",
    "gallery",
    "load",
    "save",
    "simulate",
    "solve",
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
