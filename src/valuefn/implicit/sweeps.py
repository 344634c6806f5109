"""The Bellman operator of a model that is never stored."""

from __future__ import annotations

import copy
from itertools import islice
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from valuefn.core.arrays import Actions, Bools, Floats
from valuefn.core.errors import ModelError
from valuefn.core.rounding import UNDERFLOW, UNIT
from valuefn.core.run import Run
from valuefn.core.threads import Block, run_blocks, split
from valuefn.implicit.encoding import fields_of
from valuefn.implicit.faults import outcomes_of, retrace
from valuefn.implicit.jitting import NeedsPythonError, compiled_actions, labels_from_words
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.sweep_loops import NO_CHOICE, Extremes, back_up, mark_terminal, write_chosen
from valuefn.mdp.build.names import describe_pair
from valuefn.mdp.operator import Change

_SAMPLED_STATES = 16
_PYTHON_SLOWNESS = 100
_LISTED_AT_ONCE = 2**18


class _OutOfTimeError(Exception):
    """Ends a sweep that no proof rests on."""


class GridOperator:
    """A `BellmanOperator` that calls the model's functions afresh in every sweep.

    Attributes:
        choice: The place of each state's action among those it is offered.
        action_numbers: Numbers the actions in the order in which `chosen_actions` meets them.
    """

    def __init__(
        self,
        model: ImplicitMDP,
        compiled: bool,
        threads: int,
        fixed: Actions | None = None,
        span: slice | None = None,
    ) -> None:
        """With ``fixed`` choices, a row for each step or one for all, it evaluates that policy.

        With a ``span``, it sweeps and reports on those states only.
        """
        self.span, self.longest_row = span or slice(0, len(model._box)), 0
        self._model, self._box, self._is_compiled = model, model._box, compiled
        self.n_states, self.discount, self._fixed = len(model._box), model.discount, fixed
        self.choice = np.zeros(self.n_states, np.int32) if fixed is None else fixed[0].copy()
        self._threads = threads if compiled else 1  # Python holds its lock anyway
        rules = model._prepared(compiled)
        offer: Any = compiled_actions(rules) if compiled else (rules.actions, 0)
        self._offer, self._option = offer
        ended, is_terminal = (
            np.zeros(0, np.bool_),
            rules.terminal if callable(rules.terminal) else None,
        )
        if not callable(rules.terminal):
            ended = np.zeros(self.n_states * bool(rules.terminal), np.bool_)
            ended[[model.states.index(state) for state in rules.terminal]] = True
        self._arguments = (
            *(rules.outcomes, self._offer, is_terminal, rules.starts[0], self._box.shape, ended),
            *(-1.0 if model.minimize else 1.0, self.discount),
        )
        self._ended, self._is_terminal = ended, is_terminal
        self._base: Floats | None = None
        self._seen: Bools | None = None
        listed = () if callable(rules.actions) else rules.actions
        self.action_numbers = {action: number for number, action in enumerate(listed)}
        self._work: dict[bool, int] = {}

    def following(self, fixed: Actions) -> GridOperator:
        """Return the operator of other fixed choices."""
        other = copy.copy(self)
        other.choice = fixed.copy()
        return other

    def terminal_states(self) -> Bools:
        first, marks = self.span.start, np.zeros(self.span.stop - self.span.start, np.bool_)
        if self._is_terminal is None:
            return self._ended[self.span] if self._ended.size else marks
        box, loop = self._box, mark_terminal if self._is_compiled else mark_terminal.py_func
        for low, high in split(marks.size, 4 * marks.size, 1):
            point = box.points([first + low])
            try:
                loop(point, self._is_terminal, box.example, box.shape, marks[low:high])
            except NumbaError:
                raise
            except Exception as error:
                raise self._fault(point, error) from error
        return marks

    def reached(self, values: Floats, out: Floats) -> Bools:
        """Sweep once, and return which states were read."""
        self._seen = seen = np.zeros(self.n_states, np.bool_)
        self.sweep(values, out, False)
        self._seen = None
        return seen

    def _block(self, low: int, high: int, run: Run | None, *arguments: Any) -> Extremes:
        if run is not None and run.out_of_time():
            raise _OutOfTimeError
        point, cause = self._box.points([low]), None
        loop = back_up if self._is_compiled else back_up.py_func
        try:
            with np.errstate(all="ignore"):
                found: Extremes = loop(
                    low, high, point, *self._arguments, self._base, self._seen, *arguments
                )
            if found[0]:
                return found
        except NumbaError:
            raise
        except Exception as error:
            cause = error
        raise self._fault(point, cause)

    def _fault(self, point: Any, cause: Exception | None) -> Exception:
        number, rules = np.ravel_multi_index(point[0], self._box.shape), self._model._rules
        state = self._box[number]
        retrace(rules, state)
        if self._fixed is not None and cause is None:
            if self.choice[number] == NO_CHOICE:
                return ModelError(f"The policy gives no action for state {state!r}.")
            action = self._action_at(state, self.choice[number])
            if outcomes_of(rules.uncompiled(), state, action) is None:
                return ModelError(
                    f"The policy uses {describe_pair(state, action)}, which is forbidden."
                )
        if cause is None:
            return ModelError(f"The values overflow in state {state!r}. Scale the rewards down.")
        if self._is_compiled:
            return NeedsPythonError(repr(cause))
        return ModelError(
            f"outcomes failed in state {state!r}, but not on a second call: {cause!r}"
        )

    def _blocks(self, is_fixed: bool, *arguments: Any) -> list[Block]:
        """Blocks must be short, for Ctrl-C, so the first sweep starts by trying a few states."""
        first, size = self.span.start, self.span.stop - self.span.start
        if is_fixed not in self._work:
            numbers = set(np.linspace(first, first + size - 1, _SAMPLED_STATES, dtype=int).tolist())
            counts = [self._block(k, k + 1, None, *arguments)[-1] for k in sorted(numbers)]
            self._work[is_fixed] = size * (4 + max(counts))
        slowness = 2 if self._is_compiled else _PYTHON_SLOWNESS
        blocks = split(size, slowness * self._work[is_fixed], self._threads)
        return [(first + low, first + high) for low, high in blocks]

    def sweep(self, values: Floats, out: Floats, is_fixed: bool, run: Run | None = None) -> Change:
        arguments = values, out, self.choice, is_fixed
        blocks = self._blocks(is_fixed, *arguments)
        found = run_blocks(self._block, blocks, self._threads, run, *arguments)
        _, lows, highs, sizes, blurs, lengths, _ = zip(*found, strict=True)
        low, high, size = float(min(lows)), float(max(highs)), float(max(sizes))
        self.longest_row = max(lengths)
        slack = max(blurs) + (2 * self.longest_row + 32) * UNIT * size + 16 * UNIT * max(-low, high)
        return Change(low, high, size, float(slack + UNDERFLOW) if slack else 0.0)

    def follow(self, values: Floats, out: Floats, run: Run) -> Change | None:
        try:
            return self.sweep(values, out, True, run)
        except _OutOfTimeError:
            return None

    def backup(self, values: Floats | None, out: Floats) -> Change:
        given = np.zeros(self.n_states) if values is None else values
        return self.sweep(given, out, self._fixed is not None)

    def back_up_steps(self, values: Floats, actions: Actions) -> tuple[int, Change]:
        change = self.backup(values[-1], values[-2])
        self.chosen_actions(actions[-1])
        return 1, change

    def rebase(self, base: Floats) -> None:
        self._base = base

    def chosen_actions(self, out: Actions) -> None:
        """Terminal states get `NO_CHOICE`."""
        out[:] = self.choice[self.span]
        if not callable(self._offer):
            return
        for low in range(0, out.size, _LISTED_AT_ONCE):
            block = out[low : low + _LISTED_AT_ONCE]
            live = np.flatnonzero(block != NO_CHOICE)
            labels, which = self._chosen_labels(self.span.start + low, block, live)
            numbers = [self.action_numbers.setdefault(a, len(self.action_numbers)) for a in labels]
            block[live] = np.array(numbers, np.int32)[which]

    def _chosen_labels(self, low: int, block: Actions, live: Any) -> tuple[list[Any], Any]:
        """Return labels, and which of them each live state of the block takes."""
        if not self._is_compiled:
            states = self._box[low : low + block.size]
            return [self._action_at(states[k], block[k]) for k in live], np.arange(live.size)
        box, words = self._box, np.zeros((block.size, len(fields_of(self._option))), np.int64)
        write_chosen(
            box.points([low]), self._offer, box.example, self._option, box.shape, block, words
        )
        keys = words[live].view(np.int64 if words.shape[1] == 1 else f"V{words[0].nbytes}")[:, 0]
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        return labels_from_words(words[live[first]], self._option), which

    def _action_at(self, state: Any, place: int) -> Any:
        offer = self._model._rules.uncompiled().actions
        return next(islice(offer(state) if callable(offer) else offer, place, None))
