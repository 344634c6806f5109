"""Fitted value iteration on a `Simulator`.

Each action is tried once in each sampled state. Its worth is then fitted on the features before
the best is taken, since the greatest of single draws would be the luckiest and not the best.
"""

from __future__ import annotations

import contextlib
import numbers
from typing import Any, NamedTuple

import numpy as np

from valuefn.approximate.drawing import Batch, Drawer, widened
from valuefn.approximate.fitting import fit_backward
from valuefn.approximate.projection import Projection, Rows, dense, scaled
from valuefn.approximate.spaces import checked_relevance
from valuefn.core.arrays import Floats, Ints, as_count
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.labels import Labels
from valuefn.core.run import Run
from valuefn.features import Active, Features
from valuefn.features.boxes import BoxFeatures, Polynomial
from valuefn.features.given import Function
from valuefn.mdp.build.names import call_on_state
from valuefn.mdp.criterion import Criterion

# By default, about this many steps are drawn, in Python and compiled.
_STEPS = 400_000, 4_000_000
_MOST_STATES, _MOST_ENTRIES = 100_000, 2**24
_EXPLORATION, _RIVALS = 0.1, 4
_DEEPEST = 50


class Tried:
    """`Backups` for sampled states. Only the products of their draws with the features are kept."""

    def __init__(self, drawer: Drawer, states: Batch, discount: float, state_weights: Any) -> None:
        def read(given: Any) -> Floats:
            if not callable(given):
                raise ModelError("For a Simulator, state_weights must be a function of the state.")
            labels = map(drawer._label, states)
            found = np.array([call_on_state(given, x, name="state_weights") for x in labels], float)
            if not (np.isfinite(found).all() and found.any()):
                raise ModelError("state_weights must be finite, and not 0 in every sampled state.")
            return found

        relevance = checked_relevance(state_weights, Labels(states, "state"), read)  # type: ignore[arg-type]
        self.discount = discount
        self.projection = project = Projection(drawer.rows(states), relevance)
        if drawer.widens:
            project = Projection(drawer.action_rows(states, project.rows), relevance)
        self._smoothing = project
        rewards, self._later = [], []
        luck = drawer.rng.bit_generator.state
        for action in range(len(drawer.simulator.actions)):
            drawer.rng.bit_generator.state = luck  # the same noise cancels between the actions
            drawn = drawer.draw(states, np.full(len(states), action))
            rewards.append(project.moments(drawn.rewards))
            following = scaled(drawer.rows(drawn.reached), discount * ~drawn.ended)
            self._later.append(project.moments(following))
        self._rewards = np.column_stack(rewards)

    def action_weights(self, weights: Floats | None) -> Floats:
        """Return a column of weights for each action's worth, given the next step's weights."""
        later = 0.0 if weights is None else np.column_stack([x @ weights for x in self._later])
        return self._smoothing.solve(self._rewards + later)

    def targets(self, weights: Floats | None, step: int) -> Floats:
        worths = self._smoothing.rows @ self.action_weights(weights)
        self._choice = worths.argmax(axis=1)
        return np.asarray(worths[np.arange(len(worths)), self._choice])

    def slopes(self) -> Rows:
        project, slopes = self._smoothing, np.empty(self.projection.rows.shape)
        for action, later in enumerate(self._later):
            taken = np.flatnonzero(self._choice == action)
            slopes[taken] = project.rows[taken] @ project.solve(dense(later))
        return slopes

    def by_step(self, weights: Floats) -> Floats:
        """Return the actions' weights for each step, or for all."""
        later = [weights] if weights.ndim == 1 else [*weights[1:], None]
        return np.array([self.action_weights(own) for own in later])


class FittedActions(NamedTuple):
    """A `Greedy`. ``weights`` are in the simulator's own sense, and ``worths`` as rewards."""

    features: Features
    actions: Labels
    weights: Floats
    worths: Floats
    is_widened: bool

    def action(self, state: Any, step: int) -> Any:
        active = self.features.active([state])
        if self.is_widened:
            active = Active(None, widened(np.asarray(active.values), [state]))
        return self.actions[int(active.times(self.worths[step]).argmax())]

    def value(self, state: Any, step: int) -> float:
        by_step = np.atleast_2d(self.weights)
        if step == len(by_step):
            return 0.0
        return float(self.features.active([state]).times(by_step[step])[0])


