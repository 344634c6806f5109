"""Search through plain Python functions."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from valuefn.core.errors import ModelError
from valuefn.core.labels import sort_labels
from valuefn.implicit.rules import Found, Limits, Rules
from valuefn.mdp.build.listed import END, Listing, renumber
from valuefn.mdp.build.names import call_on_state, describe_pair


class _Numbering(dict[Any, int]):
    """Gives a label the next number when it is first looked up."""

    def __init__(self) -> None:
        self.labels: list[Any] = []

    def __missing__(self, label: Any) -> int:
        self[label] = number = len(self.labels)
        self.labels.append(label)
        return number


def search(rules: Rules, limits: Limits) -> Found:
    """Visit the states breadth first, listing every pair's outcomes."""
    states, actions = _Numbering(), _Numbering()
    states[None] = END
    for state in rules.starts:
        states[state]
    for action in () if callable(rules.actions) else rules.actions:
        actions[action]
    pair_states, pair_actions, starts = array("i"), array("i"), array("q", [0])
    targets, chances, rewards, terminal = array("i"), array("d"), array("d"), array("b")
    budget, forbidding = limits.transitions, rules.forbidding

    for number, state in enumerate(states.labels):  # the list grows as the loop runs
        terminal.append(_is_terminal(rules, state))
        for action in () if terminal[-1] else _actions_in(rules, state, budget):
            try:
                for chance, successor, reward in islice(rules.outcomes(state, action), budget + 1):
                    budget -= 1
                    if chance != 0:
                        if reward == forbidding:
                            del targets[starts[-1] :], chances[starts[-1] :], rewards[starts[-1] :]
                            break
                        chances.append(chance)
                        rewards.append(reward)
                        targets.append(states[successor])
                else:
                    pair_states.append(number)
                    pair_actions.append(actions[action])
                    starts.append(len(targets))
            except Exception as error:
                raise _failure(state, action, error) from error
            if budget < 0:
                raise limits.exceeded("transitions", state)
            if len(states.labels) > limits.states:
                raise limits.exceeded("states", states.labels[-1])

    if not actions:  # every state is terminal or at fault, but arrays need a column
        actions[None]
    state_labels, state_numbers = sort_labels(states.labels, "state")
    action_labels, action_numbers = sort_labels(actions.labels, "action")
    columns = pair_states, pair_actions, starts, targets, chances, rewards
    listing = renumber(Listing(*map(np.asarray, columns)), state_numbers, action_numbers)
    ended = np.empty(len(terminal), np.bool_)
    ended[state_numbers] = terminal
    return Found(state_labels, action_labels, listing, ended)


def retrace(rules: Rules, state: Any, limits: Limits) -> None:
    """Raise the `ModelError` for whatever the user's functions do wrong in ``state``."""
    for action in (
        () if _is_terminal(rules, state) else _actions_in(rules, state, limits.transitions)
    ):
        try:
            for _ in islice(rules.outcomes(state, action), limits.transitions):
                pass
        except Exception as error:
            raise _failure(state, action, error) from error


def _failure(state: Any, action: Any, error: Exception) -> ModelError:
    advice = ""
    if error.__traceback__ is not None and error.__traceback__.tb_next is None:
        advice = " It must yield (probability, next_state, reward), with a hashable state."
    return ModelError(f"outcomes failed for {describe_pair(state, action)}: {error!r}.{advice}")


def _is_terminal(rules: Rules, state: Any) -> bool:
    ends = rules.terminal
    if callable(ends):
        return bool(call_on_state(lambda state: bool(ends(state)), state, name="terminal"))
    return state in ends


def _actions_in(rules: Rules, state: Any, most: int) -> Iterator[Any]:
    offer = rules.actions
    if not callable(offer):
        return iter(offer)
    distinct: dict[Any, None] = call_on_state(
        lambda state: dict.fromkeys(islice(offer(state), most + 1)), state, name="actions"
    )
    return iter(distinct)
