"""What a control learner needs to know of the thing that it steps through."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from valuefn.core.arrays import Bools
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.learn.learner import diverged
from valuefn.learn.loop import BAD_REWARD, BAD_STATE, DIVERGED
from valuefn.mdp.simulation import NEGLIGIBLE

if TYPE_CHECKING:
    from valuefn.learn.agent import Agent

FOR_EVER = 2**62


def negligible_after(discount: float) -> int:
    """Return the step from which discounted rewards no longer matter."""
    if discount == 1:
        return FOR_EVER
    return math.ceil(math.log(NEGLIGIBLE, discount)) if discount else 1


class Source(ABC):
    """To add a kind of model, subclass this, and give `loop` the three helpers that it asks for.

    Attributes:
        states: The labels, if the states are finitely many and the loop gets their numbers.
        allowed: ``(S, A)``, or None if every action always is.
        offered: Where states are not listed, gives the row of ``allowed`` for one, or is None.
        lanes: One item for each stream of experience.
    """

    actions: Labels
    states: Labels | None = None
    allowed: Bools | None = None
    offered: Callable[[Any], Bools] | None = None
    discount: float | None = None
    minimize: bool = False
    lanes = range(1)

    @abstractmethod
    def play(self, agent: Agent, until: int) -> None:
        """Let the agent learn until it has taken ``until`` steps."""

    def example(self) -> Any:
        """Return any state. Only a source without ``states`` is asked."""
        return None

    def max_steps(self, discount: float) -> int:
        """Return where the loop is to cut an episode, so that the start is seen again."""
        return FOR_EVER

    def check(self, status: int, agent: Agent, where: str = "") -> None:
        """Raise if the loop has stopped at a fault."""
        if status == DIVERGED:
            raise diverged(agent.settings.name, agent.steps_now)
        if status in (BAD_REWARD, BAD_STATE):
            noun = "reward" if status == BAD_REWARD else "state"
            count = "" if agent.states is None else f" one of the {len(agent.states):,} states"
            fault = count if count and status == BAD_STATE else " finite"
            raise ModelError(f"The {noun} at step {agent.steps_now:,}{where} is not{fault}.")
