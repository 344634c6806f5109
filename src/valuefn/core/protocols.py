"""What the results of every family have in common."""

from __future__ import annotations

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Policy(Protocol):
    """Anything that chooses an action from the state. Every solution is one."""

    def act(self, state: Any, t: int = 0) -> Any:
        """Return the action to take in ``state`` at step ``t``."""


@runtime_checkable
class Controller(Protocol):
    """A policy with a memory, fed one observation at a time."""

    def step(self, observation: Any, /) -> Any:
        """Take in what was observed, and return the next action."""

    def reset(self) -> Any:
        """Forget what was observed, and start a new episode."""
