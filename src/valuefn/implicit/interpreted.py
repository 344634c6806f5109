"""Search through plain Python functions."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.labels import Labels, sort_labels
from valuefn.implicit.faults import actions_in, estimates, failure, is_outside, is_terminal, retrace
from valuefn.implicit.rules import Limits, Rules
from valuefn.mdp.build.listed import END, Listing


class _Numbering(dict[Any, int]):
    """Gives a label the next number when it is first looked up."""

    def __init__(self) -> None:
        self.labels: list[Any] = []

    def __missing__(self, label: Any) -> int:
        self[label] = number = len(self.labels)
        self.labels.append(label)
        return number


class PythonExplorer:
    """Implements `rules.Explorer`."""

    def __init__(self, rules: Rules, limits: Limits) -> None:
        self._rules, self._limits, self._budget = rules.uncompiled(), limits, limits.transitions
        self._states, self._actions = _Numbering(), _Numbering()
        self._states[None] = END
        for state in rules.starts:
            self._states[state]
        for action in () if callable(rules.actions) else rules.actions:
            self._actions[action]

    @property
    def n_found(self) -> int:
        return len(self._states.labels)

    def visit(self, numbers: Ints) -> tuple[Listing, Bools]:
        return self._list((number, self._states.labels[number]) for number in numbers.tolist())

    def visit_all(self) -> tuple[Listing, Bools]:
        """Visit the states breadth first."""
        return self._list(enumerate(self._states.labels))  # the list grows as the loop runs

    def _list(self, queue: Iterable[tuple[int, Any]]) -> tuple[Listing, Bools]:
        rules, limits, states, actions = self._rules, self._limits, self._states, self._actions
        pair_states, pair_actions, starts = array("i"), array("i"), array("q", [0])
        targets, chances, rewards, terminal = array("i"), array("d"), array("d"), array("b")
        budget, forbidding = self._budget, rules.forbidding
        for number, state in queue:
            terminal.append(is_terminal(rules, state))
            known = len(states.labels)
            for action in () if terminal[-1] else actions_in(rules, state, budget):
                try:
                    for chance, reached, reward in islice(
                        rules.outcomes(state, action), budget + 1
                    ):
                        budget -= 1
                        if chance != 0:
                            if reward == forbidding:
                                first = starts[-1]
                                del targets[first:], chances[first:], rewards[first:]
                                break
                            chances.append(chance)
                            rewards.append(reward)
                            targets.append(states[reached])
                    else:
                        pair_states.append(number)
                        pair_actions.append(actions[action])
                        starts.append(len(targets))
                except Exception as error:
                    raise failure(state, action, error) from error
                if budget < 0:
                    raise limits.exceeded("transitions", state)
                if len(states.labels) > limits.states:
                    raise limits.exceeded("states", states.labels[-1])
            if rules.shape and any(is_outside(rules, new) for new in states.labels[known:]):
                retrace(rules, state)
        self._budget = budget
        columns = pair_states, pair_actions, starts, targets, chances, rewards
        return Listing(*map(np.asarray, columns)), np.array(terminal, np.bool_)

    def label(self, number: int) -> Any:
        return self._states.labels[number]

    def sorted_labels(self, numbers: Ints) -> tuple[Labels, Ints]:
        labels, places = sort_labels([self._states.labels[k] for k in numbers.tolist()], "state")
        return labels, np.argsort(places)

    def action_labels(self) -> list[Any]:
        return self._actions.labels

    def measure(self, function: Callable[[Any], float], numbers: Ints) -> Floats:
        return estimates(function, map(self.label, numbers.tolist()))
