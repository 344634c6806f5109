"""Steps from an `ImplicitMDP`. A small one is stored first, which is several times quicker."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import numba
import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, sort_labels
from valuefn.core.simulator import Simulator
from valuefn.features import Features
from valuefn.features.boxes import BoxFeatures
from valuefn.implicit.encoding import decode, fields_of
from valuefn.implicit.enumeration import compiled_if_possible
from valuefn.implicit.faults import retrace
from valuefn.implicit.jitting import NeedsPythonError
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.parts import grid_sample, list_part, stored_if_small
from valuefn.implicit.sampling import (
    AFTER,
    BEFORE,
    ENDS,
    FAULT,
    FORBIDDEN,
    STAYS,
    PythonDraws,
    compiled_terminal,
    draw,
)
from valuefn.learn.sources.adapter import Adapter, compile_adapter
from valuefn.learn.sources.jitted import JittedSource
from valuefn.learn.sources.live import LiveSource
from valuefn.learn.sources.source import Source, negligible_after
from valuefn.learn.sources.stored import StoredSource, require_stationary, starts_at_end
from valuefn.learn.sources.streams import Event, SimulatorStream

if TYPE_CHECKING:
    from valuefn.learn.agent import Agent

# The states that are searched for actions, and where an episode with no discount is cut.
_SEARCHED, _LONGEST_EPISODE = 2000, 100_000
_EXACT = 2**53  # the loop holds a state as floats
_WORLDS: weakref.WeakKeyDictionary[ImplicitMDP, dict[str, Any]] = weakref.WeakKeyDictionary()


def open_implicit(
    model: ImplicitMDP, features: Features | None, discount: float | None, rng: np.random.Generator
) -> Source:
    require_stationary(model._criterion)
    if (stored := stored_if_small(model)) is not None:
        return StoredSource(stored)
    if features is not None and features.by_index:
        raise ModelError("This model is too large for a matrix of features. Give a function.")
    kept = _WORLDS.setdefault(model, {})
    if "actions" not in kept:
        kept["actions"] = _all_actions(model)
    world = _World(model, kept["actions"])
    discount = model.discount if discount is None else discount
    cut = _LONGEST_EPISODE if discount == 1 else max(negligible_after(discount), 2)
    simulator = Simulator(
        *(world.step, world.reset, world.actions),
        discount=model.discount,
        max_steps=cut,
        minimize=model.minimize,
    )

    def job(compiled: bool) -> Source:
        if not (compiled and (features is None or isinstance(features, BoxFeatures))):
            return _PythonSource(world, SimulatorStream(simulator, rng, cut))
        if "adapter" not in kept:
            kept["adapter"] = _adapt(world)
        return _CompiledSource(world, simulator, kept["adapter"], rng)

    return compiled_if_possible(model._rules, job)


def _all_actions(model: ImplicitMDP) -> Labels:
    if not callable(model.actions):
        return sort_labels(model.actions, "action")[0]
    rng = np.random.default_rng(0)  # so that every run has the same columns
    return list_part(model, grid_sample(model, _SEARCHED, rng), _SEARCHED, rng).names.actions


class _World:
    """The model as a simulator's functions."""

    def __init__(self, model: ImplicitMDP, actions: Labels) -> None:
        self.model, self.actions, self.draws = model, actions, PythonDraws(model)
        self.starts = [state for state in model.start if not self.draws.rests(state)]
        if not self.starts:
            raise starts_at_end()
        running = np.cumsum([model.start[state] for state in self.starts])
        self.running = running[:-1] / running[-1]

    def reset(self, rng: np.random.Generator) -> Any:
        return self.starts[self.running.searchsorted(rng.random(), "right")]

    def step(self, state: Any, action: Any, rng: np.random.Generator) -> tuple[Any, float, bool]:
        status, reached, reward = self.draws.draw(state, action, rng.random())
        return reached, reward, status == ENDS or self.draws.rests(reached)

    def offered(self, state: Any) -> Bools:
        """Return which actions can be taken; all where the process has ended."""
        allowed = self.draws.allowed(state)
        mask = np.full(len(self.actions), not allowed)
        for action in allowed:
            if (index := self.actions.find(action)) is None:
                raise ModelError(
                    f"State {state!r} offers {action!r}, which none of the sampled states did. A "
                    "learner must know all actions first: give them as a sequence, and forbid a "
                    f"pair by yielding {self.draws.rules.forbidding} for it."
                )
            mask[index] = True
        return mask


