"""Turn functions into a stored model by finding the states that can be reached."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from numba.extending import is_jitted

from valuefn.core.arrays import as_count
from valuefn.core.errors import ModelError
from valuefn.core.labels import plain_label, plain_labels
from valuefn.implicit.interpreted import search
from valuefn.implicit.rules import Limits, Rules
from valuefn.mdp.build.listed import stage_from_listing
from valuefn.mdp.build.names import Names
from valuefn.mdp.storage import Stage

# A search without end takes some seconds to reach either.
_PYTHON_LIMITS = Limits(states=2_000_000, transitions=30_000_000)
_COMPILED_LIMITS = Limits(states=10_000_000, transitions=300_000_000)
_LARGEST_LIMIT = 2_000_000_000  # numbers of states and positions have 32 bits


def enumerate_model(
    outcomes: Any,
    actions: Any,
    start: Any,
    terminal: Any,
    minimize: bool,
    max_states: int | None,
    max_transitions: int | None,
) -> tuple[Stage, Names, dict[Any, float]]:
    """Return the stage, its labels and the distribution of the first state."""
    if not callable(outcomes):
        raise ModelError(f"outcomes must be a function of a state and an action, not {outcomes!r}.")
    chances = _read_start(start)
    rules = Rules(
        outcomes,
        actions if callable(actions) else _read_actions(actions),
        tuple(chances),
        terminal if callable(terminal) else _read_terminal(terminal, next(iter(chances))),
        math.inf if minimize else -math.inf,
    )

    def limits(default: Limits) -> Limits:
        given = {"states": max_states, "transitions": max_transitions}
        return default._replace(
            **{
                name: min(as_count(limit, name=f"max_{name}"), _LARGEST_LIMIT)
                for name, limit in given.items()
                if limit is not None
            }
        )

    found = None
    if is_jitted(outcomes):
        from valuefn.implicit.compiled import search_compiled

        found = search_compiled(rules, limits(_COMPILED_LIMITS))
    found = found or search(rules.uncompiled(), limits(_PYTHON_LIMITS))
    names = Names(found.states, found.actions, bool(minimize))
    return stage_from_listing(found.listing, found.terminal, names), names, chances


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
