"""The changing state of a control learner, and the driver that feeds it blocks of steps."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.core.run import Run
from valuefn.features import Active, Features
from valuefn.features.boxes import BoxFeatures
from valuefn.features.recipes import GIVEN, LOOKUP, Recipe
from valuefn.learn.curve import Tally, blocks
from valuefn.learn.horizon import Horizon
from valuefn.learn.learner import RUNAWAY, copied, diverged, first_weights
from valuefn.learn.loop import EPISODES, LARGEST_REWARD, Q_LEARNING, SQUARES, STEPS, Lane, Log, Rule
from valuefn.learn.rates import Memory
from valuefn.learn.traces import Trace, lengthened, require_suitable

if TYPE_CHECKING:
    from valuefn.learn.sources.source import Source

# A block has at most these steps and multiplications, so that Ctrl-C is heard soon.
_LONGEST_BLOCK, _BLOCK_WORK = 2**17, 2**25
# The chance of exploring changes about this many times, where it changes at all.
_EXPLORATION_STAGES = 32
# The targets move as the policy does, so with features the steps decay later than in prediction.
_PERSISTENCE = 8.0


class Settings(NamedTuple):
    """Checked options. ``epsilon`` runs from its first number to its second."""

    name: str
    method: int
    discount: float
    lam: float
    trace_kind: int
    step: float
    epsilon: tuple[float, float]
    initial: Any


class Agent:
    """Action values as ``(states or features, actions)`` weights, in the sense of rewards.

    Attributes:
        states: The labels of a finite source, or None.
        places: Where states are neither listed nor described by features, each one's row.
    """

    # These exist only while it learns.
    log: Log
    rule: Rule
    traces: list[Trace | None]

    def __init__(self, settings: Settings, features: Features | None, source: Source) -> None:
        self.settings, self.features = settings, features
        self.states: Labels | None = source.states
        self.actions, self.minimize = source.actions, source.minimize
        self.allowed, self.offered = source.allowed, source.offered
        self.places: dict[Any, int] | None = None
        self.recipe = Recipe(GIVEN)
        if features is None:
            self.places = {} if self.states is None else None
            size, sample = len(self.states or ()), Active(np.zeros(1, np.uint32), None)
        else:
            sample = self._describe(features, source)
            size = features.n_features
        require_suitable(settings.trace_kind, sample)
        shape = size, len(self.actions)
        self.weights = self._first_weights(shape)
        # Decorrelated steps extrapolate, and Q-learning's maximum seizes on such errors.
        is_cautious = settings.method == Q_LEARNING and self.states is None
        self.memory = Memory.blank(shape, None if is_cautious else features, sample)
        self.ends = np.zeros(size if features is None else 0, np.bool_)
        self.returns: list[Floats] = []
        self.lengths: list[Ints] = []
        self.tally, self._errors, self._horizon = Tally(), Tally(), Horizon(settings.discount)
        self._form = [None if part is None else part[:1].copy() for part in sample]
        self._first_size = float(np.abs(self.weights).max(initial=0)) * sample.width
        self._largest_reward = 0.0

    def _describe(self, features: Features, source: Source) -> Active:
        """Choose how the loop gets a state's features, and return some."""
        if self.states is not None:
            indices, values = rows = features.of_model(self.states)
            self.recipe = Recipe(LOOKUP)
            self.recipe = self.recipe._replace(
                numbers=self.recipe.numbers if indices is None else indices,
                table=self.recipe.table if values is None else values,
            )
            return rows
        if isinstance(features, BoxFeatures):
            self.recipe = features.recipe
        return features.active([source.example()])

    def _first_weights(self, shape: tuple[int, int]) -> Floats:
        weights = first_weights(self.settings.initial, shape)
        return 0.0 - weights if self.minimize else weights

    def copy(self) -> Agent:
        twin = copy.copy(self)
        for name in "weights", "memory", "ends", "tally", "_errors", "_horizon":
            setattr(twin, name, copied(getattr(self, name)))
        twin.returns, twin.lengths = self.returns.copy(), self.lengths.copy()
        twin.places = copy.copy(self.places)
        return twin

    def lane(self, state: Any) -> Lane:
        indices, values = (None if x is None else np.concatenate([x, x]) for x in self._form)
        cursor, sums = np.array([-1, 0, 0, -1]), np.array([0.0, 1.0])
        return Lane(state, indices, values, cursor, sums, np.empty(len(self.actions)))

    def make_room(self, size: int) -> None:
        """Let a table hold at least ``size`` states."""
        if size > len(self.weights):
            size = max(size, 2 * len(self.weights))
            added = self._first_weights((size - len(self.weights), len(self.actions)))
            self.weights = np.concatenate([self.weights, added])
            self.memory = self.memory._replace(counts=lengthened(self.memory.counts, size))
            self.ends = lengthened(self.ends, size)
            self.log = self.log._replace(ends=self.ends)
            self.traces = [trace and trace.grown(size) for trace in self.traces]

    def learn(self, source: Source, steps: int, key: int, run: Run) -> None:
        settings, width = self.settings, self.memory.aimed.size
        work = width * (len(self.actions) + width * bool(self.memory.inverse.size))
        longest = min(steps, _LONGEST_BLOCK, max(_BLOCK_WORK // work, 1))
        fade, (first, last) = settings.discount * settings.lam, settings.epsilon
        self.traces = [Trace.blank(self.weights.shape) if fade else None for _ in source.lanes]
        room = longest + len(source.lanes)
        episodes = np.empty(room), np.empty(room, np.int64), np.empty(room, np.bool_)
        self.log = Log(np.zeros(3, np.int64), np.zeros(2), *episodes, self.ends)
        sign, cut = -1.0 if self.minimize else 1.0, source.max_steps(settings.discount)
        fixed = settings.method, settings.discount, fade, settings.trace_kind, sign, cut, key
        # SARSA values its own exploration, so it must forget the times when there was more.
        haste = 4 if first != last and settings.method != Q_LEARNING else 1
        if first != last:
            longest = min(longest, max(steps // _EXPLORATION_STAGES, 64))
        for block in blocks(self.tally.done, steps, longest):
            # The last fifth of the steps is left for the values to settle.
            left = max(1 - block.start / (0.8 * steps), 0.0)
            epsilon = last + (first - last) * (left if haste == 1 else left**2)
            horizon, span = haste * self._horizon.value, 1 / max(1 - fade, 1e-300)
            rate = self.memory.rate(
                settings.step, horizon, span, self.features is None, _PERSISTENCE
            )
            self.rule = Rule(*fixed, epsilon, *rate)
            source.play(self, block.stop)
            self._note(block.stop - block.start)
            run.iterations = block.stop
            run.report(math.inf, block.stop / steps)
        if self.traces[0] is not None:
            self.weights = self.traces[0].paid(self.weights)
        del self.traces, self.log
        self.settings = settings._replace(epsilon=(last, last))
        reach = self._largest_reward * min(self._horizon.limit, self.tally.done) + self._first_size
        is_wild = math.sqrt(self._errors.recent()) > RUNAWAY * reach > 0
        if is_wild or not np.isfinite(self.weights).all():
            raise diverged(settings.name, self.tally.done)

    def _note(self, steps: int) -> None:
        clock, totals, returns, lengths, terminated, _ = self.log
        count, squares = int(clock[EPISODES]), float(totals[SQUARES])
        if not math.isfinite(squares):
            raise diverged(self.settings.name, self.tally.done + steps)
        self._largest_reward = max(self._largest_reward, float(totals[LARGEST_REWARD]))
        self.returns.append(returns[:count].copy())
        self.lengths.append(lengths[:count].copy())
        self.tally.add(steps, float(returns[:count].sum()), count)
        self._errors.add(steps, squares, steps)
        self._horizon.observe_episodes(lengths[:count], terminated[:count])
        if self.tally.at_edge:
            self._horizon.refresh()
        clock[EPISODES], totals[SQUARES] = 0, 0.0

    @property
    def steps_now(self) -> int:
        """The steps taken in this call of `learn`."""
        return int(self.log.clock[STEPS])

    def require_like(self, source: Source) -> None:
        """Raise unless this agent can go on learning from ``source``."""
        for mine, theirs in (self.actions, source.actions), (self.states, source.states):
            if mine != theirs:
                raise ModelError(f"The policy was learnt for {mine!r}, not {theirs!r}.")
        if self.minimize != source.minimize:
            raise ModelError("One of the policy and the source has rewards, and the other costs.")
