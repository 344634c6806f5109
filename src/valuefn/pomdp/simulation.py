"""Sample episodes of a policy that sees only the observations."""

from __future__ import annotations

import math
from array import array
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import NO_FLOATS, Actions, Bools, Floats, Indices, Ints, read_only
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.core.run import Run
from valuefn.core.sampling import Seed, generator, pick, stream_keys, uniform
from valuefn.core.threads import run_blocks, split
from valuefn.core.transitions import Simulation, Steps
from valuefn.mdp.simulation import MOST_RECORDED, NEGLIGIBLE
from valuefn.mdp.storage import NONE, OutcomeRewards
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.dynamics import Belief, Branches, Dynamics, branch
from valuefn.pomdp.graph import PolicyGraph
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.policies import POMDPPolicy, Rule, checked_policy
from valuefn.pomdp.vectors import Vectors, best_vector

_PAUSE = 20_000_000  # work between two looks at Ctrl-C
_TINY = 1e-200  # a smaller probability is dropped, before it turns subnormal and slow
#: Positions in an episode's cursor.
_STEP, _STATE, _NODE, _SIZE = range(4)


class _World(NamedTuple):
    dynamics: Dynamics
    spread: OutcomeRewards
    resting: Bools


class _Record(NamedTuple):
    """A row for each step: state, action, next state and observation; and its reward."""

    events: Actions
    rewards: Floats


class POMDPSimulation(Simulation):
    """A `Simulation` whose ``states`` are the hidden ones."""

    _replay: _Script

    @property
    def observations(self) -> Actions:
        """The index of what was observed after each step."""
        return read_only(self._replay.record.events[:, 3])


def simulate(
    model: POMDP, policy: POMDPPolicy, episodes: int, steps: int | None, seed: Seed, run: Run
) -> POMDPSimulation:
    checked, random = checked_policy(model, policy), generator(seed)
    if model.horizon is not None:
        steps = min(steps or model.horizon, model.horizon)
    elif steps is None:
        model._duration()
        steps = math.ceil(math.log(NEGLIGIBLE) / math.log(model.discount)) if model.discount else 1
    firsts = random.choice(model.n_states, episodes, p=model.start)
    script = _Script(model, checked, firsts, stream_keys(random, episodes), steps, run.threads)
    script.play(run)
    least = most = 0.0
    if not script.over.all():
        endless = model.discount == 1 and model.horizon is None
        duration = math.inf if endless else model._duration(steps)
        weight = model.discount**steps * float(np.mean(~script.over)) * duration
        low, high = model._reward_range
        least, most = (weight * low if low < 0 else 0.0), (weight * high if high > 0 else 0.0)
    tail = (-most, -least) if model.minimize else (least, most)
    returns = model.mdp._problem.names.signed(script.returns)
    return POMDPSimulation(returns, script.lengths, tail, script, model.n_states)


