"""Move a batch of episodes of an `ImplicitMDP` by one step, under any policy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.errors import NumbaError
from numpy.typing import NDArray

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import GridLabels, IntegerTuples, Labels, plain_label, sort_labels
from valuefn.implicit.compiled import lexical_order
from valuefn.implicit.encoding import Words, decode, encode, fields_of
from valuefn.implicit.faults import is_terminal, retrace
from valuefn.implicit.grid import Box
from valuefn.implicit.jitting import NeedsPythonError, action_of, compiled_actions, options_in
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.policies import as_function, checked_offer, index_table
from valuefn.implicit.sampling import (
    AFTER,
    BEFORE,
    ENDS,
    FAULT,
    FORBIDDEN,
    PythonDraws,
    compiled_terminal,
    draw,
)
from valuefn.mdp.build.names import SUM_TOLERANCE, call_on_state, describe_pair
from valuefn.mdp.policies import Tabulated

#: A row of fields for each state if the model is compiled, and otherwise an object for each.
Batch = NDArray[Any]


class Move(NamedTuple):
    """``actions`` index the walker's ``used``. Where the status is ENDS, ``reached`` is unmoved."""

    actions: Ints
    reached: Batch
    rewards: Floats
    statuses: Ints
    is_terminal: Bools


class Walker:
    """Calls the policy and the model in Python.

    Attributes:
        used: Numbers the actions, in the order in which they come up.
        repeats: Whether the policy is a table, and so will surely act the same way again.
    """

    def __init__(self, model: ImplicitMDP, policy: Any) -> None:
        self.model, self.draws, self._decide = (
            model,
            PythonDraws(model),
            as_function(model, policy)[0],
        )
        self.used: dict[Any, int] = {}
        self.repeats = False

    def batch(self, states: Sequence[Any]) -> Batch:
        return np.fromiter(states, object, len(states))

    def labels(self, states: Batch) -> Sequence[Any]:
        return list(states)

    def choose(self, states: Batch, step: int, rng: np.random.Generator) -> Ints:
        used, numbers = self.used, []
        for state in self.labels(states):
            try:
                action = self._decide(state, step)
                number = None if isinstance(action, Mapping) else used.get(action)
            except Exception as error:
                raise ModelError(f"The policy failed in state {state!r}: {error!r}") from error
            if number is None:
                action = _drawn(state, action, rng) if isinstance(action, Mapping) else action
                if action not in used:
                    offered = list(checked_offer(self.draws.rules, state, action))
                    used[plain_label(offered[offered.index(action)])] = len(used)
                number = used[action]
            numbers.append(number)
        return np.array(numbers, np.int64)

    def move(self, states: Batch, actions: Ints, levels: Floats) -> Move:
        move, labels, draws = _blank(states, actions), list(self.used), self.draws
        is_varied = callable(draws.rules.actions)
        for k, (state, number, level) in enumerate(
            zip(states, actions, levels.tolist(), strict=True)
        ):
            if is_varied and labels[number] not in draws.allowed(state):
                raise self._refusal(state, labels[number])
            status, move.reached[k], move.rewards[k] = draws.draw(state, labels[number], level)
            if status == FORBIDDEN:
                raise self._refusal(state, labels[number])
            move.statuses[k] = status
            move.is_terminal[k] = status != ENDS and is_terminal(draws.rules, move.reached[k])
        return move

    def _refusal(self, state: Any, action: Any) -> Exception:
        """Say why the policy cannot take this action."""
        model = self.model
        checked_offer(self.draws.rules, state, action)
        if self.draws.outcomes(state, action)[1] is None:
            return ModelError(
                f"The policy uses {describe_pair(state, action)}, which is forbidden."
            )
        retrace(model._rules, state)
        return NeedsPythonError(f"outcomes fails in state {state!r} only when compiled")


