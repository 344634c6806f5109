"""Steps sampled from a stored `MDP`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Floats, Indices
from valuefn.core.errors import ModelError
from valuefn.core.jit import helper, kernel
from valuefn.core.sampling import pick
from valuefn.features.recipes import Recipe
from valuefn.learn.loop import GOES_ON, TERMINATED, Lane, Log, Rule, run_loop
from valuefn.learn.rates import Memory
from valuefn.learn.sources.source import Source, negligible_after
from valuefn.learn.traces import Trace
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.model import MDP
from valuefn.mdp.simulation import idle_states
from valuefn.mdp.storage import NONE

if TYPE_CHECKING:
    from valuefn.learn.agent import Agent

# No episode is cut sooner, or before it could have crossed the model several times.
_LEAST_CUT = 1000


class _World(NamedTuple):
    """``spans[s, a]`` has a pair's first and last entry, its first reward and 1 if it has more."""

    first_states: Indices
    running_chances: Floats
    spans: Indices
    targets: Indices
    probabilities: Floats
    rewards: Floats
    ended: Bools


def require_stationary(criterion: Criterion) -> None:
    if criterion.horizon is not None or criterion.average:
        raise ModelError(
            f"The model's criterion is {criterion}, but these learners need a discount, or the "
            "total until the end. Use model.replace(discount=..., horizon=None)."
        )


def starts_at_end() -> ModelError:
    return ModelError("The model starts in a terminal state, so there is nothing to learn.")


class StoredSource(Source):
    def __init__(self, model: MDP) -> None:
        problem = model._problem
        require_stationary(problem.criterion)
        self.states, self.actions, self.minimize = problem.names
        self.discount, stage = model.discount, problem.only_stage
        pairs, spread, ended = stage.pairs, stage.outcome_rewards, idle_states(stage)
        rewards, places = stage.rewards, np.arange(stage.rewards.size)
        varies = np.zeros(places.size, np.bool_) if spread is None else spread.starts != NONE
        if spread is not None:
            places = np.where(varies, spread.starts.astype(np.int64) + places.size, places)
            rewards = np.concatenate([rewards, spread.values])
        bounds = pairs.rows.starts[pairs.row], pairs.rows.starts[pairs.row + 1]
        spans = np.full((pairs.n_states, model.n_actions, 4), NONE, np.uint32)
        spans[pairs.states(), pairs.actions] = np.column_stack([*bounds, places, varies])
        self.allowed = spans[: model.n_states, :, 0] != NONE
        chances = np.where(ended[: model.n_states], 0.0, problem.start_chances())
        first = np.flatnonzero(chances).astype(np.uint32)
        if not first.size:
            raise starts_at_end()
        running = np.cumsum(chances[first])
        self._world = _World(
            *(first, running / running[-1], spans, *pairs.rows[1:]),
            *(problem.names.signed(rewards), ended),
        )
        self._lane: Lane | None = None

    def max_steps(self, discount: float) -> int:
        crossing = max(_LEAST_CUT, 10 * self._world.ended.size)
        return crossing if discount == 1 else max(negligible_after(discount), 2)

    def play(self, agent: Agent, until: int) -> None:
        self._lane = self._lane or agent.lane(np.zeros(1, np.uint64))
        parts = agent.recipe, agent.weights, agent.memory, agent.traces[0], self._lane, agent.log
        self.check(_play(self._world, until, agent.rule, *parts), agent)


@helper
def _begin(world: _World, state: Any, level: float) -> int:
    low, high = 0, world.first_states.size - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if world.running_chances[middle] <= level else (low, middle)
    state[0] = world.first_states[low]
    return GOES_ON


@helper
def _advance(world: _World, state: Any, action: int, level: float) -> tuple[int, float]:
    span = world.spans[state[0], np.uint64(action)]
    entry = pick(world.probabilities, span[0], span[1], level)
    reward = world.rewards[span[2] + (entry - span[0]) * span[3]]
    state[0] = world.targets[entry]
    return TERMINATED if world.ended[state[0]] else GOES_ON, reward


@helper
def _allows(world: _World, state: Any, action: Any) -> bool:
    return bool(world.spans[state[0], action, 0] != NONE)


@kernel
def _play(
    world: _World,
    until: int,
    rule: Rule,
    recipe: Recipe,
    weights: Floats,
    memory: Memory,
    trace: Trace | None,
    lane: Lane,
    log: Log,
) -> int:
    return run_loop(
        _begin, _advance, _allows, world, until, rule, recipe, weights, memory, trace, lane, log
    )
