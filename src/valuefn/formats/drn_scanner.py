"""Scan the body of a DRN file in one compiled pass."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Actions, Bools, Floats, Indices
from valuefn.core.jit import helper, kernel
from valuefn.core.rounding import add_product, divide
from valuefn.mdp.build.names import SUM_TOLERANCE

Bytes = NDArray[np.uint8]

#: What the scanner expected where it stopped. The first means that all is well.
EXPECTED = (
    "",
    "'state', 'action', or a transition such as '3 : 0.5'",
    "the next state's number, in order and below @nr_states",
    "one number in brackets for each reward model",
    "an action for the state above",
    "no more actions than @nr_choices, each below a state",
    "a transition such as '3 : 0.5' below an action, to a state below @nr_states",
    "this action's probabilities to sum to 1",
)
_WORD, _STATE, _REWARDS, _NO_ACTION, _ACTION, _TRANSITION, _SUM = range(1, 8)
_NEWLINE, _SPACE, _QUOTE, _PLUS, _COMMA, _MINUS, _POINT, _SLASH, _ZERO = b'\n "+,-./0'
_COLON, _OPEN, _CLOSE, _E = b":[]e"
_TENS = np.array([float(10**power) for power in range(23)])  # those that a float holds exactly
_STATE_WORD, _ACTION_WORD, _INIT = (
    np.frombuffer(w, np.uint8) for w in (b"state", b"action", b"init")
)


class Body(NamedTuple):
    """What `scan` fills in. Rewards are a state's and an action's together."""

    is_initial: Bools
    is_target: Bools
    pair_states: Indices
    pair_actions: Actions
    pair_rewards: Floats
    starts: Indices
    targets: Actions
    probabilities: Floats


@helper
def _skip_blanks(text: Bytes, at: int) -> int:
    while text[at] <= _SPACE and text[at] != _NEWLINE:
        at += 1
    return at


@helper
def _matches(text: Bytes, begin: int, end: int, word: Bytes) -> bool:
    same = end - begin == word.size
    for index in range(word.size if same else 0):
        same &= text[begin + index] == word[index]
    return same


@helper
def _word_end(text: Bytes, at: int) -> int:
    while text[at] > _SPACE:
        at += 1
    return at


@helper
def _whole(text: Bytes, at: int) -> tuple[int, int]:
    """Return a count, or -1 if there is none, and where it ends."""
    number, begin = 0, at
    while _ZERO <= text[at] < _ZERO + 10 and at - begin < 15:
        number = 10 * number + int(np.int64(text[at])) - _ZERO
        at += 1
    return (number if at > begin else -1), at


@kernel
def _decimal(text: Bytes, at: int) -> tuple[float, int]:
    """Return a number, rounded from 18 digits in double-double, or NaN; and where it ends."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += int(text[at] == _MINUS or text[at] == _PLUS)
    digits = power = count = 0
    past_point = False
    while _ZERO <= text[at] < _ZERO + 10 or (text[at] == _POINT and not past_point):
        if text[at] == _POINT:
            past_point = True
        elif digits < 10**17:
            digits, count = 10 * digits + int(np.int64(text[at])) - _ZERO, count + 1
            power -= past_point
        else:
            power += not past_point
        at += 1
    if text[at] | _SPACE == _E:
        down = text[at + 1] == _MINUS
        exponent, at = _whole(text, at + 1 + int(down or text[at + 1] == _PLUS))
        count = count if 0 <= exponent < 1000 else 0
        power += -exponent if down else exponent
    high = float(digits)
    low = float(digits - int(high))
    while power and count:
        step = min(abs(power), _TENS.size - 1)
        if power < 0:
            high, low = divide(high, low, _TENS[step], 0.0)
        else:
            high, low = add_product(0.0, low * _TENS[step], high, _TENS[step])
        power -= step if power > 0 else -step
    return (sign * (high + low) if count else math.nan), at


@helper
def _number(text: Bytes, at: int) -> tuple[float, int]:
    """Read a decimal or a fraction, and the blanks around it."""
    value, at = _decimal(text, _skip_blanks(text, at))
    if text[at] == _SLASH:
        denominator, at = _decimal(text, at + 1)
        value /= denominator
    return (value if abs(value) < math.inf else math.nan), _skip_blanks(text, at)


