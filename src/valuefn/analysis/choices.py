"""How much each state's choice matters: what is lost by taking another action once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Actions, Floats, Indices, Ints, ranges
from valuefn.core.jit import kernel
from valuefn.mdp.bellman import pair_worths
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.storage import Pairs, Stage, expectation


class Choices(NamedTuple):
    """One step's regrets, in each state against the action that the solution takes.

    Attributes:
        runner_up: The best other action, or -1 where there is none.
        margin: What that action loses; infinite where there is none.
    """

    pairs: Pairs
    regrets: Floats
    runner_up: Actions
    margin: Floats

    def table(self, states: Ints, n_actions: int) -> Floats:
        """Return the regret of every action in some states, and NaN where it is forbidden."""
        begins = self.pairs.first[states].astype(np.int64)
        counts = self.pairs.first[states + 1] - begins
        own = ranges(begins, counts)
        table = np.full((states.size, n_actions), np.nan)
        table[np.repeat(np.arange(states.size), counts), self.pairs.actions[own]] = self.regrets[
            own
        ]
        return table


def choices_at(solution: MDPSolution, step: int = 0) -> Choices:
    stage, discount, later = _at(solution, step)
    policy = np.array(solution._at(solution.policy, step))
    regrets, pairs = pair_worths(stage, discount, later), stage.pairs
    runner_up, margin = np.empty(policy.size, np.int32), np.empty(policy.size)
    _to_regrets(pairs.first, pairs.actions, policy, regrets, runner_up, margin)
    return Choices(pairs, regrets, runner_up, margin)


def advantages(solution: MDPSolution, places: Ints, these: Actions, those: Actions) -> Floats:
    """Return by how much the policy ``these`` beats ``those``, at some places of their arrays."""
    steps, states = np.divmod(places, solution.model.n_states)
    gains, edges = np.empty(places.size), np.flatnonzero(steps[1:] != steps[:-1]) + 1
    for part in map(slice, [0, *edges], [*edges, None]):
        stage, discount, later = _at(solution, int(steps[part.start]))
        pairs = stage.pairs
        model = pairs.first, pairs.actions, pairs.row, *pairs.rows, stage.rewards, discount
        compared = these.take(places[part]), those.take(places[part])
        _compare(*model, later, states[part], *compared, gains[part])
    return gains


def _at(solution: MDPSolution, step: int) -> tuple[Stage, float, Floats]:
    model = solution.model
    later = np.append(model._problem.names.signed(solution._at(solution.values, step + 1)), 0.0)
    return model._problem.stage_at(step), model.discount, later


@kernel
def _to_regrets(
    first: Indices,
    actions: Actions,
    policy: Actions,
    worths: Floats,
    runner_up: Actions,
    margin: Floats,
) -> None:
    for state in range(policy.size):
        taken = worths[first[state]]
        for pair in range(first[state], first[state + 1]):
            if actions[pair] == policy[state]:
                taken = worths[pair]
        runner_up[state], margin[state] = -1, np.inf
        has_choice = first[state + 1] - first[state] > 1
        for pair in range(first[state], first[state + 1]):
            worths[pair] = taken - worths[pair] if taken > worths[pair] else 0.0
            if has_choice and actions[pair] != policy[state] and worths[pair] < margin[state]:
                runner_up[state], margin[state] = actions[pair], worths[pair]


@kernel
def _compare(
    first: Indices,
    actions: Actions,
    rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
    states: Ints,
    these: Actions,
    those: Actions,
    gains: Floats,
) -> None:
    for place in range(states.size):
        this = that = -np.inf
        for pair in range(first[states[place]], first[states[place] + 1]):
            if actions[pair] == these[place] or actions[pair] == those[place]:
                row = rows[pair]
                mean = expectation(starts[row], starts[row + 1], targets, probabilities, values)
                this = rewards[pair] + discount * mean if actions[pair] == these[place] else this
                that = rewards[pair] + discount * mean if actions[pair] == those[place] else that
        gains[place] = 0.0 if this == that else this - that