def _drawn(state: Any, chances: Mapping[Any, float], rng: np.random.Generator) -> Any:
    shares = call_on_state(lambda _: list(map(float, chances.values())), state, name="The policy")
    if not (abs(sum(shares) - 1) <= SUM_TOLERANCE and min(shares) >= 0):
        raise ModelError(
            f"The policy's probabilities in state {state!r} are {shares}. They must not be "
            "negative, and must sum to 1."
        )
    level, chosen = rng.random(), None
    for action, share in zip(chances, shares, strict=True):
        chosen, level = action if share and level >= 0 else chosen, level - share
    return chosen


def _blank(states: Batch, actions: Ints) -> Move:
    size = len(states)
    return Move(actions, states.copy(), np.empty(size), np.empty(size, int), np.zeros(size, bool))


class CompiledWalker(Walker):
    """Steps in compiled code, and reads the actions off the policy's table if it has one."""

    def __init__(self, model: ImplicitMDP, policy: Any) -> None:
        super().__init__(model, policy)
        rules = model._prepared(True)
        self._example, (offer, self._option) = rules.starts[0], compiled_actions(rules)
        self._fixed = (
            *(rules.outcomes, offer, compiled_terminal(model), self._example, self._option),
            *(model.shape, rules.forbidding),
        )
        self._words = np.empty((0, len(fields_of(self._option))), np.int64)
        self._loop: Any = None
        self._table = _Table.of(model, policy)
        self.repeats = self._table is not None

    def batch(self, states: Sequence[Any]) -> Batch:
        return np.array(states, np.int64).reshape(len(states), -1)

    def labels(self, states: Batch) -> Sequence[Any]:
        return IntegerTuples(states, self._example)[:]  # type: ignore[no-any-return]

    def choose(self, states: Batch, step: int, rng: np.random.Generator) -> Ints:
        table = self._table
        if table is None:
            return super().choose(states, step, rng)
        indices = table.actions_in(states, step)
        numbers = table.numbers[indices]
        if numbers.min() < 0:  # a new action, or none; Python checks the one and explains the other
            for index in np.unique(indices[numbers < 0]).tolist():
                rows = np.flatnonzero(indices == index)
                numbers[rows] = super().choose(states[rows if index < 0 else rows[:1]], step, rng)
                table.numbers[index] = -1 if index < 0 else numbers[rows[0]]
        return numbers

    def move(self, states: Batch, actions: Ints, levels: Floats) -> Move:
        if len(self._words) < len(self.used):
            self._words = np.array(list(map(self._word, self.used)), np.int64)
        move, place = _blank(states, actions), np.zeros(1, np.int64)
        arguments = *self._fixed, self._words, place, states, levels, *move
        self._loop = self._loop or _move.compile(tuple(map(numba.typeof, arguments)))
        try:
            self._loop(*arguments)
        except NumbaError:
            raise
        except Exception:  # Python will now say what it was
            pass
        if place[0] < len(states):
            state, action = self.labels(states)[place[0]], list(self.used)[actions[place[0]]]
            raise self._refusal(state, action)
        return move

    def _word(self, action: Any) -> list[int]:
        offer = self.model.actions
        if not callable(offer):
            return [offer.index(action)]
        pairs = zip(fields_of(action), fields_of(self._option), strict=True)
        return [int(np.float64(x).view(np.int64) if type(y) is float else x) for x, y in pairs]


