"""The part of a model that a search has seen, with an optimistic value for each state."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Actions, Floats, Ints, at_least, offsets, ranges
from valuefn.core.errors import ModelError
from valuefn.core.run import interruptibly
from valuefn.implicit.rtdp import loops
from valuefn.implicit.rtdp.loops import CHOICE, FIRST, FRINGE, STATUS, STOP, TERMINAL, VISITED
from valuefn.implicit.rules import Explorer
from valuefn.mdp.storage import TERMINAL_ROW, Pairs, Rows, Stage


class PositiveRewardError(Exception):
    """The heuristic of 0 was assumed, and has turned out not to be optimistic."""


class Walk(NamedTuple):
    """Where the policy leads: the states that are known, and the tips that are not yet."""

    known: Actions
    tips: Actions
    residual: float


class Graph:
    """States are numbered as the explorer does, but the arrays have the unnamed end in front.

    Args:
        heuristic: In the model's sense. A number stands for every state.
        is_assumed: Whether it is the 0 that holds only while no reward is positive.
        describe_fault: Raises the error for a state whose outcomes are wrong.
    """

    def __init__(
        self,
        explorer: Explorer,
        roots: Actions,
        discount: float,
        minimize: bool,
        heuristic: Callable[[Any], float] | float,
        is_assumed: bool,
        describe_fault: Callable[[Any], None],
    ) -> None:
        self.explorer, self.roots, self.discount = explorer, roots + np.int32(1), discount
        self.sign, self._heuristic, self.is_assumed = (
            -1.0 if minimize else 1.0,
            heuristic,
            is_assumed,
        )
        self._describe_fault = describe_fault
        self.n_visited = self.n_pairs = self._stamp = 0
        self.states = np.zeros((1, loops.WIDTH), np.int32)
        self.values, self.promised, self.rewards = np.zeros(1), np.zeros(1), np.zeros(1)
        self.actions, self._starts = np.zeros(1, np.int32), np.zeros(1, np.uint32)
        self._targets, self._chances = np.zeros(0, np.uint32), np.zeros(0)
        self._rivals = np.zeros(1)
        self._lists = np.zeros((5, 1), np.int32)
        self._make_room(0, 0)
        self.states[loops.THE_END, STATUS], self.states[self.roots, STATUS] = TERMINAL, FRINGE
        self._estimate(roots)

    def _make_room(self, pairs: int, entries: int) -> None:
        if (size := self.explorer.n_found + 1) > len(self.states):
            self.states, self.values, self.promised = (
                at_least(array, size) for array in (self.states, self.values, self.promised)
            )
            self._rivals = at_least(self._rivals, len(self.states))
            self._lists = np.empty((5, len(self.states)), np.int32)
        if (size := self.n_pairs + pairs + 1) > self.rewards.size:
            self.rewards, self.actions, self._starts = (
                at_least(array, size) for array in (self.rewards, self.actions, self._starts)
            )
        if (size := self.n_entries + entries) > self._targets.size:
            self._targets, self._chances = (
                at_least(a, size) for a in (self._targets, self._chances)
            )

    @property
    def has_heuristic(self) -> bool:
        return callable(self._heuristic)

    @property
    def n_entries(self) -> int:
        return int(self._starts[self.n_pairs])

    @property
    def _arrays(self) -> tuple[Any, ...]:
        rows = self._starts, self._targets, self._chances
        return self.states, *rows, self.rewards, self._rivals, self.discount, self.values

    def _estimate(self, numbers: Actions) -> None:
        if not callable(self._heuristic):
            if self._heuristic:
                self.values[numbers + 1] = self.sign * self._heuristic
            return
        found = self.sign * self.explorer.measure(self._heuristic, numbers)
        least = -math.inf if self.discount == 1 else -1e300
        if found.size and not (found.max() < math.inf and found.min() >= least):
            place = int(np.argmin((found < math.inf) & (found >= least)))
            raise ModelError(
                f"The heuristic of state {self.explorer.label(int(numbers[place]))!r} is "
                f"{self.sign * found[place]}. It must be finite, unless it marks a dead end."
            )
        self.values[numbers + 1] = self.promised[numbers + 1] = found

    def visit(self, queue: Actions) -> Actions:
        """List the outcomes of these states. Returns the fringe that their best actions reach."""
        listing, ended = self.explorer.visit(queue)
        self._make_room(listing.states.size, listing.targets.size)
        arguments: Any = (
            *(queue, ended, *listing[:6], self.sign, self.n_pairs, self.states, self.actions),
            *(self._starts, self._targets, self._chances, self.rewards, self._lists[0]),
        )
        count, fault, greatest = loops.adopt(*arguments)
        if fault >= 0:
            state = self.explorer.label(int(queue[fault]))
            self._describe_fault(state)
            raise ModelError(
                f"The outcomes of state {state!r} are wrong, and differ between calls."
            )
        if self.is_assumed and greatest > 0:
            raise PositiveRewardError
        self.n_pairs += listing.states.size
        self.n_visited += queue.size
        self._estimate(self._lists[0, :count])
        return self._lists[0, : loops.step_trials(queue, self._lists[0], *self._arrays)].copy()

    def walk(self, backs_up: bool) -> Walk:
        """The arrays of the result hold until the graph is next used."""
        self._stamp += 1
        order, tips, stack = self._lists[0], self._lists[1], self._lists[2:].reshape(-1, 3)
        arguments = self.roots, self._stamp, stack, order, tips, *self._arrays[:3]
        n_known, n_tips = interruptibly(self.n_entries, loops.walk_policy, *arguments)
        backed = order[:n_known] if backs_up else order[:0]
        residual = interruptibly(self.n_entries, loops.back_up_in_order, backed, *self._arrays)
        return Walk(order[:n_known], tips[:n_tips], residual)

    def adopt_solution(self, states: Ints, pairs: Ints, values: Floats) -> None:
        """Take other actions, and tighter values that are still optimistic."""
        self.states[states, CHOICE], self.values[states] = pairs, values
        self._rivals[states] = math.inf

    def stage(self, inside: Ints, only_chosen: bool) -> tuple[Stage, Ints]:
        """Return a stored model of these states, and its pairs' numbers here.

        Its last state is the end. The states must be closed under the pairs that are taken. One
        on the fringe ends at once with its value, or if that is a dead end's, loses for ever.
        """
        size, rows = inside.size, self.states[inside]
        is_visited = np.append(rows[:, STATUS] == VISITED, False)
        firsts = np.append(rows[:, CHOICE if only_chosen else FIRST], 0)
        counts = np.where(is_visited & (not only_chosen), np.append(rows[:, STOP], 0) - firsts, 1)
        first, own = offsets(counts), np.repeat(is_visited, counts)
        pairs = ranges(firsts, counts)
        taken = pairs[own]
        lengths = self._starts[taken + 1] - self._starts[taken]
        entries = ranges(self._starts[taken], lengths)
        numbers = np.full(len(self.states), size, np.uint32)
        numbers[inside] = np.arange(size)
        fringe = np.flatnonzero(rows[:, STATUS] == FRINGE)
        payoffs = self.values[inside[fringe]]
        is_dead = np.isinf(payoffs)
        row, rewards = np.full(pairs.size, TERMINAL_ROW, np.uint32), np.zeros(pairs.size)
        row[own], rewards[own] = 1 + np.arange(taken.size), self.rewards[taken]
        row[first[fringe]] = 1 + taken.size + np.arange(fringe.size)
        rewards[first[fringe]] = np.where(is_dead, -1.0, payoffs)
        stored = Rows(
            offsets(np.concatenate([[0], lengths, np.ones(fringe.size, int)])),
            np.append(
                numbers[self._targets[entries]], np.where(is_dead, fringe, size).astype(np.uint32)
            ),
            np.append(self._chances[entries], np.ones(fringe.size)),
        )
        return Stage(
            Pairs(stored, first, np.arange(pairs.size, dtype=np.int32), row), rewards
        ), pairs
