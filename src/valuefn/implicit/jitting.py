"""The user's functions and actions as compiled loops take them.

A function with an ``overload`` beside it also runs as plain Python, so one loop serves both.
"""

from __future__ import annotations

from typing import Any

import numba
import numba.typed
import numpy as np
from numba import types
from numba.extending import is_jitted, overload

from valuefn.core.labels import plain_label
from valuefn.implicit.encoding import Words, fields_of, is_encodable
from valuefn.implicit.rules import Rules

_LONGEST_TUPLE = 32


class NeedsPythonError(Exception):
    """Something cannot be compiled, or fails in a way that Python will describe better."""


def has_integer_states(rules: Rules) -> bool:
    """Whether the states that the rules name are integers, or tuples of them, all alike."""
    named = *rules.starts, *(() if callable(rules.terminal) else rules.terminal)
    forms = {(isinstance(state, tuple), len(fields_of(state))) for state in named}
    return len(forms) == 1 and all(is_encodable(state, (int,)) for state in named)


def compiled_actions(rules: Rules) -> tuple[Any, Any]:
    """Return the actions as compiled code takes them, and an example of what identifies one."""
    try:
        if callable(rules.actions):
            offer = jitted(rules.actions)
            example = plain_label(next(iter(offer.py_func(rules.starts[0]))))
            if is_encodable(example, (int, float, bool)):
                return offer, example
        elif set(map(type, rules.actions)) in ({int}, {float}, {bool}, {int, float}):
            return np.array(rules.actions), 0
        elif len(set(map(numba.typeof, rules.actions))) == 1:
            # A tuple is quicker to build and to index, but a long one is slow to compile.
            is_short = len(rules.actions) <= _LONGEST_TUPLE
            return rules.actions if is_short else numba.typed.List(rules.actions), 0
    except Exception as error:
        raise NeedsPythonError from error
    raise NeedsPythonError("the actions are not all of one type that can be compiled")


def jitted(function: Any) -> Any:
    """A plain function beside a compiled ``outcomes`` is compiled too, if it can be.

    Compiling freezes the global variables that it reads, so no model shares it with another.
    """
    try:
        return function if is_jitted(function) else numba.njit(function, boundscheck=True)
    except TypeError as error:
        raise NeedsPythonError from error


def labels_from_words(words: Words, example: Any) -> list[Any]:
    """Undo `encode`, for actions."""
    columns = [
        (column.view(np.float64) if type(field) is float else column.astype(type(field))).tolist()
        for field, column in zip(fields_of(example), words.T, strict=True)
    ]
    if not isinstance(example, tuple):
        return list(columns[0])
    return list(map(getattr(example, "_make", tuple), zip(*columns, strict=True)))


def options_in(offer: Any, state: Any) -> Any:
    """What identifies each action: itself, or its place in a sequence."""
    return offer(state) if callable(offer) else range(len(offer))


def action_of(offer: Any, option: Any) -> Any:
    return option if callable(offer) else offer[option]


@overload(options_in)
def _compile_options(offer, state):  # type: ignore[no-untyped-def]
    if isinstance(offer, types.Dispatcher):
        return lambda offer, state: offer(state)
    return lambda offer, state: range(len(offer))


@overload(action_of)
def _compile_action(offer, option):  # type: ignore[no-untyped-def]
    if isinstance(offer, types.Dispatcher):
        return lambda offer, option: option
    return lambda offer, option: offer[option]
