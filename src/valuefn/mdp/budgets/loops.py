"""With no discount, a policy that is best at some prices can still loop in a way that is no use."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Actions, Bools, Floats
from valuefn.mdp.graph.end_components import end_components
from valuefn.mdp.graph.reach import attract
from valuefn.mdp.policies import chosen_pairs
from valuefn.mdp.storage import NONE, TERMINAL_ROW, Pairs, Rows, Stage

_STOP = -1


class Rests:
    """The places where a policy can stay for ever on ``free`` pairs, which earn and use nothing.

    A loop whose usage has no price yet, or whose reward is left out, looks free too. So prices are
    solved for with every policy made to end, and with a way to stop in each of these places.
    """

    def __init__(self, pairs: Pairs, free: Bools) -> None:
        inside, self._leader = end_components(pairs, free, np.zeros(pairs.n_states, np.uint32))
        states = pairs.states()[inside]
        self._staying = np.zeros(pairs.n_states, np.int32)
        self._staying[states] = pairs.actions[inside]
        leaders = np.unique(self._leader[states])
        self._pairs, self._places = pairs, pairs.first[leaders + 1].astype(np.intp)
        if leaders.size:  # each stop is one more pair, which leads to one more terminal state
            rows, self._places = pairs.rows, np.append(self._places, pairs.row.size)
            first = pairs.first + np.searchsorted(leaders, np.arange(pairs.first.size))
            leads = np.append(np.full(leaders.size, rows.starts.size - 1), TERMINAL_ROW)
            self._pairs = Pairs(
                Rows(
                    np.append(rows.starts, rows.starts[-1:] + 1),
                    np.append(rows.targets, np.uint32(pairs.n_states)),
                    np.append(rows.probabilities, 1.0),
                ),
                np.append(first, first[-1] + 1).astype(np.uint32),
                np.insert(pairs.actions, self._places, _STOP),
                np.insert(pairs.row, self._places, leads),
            )

    def with_stops(self, rewards: Floats) -> Stage:
        return Stage(self._pairs, np.insert(rewards, self._places, 0.0))

    def without_stops(self, policy: Actions) -> Actions:
        """Where the policy stops, stay instead."""
        stops = policy[self._leader[: policy.size]] == _STOP
        return np.where(stops, self._staying[: policy.size], policy)


def led_to(pairs: Pairs, policy: Actions, state: int) -> Actions | None:
    """Change a policy so that it leads to ``state`` from everywhere; None if it does, or none can.

    Loops that tie at some prices differ in reward and usage, so their policy has no one average.
    """
    taken, goal = np.zeros(pairs.row.size, np.bool_), np.arange(pairs.n_states) == state
    taken[chosen_pairs(pairs, policy)] = True
    arriving = attract(pairs, taken, goal).reached
    if arriving.all():
        return None
    reached, _, choice = attract(pairs, np.ones_like(taken), arriving)
    if not reached.all():
        return None
    led, changed = policy.copy(), np.flatnonzero(choice != NONE)
    led[changed] = pairs.actions[choice[changed]]
    return led
