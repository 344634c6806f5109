"""Simulators and Gymnasium environments behind one interface, for Python to step through."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.core.labels import Labels, plain_label
from valuefn.core.simulator import Simulator, step_failure
from valuefn.learn.sources.adapter import adapt, call_adapter


class Event(NamedTuple):
    """What happened in one lane: a step to ``state``, or with no reward the start of an episode."""

    lane: int
    state: Any
    reward: float | None = None
    terminated: bool = False
    truncated: bool = False


class Stream(ABC):
    """Lanes of episodes. A lane whose episode is over starts another, now or a step later.

    Attributes:
        actions: None where they are not finitely many, and are passed as they are.
    """

    n_lanes = 1
    actions: Labels | None = None
    n_states: int | None = None
    discount: float | None = None
    minimize = False

    @abstractmethod
    def start(self) -> list[Event]:
        """Begin an episode in every lane."""

    @abstractmethod
    def step(self, actions: Sequence[Any]) -> list[Event]:
        """Take an action, by index, in each lane."""


def open_stream(source: Any, rng: np.random.Generator, max_steps: int | None = None) -> Stream:
    if isinstance(source, Simulator):
        return SimulatorStream(source, rng, source.max_steps or max_steps)
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    if ("gymnasium", "VectorEnv") in kinds:
        return VectorStream(source, rng)
    if ("gymnasium", "Env") in kinds:
        return EnvStream(source, rng)
    raise TypeError(
        f"Expected an MDP, a Simulator or a Gymnasium environment, not {type(source).__name__}."
    )


class SimulatorStream(Stream):
    def __init__(self, simulator: Simulator, rng: np.random.Generator, limit: int | None) -> None:
        self._simulator, self._rng, self._limit = simulator, rng, limit
        self.actions, self.n_states = simulator.actions, simulator.n_states
        self.discount, self.minimize = simulator.discount, simulator.minimize
        # Handing a generator to a jitted function costs as much as dozens of steps.
        self._adapter = adapt(simulator)
        if self._adapter is not None:
            self._handle = self._adapter.handle(rng)
            self._raw = np.zeros(np.size(self._adapter.example))

    def start(self) -> list[Event]:
        self._length = 0
        if self._adapter is None:
            self._state = self._simulator.first_state(self._rng)
        else:
            _step_once(self._handle, self._raw, -1)
            self._state = self._adapter.state(self._raw)
        return [Event(0, self._state)]

    def step(self, actions: Sequence[Any]) -> list[Event]:
        if self._adapter is None:
            action = self._simulator.actions[actions[0]]
            self._state, reward, ended = self._simulator.sample(self._state, action, self._rng)
        else:
            try:
                reward, ended = _step_once(self._handle, self._raw, actions[0])
            except Exception as error:
                action = self._simulator.actions[actions[0]]
                raise step_failure(self._state, action, error) from error
            self._state = self._adapter.state(self._raw)
        self._length += 1
        event = Event(0, self._state, reward, ended, self._length == self._limit and not ended)
        return [event, *self.start()] if ended or event.truncated else [event]


@kernel
def _step_once(handle: Any, state: Floats, action: int) -> tuple[float, bool]:
    reward, terminated = call_adapter(handle, state, action)
    return reward, terminated


class EnvStream(Stream):
    def __init__(self, env: Any, rng: np.random.Generator) -> None:
        self._env, self._seed = env, int(rng.integers(2**31))
        self._is_seeded = False
        observations, actions = self._spaces()
        for space in env.action_space, actions:  # a policy may well sample from either
            space.seed(self._seed + 2**31)
        if type(actions).__name__ == "Discrete":
            first = int(actions.start)
            self.actions = Labels(range(first, first + int(actions.n)), "action")
        if type(observations).__name__ == "Discrete" and observations.start == 0:
            self.n_states = int(observations.n)

    def _spaces(self) -> tuple[Any, Any]:
        return self._env.observation_space, self._env.action_space

    def _reset(self) -> Any:
        seed, self._is_seeded = None if self._is_seeded else self._seed, True
        return self._env.reset(seed=seed)[0]

    def start(self) -> list[Event]:
        return [Event(0, _own(self._reset()))]

    def step(self, actions: Sequence[Any]) -> list[Event]:
        action = actions[0] if self.actions is None else self.actions[actions[0]]
        state, reward, ended, cut, _ = self._env.step(action)
        event = Event(0, _own(state), float(reward), bool(ended), bool(cut and not ended))
        return [event, *self.start()] if ended or cut else [event]


class VectorStream(EnvStream):
    """Under each of Gymnasium's three ways to reset, a step ends in its own final state."""

    def __init__(self, env: Any, rng: np.random.Generator) -> None:
        super().__init__(env, rng)
        mode = env.metadata.get("autoreset_mode", "NextStep")
        self.n_lanes, self._mode = int(env.num_envs), getattr(mode, "value", mode)

    def _spaces(self) -> tuple[Any, Any]:
        return self._env.single_observation_space, self._env.single_action_space

    def _apart(self, states: Any) -> list[Any]:
        from gymnasium.vector.utils import iterate

        if isinstance(states, np.ndarray):
            return list(states.copy()) if states.ndim > 1 else list(states.tolist())
        return list(map(_own, iterate(self._env.observation_space, states)))

    def start(self) -> list[Event]:
        self._resetting = [False] * self.n_lanes
        return [Event(lane, state) for lane, state in enumerate(self._apart(self._reset()))]

    def step(self, actions: Sequence[Any]) -> list[Event]:
        batch = np.array(actions) + (0 if self.actions is None else self.actions[0])
        observed, rewards, ended, cut, info = self._env.step(batch)
        over, states, events = ended | cut, self._apart(observed), []
        columns = rewards.astype(float).tolist(), ended.tolist(), (cut & ~ended).tolist()
        for lane, (state, *outcome) in enumerate(zip(states, *columns, strict=True)):
            if self._resetting[lane]:  # this call has only reset the lane, and took no step
                events.append(Event(lane, state))
            elif over[lane] and self._mode == "SameStep":
                events += Event(lane, _own(info["final_obs"][lane]), *outcome), Event(lane, state)
            else:
                events.append(Event(lane, state, *outcome))
        if self._mode == "NextStep":
            self._resetting = over.tolist()
        elif self._mode == "Disabled" and over.any():
            states = self._apart(self._env.reset(options={"reset_mask": over})[0])
            events += (Event(lane, states[lane]) for lane in np.flatnonzero(over).tolist())
        return events


def _own(state: Any) -> Any:
    """An environment may write its next observation into the same array."""
    return state.copy() if isinstance(state, np.ndarray) else plain_label(state)


def table_label(state: Any) -> Any:
    """Return a state as the key of a table, which a continuous one cannot be."""
    if isinstance(state, np.ndarray):
        state = tuple(state.ravel().tolist()) if state.ndim else state.item()
    fields = state if isinstance(state, tuple) else (state,)
    if any(isinstance(field, float | np.floating | dict | list) for field in fields):
        raise needs_features(state)
    return plain_label(state)


def needs_features(state: Any) -> ModelError:
    return ModelError(
        f"The state {state!r} cannot index a table, which needs whole numbers or labels. Pass "
        "features=, such as valuefn.features.Tiles."
    )
