"""Steps from a `Simulator` whose functions are compiled."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Indices
from valuefn.core.errors import ModelError
from valuefn.core.jit import helper, kernel
from valuefn.core.labels import Labels
from valuefn.core.simulator import Simulator, step_failure
from valuefn.features.recipes import Recipe
from valuefn.implicit.encoding import RowSet, Words, find_slot
from valuefn.learn.loop import ACTION, BAD_STATE, GOES_ON, TERMINATED, Lane, Log, Rule, run_loop
from valuefn.learn.rates import Memory
from valuefn.learn.sources.adapter import Adapter, call_adapter
from valuefn.learn.sources.source import Source, negligible_after
from valuefn.learn.sources.streams import needs_features, table_label
from valuefn.learn.traces import Trace
from valuefn.mdp.storage import NONE

if TYPE_CHECKING:
    from valuefn.learn.agent import Agent

# The user's step may be slow, so calls start short and grow to about this long, for Ctrl-C.
_SECONDS_A_CALL = 0.05


class _World(NamedTuple):
    """``raw`` is the simulator's own state. With ``slots``, states are numbered as they come.

    ``vector`` is ``raw``, and then perhaps a flag for each action that says if it is allowed.
    """

    handle: Any
    vector: Floats
    raw: Floats
    n_states: int
    rows: Words
    slots: Indices
    n_found: Words


class JittedSource(Source):
    def __init__(
        self, simulator: Simulator, adapter: Adapter, rng: np.random.Generator, n_flags: int = 0
    ) -> None:
        self.simulator, self._adapter, self._rng = simulator, adapter, rng
        self.actions, self.discount = simulator.actions, simulator.discount
        self.minimize = simulator.minimize
        if simulator.n_states is not None:
            self.states = Labels(range(simulator.n_states), "state")
        vector, count = np.zeros(np.size(adapter.example) + n_flags), np.zeros(1, np.int64)
        raw = vector[: np.size(adapter.example)]
        no_rows = np.empty((0, raw.size), np.int64), np.empty(0, np.uint32)
        self._world = _World(
            adapter.handle(rng), vector, raw, simulator.n_states or 0, *no_rows, count
        )
        self._lane: Lane | None = None
        self._known: RowSet | None = None
        self._stride = 64

    def example(self) -> Any:
        return self._adapter.example

    def max_steps(self, discount: float) -> int:
        return self.simulator.max_steps or max(negligible_after(discount), 2)

    def play(self, agent: Agent, until: int) -> None:
        is_numbered = agent.states is not None or agent.places is not None
        self._lane = self._lane or agent.lane(np.zeros(1) if is_numbered else self._world.raw)
        while agent.steps_now < until:
            stop, began = min(agent.steps_now + self._stride, until), time.perf_counter()
            if agent.places is not None:
                self._make_room(agent, agent.places, 2 * (stop - agent.steps_now) + 2)
            self._run(agent, self._lane, stop)
            if agent.places is not None:
                for row in self._world.rows[len(agent.places) : self._world.n_found[0]]:
                    agent.places[table_label(self._adapter.state(row))] = len(agent.places)
            if time.perf_counter() - began < _SECONDS_A_CALL / 2:
                self._stride = min(2 * self._stride, 2**15)

    def _run(self, agent: Agent, lane: Lane, until: int) -> None:
        parts = agent.recipe, agent.weights, agent.memory, agent.traces[0], lane, agent.log
        try:
            status = _play(self._world, until, agent.rule, *parts)
        except Exception as error:
            state = self._adapter.state(self._world.raw)
            raise self.failure(state, int(lane.cursor[ACTION]), error) from error
        if status != GOES_ON:
            self.check(status, agent, f", on reaching {self._world.raw.squeeze().tolist()},")

    def failure(self, state: Any, action: int, error: Exception) -> Exception:
        if action < 0:
            return ModelError(f"reset failed: {error!r}")
        return step_failure(state, self.actions[action], error)

    def _make_room(self, agent: Agent, places: dict[Any, int], most_new: int) -> None:
        world, size = self._world, len(places) + most_new
        if self._known is None:
            if not self._adapter.is_whole:
                raise needs_features(self._adapter.example)
            self._known = RowSet(np.array(list(places), np.int64).reshape(-1, world.raw.size))
            world.n_found[0] = len(places)
        if size > len(self._known.rows):
            self._known.make_room(len(places), 2 * size)
        agent.make_room(size)
        self._world = world._replace(rows=self._known.rows, slots=self._known.slots)


@helper
def _show(world: _World, state: Floats, outcome: int) -> int:
    """Give the loop the state's number, unless it reads the simulator's own vector."""
    if world.n_states:
        state[0] = number = world.raw[0]
        fits = world.raw.size == 1 and 0 <= number < world.n_states and number == int(number)
        return outcome if fits or outcome == TERMINATED else BAD_STATE
    if world.slots.size:
        count = world.n_found[0]
        for field in range(world.raw.size):
            world.rows[count, field] = int(world.raw[field])
        slot = find_slot(world.rows, world.slots, count)
        if world.slots[slot] == NONE:
            world.slots[slot], world.n_found[0] = count, count + 1
        state[0] = world.slots[slot]
    return outcome


@helper
def _begin(world: _World, state: Floats, level: float) -> int:
    call_adapter(world.handle, world.vector, -1)
    return _show(world, state, GOES_ON)


@helper
def _advance(world: _World, state: Floats, action: int, level: float) -> tuple[int, float]:
    reward, terminated = call_adapter(world.handle, world.vector, action)
    return _show(world, state, TERMINATED if terminated else GOES_ON), reward


@helper
def _allows(world: _World, state: Floats, action: Any) -> bool:
    first = np.uint64(world.raw.size)
    return world.vector.size == world.raw.size or bool(world.vector[first + action])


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
