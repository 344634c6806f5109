"""Steps that Python takes or replays, and posts one at a time to the compiled loop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.core.errors import ModelError
from valuefn.core.jit import helper, kernel
from valuefn.core.labels import Labels
from valuefn.core.transitions import Transitions
from valuefn.features.recipes import GIVEN, Recipe
from valuefn.learn.loop import (
    ACTION,
    BAD_STATE,
    DICTATED,
    GOES_ON,
    LENGTH,
    TERMINATED,
    TRUNCATED,
    WAITING,
    Lane,
    Log,
    Rule,
    run_loop,
)
from valuefn.learn.rates import Memory
from valuefn.learn.sources.source import FOR_EVER, Source
from valuefn.learn.sources.streams import Event, Stream, table_label
from valuefn.learn.traces import Trace, require_suitable, settle

if TYPE_CHECKING:
    from valuefn.learn.agent import Agent

_OUTCOME, _REWARD = range(2)
_ALL_ALLOWED = np.empty((0, 0), np.bool_)


class _World(NamedTuple):
    mail: Floats
    allowed: Bools


class PostedSource(Source):
    def __init__(self) -> None:
        self._lanes: dict[int, Lane] = {}
        self._world = _World(np.zeros(2), _ALL_ALLOWED)

    def post(self, agent: Agent, event: Event, dictated: int = -1) -> int:
        """Learn from an event, and return the lane's next action, or -1 if its episode is over."""
        number, state, reward, terminated, truncated = event
        point = self._point(agent, state, terminated)
        if number not in self._lanes:
            self._lanes[number] = agent.lane(np.zeros(np.size(point)))
        lane, trace, mail = self._lanes[number], agent.traces[number], self._world.mail
        if type(point) is not int and point.size != lane.state.size:
            raise ModelError(f"The state {state!r} does not have {lane.state.size} numbers.")
        lane.state[:], lane.cursor[DICTATED] = point, dictated
        mail[_OUTCOME] = TERMINATED if terminated else TRUNCATED if truncated else GOES_ON
        mail[_REWARD] = reward or 0.0
        parts = agent.recipe, agent.weights, agent.memory, trace, lane, agent.log
        status = _play(self._world, FOR_EVER, agent.rule, *parts)
        if status != WAITING:
            self.check(status, agent, f", on reaching {state!r},")
        if len(self.lanes) > 1 and trace is not None:  # only one lane at a time may owe the weights
            settle(agent.weights, trace, 1.0)
        return int(lane.cursor[ACTION])

    def _point(self, agent: Agent, state: Any, terminated: bool) -> Any:
        """Return the state as the loop reads it."""
        if agent.states is not None:
            found = agent.states.find(state)
            if found is None and not terminated:
                self.check(BAD_STATE, agent, f", {state!r},")
            return -1 if found is None else found
        if agent.places is not None:
            if terminated and state is None:
                return -1
            place = agent.places.setdefault(table_label(state), len(agent.places))
            agent.make_room(place + 1)
            return place
        if terminated:
            return 0
        if agent.recipe.kind != GIVEN:
            return np.ravel(state)
        assert agent.features is not None
        active = agent.features.active([state])
        require_suitable(agent.settings.trace_kind, active)
        return np.ravel(np.asarray(active.values))


class LiveSource(PostedSource):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        if stream.actions is None:
            raise ModelError("These learners need finitely many actions: a Discrete space.")
        self.actions, self.discount = stream.actions, stream.discount
        self.minimize, self.lanes = stream.minimize, range(stream.n_lanes)
        if stream.n_states is not None:
            self.states = Labels(range(stream.n_states), "state")
        self._stream, self._first = stream, stream.start()
        self._chosen = [0] * stream.n_lanes
        self._events = self._happenings()

    def example(self) -> Any:
        return self._first[0].state

    def _happenings(self) -> Iterator[Event]:
        yield from self._first
        while True:
            yield from self._stream.step(self._chosen)

    def play(self, agent: Agent, until: int) -> None:
        left = until - agent.steps_now
        while left:
            event = next(self._events)
            self._chosen[event.lane] = max(self.post(agent, event), 0)
            left -= event.reward is not None


class LoggedSource(PostedSource):
    """Recorded steps, in which each action is the one that was taken."""

    def __init__(self, data: Transitions, like: Agent | None = None) -> None:
        super().__init__()
        if not len(data) or data.actions.ndim > 1:
            raise ModelError("These learners need at least one row, and finitely many actions.")
        self._data, self._row, self.minimize = data, 0, data.minimize
        used, codes = np.unique(data.actions, return_inverse=True)
        names = [x if data.action_labels is None else data.action_labels[x] for x in used.tolist()]
        if like is not None:
            self.states, self.actions, self.minimize = like.states, like.actions, like.minimize
            self.allowed = like.allowed
        else:
            is_counted = used.dtype.kind in "iu" and 0 <= used[0] <= used[-1] < 2**16
            numbers = range(used[-1] + 1) if is_counted else tuple(names)
            self.actions = data.action_labels or Labels(numbers, "action")
            if data.n_states is not None:
                self.states = data.state_labels or Labels(range(data.n_states), "state")
        self._taken = np.array(list(map(self.actions.index, names)))[codes]
        if like is None and self.states is not None:
            # An action that was never tried in a state must not be taken for one worth 0.
            self.allowed = np.zeros((len(self.states), len(self.actions)), np.bool_)
            self.allowed[data.states, self._taken] = True
            self.allowed[~self.allowed.any(axis=1)] = True
        self._world = self._world._replace(
            allowed=_ALL_ALLOWED if self.allowed is None else self.allowed
        )

    def example(self) -> Any:
        return self._label(self._data.states[0])

    def _label(self, state: Any) -> Any:
        labels = self._data.state_labels
        if labels is not None:
            return labels[state] if state >= 0 else None
        return state if state.ndim else state.item()

    def play(self, agent: Agent, until: int) -> None:
        states, _, rewards, next_states, terminated, truncated = self._data._steps
        for row in range(self._row, until):
            if not row or not self._lanes[0].cursor[LENGTH]:
                self.post(agent, Event(0, self._label(states[row])), self._taken[row])
            goes_on = not (truncated[row] or row + 1 == len(states))
            goes_on = goes_on and np.array_equal(next_states[row], states[row + 1])
            reached = self._label(next_states[row])
            reached = None if terminated[row] and np.array_equal(reached, -1) else reached
            event = Event(0, reached, rewards[row], terminated[row], not goes_on)
            self.post(agent, event, self._taken[row + 1] if goes_on else -1)
        self._row = until


@helper
def _begin(world: _World, state: Floats, level: float) -> int:
    outcome, world.mail[_OUTCOME] = int(world.mail[_OUTCOME]), WAITING
    return outcome


@helper
def _advance(world: _World, state: Floats, action: int, level: float) -> tuple[int, float]:
    return _begin(world, state, level), world.mail[_REWARD]


@helper
def _allows(world: _World, state: Floats, action: Any) -> bool:
    row = int(state[0]) if len(world.allowed) > 1 else 0  # a single row is for the current state
    return not world.allowed.size or bool(world.allowed[row, action])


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