class _PythonSource(LiveSource):
    def __init__(self, world: _World, stream: SimulatorStream) -> None:
        super().__init__(stream)
        self.offered = self._offered = world.offered
        self._world = self._world._replace(allowed=np.ones((1, len(self.actions)), np.bool_))

    def post(self, agent: Agent, event: Event, dictated: int = -1) -> int:
        if not event.terminated:
            self._world.allowed[0] = self._offered(event.state)
        return super().post(agent, event, dictated)

    def play(self, agent: Agent, until: int) -> None:
        try:
            super().play(agent, until)
        except ModelError as error:  # the model's own account needs no simulator's around it
            if isinstance(error.__cause__, ModelError):
                raise error.__cause__ from error.__cause__.__cause__
            raise


class _CompiledSource(JittedSource):
    def __init__(
        self, world: _World, simulator: Simulator, adapter: Adapter, rng: np.random.Generator
    ) -> None:
        super().__init__(simulator, adapter, rng, n_flags=len(world.actions))
        self.offered, self._functions = world.offered, world

    def failure(self, state: Any, action: int, error: Exception) -> Exception:
        model = self._functions.model
        retrace(model._rules, state)
        self._functions.offered(state)
        return ModelError(f"The compiled functions fail in state {state!r}: {error!r}")


def _adapt(world: _World) -> Adapter:
    """The adapter's vector has the state's fields, and then 1 for each action that is allowed."""
    rules, shape, labels = world.model._prepared(True), world.model.shape, list(world.actions)
    outcomes, forbidding, example = rules.outcomes, rules.forbidding, world.starts[0]
    size, n_actions, running = len(fields_of(example)), len(labels), world.running
    starts = np.array(world.starts, np.int64).reshape(-1, size)
    if np.abs(starts).max() >= _EXACT or max(shape or [0]) >= _EXACT:
        raise NeedsPythonError("its states have more than 15 digits")
    actions: Any = np.array(labels) if isinstance(labels[0], int | float) else tuple(labels)
    is_over = compiled_terminal(world.model) or numba.njit(lambda state: False)
    offer: Any = rules.actions

    def flag_offered(state: Any, vector: Floats) -> None:
        for option in offer(state):
            index = 0
            while actions[index] != option:
                index += 1
                if index == n_actions:
                    raise ValueError("an action is new")
            vector[size + index] = 1.0

    is_varied = callable(offer)
    flag = numba.njit(flag_offered if is_varied else lambda state, vector: None)

    def adapter(vector: Floats, action: int, rng: Any) -> tuple[float, bool]:
        rows, reward, level, first = np.empty((3, size), np.int64), 0.0, rng.random(), 0
        if action < 0:
            last = running.size
            while first < last:
                middle = (first + last) // 2
                first, last = (middle + 1, last) if running[middle] <= level else (first, middle)
        else:
            for field in range(size):
                rows[BEFORE, field] = int(vector[field])
            state = decode(example, rows, BEFORE)
            status, reward = draw(outcomes, state, actions[action], level, shape, forbidding, rows)
            if status == ENDS:
                return reward, True
        for field in range(size):
            number = starts[first, field] if action < 0 else rows[AFTER, field]
            if abs(number) >= _EXACT:
                raise ValueError("the next state has more than 15 digits")
            vector[field] = rows[BEFORE, field] = number
        state = decode(example, rows, BEFORE)
        if is_over(state):
            return reward, True
        for index in range(n_actions):
            vector[size + index] = 0.0 if is_varied else 1.0
        flag(state, vector)
        can_act, rests = False, True
        for index in range(n_actions):
            if vector[size + index]:
                status, _ = draw(outcomes, state, actions[index], 0.0, shape, forbidding, rows)
                if status == FAULT:
                    raise ValueError("an outcome is at fault")
                vector[size + index] = status != FORBIDDEN
                can_act |= status != FORBIDDEN
                rests &= status in (FORBIDDEN, STAYS)
        if not can_act:
            raise ValueError("no action is allowed")
        return reward, rests

    return compile_adapter(adapter, example)
