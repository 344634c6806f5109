"""Loops over a block of the grid that call the user's functions. Each runs in Python too."""

from __future__ import annotations

import math
from typing import Any

import numba
from numba.extending import intrinsic, overload, register_jitable

from valuefn.core.arrays import Actions, Bools, Floats
from valuefn.core.rounding import UNIT
from valuefn.implicit.encoding import Words, encode
from valuefn.implicit.faults import MOST_PER_STATE
from valuefn.implicit.grid import OUTSIDE, place_of, state_at
from valuefn.implicit.jitting import action_of, options_in
from valuefn.mdp.build.names import SUM_TOLERANCE

#: The choice in a terminal state.
NO_CHOICE = -1
#: What `back_up` returns, after whether it finished.
Extremes = tuple[bool, float, float, float, float, int, int]
_FAULT: Extremes = False, 0.0, 0.0, 0.0, 0.0, 0, 0


def _add(total: float, term: float) -> float:
    """Compiled, a sum of these is taken in any order. ``fastmath`` would reach the user's code."""
    return total + term


@intrinsic  # type: ignore[untyped-decorator]
def _loose_sum(context: Any, total: Any, term: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=["reassoc"])

    return numba.float64(numba.float64, numba.float64), generate


@overload(_add, inline="always")
def _compile_add(total, term):  # type: ignore[no-untyped-def]
    return lambda total, term: _loose_sum(total, term)


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def _advance(point: Words, shape: tuple[int, ...]) -> None:
    for field in range(len(shape) - 1, -1, -1):
        point[0, field] += 1
        if point[0, field] < shape[field]:
            break
        point[0, field] = 0


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def back_up(
    low: int,
    high: int,
    point: Words,
    outcomes: Any,
    offer: Any,
    is_terminal: Any,
    example: Any,
    shape: tuple[int, ...],
    ended: Bools,
    sign: float,
    discount: float,
    base: Floats | None,
    seen: Bools | None,
    values: Floats,
    out: Floats,
    choice: Actions,
    is_fixed: bool,
) -> Extremes:
    """Back up with the best action, or if it ``is_fixed`` with the one whose place is ``choice``.

    ``point`` holds the fields of the current state, so it shows where a fault lies. Returns the
    least and greatest change, the size of ``values``, the most that the rewards' rounding can do,
    the longest row, and the number of outcomes.
    """
    least, greatest, size, blur, longest, work = math.inf, -math.inf, 0.0, 0.0, 0, 0
    for number in range(low, high):
        state, best, ceiling, winner = state_at(example, point), -math.inf, -math.inf, NO_CHOICE
        over = ended[number] if ended.size else False
        if is_terminal is not None:
            over = is_terminal(state)
        if over:
            best = ceiling = 0.0
        else:
            position, only = -1, choice[number] if is_fixed else -1
            if is_fixed and only == NO_CHOICE:
                return _FAULT
            for option in options_in(offer, state):
                position += 1
                if position < only:
                    continue
                if position > MOST_PER_STATE:
                    return _FAULT
                total = worth = magnitude = 0.0
                count = n_ends = n_faults = n_bans = 0
                # With no branches, this vectorises where the user's function is a counted loop.
                for chance, reached, given in outcomes(state, action_of(offer, option)):
                    count += 1
                    if count >= MOST_PER_STATE:
                        return _FAULT
                    happens, place, later = chance != 0, OUTSIDE, 0.0
                    reward = sign * given if happens else 0.0
                    if reached is None:
                        n_ends += happens
                    else:
                        place = place_of(reached, shape)
                        n_faults += happens & (place == OUTSIDE)
                        later = values[place]  # outside, the last: it is not used
                        if seen is not None and happens:
                            seen[place] = True
                    n_faults += chance < 0
                    n_bans += reward == -math.inf
                    extent = abs(reward)
                    if base is not None:
                        rise = (base[place] if place != OUTSIDE else 0.0) - base[number]
                        reward += discount * rise - (1 - discount) * base[number]
                        extent += abs(rise) + (1 - discount) * abs(base[number])
                    total, magnitude = _add(total, chance), _add(magnitude, chance * extent)
                    worth = _add(worth, chance * (reward + discount * later))
                if n_ends:  # the end is a state whose value never changes
                    least, greatest = min(least, 0.0), max(greatest, 0.0)
                longest, work = max(longest, count), work + count
                if not n_bans:
                    if n_faults or not (abs(total - 1) <= SUM_TOLERANCE and magnitude < math.inf):
                        return _FAULT
                    worth /= total
                    # Only a pair that could be the best counts, so a huge penalty blurs nothing.
                    ceiling = max(ceiling, worth + (2 * count + 16) * UNIT * magnitude)
                    if worth > best:
                        best, winner = worth, position
                if is_fixed:
                    break
            if winner == NO_CHOICE:
                return _FAULT
        out[number], choice[number], change = best, winner, best - values[number]
        least, greatest = min(least, change), max(greatest, change)
        size, blur = max(size, abs(values[number])), max(blur, ceiling - best)
        _advance(point, shape)
    return True, least, greatest, size, blur, longest, work


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def write_chosen(
    point: Words, offer: Any, example: Any, option: Any, shape: Any, choice: Actions, out: Words
) -> None:
    """Encode the action at each place of ``choice``, for the states from ``point`` on."""
    for k in range(choice.size):
        if choice[k] != NO_CHOICE:
            position = 0
            for action in offer(state_at(example, point)):
                if position == choice[k]:
                    encode(action, option, out, k)
                    break
                position += 1  # noqa: SIM113
        _advance(point, shape)


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def mark_terminal(point: Words, is_terminal: Any, example: Any, shape: Any, out: Bools) -> None:
    for k in range(out.size):
        out[k] = is_terminal(state_at(example, point))
        _advance(point, shape)
