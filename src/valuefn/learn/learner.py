"""What the methods of prediction share: reading data in pieces, the curve and divergence."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Floats, as_floats
from valuefn.core.columns import Column
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.transitions import Transitions
from valuefn.features.given import as_rows
from valuefn.learn.basis import Basis, Rows
from valuefn.learn.curve import Curve, Tally, blocks
from valuefn.learn.horizon import Horizon
from valuefn.learn.rates import Memory
from valuefn.learn.traces import lengthened

#: Errors this many times the largest return that the rewards allow mean divergence.
RUNAWAY = 10.0
# Rows and feature values at once: enough to hide the cost of a call, and within the cache.
_LONGEST_BLOCK, _BLOCK_ENTRIES = 2**18, 2**17
_NO_STATES = np.empty(0, np.int32)


def diverged(method: str, steps: int) -> ConvergenceError:
    return ConvergenceError(
        f"{method} diverged within {steps:,} steps: its errors outgrew any return that the rewards "
        "allow. Take a smaller step_size, or the default. Off-policy with features, that may not "
        "be enough: gradient_td is stable there."
    )


def copied(value: Any) -> Any:
    """Copy what a learner changes in place, and share the rest."""
    if isinstance(value, np.ndarray):
        return value.copy() if value.flags.writeable else value
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(copied, value))
    if isinstance(value, Tally | Horizon | Basis):
        twin = copy.copy(value)
        vars(twin).update({k: v.copy() for k, v in vars(value).items() if isinstance(v, list)})
        return twin
    return value


class Learner(ABC):
    """The changing state behind an `Estimate`.

    Attributes:
        held: The rows of an unfinished episode whose targets are not yet known.
    """

    method: str
    measure = "root mean square TD error"
    is_multi_step = True

    def __init__(self, basis: Basis, discount: float) -> None:
        self.basis, self.discount = basis, discount
        self.tally, self.horizon = Tally(), Horizon(discount)
        self.held: Rows | None = None
        self.steps = 0
        self.is_off_policy = False
        self.block_length = _LONGEST_BLOCK
        self._last_state: Column | None = None
        self._largest_reward = self._first_size = 0.0
        self._ends = np.zeros(0, np.bool_)  # in a table, the states in which episodes ended

    def copy(self) -> Self:
        twin = copy.copy(self)
        vars(twin).update({name: copied(value) for name, value in vars(self).items()})
        return twin

    def feed(self, data: Transitions, ratios: Any) -> None:
        rows = self.basis.read(data, ratios)
        if not rows.size:
            if not self.steps:
                raise ModelError("The data has no rows.")
            return
        if self.steps and bool(rows.ratios.size) != self.is_off_policy:
            raise ModelError("Give ratios with every piece of the data, or with none.")
        if self.is_multi_step:
            data._require_unbroken()
        self.is_off_policy = bool(rows.ratios.size)
        self._prepare(rows)
        if self._last_state is not None and not np.array_equal(self._last_state, rows.states[0]):
            self._interrupt()
        is_open = not (rows.terminated[-1] or rows.truncated[-1])
        self._last_state = rows.next_states[-1].copy() if is_open else None
        self.steps += rows.size
        rows = rows if self.held is None else self.held.followed_by(rows)
        waiting = self._waiting(rows) if is_open else 0
        self.held = rows.part(slice(rows.size - waiting, None)).copy() if waiting else None
        self._take(rows, rows.size - waiting)

    def finished(self) -> Self:
        """Return the learner as it would be if the data ended here."""
        final = self
        if self.held is not None:
            final = self.copy()
            final._interrupt()
        final._conclude()
        return final

    def curve(self) -> Curve:
        return self.tally.curve(self.measure, power=0.5)

    def _interrupt(self) -> None:
        """Treat the open episode as truncated."""
        rows, self.held = self.held, None
        if rows is not None:
            self._take(rows, rows.size)

    def _take(self, rows: Rows, count: int) -> None:
        """Learn from the first ``count`` rows. Their targets may need the later ones."""
        for block in blocks(self.tally.done, count, self.block_length):
            squares = self._learn(rows, block)
            self._note(rows, block, squares, block.stop - block.start)

    def _note(self, rows: Rows, block: slice, squares: float, count: int) -> None:
        size = block.stop - block.start
        self.tally.add(size, squares, count)
        if not math.isfinite(squares):
            raise diverged(self.method, self.tally.done)
        if squares > count * (RUNAWAY * self._largest_reward) ** 2:
            rewards = rows.rewards[block]  # read only when in doubt, since it is another pass
            self._largest_reward = max(self._largest_reward, rewards.max(), -rewards.min())
        next_states = rows.next_states[block] if self._ends.size else _NO_STATES
        self.horizon.observe(rows.terminated[block], next_states, self._ends)
        if self.tally.at_edge:
            self.horizon.refresh()

    def _conclude(self) -> None:
        reach = self._largest_reward * self.horizon.reach + self._first_size
        if math.sqrt(self.tally.recent()) > RUNAWAY * reach > 0:
            raise diverged(self.method, self.steps)

    def _waiting(self, rows: Rows) -> int:
        """Return how many rows of the last, unfinished episode must wait for more data."""
        return 0

    def intervals(self) -> Floats | None:
        return None

    @abstractmethod
    def _prepare(self, rows: Rows) -> None:
        """Make room for the states in ``rows``."""

    @abstractmethod
    def _learn(self, rows: Rows, block: slice) -> float:
        """Learn from one block, and return the sum of its squared errors."""

    @abstractmethod
    def predict(self, states: Column) -> Floats: ...


def open_length(rows: Rows) -> int:
    """Return the number of rows after the last termination or truncation."""
    backwards = rows.stops[::-1]
    last = int(backwards.argmax())
    return last if backwards[last] else rows.size


class LinearLearner(Learner):
    """A learner whose values are a table, or linear in features."""

    def __init__(self, basis: Basis, discount: float, step: float, initial: Any = None) -> None:
        super().__init__(basis, discount)
        self.step, self._initial = step, initial
        self.weights: Floats = np.empty((0, 1))
        self._result: Floats | None = None

    def _prepare(self, rows: Rows) -> None:
        self._result = None
        if not self.weights.size:
            sample = self.basis.active(rows.states[:1024])
            shape = self.basis.n_weights, 1
            self.weights = first_weights(self._initial, shape)
            if self._initial is not None:
                self._first_size = float(np.abs(sample.times(np.abs(self.weights))).max())
            self.memory = Memory.blank(shape, self.basis.features, sample)
            if not self.basis.is_table:
                work = sample.width**2 // 16 if self.memory.inverse.size else sample.width
                self.block_length = max(_BLOCK_ENTRIES // max(work, sample.width), 16)
        size = self.basis.n_weights
        if size > len(self.weights):
            fill = self._initial if np.ndim(self._initial) == 0 else None
            added = first_weights(fill, (size - len(self.weights), 1))
            self.weights = np.concatenate([self.weights, added])
            self.memory = self.memory._replace(counts=lengthened(self.memory.counts, size))
        if self.basis.is_table and size > self._ends.size:
            self._ends = lengthened(self._ends, size)

    def _conclude(self) -> None:
        super()._conclude()
        self._result = self._current()[:, 0]
        if not np.isfinite(self._result).all():
            raise diverged(self.method, self.steps)
        if self.basis.is_table:
            unvisited = self.memory.counts[:, 0] == 0
            self._result[unvisited] = np.where(self._ends[unvisited], 0.0, np.nan)
        self._result.setflags(write=False)

    def _current(self) -> Floats:
        """Return a copy of the weights."""
        return self.weights.copy()

    @property
    def result(self) -> Floats:
        """The weights, or the table with NaN where nothing is known."""
        assert self._result is not None
        return self._result

    def predict(self, states: Column) -> Floats:
        if not self.basis.is_table:
            return self.basis.active(states).times(self.result)
        rows = as_rows(np.where(states == -1, 0, states), None)
        known = np.where(rows < self.result.size, self.result.take(rows, mode="clip"), np.nan)
        return np.where(states == -1, 0.0, known)


def first_weights(initial: Any, shape: tuple[int, int]) -> Floats:
    if initial is None:
        return np.zeros(shape)
    given = as_floats(initial, name="initial")
    wanted = shape if shape[1] > 1 else shape[:1]
    if given.shape not in ((), wanted, shape, wanted[1:]) or not np.isfinite(given).all():
        raise ModelError(f"initial must be one finite number, or have the shape {wanted}.")
    return np.array(np.broadcast_to(given.reshape(-1, 1) if shape[1] == 1 else given, shape))