def sample_states(drawer: Drawer, samples: Any, criterion: Criterion, run: Run) -> Batch:
    """Return the user's states; or all, those of the features' box, or those that matter."""
    simulator, features = drawer.simulator, drawer.features
    if samples is not None and not isinstance(samples, numbers.Real):
        return drawer.batch(samples)
    if samples is None:
        width = drawer.rows(drawer.first_states(1)).size
        is_quick = drawer.is_compiled and not isinstance(features, Function)
        count = min(_STEPS[is_quick] // len(simulator.actions), _MOST_STATES // (4 - 3 * is_quick))
        count = max(min(count, _MOST_ENTRIES // max(width, 1)), 20 * features.n_features, 2000)
    else:
        count = as_count(samples, name="samples")
    if simulator.n_states is not None:
        size = simulator.n_states
        every = np.arange(count) % size
        return drawer.batch(every if size <= count else drawer.rng.integers(size, size=count))
    if isinstance(features, BoxFeatures) and not isinstance(features, Polynomial):
        low, sides = features.box
        return drawer.from_points(low + sides * drawer.rng.random((count, low.size)))
    return _visited(drawer, count, criterion, run)


def _visited(drawer: Drawer, count: int, criterion: Criterion, run: Run) -> Batch:
    """Follow ever better policies ever further from the start.

    Features that reach everywhere are best fitted where the policy goes. A random policy alone
    could go where no action helps any more, and those huge values would swamp the rest.
    """
    discount, horizon = criterion.discount, criterion.horizon
    deepest = min(1 / max(1 - discount, 1 / _DEEPEST), horizon or _DEEPEST)
    worths = None
    for depth in 2, 6, 18:
        if run.out_of_time():
            break
        states = _roll_out(drawer, max(count // 8, min(count, 1000)), min(depth, deepest), worths)
        tried = Tried(drawer, states, discount, None)
        with contextlib.suppress(ConvergenceError):  # the policy so far will then do
            ahead = fit_backward(tried, min(3 * depth, horizon or 3 * depth), Run()).weights
            worths = tried.by_step(ahead)[0]
    return _roll_out(drawer, count, deepest, worths)


def _roll_out(drawer: Drawer, count: int, depth: float, worths: Floats | None) -> Batch:
    """Return the states of episodes that stop by chance, after ``depth`` steps on average."""
    rng, n_actions = drawer.rng, len(drawer.simulator.actions)
    found, total, depth = [], 0, max(depth, 2.0)
    while total < count:
        states = drawer.first_states(int((count - total) / depth) + 8)
        for _ in range(min(int(4 * depth), drawer.simulator.max_steps or 4 * _DEEPEST)):
            found.append(states)
            total += len(states)
            states = states[rng.random(len(states)) * depth >= 1]
            if not len(states):
                break
            actions: Ints = rng.integers(n_actions, size=len(states))
            if worths is not None:
                actions = _explore(drawer.action_rows(states, drawer.rows(states)) @ worths, rng)
            drawn = drawer.draw(states, actions)
            states = drawn.reached[~drawn.ended]
    return np.concatenate(found)[rng.permutation(total)[:count]]


def _explore(worths: Floats, rng: np.random.Generator) -> Ints:
    """Mostly take the best action, and else the best of a few: the worst lead too far astray."""
    rivals = rng.integers(worths.shape[1], size=(len(worths), _RIVALS))
    winner = np.take_along_axis(worths, rivals, axis=1).argmax(axis=1)
    fair = rivals[np.arange(len(worths)), winner]
    explores = rng.random(len(worths)) < _EXPLORATION
    return np.asarray(np.where(explores, fair, worths.argmax(axis=1)))
