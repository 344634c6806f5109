"""Read a policy in any of its forms, and restrict a stage to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import NO_FLOATS, Actions, Floats, Indices, as_floats, as_number, offsets
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.core.labels import Labels
from valuefn.core.protocols import Policy
from valuefn.core.rounding import UNIT
from valuefn.mdp.build.names import SUM_TOLERANCE, Names, call_on_state
from valuefn.mdp.build.stage import select
from valuefn.mdp.problem import Problem
from valuefn.mdp.storage import NONE, TERMINAL_ROW, Pairs, Stage

PolicyLike: TypeAlias = Policy | ArrayLike | Mapping[Any, Any] | Callable[..., Any]
_UNSAID = -1


class Tabulated:
    """A result that holds no model, but has an index into ``actions`` for each of ``states``.

    An index of -1 marks a terminal state.
    """

    states: Labels
    actions: Labels
    policy: Actions


class Plan(NamedTuple):
    """A stage with only the pairs that a policy uses, and their chances unless it is certain."""

    stage: Stage
    weights: Floats = NO_FLOATS


@dataclass(frozen=True, eq=False)
class PolicyTable:
    """A policy as arrays. Their first axis has one entry for each step, or one for all steps.

    Attributes:
        actions: ``(steps, S)``. For a random policy, the likeliest.
        probabilities: ``(steps, S, A)``, or None if the policy is not random.
    """

    problem: Problem
    actions: Actions
    probabilities: Floats | None = None

    @property
    def varies(self) -> bool:
        return len(self.actions) > 1 or len(self.problem.stages) > 1

    def plan_at(self, step: int) -> Plan:
        return self._plan(step) if self.varies else self._constant_plan

    @cached_property
    def _constant_plan(self) -> Plan:
        return self._plan(0)

    def _plan(self, step: int) -> Plan:
        stage, index = self.problem.stage_at(step), min(step, len(self.actions) - 1)
        when = f" at step {step}" if self.varies else ""
        if self.probabilities is None:
            return _certain_plan(stage, self.actions[index], self.problem.names, when)
        return _random_plan(stage, self.probabilities[index], self.problem.names, when)


def read_policy(problem: Problem, policy: Any) -> PolicyTable:
    """Understand indices, probabilities, a dict, a function or anything with ``act``."""
    if isinstance(policy, Policy):
        return _by_label(problem, policy.act, timed=problem.criterion.horizon is not None)
    if callable(policy):
        return _by_label(problem, policy, timed=_takes_step(policy, problem))
    if hasattr(policy, "items") and not hasattr(policy, "columns"):
        choices = dict(policy.items())
        by_index = {problem.names.states.index(state): choices[state] for state in choices}
        return _from_choices(problem, [by_index])
    if isinstance(policy, list | tuple) and any(isinstance(action, str) for action in policy):
        if len(policy) != problem.n_states:
            raise ModelError(f"The policy has {len(policy)} actions for {problem.n_states} states.")
        return _from_choices(problem, [dict(enumerate(policy))])
    return _from_array(problem, policy)


def _takes_step(function: Callable[..., Any], problem: Problem) -> bool:
    try:
        return (
            problem.criterion.horizon is not None and "t" in inspect.signature(function).parameters
        )
    except ValueError:  # some built-in functions hide their signature
        return False


def _by_label(problem: Problem, act: Callable[..., Any], *, timed: bool) -> PolicyTable:
    def choices(step: int) -> dict[int, Any]:
        ask = (lambda state: act(state, t=step)) if timed else act
        ended = problem.stage_at(step).pairs.terminal.tolist() if timed else always_ended
        return {
            index: call_on_state(ask, state, name="The policy")
            for index, state in enumerate(problem.names.states)
            if not ended[index]
        }

    masks = [stage.pairs.terminal[: problem.n_states] for stage in set(problem.stages)]
    always_ended = np.logical_and.reduce(masks).tolist()
    steps = (problem.criterion.horizon or 1) if timed else 1
    return _from_choices(problem, [choices(step) for step in range(steps)])


def _from_choices(problem: Problem, steps: list[dict[int, Any]]) -> PolicyTable:
    """Each choice is an action's label, or a dict of labels and probabilities."""
    names = problem.names
    actions = np.full((len(steps), problem.n_states), _UNSAID, np.int32)
    is_random = any(isinstance(choice, Mapping) for step in steps for choice in step.values())
    chances = np.zeros((len(steps), *names.shape)) if is_random else None
    for step, choices in enumerate(steps):
        ended = problem.stage_at(step).pairs.terminal
        for state, choice in choices.items():
            for label, chance in choice.items() if isinstance(choice, Mapping) else [(choice, 1)]:
                action = names.actions.find(label)
                if action is None and not ended[state]:
                    raise ModelError(
                        f"The policy takes {label!r} in state {names.states[state]!r}, but there "
                        f"is no such action. {names.actions.hint(label)}"
                    )
                actions[step, state] = action or 0
                if chances is not None:
                    chances[step, state, action or 0] = as_number(chance, name="A probability")
    return PolicyTable(problem, actions) if chances is None else _random(problem, chances)