class _Script:
    """Episodes that can be played again, to record their steps.

    A function need not repeat itself, so its actions are kept, and replayed in its place.
    """

    def __init__(
        self,
        model: POMDP,
        policy: Vectors | PolicyGraph | Rule,
        firsts: Ints,
        keys: NDArray[np.uint64],
        steps: int,
        threads: int,
    ) -> None:
        self._model, self._firsts, self._keys, self._steps = model, firsts, keys, steps
        stage, beliefs = model.mdp._problem.only_stage, model._roots[1]
        spread = stage.outcome_rewards or OutcomeRewards(np.empty(0, np.uint32), NO_FLOATS)
        self._world = _World(model._dynamics, spread, stage.at_rest)
        self._root_of = np.zeros(model.n_states, np.int64)
        for root, belief in enumerate(beliefs):
            self._root_of[belief.states] = root
        self._vectors = Vectors.whole(model.n_states, [])
        self._graph, self._nodes = np.empty((0, 1), np.int32), np.zeros(len(beliefs), np.int64)
        if isinstance(policy, Vectors):
            self._vectors = policy
        elif isinstance(policy, PolicyGraph):
            self._graph = np.column_stack([policy.complete(), policy.actions])
            self._nodes[:] = policy.first_nodes(model)
        self._rule = policy if callable(policy) else None
        self._taken = array("i")
        self._threads = 1 if callable(policy) else threads
        self.returns, self.lengths = np.zeros(firsts.size), np.zeros(firsts.size, np.int64)
        self.over = np.zeros(firsts.size, np.bool_)

    def play(self, run: Run, record: _Record | None = None) -> None:
        count, starts = self._firsts.size, np.append(0, self.lengths.cumsum())
        each = self._steps * (self._vectors.values.size // self._vectors.n_blocks + 100)
        batch = max(_PAUSE // max(each, 1), 1) * self._threads * 4
        for low in range(0, count, batch):
            size = min(batch, count - low)
            blocks = [(low + a, low + b) for a, b in split(size, size * each, self._threads)]
            run_blocks(self._play_range, blocks, self._threads, record, starts)
            run.iterations = low + size
            run.report(math.inf, run.iterations / count)
        self._rule = None

    def _play_range(self, low: int, high: int, record: _Record | None, starts: Ints) -> None:
        model, world = self._model, self._world
        out, scores, total = model._branches(), self._vectors.scratch(), np.zeros(1)
        states, weights = np.empty(model.n_states, np.uint32), np.empty(model.n_states)
        own = _Record(np.empty((0, 4), np.int32), NO_FLOATS)
        for episode in range(low, high):
            root = self._root_of[self._firsts[episode]]
            size = model._roots[1][root].states.size
            states[:size], weights[:size] = model._roots[1][root]
            cursor, total[0] = np.array([0, self._firsts[episode], self._nodes[root], size]), 0.0
            if record is not None:
                rows = slice(starts[episode], starts[episode + 1])
                own = _Record(record.events[rows], record.rewards[rows])
            while cursor[_STEP] < self._steps and not world.resting[cursor[_STATE]]:
                action, step, size = -1, int(cursor[_STEP]), cursor[_SIZE]
                if self._rule is not None:
                    action = self._rule(Belief(states[:size], weights[:size]), step)
                    self._taken.append(action)
                elif self._taken:
                    action = self._taken[starts[episode] + step]
                _play(
                    world,
                    self._vectors,
                    self._graph,
                    action,
                    self._keys[episode],
                    self._steps,
                    *(cursor, total, states, weights, out, scores, own),
                )
            if record is None:
                self.returns[episode], self.lengths[episode] = total[0], cursor[_STEP]
                self.over[episode] = cursor[_STEP] == model.horizon or world.resting[cursor[_STATE]]

    @cached_property
    def record(self) -> _Record:
        size = int(self.lengths.sum())
        if size > MOST_RECORDED:
            raise ModelError(f"{size:,} steps are too many to lay out. Simulate fewer episodes.")
        record = _Record(np.empty((size, 4), np.int32), np.empty(size))
        self.play(Run(), record)
        return record

    def __call__(self) -> Steps:
        events, rewards = self.record
        terminated, truncated = np.zeros((2, rewards.size), np.bool_)
        played = self.lengths > 0
        lasts = self.lengths.cumsum()[played] - 1
        terminated[lasts], truncated[lasts] = self.over[played], ~self.over[played]
        rewards = self._model.mdp._problem.names.signed(rewards)
        return Steps(events[:, 0], events[:, 1], rewards, events[:, 2], terminated, truncated)


@kernel
def _play(
    world: _World,
    vectors: Vectors,
    graph: Actions,
    forced: int,
    key: np.uint64,
    steps: int,
    cursor: Ints,
    total: Floats,
    states: Indices,
    weights: Floats,
    out: Branches,
    scores: Floats,
    record: _Record,
) -> None:
    """Go on with an episode for a while, or for one step with the ``forced`` action.

    A row of ``graph`` holds a node's successors, then its action. With none, beliefs are kept.
    """
    keep_compact()
    dynamics, work = world.dynamics, 0
    step, state, node, size = cursor[_STEP], cursor[_STATE], cursor[_NODE], cursor[_SIZE]
    last_layer = (vectors.first.size - 1) // vectors.n_blocks - 1
    while step < steps and work < _PAUSE and not world.resting[state]:
        action = forced
        if len(graph):
            action = graph[node, dynamics.n_signals]
        elif forced < 0:
            layer = min(step, last_layer)
            best = best_vector(vectors, layer, states[:size], weights[:size], scores)[0]
            action = vectors.actions[best]
        row, pair = dynamics.row[state, action], state * dynamics.row.shape[1] + action
        start = dynamics.starts[row]
        entry = pick(dynamics.chances, start, dynamics.starts[row + 1], uniform(key, 2 * step))
        target, reward = dynamics.targets[entry], dynamics.rewards[state, action]
        if world.spread.starts.size and world.spread.starts[pair] != NONE:
            reward = world.spread.values[world.spread.starts[pair] + entry - start]
        row, level = dynamics.sensor_row[target, action], uniform(key, 2 * step + 1)
        low, high = dynamics.sensor_starts[row], dynamics.sensor_starts[row + 1]
        signal = dynamics.signals[pick(dynamics.likelihoods, low, high, level)]
        total[0] += dynamics.discount ** float(step) * reward
        if record.rewards.size:
            record.events[step, 0], record.events[step, 1] = state, action
            record.events[step, 2], record.events[step, 3] = target, signal
            record.rewards[step] = reward
        if len(graph):
            node = graph[node, signal]
        else:
            work += branch(dynamics, states[:size], weights[:size], action, _TINY, out)
            work += size * scores.size // 4
            if out.stops[signal] > out.starts[signal]:
                size = np.int64(out.stops[signal]) - np.int64(out.starts[signal])
                for i in range(size):
                    states[i] = out.states[out.starts[signal] + i]
                    weights[i] = out.weights[out.starts[signal] + i]
        step, state, work = step + 1, np.int64(target), work + (20 if forced < 0 else _PAUSE)
    cursor[_STEP], cursor[_STATE], cursor[_NODE], cursor[_SIZE] = step, state, node, size