class _Table:
    """Finds rows of fields among a policy's states, which are a grid or sorted.

    Attributes:
        numbers: For each action index, the walker's number or -1. The last stands for none.
    """

    def __init__(self, states: IntegerTuples, policy: Ints, n_actions: int) -> None:
        self._policy, self.numbers = policy.reshape(-1, len(states)), np.full(n_actions + 1, -1)
        self._keys: Ints | None = None
        if isinstance(states, Box):
            self._low, self._spans = np.zeros(len(states.shape), np.int64), states.shape
        else:
            self._low = states.fields.min(axis=0)
            self._spans = tuple(np.ptp(states.fields, axis=0) + 1)
            self._keys = np.ravel_multi_index(tuple((states.fields - self._low).T), self._spans)

    @classmethod
    def of(cls, model: ImplicitMDP, policy: Any) -> _Table | None:
        if isinstance(policy, np.ndarray | list | tuple):
            table = index_table(model, policy)
            return cls(model._box, table, len(model.actions))  # type: ignore[arg-type]
        states = policy.states if isinstance(policy, Tabulated) else None
        if states is None or not isinstance(states.backing, IntegerTuples):
            return None
        fits = np.shape(states[0]) == np.shape(model._rules.starts[0])
        if not fits or policy.policy.shape[:-1] not in ((), (model.horizon,)):
            return None
        try:
            return cls(states.backing, policy.policy, len(policy.actions))
        except ValueError:  # the states span too much to be numbered in 64 bits
            return None

    def actions_in(self, states: Words, step: int) -> Ints:
        """Return the policy's action indices, with -1 where it has none."""
        fields = states - self._low
        places = np.ravel_multi_index(tuple(fields.T), self._spans, mode="clip")
        is_known = (fields.view(np.uint64) < np.array(self._spans, np.uint64)).all(axis=1)
        if self._keys is not None:
            keys, places = places, np.minimum(self._keys.searchsorted(places), self._keys.size - 1)
            is_known &= self._keys[places] == keys
        return np.where(is_known, self._policy[min(step, len(self._policy) - 1)][places], -1)


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def _move(
    outcomes: Any,
    offer: Any,
    terminal: Any,
    example: Any,
    example_option: Any,
    shape: Any,
    forbidding: float,
    words: Words,
    place: Words,
    states: Words,
    levels: Floats,
    actions: Ints,
    reached: Words,
    rewards: Floats,
    statuses: Ints,
    is_over: Bools,
) -> None:
    """``place`` counts the episodes that have moved, so it shows where a fault lies."""
    rows, word = np.empty((3, states.shape[1]), np.int64), np.empty((1, words.shape[1]), np.int64)
    for k in range(len(states)):
        state, status, reward = decode(example, states, k), FAULT, 0.0
        encode(state, example, rows, BEFORE)
        for option in options_in(offer, state):
            encode(option, example_option, word, 0)
            is_chosen = True
            for field in range(words.shape[1]):
                is_chosen &= word[0, field] == words[actions[k], field]
            if is_chosen:
                action = action_of(offer, option)
                status, reward = draw(outcomes, state, action, levels[k], shape, forbidding, rows)
                break
        if status >= FORBIDDEN:
            return
        if status != ENDS:
            state = decode(example, rows, AFTER)
            encode(state, example, reached, k)
            if terminal is not None:
                is_over[k] = terminal(state)
        statuses[k], rewards[k], place[0] = status, reward, k + 1


def numbered(model: ImplicitMDP, states: Batch) -> tuple[Ints, Labels]:
    """Return each state's index, and the labels: those of ``shape``, or the ones that occur."""
    is_grid, example = (model.n_states or 2**31) < 2**31, model._rules.starts[0]
    if states.dtype != object:
        if is_grid:
            return np.ravel_multi_index(tuple(states.T), model.shape or ()), model.states
        order, places = lexical_order(states), np.empty(len(states), np.int64)
        ranked, is_new = states[order], np.ones(len(states), np.bool_)
        is_new[1:] = (ranked[1:] != ranked[:-1]).any(axis=1)
        places[order] = is_new.cumsum() - 1
        return places, GridLabels(IntegerTuples(ranked[is_new], example), "state")
    distinct = list(dict.fromkeys(states))
    labels = model.states if is_grid else sort_labels(distinct, "state")[0]
    place_of = dict(zip(distinct, map(labels.index, distinct), strict=True))
    return np.fromiter(map(place_of.__getitem__, states), np.int64, len(states)), labels