@helper
def _reward(text: Bytes, at: int, wanted: int, count: int) -> tuple[float, int]:
    """Return entry ``wanted`` of a list in brackets, 0 if there is no list, or NaN if it is bad."""
    at = _skip_blanks(text, at)
    if text[at] != _OPEN:
        return 0.0, at
    reward = 0.0
    for index in range(max(count, 1)):
        value, at = _number(text, at + 1)
        if value != value or text[at] != (_CLOSE if index >= count - 1 else _COMMA):
            return math.nan, at
        reward = value if index == wanted else reward
    return reward, at + 1


@kernel
def scan(
    text: Bytes,
    at: int,
    target: Bytes,
    wanted: int,
    n_rewards: int,
    is_initial: Bools,
    is_target: Bools,
    pair_states: Indices,
    pair_actions: Actions,
    pair_rewards: Floats,
    starts: Indices,
    targets: Actions,
    probabilities: Floats,
) -> tuple[int, int, int, int]:
    """Return an index into `EXPECTED`, where that was, and the counts of states and pairs.

    ``text`` must end in a newline. No loop reads past one.
    """
    n_states = n_pairs = n_entries = action = 0
    state_reward, total, action_at = 0.0, 1.0, at
    while True:
        at = _skip_blanks(text, at) if at < text.size else at
        at_end = at == text.size
        if not at_end and _ZERO <= text[at] < _ZERO + 10:
            successor, at = _whole(text, at)
            at = _skip_blanks(text, at)
            if text[at] != _COLON or not action or successor >= is_target.size:
                return _TRANSITION, at, n_states, n_pairs
            chance, at = _number(text, at + 1)
            if not chance >= 0 or text[at] != _NEWLINE:
                return _TRANSITION, at, n_states, n_pairs
            targets[n_entries], probabilities[n_entries] = successor, chance
            n_entries, total = n_entries + 1, total + chance
            starts[n_pairs] = n_entries
        elif not at_end and (
            text[at] == _NEWLINE or (text[at] == _SLASH and text[at + 1] == _SLASH)
        ):
            while text[at] != _NEWLINE:
                at += 1
        elif abs(total - 1) > SUM_TOLERANCE:
            return _SUM, action_at, n_states, n_pairs
        elif at_end:
            return (_NO_ACTION if n_states and not action else 0), at - 1, n_states, n_pairs
        elif _matches(text, at, _word_end(text, at), _ACTION_WORD):
            if not n_states or n_pairs == pair_states.size:
                return _ACTION, at, n_states, n_pairs
            action_at, total = at, 0.0
            while text[at] != _NEWLINE and text[at] != _OPEN:
                at += 1
            reward, at = _reward(text, at, wanted, n_rewards)
            at = _skip_blanks(text, at)
            if reward != reward or text[at] != _NEWLINE:
                return _REWARDS, at, n_states, n_pairs
            pair_states[n_pairs], pair_actions[n_pairs] = n_states - 1, action
            pair_rewards[n_pairs] = state_reward + reward
            n_pairs, action = n_pairs + 1, action + 1
        elif _matches(text, at, _word_end(text, at), _STATE_WORD):
            if n_states and not action:
                return _NO_ACTION, at, n_states, n_pairs
            number, at = _whole(text, _skip_blanks(text, _word_end(text, at)))
            if number != n_states or number == is_target.size:
                return _STATE, at, n_states, n_pairs
            state_reward, at = _reward(text, at, wanted, n_rewards)
            if state_reward != state_reward:
                return _REWARDS, at, n_states, n_pairs
            at = _skip_blanks(text, at)
            while text[at] != _NEWLINE:
                begin, end = at, _word_end(text, at)
                if text[at] == _QUOTE:
                    begin = end = at + 1
                    while text[end] != _QUOTE and text[end] != _NEWLINE:
                        end += 1
                is_initial[number] |= _matches(text, begin, end, _INIT)
                is_target[number] |= _matches(text, begin, end, target)
                at = _skip_blanks(text, end + int(text[end] == _QUOTE))
            n_states, action = n_states + 1, 0
        else:
            return _WORD, at, n_states, n_pairs
        at += 1
