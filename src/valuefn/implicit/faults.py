"""Call the user's functions in Python, and say in which state and action they go wrong."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.implicit.grid import OUTSIDE, place_of
from valuefn.implicit.rules import Rules
from valuefn.mdp.build.names import SUM_TOLERANCE, call_on_state, describe_pair

#: The most actions of one state, and the most outcomes of one action.
MOST_PER_STATE = 10_000_000


def outcomes_of(rules: Rules, state: Any, action: Any) -> list[tuple[float, Any, float]] | None:
    """Return the checked outcomes that can happen, or None if the pair is forbidden."""
    found, place = [], describe_pair(state, action)
    try:
        for chance, reached, reward in islice(rules.outcomes(state, action), MOST_PER_STATE):
            if chance != 0:
                found.append((float(chance), reached, float(reward)))
                if reward == rules.forbidding:
                    return None
    except Exception as error:
        raise failure(state, action, error) from error
    for chance, _, reward in found:
        if not 0 < chance < math.inf:
            raise ModelError(f"An outcome of {place} has the probability {chance}.")
        if not math.isfinite(reward):
            noun = "cost" if rules.forbidding > 0 else "reward"
            raise ModelError(f"An outcome of {place} has the {noun} {reward}.")
    if abs((total := math.fsum(chance for chance, _, _ in found)) - 1) > SUM_TOLERANCE:
        raise ModelError(f"Probabilities for {place} sum to {total:.12g}, not 1.")
    return found


def is_outside(rules: Rules, state: Any) -> bool:
    if rules.shape is None:
        return False
    is_alike = isinstance(state, tuple) == isinstance(rules.starts[0], tuple)
    return not is_alike or place_of(state, rules.shape) == OUTSIDE


def retrace(rules: Rules, state: Any) -> None:
    """Raise the `ModelError` for whatever the user's functions do wrong in ``state``."""
    rules = rules.uncompiled()
    if is_terminal(rules, state):
        return
    can_act = False
    for count, action in enumerate(actions_in(rules, state)):
        if count == MOST_PER_STATE:
            raise ModelError(f"State {state!r} has more than {MOST_PER_STATE:,} actions.")
        found = outcomes_of(rules, state, action)
        can_act |= found is not None
        for _, reached, _ in found or ():
            if reached is not None and is_outside(rules, reached):
                raise ModelError(
                    f"The next state {reached!r} of {describe_pair(state, action)} is outside "
                    f"shape {rules.shape}."
                )
    if not can_act:
        raise ModelError(
            f"No action is allowed in state {state!r}. If it is an end, make it terminal."
        )


def estimates(heuristic: Callable[[Any], float], states: Iterable[Any]) -> Floats:
    function = getattr(heuristic, "py_func", heuristic)

    def estimate(state: Any) -> float:
        return float(function(state))

    return np.array([call_on_state(estimate, state, name="heuristic") for state in states], float)


def failure(state: Any, action: Any, error: Exception) -> ModelError:
    advice = ""
    if error.__traceback__ is not None and error.__traceback__.tb_next is None:
        advice = " It must yield (probability, next_state, reward), with a hashable state."
    return ModelError(f"outcomes failed for {describe_pair(state, action)}: {error!r}.{advice}")


def is_terminal(rules: Rules, state: Any) -> bool:
    ends = rules.terminal
    if callable(ends):
        return bool(call_on_state(lambda state: bool(ends(state)), state, name="terminal"))
    return state in ends


def actions_in(rules: Rules, state: Any, most: int = MOST_PER_STATE) -> Iterator[Any]:
    offer = rules.actions
    if not callable(offer):
        return iter(offer)
    distinct: dict[Any, None] = call_on_state(
        lambda state: dict.fromkeys(islice(offer(state), most + 1)), state, name="actions"
    )
    return iter(distinct)
