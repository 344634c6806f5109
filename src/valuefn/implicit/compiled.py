"""Search through ``numba.njit`` functions without returning to Python for each call."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from valuefn.core.arrays import Bools, Floats, Ints, at_least
from valuefn.core.jit import helper
from valuefn.core.labels import GridLabels, IntegerTuples, Labels
from valuefn.core.threads import LARGEST_BLOCK
from valuefn.implicit.encoding import RowSet, Words, decode, encode, fields_of, find_slot
from valuefn.implicit.faults import estimates, retrace
from valuefn.implicit.jitting import (
    NeedsPythonError,
    action_of,
    compiled_actions,
    jitted,
    labels_from_words,
    options_in,
)
from valuefn.implicit.rules import Limits, Rules
from valuefn.mdp.build.listed import END, Listing
from valuefn.mdp.storage import NONE

# Places in the array of counters, which survives an exception in the user's function.
_VISITED, _STATES, _ACTIONS, _PAIRS, _OUTCOMES, _SPENT = range(6)
_PAUSED = -1
_RUN = LARGEST_BLOCK // 8  # outcomes between two returns to Python
_ALL = np.empty(0, np.int32)


class CompiledExplorer:
    """Implements `rules.Explorer`. A listing holds only until the next visit."""

    def __init__(self, rules: Rules, limits: Limits) -> None:
        self._rules, self._limits = rules, limits
        width, ends = len(fields_of(rules.starts[0])), rules.terminal
        self._states, self._ends = (
            RowSet(np.array(labels, np.int64).reshape(-1, width))
            for labels in (rules.starts, () if callable(ends) else tuple(ends))
        )
        self._is_terminal = jitted(ends) if callable(ends) else None
        self._offer, self._option = compiled_actions(rules)
        self._options = RowSet(np.empty((0, len(fields_of(self._option))), np.int64))
        self._last_offered = np.full(len(self._options.rows), -1)
        self._counts = np.zeros(6, np.int64)
        self._counts[_STATES] = len(rules.starts)
        self._terminal = np.zeros(len(self._states.rows), np.bool_)
        self._pairs: list[Any] = [np.zeros(1024, kind) for kind in (np.int32, np.int32, np.int64)]
        self._outcomes: list[Any] = [
            np.empty(4096, kind) for kind in (np.int32, np.float64, np.float64)
        ]
        self._loop: Any = None

    @property
    def n_found(self) -> int:
        return int(self._counts[_STATES])

    def visit(self, numbers: Ints) -> tuple[Listing, Bools]:
        return self._list(numbers), self._terminal[numbers]

    def visit_all(self) -> tuple[Listing, Bools]:
        """Visit the states breadth first."""
        return self._list(_ALL), self._terminal[: self.n_found]

    def _list(self, queue: Ints) -> Listing:
        counts, limits = self._counts, self._limits
        counts[_VISITED] = counts[_PAIRS] = counts[_OUTCOMES] = 0
        while counts[_VISITED] < (queue.size or counts[_STATES]):
            known, full = self.n_found, self._visit(queue)
            if self._rules.shape is not None:
                self._require_inside(known, queue)
            if counts[_SPENT] > limits.transitions:
                raise limits.exceeded("transitions", self._current(queue))
            if counts[_STATES] > limits.states:
                raise limits.exceeded("states", self.label(self.n_found - 1))
            if full != _PAUSED:
                self._enlarge(full)
        pairs, entries = int(counts[_PAIRS]), int(counts[_OUTCOMES])
        (states, options, starts), (targets, chances, rewards) = self._pairs, self._outcomes
        outcomes = targets[:entries], chances[:entries], rewards[:entries]
        return Listing(states[:pairs], options[:pairs], starts[: pairs + 1], *outcomes)

    def _require_inside(self, known: int, queue: Ints) -> None:
        """Name the pair that led to the first state outside the grid, from ``known`` on."""
        fresh = self._states.rows[known : self.n_found]
        outside = (fresh < 0) | (fresh >= np.array(self._rules.shape))
        if outside.any():
            listed = self._outcomes[0][: self._counts[_OUTCOMES]]
            entries = np.flatnonzero(listed == known + outside.any(axis=1).argmax())
            pair = np.searchsorted(self._pairs[2][: self._counts[_PAIRS]], entries[:1], "right") - 1
            retrace(
                self._rules,
                self.label(self._pairs[0][pair[0]]) if pair.size else self._current(queue),
            )

    def _enlarge(self, full: int) -> None:
        if full in (_STATES, _ACTIONS):
            grown, count = self._states if full == _STATES else self._options, self._counts[full]
            most = self._limits.states if full == _STATES else self._limits.transitions
            grown.make_room(count, min(4 * count, most + 64))
            self._terminal.resize(len(self._states.rows), refcheck=False)
        else:
            columns = self._pairs if full == _PAIRS else self._outcomes
            columns[:] = (at_least(column, column.size + 1) for column in columns)
        self._last_offered = np.full(len(self._options.rows), -1)  # the state will be redone

    def _visit(self, queue: Ints) -> int:
        rules = self._rules
        arguments = (
            *(rules.outcomes, self._offer, self._is_terminal, rules.starts[0], self._option),
            *(rules.forbidding, self._limits.transitions, queue, self._counts, self._terminal),
            *(self._states.rows, self._states.slots, self._ends.rows, self._ends.slots),
            *(self._options.rows, self._options.slots, self._last_offered),
            *(*self._pairs, *self._outcomes),
        )
        # Finding the types of functions and tuples anew would take longer than a small visit.
        self._loop = self._loop or _visit.compile(tuple(map(numba.typeof, arguments)))
        try:
            return int(self._loop(*arguments))
        except Exception as error:
            retrace(rules, self._current(queue))
            raise NeedsPythonError from error

    def _current(self, queue: Ints) -> Any:
        place = int(self._counts[_VISITED])
        return self.label(int(queue[place]) if queue.size else place)

    def label(self, number: int) -> Any:
        return IntegerTuples(self._states.rows, self._rules.starts[0])[number]

    def sorted_labels(self, numbers: Ints) -> tuple[Labels, Ints]:
        rows = self._states.rows[numbers]
        order = lexical_order(rows)
        return GridLabels(IntegerTuples(rows[order], self._rules.starts[0]), "state"), order

    def action_labels(self) -> list[Any]:
        words, listed = self._options.rows[: self._counts[_ACTIONS]], self._rules.actions
        if callable(listed):
            return labels_from_words(words, self._option)
        used = [listed[place] for place in words[:, 0].tolist()]
        return list(dict.fromkeys([*used, *listed]))

    def measure(self, function: Callable[[Any], float], numbers: Ints) -> Floats:
        example, found = self._rules.starts[0], np.empty(numbers.size)
        if is_jitted(function):
            with contextlib.suppress(Exception):  # Python will name the state, or manage it
                _measure(function, example, self._states.rows, numbers, found)
                return found
        return estimates(function, IntegerTuples(self._states.rows[numbers], example))


def lexical_order(rows: Words) -> Ints:
    if not len(rows):
        return np.arange(0)
    least = rows.min(axis=0)
    spans = [int(high) - int(low) + 1 for low, high in zip(least, rows.max(axis=0), strict=True)]
    if math.prod(spans) >= 2**63:
        return np.lexsort(rows.T[::-1])
    return np.argsort(np.ravel_multi_index(tuple((rows - least).T), spans))  # several times quicker


@numba.njit  # type: ignore[untyped-decorator]
def _measure(function: Any, example: Any, states: Words, numbers: Ints, out: Floats) -> None:
    for k in range(numbers.size):
        out[k] = function(decode(example, states, numbers[k]))


@numba.njit  # type: ignore[untyped-decorator]
def _visit(
    outcomes: Any,
    offer: Any,
    is_terminal: Any,
    example: Any,
    example_option: Any,
    forbidding: float,
    budget: int,
    queue: Ints,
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
    """Visit the queue, or all states, until it is time to pause. Or name the counter that is full.

    A state is entered in the counters only when all its outcomes are in, so it can be redone.
    """
    pause = counts[_SPENT] + _RUN
    while counts[_VISITED] < (queue.size or counts[_STATES]) and counts[_SPENT] < pause:
        number = queue[counts[_VISITED]] if queue.size else counts[_VISITED]
        pair, entry, spent = counts[_PAIRS], counts[_OUTCOMES], counts[_SPENT]
        state = decode(example, states, number)
        if is_terminal is None:
            encode(state, example, ends, len(ends) - 1)
            terminal[number] = end_slots[find_slot(ends, end_slots, len(ends) - 1)] != NONE
        else:
            terminal[number] = is_terminal(state)
        if terminal[number]:
            counts[_VISITED] += 1
            continue
        for option in options_in(offer, state):
            if pair + 1 == starts.size:
                return _PAIRS
            code = _number(option, example_option, options, option_slots, counts, _ACTIONS)
            if code < 0:
                return _ACTIONS
            if last_offered[code] == number:
                continue
            last_offered[code], allowed = number, True
            for chance, successor, reward in outcomes(state, action_of(offer, option)):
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
        counts[_PAIRS], counts[_OUTCOMES], counts[_SPENT] = pair, entry, spent
        counts[_VISITED] += 1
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
