"""The two ways in which the library says no."""

from __future__ import annotations

from typing import Any


class ModelError(ValueError):
    """A model, policy, option or file is wrong. The message says where and why."""


class ConvergenceError(RuntimeError):
    """The accuracy asked for was not reached.

    Attributes:
        solution: The best solution found, with bounds that hold; None where there is none.
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution
