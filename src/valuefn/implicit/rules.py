"""The user's functions, and what a search through them finds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from valuefn.core.arrays import Bools, Floats, Ints, as_count
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, plain_label, plain_labels
from valuefn.mdp.build.listed import Listing

LARGEST_LIMIT = 2_000_000_000  # numbers of states and positions have 32 bits


@dataclass(frozen=True)
class Rules:
    """A model as functions.

    Attributes:
        actions: A function of the state, or the same ones for all states.
        terminal: A predicate, or the terminal states.
        forbidding: The reward or cost that forbids a pair.
        shape: The grid that no state may leave, if there is one.
    """

    outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float]]]
    actions: Callable[[Any], Iterable[Any]] | tuple[Any, ...]
    starts: tuple[Any, ...]
    terminal: Callable[[Any], bool] | frozenset[Any]
    forbidding: float
    shape: tuple[int, ...] | None = None

    @classmethod
    def checked(
        cls, outcomes: Any, actions: Any, start: Any, terminal: Any, minimize: bool
    ) -> tuple[Rules, dict[Any, float]]:
        """Return the rules, and the chance of starting in each state."""
        if not callable(outcomes):
            raise ModelError(
                f"outcomes must be a function of a state and an action, not {outcomes!r}."
            )
        chances = _read_start(start)
        rules = cls(
            outcomes,
            actions if callable(actions) else _read_actions(actions),
            tuple(chances),
            terminal if callable(terminal) else _read_terminal(terminal, next(iter(chances))),
            math.inf if minimize else -math.inf,
        )
        return rules, chances

    def uncompiled(self) -> Rules:
        """Python cannot receive all that compiled functions return, such as a ``range``."""
        functions = {name: getattr(self, name) for name in ("outcomes", "actions", "terminal")}
        return replace(self, **{name: getattr(f, "py_func", f) for name, f in functions.items()})


class TooLargeError(ModelError):
    """A search has reached its limit."""


class Limits(NamedTuple):
    """Where a search gives up, and what else the user could do."""

    states: int
    transitions: int
    advice: str = ""

    def changed(self, max_states: int | None, max_transitions: int | None = None) -> Limits:
        given = {"states": max_states, "transitions": max_transitions}
        changes: dict[str, Any] = {
            name: min(as_count(limit, name=f"max_{name}"), LARGEST_LIMIT)
            for name, limit in given.items()
            if limit is not None
        }
        return self._replace(**changes)

    def exceeded(self, name: str, state: Any) -> ModelError:
        return TooLargeError(
            f"The model has more than {getattr(self, name):,} {name}; the search had got to state "
            f"{state!r}. If some part of the state grows without end, cap it. If the model "
            f"really is this large, raise max_{name}{self.advice}."
        )


class Explorer(Protocol):
    """Numbers states as it meets them, from the starts on, and lists their outcomes on demand."""

    @property
    def n_found(self) -> int: ...

    def visit(self, numbers: Ints) -> tuple[Listing, Bools]:
        """Return the pairs of these states in their order, unchecked, and which are terminal."""

    def label(self, number: int) -> Any: ...

    def sorted_labels(self, numbers: Ints) -> tuple[Labels, Ints]:
        """Return these states' labels, and the order of ``numbers`` that they are in."""

    def action_labels(self) -> list[Any]:
        """The label of each action number that a listing has used."""

    def measure(self, function: Callable[[Any], float], numbers: Ints) -> Floats:
        """Return the heuristic of each of these states."""


def _read_start(start: Any) -> dict[Any, float]:
    try:
        if isinstance(start, Mapping):
            chances = {plain_label(state): chance for state, chance in start.items()}
        else:
            states = plain_labels(start if isinstance(start, list | set) else [start])
            chances = {state: count / len(states) for state, count in Counter(states).items()}
    except TypeError as error:
        raise ModelError(f"States must be hashable, such as numbers or tuples: {error}.") from None
    if not chances or None in chances:
        raise ModelError(f"start must name the states to search from, but is {start!r}.")
    return chances


def _read_actions(actions: Any) -> tuple[Any, ...]:
    try:
        if isinstance(actions, str):
            raise TypeError(f"found the text {actions!r}")
        return tuple(dict.fromkeys(plain_labels(actions)))
    except TypeError as error:
        raise ModelError(
            f"actions must be a sequence of hashable labels, or a function of the state: {error}."
        ) from None


def _read_terminal(terminal: Any, example: Any) -> frozenset[Any]:
    if terminal is None:
        return frozenset()
    is_one_tuple = (
        isinstance(terminal, tuple)
        and isinstance(example, tuple)
        and len(terminal) == len(example) > 0
        and isinstance(terminal[0], tuple) == isinstance(example[0], tuple)
    )
    is_one = is_one_tuple or isinstance(terminal, str) or not isinstance(terminal, Iterable)
    try:
        return frozenset(plain_labels([terminal] if is_one else terminal))
    except TypeError as error:
        raise ModelError(f"terminal must be states or a predicate: {error}.") from None
