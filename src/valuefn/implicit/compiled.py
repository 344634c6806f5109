"""Search through ``numba.njit`` functions without returning to Python for each call."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numba
import numba.typed
import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.extending import is_jitted, overload

from valuefn.core.arrays import Ints
from valuefn.core.jit import helper
from valuefn.core.labels import GridLabels, IntegerTuples, plain_label, sort_labels
from valuefn.core.threads import LARGEST_BLOCK
from valuefn.implicit.encoding import (
    RowSet,
    Words,
    decode,
    encode,
    fields_of,
    find_slot,
    is_encodable,
)
from valuefn.implicit.interpreted import retrace
from valuefn.implicit.rules import Found, Limits, Rules
from valuefn.mdp.build.listed import END, Listing, renumber
from valuefn.mdp.storage import NONE

# Places in the array of counters, which survives an exception in the user's function.
_VISITED, _STATES, _ACTIONS, _PAIRS, _OUTCOMES, _SPENT = range(6)
_PAUSED = -1
_RUN = LARGEST_BLOCK // 8  # outcomes between two returns to Python


def search_compiled(rules: Rules, limits: Limits) -> Found | None:
    """Visit the states breadth first. Returns None if the functions need Python after all."""
    example = rules.starts[0]
    ends = () if callable(rules.terminal) else tuple(rules.terminal)
    shape = isinstance(example, tuple), len(fields_of(example))
    for state in (*rules.starts, *ends):
        if (
            not is_encodable(state, (int,))
            or (isinstance(state, tuple), len(fields_of(state))) != shape
        ):
            return None
    try:
        return _Search(rules, ends).run(limits)
    except (NumbaError, _NeedsPythonError) as error:
        cause = error.__cause__ or error
        warnings.warn(f"The search runs in Python, which is slower: {cause}", stacklevel=4)
        return None


class _NeedsPythonError(Exception):
    """Something cannot be compiled, or fails in a way that Python will describe better."""


class _Search:
    def __init__(self, rules: Rules, ends: tuple[Any, ...]) -> None:
        self._rules = rules
        width = len(fields_of(rules.starts[0]))
        self._states, self._ends = (
            RowSet(np.array(labels, np.int64).reshape(-1, width)) for labels in (rules.starts, ends)
        )
        self._is_terminal = _jitted(rules.terminal) if callable(rules.terminal) else None
        self._offer, self._option = _read_actions(rules)
        self._options = RowSet(np.empty((0, len(fields_of(self._option))), np.int64))
        self._counts = np.zeros(6, np.int64)
        self._counts[_STATES] = len(rules.starts)
        self._terminal = np.zeros(len(self._states.rows), np.bool_)
        self._pairs: list[Any] = [np.zeros(1024, kind) for kind in (np.int32, np.int32, np.int64)]
        self._outcomes: list[Any] = [
            np.empty(4096, kind) for kind in (np.int32, np.float64, np.float64)
        ]

    def run(self, limits: Limits) -> Found:
        rules, counts = self._rules, self._counts
        while counts[_VISITED] < counts[_STATES]:
            full = self._visit(limits)
            if counts[_SPENT] > limits.transitions:
                raise limits.exceeded("transitions", self._label(counts[_VISITED]))
            if counts[_STATES] > limits.states:
                raise limits.exceeded("states", self._label(counts[_STATES] - 1))
            if full in (_STATES, _ACTIONS):
                grown = self._states if full == _STATES else self._options
                grown.make_room(counts[full], min(4 * counts[full], limits[full != _STATES] + 64))
                self._terminal.resize(len(self._states.rows), refcheck=False)
            elif full != _PAUSED:
                columns = self._pairs if full == _PAIRS else self._outcomes
                columns[:] = map(_enlarged, columns)

        states = self._states.rows[: counts[_STATES]]
        order = _lexical_order(states)
        numbers = np.empty(order.size, np.int32)
        numbers[order] = np.arange(order.size)
        actions, action_numbers = sort_labels(self._action_labels(), "action")
        pair_states, options, starts = (column[: counts[_PAIRS] + 1] for column in self._pairs)
        if not callable(rules.actions):
            action_numbers = action_numbers[self._options.rows[: counts[_ACTIONS], 0]]
        outcomes = (column[: counts[_OUTCOMES]] for column in self._outcomes)
        listing = Listing(pair_states[:-1], options[:-1], starts, *outcomes)
        labels = GridLabels(IntegerTuples(states[order], rules.starts[0]), "state")
        return Found(
            labels, actions, renumber(listing, numbers, action_numbers), self._terminal[order]
        )

    def _visit(self, limits: Limits) -> int:
        rules = self._rules
        arguments = (
            *(rules.outcomes, self._offer, self._is_terminal, rules.starts[0], self._option),
            *(rules.forbidding, limits.transitions, self._counts, self._terminal),
            *(self._states.rows, self._states.slots, self._ends.rows, self._ends.slots),
            *(self._options.rows, self._options.slots, np.full(len(self._options.rows), -1)),
            *(*self._pairs, *self._outcomes),
        )
        try:
            return int(_visit(*arguments))
        except NumbaError:
            raise
        except Exception as error:
            retrace(rules.uncompiled(), self._label(self._counts[_VISITED]), limits)
            raise _NeedsPythonError from error

    def _label(self, number: int) -> Any:
        return IntegerTuples(self._states.rows, self._rules.starts[0])[number]

    def _action_labels(self) -> list[Any]:
        if not callable(self._rules.actions):
            return list(self._rules.actions)
        words = self._options.rows[: self._counts[_ACTIONS]].T
        columns = [
            (
                column.view(np.float64) if type(field) is float else column.astype(type(field))
            ).tolist()
            for field, column in zip(fields_of(self._option), words, strict=True)
        ]
        if not isinstance(self._option, tuple):
            return list(columns[0])
        return list(map(getattr(self._option, "_make", tuple), zip(*columns, strict=True)))


def _enlarged(column: Any) -> Any:
    larger = np.empty(4 * column.size, column.dtype)  # pages cost nothing until they are written
    larger[: column.size] = column
    return larger


def _read_actions(rules: Rules) -> tuple[Any, Any]:
    """Return the actions as compiled code takes them, and an example of what identifies one."""
    try:
        if callable(rules.actions):
            offer = _jitted(rules.actions)
            example = plain_label(next(iter(offer.py_func(rules.starts[0]))))
            if is_encodable(example, (int, float, bool)):
                return offer, example
        elif set(map(type, rules.actions)) in ({int}, {float}, {bool}, {int, float}):
            return np.array(rules.actions), 0
        elif len(set(map(numba.typeof, rules.actions))) == 1:
            return numba.typed.List(rules.actions), 0
    except Exception as error:
        raise _NeedsPythonError from error
    raise _NeedsPythonError("the actions are not all of one type that can be compiled")


def _jitted(function: Any) -> Any:
    """A plain function beside a compiled ``outcomes`` is compiled too, if it can be.

    It is not remembered, because compiling freezes the global variables that it reads.
    """
    try:
        return function if is_jitted(function) else numba.njit(function, boundscheck=True)
    except TypeError as error:
        raise _NeedsPythonError from error


def _lexical_order(rows: Words) -> Ints:
    least = rows.min(axis=0)
    spans = [int(high) - int(low) + 1 for low, high in zip(least, rows.max(axis=0), strict=True)]
    if math.prod(spans) >= 2**63:
        return np.lexsort(rows.T[::-1])
    return np.argsort(np.ravel_multi_index(tuple((rows - least).T), spans))  # several times quicker


def _options(offer: Any, state: Any) -> Any:
    """What identifies each action: itself, or its place in a sequence."""
    return offer(state) if callable(offer) else range(len(offer))


def _action(offer: Any, option: Any) -> Any:
    return option if callable(offer) else offer[option]


@overload(_options)
def _compile_options(offer, state):  # type: ignore[no-untyped-def]
    if isinstance(offer, types.Dispatcher):
        return lambda offer, state: offer(state)
    return lambda offer, state: range(len(offer))


@overload(_action)
def _compile_action(offer, option):  # type: ignore[no-untyped-def]
    if isinstance(offer, types.Dispatcher):
        return lambda offer, option: option
    return lambda offer, option: offer[option]


@numba.njit  # type: ignore[untyped-decorator]
def _visit(
    outcomes: Any,
    offer: Any,
    is_terminal: Any,
    example: Any,
    example_option: Any,
    forbidding: float,
    budget: int,
    counts: Words,
    terminal: Any,
    states: Words,
    state_slots: Any,
    ends: Words,
    end_slots: Any,
    options: Words,
    option_slots: Any,
    last_offered: Words,
    pair_states: Any,
    pair_options: Any,
    starts: Words,
    targets: Any,
    chances: Any,
    rewards: Any,
) -> int:
    """Visit states until it is time to pause, or name the counter whose arrays are full.

    A state is entered in the counters only when all its outcomes are in, so it can be redone.
    """
    pause = counts[_SPENT] + _RUN
    while counts[_VISITED] < counts[_STATES] and counts[_SPENT] < pause:
        number, pair, entry, spent = (
            counts[_VISITED],
            counts[_PAIRS],
            counts[_OUTCOMES],
            counts[_SPENT],
        )
        state = decode(example, states, number)
        if is_terminal is None:
            encode(state, example, ends, len(ends) - 1)
            terminal[number] = end_slots[find_slot(ends, end_slots, len(ends) - 1)] != NONE
        else:
            terminal[number] = is_terminal(state)
        if terminal[number]:
            counts[_VISITED] += 1
            continue
        for option in _options(offer, state):
            if pair + 1 == starts.size:
                return _PAIRS
            code = _number(option, example_option, options, option_slots, counts, _ACTIONS)
            if code < 0:
                return _ACTIONS
            if last_offered[code] == number:
                continue
            last_offered[code], allowed = number, True
            for chance, successor, reward in outcomes(state, _action(offer, option)):
                spent += 1
                if spent > budget:
                    counts[_SPENT] = spent
                    return _PAUSED
                if chance == 0 or not allowed:
                    continue
                if entry == targets.size:
                    return _OUTCOMES
                allowed, target = reward != forbidding, END
                if allowed and successor is not None:
                    target = _number(successor, example, states, state_slots, counts, _STATES)
                    if target < 0:
                        return _STATES
                targets[entry], chances[entry], rewards[entry] = target, chance, reward
                entry += 1
            if allowed:
                pair_states[pair], pair_options[pair], starts[pair + 1] = number, code, entry
                pair += 1
            entry = starts[pair]
        counts[_VISITED], counts[_PAIRS], counts[_OUTCOMES], counts[_SPENT] = (
            number + 1,
            pair,
            entry,
            spent,
        )
    return _PAUSED


@helper
def _number(label: Any, example: Any, rows: Words, slots: Any, counts: Words, counter: int) -> int:
    """Return the label's number, giving it the next if it is new; -1 if there is no room."""
    count = counts[counter]
    if count == len(rows):
        return -1
    encode(label, example, rows, count)
    slot = find_slot(rows, slots, count)
    if slots[slot] == NONE:
        slots[slot], counts[counter] = count, count + 1
    return int(np.int64(slots[slot]))
