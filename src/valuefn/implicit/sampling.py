"""Draw one outcome of a state and an action, in compiled code or in Python."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from valuefn.implicit.encoding import Words, encode, fields_of
from valuefn.implicit.faults import MOST_PER_STATE, actions_in, is_terminal, outcomes_of, retrace
from valuefn.implicit.grid import OUTSIDE, place_of
from valuefn.implicit.model import ImplicitMDP
from valuefn.mdp.build.names import SUM_TOLERANCE

#: What a draw did. An action STAYS if it surely neither moves nor earns; it ENDS in no state.
MOVES, STAYS, ENDS, FORBIDDEN, FAULT = range(5)
#: The rows of `draw`'s scratch.
BEFORE, AFTER, _SPARE = range(3)
_MOST_REMEMBERED = 2**16


@register_jitable  # type: ignore[untyped-decorator]
def draw(
    outcomes: Any, state: Any, action: Any, level: float, shape: Any, forbidding: float, rows: Words
) -> tuple[int, float]:
    """Write the outcome at ``level`` to ``rows[AFTER]``. ``rows[BEFORE]`` must hold ``state``."""
    total, earned, status, count = 0.0, 0.0, FAULT, 0
    stays = is_sound = True
    for chance, reached, reward in outcomes(state, action):
        count += 1
        if count > MOST_PER_STATE:
            return FAULT, 0.0
        if chance == 0:
            continue
        if reward == forbidding:
            return FORBIDDEN, 0.0
        is_sound &= chance > 0 and abs(reward) < math.inf
        if reached is None:
            stays = False
            if total <= level:
                status, earned = ENDS, reward
        else:
            if shape is not None:
                is_sound &= place_of(reached, shape) != OUTSIDE
            if total <= level:
                status, earned = MOVES, reward
                encode(reached, state, rows, AFTER)
            stays &= reward == 0
            if stays:
                encode(reached, state, rows, _SPARE)
                for field in range(rows.shape[1]):
                    stays &= rows[_SPARE, field] == rows[BEFORE, field]
        total += chance
    if not (is_sound and abs(total - 1) <= SUM_TOLERANCE):
        return FAULT, 0.0
    return STAYS if stays else status, earned


def compiled_terminal(model: ImplicitMDP) -> Any:
    """Return a compiled predicate for the terminal states, or None if there are none."""
    rules = model._prepared(True)
    if callable(rules.terminal):
        return rules.terminal
    if not rules.terminal:
        return None
    kept = vars(rules)  # which a model neither pickles nor shares
    if "_predicate" not in kept:
        kept["_predicate"] = _membership(rules.terminal, isinstance(rules.starts[0], tuple))
    return kept["_predicate"]


def _membership(states: Iterable[Any], is_tuple: bool) -> Any:
    table = np.array(sorted(map(fields_of, states)), np.int64)
    as_fields = numba.njit((lambda state: state) if is_tuple else (lambda state: (state,)))

    def is_among(state: Any) -> bool:
        fields, low, high = as_fields(state), 0, len(table)
        while low < high:
            middle, field = (low + high) // 2, 0
            while field < len(fields) and fields[field] == table[middle, field]:
                field += 1
            if field == len(fields):
                return True
            is_later = fields[field] > table[middle, field]
            low, high = (middle + 1, high) if is_later else (low, middle)
        return False

    return numba.njit(is_among)


class PythonDraws:
    """Checked outcomes from the plain functions. Those of recent states are remembered."""

    def __init__(self, model: ImplicitMDP) -> None:
        self.model, self.rules = model, model._rules.uncompiled()
        self._pairs: dict[Any, Any] = {}
        self._offers: dict[Any, tuple[dict[Any, None], bool]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PythonDraws, (self.model,)

    def outcomes(self, state: Any, action: Any) -> tuple[list[float], Any]:
        """Return the running total of the chances, and the outcomes or None if forbidden."""
        known = self._pairs.get((state, action))
        if known is None:
            found, shape = outcomes_of(self.rules, state, action), self.model.shape
            for _, reached, _ in found or ():
                if shape and reached is not None and place_of(reached, shape) == OUTSIDE:
                    retrace(self.rules, state)
            if len(self._pairs) > _MOST_REMEMBERED:
                self._pairs.clear()
            running = list(accumulate(chance for chance, _, _ in found or ()))
            known = self._pairs[state, action] = running[:-1], found
        return known

    def draw(self, state: Any, action: Any, level: float) -> tuple[int, Any, float]:
        running, found = self.outcomes(state, action)
        if found is None:
            return FORBIDDEN, state, 0.0
        _, reached, reward = found[bisect_right(running, level)]
        if reached is None:
            return ENDS, state, reward
        return STAYS if not reward and _stays(state, found) else MOVES, reached, reward

    def allowed(self, state: Any) -> dict[Any, None]:
        """Return the actions that are offered and not forbidden; none in a terminal state."""
        return self._offer(state)[0]

    def rests(self, state: Any) -> bool:
        """Whether the state is terminal, or no action leaves it or earns anything."""
        return self._offer(state)[1]

    def _offer(self, state: Any) -> tuple[dict[Any, None], bool]:
        if state not in self._offers:
            if len(self._offers) > _MOST_REMEMBERED:
                self._offers.clear()
            is_over = is_terminal(self.rules, state)
            offered = () if is_over else actions_in(self.rules, state)
            found = {action: self.outcomes(state, action)[1] for action in offered}
            allowed = {action: None for action in found if found[action] is not None}
            if not (allowed or is_over):
                retrace(self.rules, state)
            self._offers[state] = allowed, all(_stays(state, found[a]) for a in allowed)
        return self._offers[state]


def _stays(state: Any, found: Any) -> bool:
    return all(reached == state and not reward for _, reached, reward in found)