def _from_array(problem: Problem, policy: Any) -> PolicyTable:
    array = as_floats(policy, name="policy")
    (n_states, n_actions), horizon = problem.names.shape, problem.criterion.horizon
    as_indices = array.shape in ((n_states,), (horizon, n_states))
    as_chances = array.shape in ((n_states, n_actions), (horizon, n_states, n_actions))
    if as_indices and as_chances:
        as_indices = bool((array == np.floor(array)).all())
        as_chances = not as_indices or bool((array.sum(axis=1) == 1).all())
        if as_indices and as_chances and n_states > 1:
            raise ModelError(
                f"A policy of shape {array.shape} could be actions by step or probabilities. "
                "Give probabilities with a leading axis for the step, or a function (state, t)."
            )
    if as_chances:
        return _random(problem, array.reshape(-1, n_states, n_actions))
    if not as_indices:
        steps = "" if horizon is None else f", each perhaps with a leading axis of {horizon} steps"
        raise ModelError(
            f"policy has shape {array.shape}. It must be {(n_states,)} action indices or "
            f"{(n_states, n_actions)} probabilities{steps}."
        )
    array = array.reshape(-1, n_states)
    valid = (array >= 0) & (array < n_actions) & (array == np.floor(array))
    for step, state in np.argwhere(~valid)[:1]:
        raise ModelError(
            f"The policy has {array[step, state]:g} for state {problem.names.states[state]!r}, "
            f"but actions are indexed 0 to {n_actions - 1}. To use labels, give a dict."
        )
    return PolicyTable(problem, array.astype(np.int32))


def _random(problem: Problem, chances: Floats) -> PolicyTable:
    return PolicyTable(problem, chances.argmax(axis=2).astype(np.int32), chances.copy())


def chosen_pairs(pairs: Pairs, actions: Actions) -> Indices:
    """Return the pair that each state's action makes, or `NONE` where it is forbidden."""
    chosen = pairs.first[:-1].copy()
    _find_pairs(pairs.first, pairs.actions, pairs.row, np.array(actions), chosen)
    return chosen


def _certain_plan(stage: Stage, actions: Actions, names: Names, when: str) -> Plan:
    chosen = chosen_pairs(stage.pairs, actions)
    for state in np.flatnonzero(chosen == NONE)[:1]:
        if actions[state] == _UNSAID:
            raise ModelError(f"The policy gives no action for state {names.states[state]!r}.")
        raise _forbidden(state, actions[state], names, when)
    return Plan(select(stage, chosen, np.arange(chosen.size + 1, dtype=np.uint32)))


def _random_plan(stage: Stage, chances: Floats, names: Names, when: str) -> Plan:
    pairs = stage.pairs
    live = ~pairs.terminal[: len(chances)]
    totals = chances.sum(axis=1)
    invalid = ~((chances >= 0).all(axis=1) & (np.abs(totals - 1) <= SUM_TOLERANCE))
    for state in np.flatnonzero(invalid & live)[:1]:
        raise ModelError(
            f"The policy's probabilities in state {names.states[state]!r}{when} are "
            f"{chances[state]}. They must not be negative, and must sum to 1."
        )
    forbidden = np.isinf(pairs.table(stage.rewards, names.shape))
    for state, action in np.argwhere(forbidden & (chances > 0))[:1]:
        raise _forbidden(state, action, names, when)
    weights = np.where(pairs.row == TERMINAL_ROW, 1.0, pairs.entries(chances))
    totals = np.bincount(pairs.states(), weights)
    # As with rows, only a miss beyond rounding is rescaled; proofs divide by the exact sum.
    weights /= np.where(np.abs(totals - 1) > names.shape[1] * UNIT, totals, 1.0)[pairs.states()]
    used = weights > 0
    return Plan(select(stage, np.flatnonzero(used), offsets(used)[pairs.first]), weights[used])


def _forbidden(state: int, action: int, names: Names, when: str) -> ModelError:
    return ModelError(f"The policy uses {names.pair(state, action)}{when}, which is forbidden.")


@kernel
def _find_pairs(
    first: Indices, pair_actions: Actions, pair_rows: Indices, actions: Actions, chosen: Indices
) -> None:
    for state in range(actions.size):
        begin, end = first[state], first[state + 1]
        if pair_rows[begin] != TERMINAL_ROW and (actions[state] != _UNSAID or end - begin > 1):
            chosen[state] = NONE
            for pair in range(begin, end):
                if pair_actions[pair] == actions[state]:
                    chosen[state] = pair
