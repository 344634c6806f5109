"""A world that can be sampled but not listed."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from valuefn.core.arrays import as_count
from valuefn.core.columns import as_discount
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Simulator:
    """A process given by a function that samples one step.

    Args:
        step: ``step(state, action, rng)`` returns ``(next_state, reward, terminated)``, with
            ``rng`` a ``numpy.random.Generator``. States may be continuous. A ``numba.njit``
            function on numbers, tuples of them or vectors runs compiled.
        reset: ``reset(rng)`` returns a first state. It may also be that state itself.
        actions: The actions, or their number.
        discount: The default for the functions that take one.
        n_states: The number of states, if they are the whole numbers below it.
        max_steps: Where an episode is truncated.
        minimize: Whether ``step`` returns a cost.

    Examples:
        >>> def step(place, move, rng):
        ...     place += move + rng.normal(scale=0.1)
        ...     return place, -1.0, place >= 3
        >>> Simulator(step, 0.0, [-1, 1], discount=0.9)
        Simulator: 2 actions; maximise rewards, discount 0.9
    """

    step: Callable[[Any, Any, np.random.Generator], tuple[Any, float, bool]]
    reset: Any
    actions: Labels
    discount: float | None
    n_states: int | None
    max_steps: int | None
    minimize: bool

    def __init__(
        self,
        step: Callable[[Any, Any, np.random.Generator], tuple[Any, float, bool]],
        reset: Any,
        actions: Iterable[Hashable] | int,
        *,
        discount: float | None = None,
        n_states: int | None = None,
        max_steps: int | None = None,
        minimize: bool = False,
    ) -> None:
        if not callable(step):
            raise ModelError(f"step must be a function of (state, action, rng), not {step!r}.")
        if isinstance(actions, numbers.Real):
            actions = range(as_count(actions, name="actions"))
        if isinstance(actions, str | set | frozenset) or not isinstance(actions, Iterable):
            raise ModelError("actions must be a sequence of actions, or their number.")
        listed = actions if isinstance(actions, range | np.ndarray) else list(actions)
        if not len(listed):
            raise ModelError("There must be at least one action.")
        vars(self).update(
            step=step,
            reset=reset.copy() if isinstance(reset, np.ndarray) else reset,
            actions=Labels.checked(listed, len(listed), "action"),
            discount=None if discount is None else as_discount(discount),
            n_states=None if n_states is None else as_count(n_states, name="n_states"),
            max_steps=None if max_steps is None else as_count(max_steps, name="max_steps"),
            minimize=bool(minimize),
        )

    @cached_property
    def reset_takes_rng(self) -> bool:
        function = getattr(self.reset, "py_func", self.reset)
        return callable(function) and bool(inspect.signature(function).parameters)

    def first_state(self, rng: np.random.Generator) -> Any:
        """Sample the state in which an episode begins."""
        if not callable(self.reset):
            return self.reset.copy() if isinstance(self.reset, np.ndarray) else self.reset
        try:
            return self.reset(rng) if self.reset_takes_rng else self.reset()
        except Exception as error:
            raise ModelError(f"reset failed: {error!r}") from error

    def sample(self, state: Any, action: Any, rng: np.random.Generator) -> tuple[Any, float, bool]:
        """Call ``step``, which may change a vector in place, and name the place if it fails."""
        given = state.copy() if isinstance(state, np.ndarray) else state
        try:
            reached, reward, terminated = self.step(given, action, rng)
            return reached, float(reward), bool(terminated)
        except Exception as error:
            raise step_failure(state, action, error) from error

    def replace(
        self,
        *,
        reset: Any = None,
        discount: float | None = None,
        max_steps: int | None = None,
    ) -> Simulator:
        """Return a variant with another start, discount or length of episode."""
        return Simulator(
            self.step,
            self.reset if reset is None else reset,
            self.actions,
            discount=self.discount if discount is None else discount,
            n_states=self.n_states,
            max_steps=self.max_steps if max_steps is None else max_steps,
            minimize=self.minimize,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what was compiled for this process."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __repr__(self) -> str:
        goal = "minimise costs" if self.minimize else "maximise rewards"
        discount = "" if self.discount is None else f", discount {self.discount:.12g}"
        return f"Simulator: {len(self.actions):,} actions; {goal}{discount}"


def step_failure(state: Any, action: Any, error: Exception) -> ModelError:
    return ModelError(
        f"step failed in state {state!r}, action {action!r}: {error!r}. It must return "
        "(next_state, reward, terminated)."
    )
