"""A policy from a table of states and actions."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.formats.disk import reading
from valuefn.formats.grouping import pair_keys
from valuefn.formats.steps import read_steps
from valuefn.formats.tables.headings import Schema
from valuefn.formats.tables.reading import read_table
from valuefn.formats.tables.spelling import EMPTY
from valuefn.formats.tables.table import Table, listed_faults
from valuefn.mdp.build.names import SUM_TOLERANCE
from valuefn.mdp.model import MDP
from valuefn.mdp.problem import Problem

_POLICY = Schema(
    required=("state", "action"),
    labels=(("state",), ("action",)),
    numbers=("probability", "step", "period", "reward", "cost"),
)


def read_policy_table(source: Any, model: MDP, name: str = "The policy") -> NDArray[Any]:
    """Return action indices or probabilities, in a shape that `evaluate` cannot mistake."""
    table = read_table(source, _POLICY, name, suits=_has_no_payoffs)
    problem, (n_states, n_actions) = model._problem, model._problem.names.shape
    states = table.indices("state", model.states)
    actions = table.indices("action", model.actions, may_be_empty=True)
    chances = table.numbers("probability", empty=np.nan) if "probability" in table else None
    table.check()
    steps, n_steps = _steps(table, states, model)
    places = pair_keys(steps, states, n_states)
    ended, sole = _choices(problem, n_steps)
    acts = (actions != EMPTY) & ~ended[places]
    used = acts if chances is None else acts & (chances != 0)
    _note_forbidden(table, problem, n_steps, places, actions, used)
    _note_repeats(table, places if chances is None else pair_keys(places, actions, n_actions), acts)
    if chances is not None:
        _note_bad_chances(table, places, chances, acts)
    table.check()

    chosen = sole.copy()
    chosen[places[acts]] = actions[acts]
    if (unsaid := np.flatnonzero(chosen == EMPTY)).size:
        lines = [
            f"no row gives an action for state {model.states[place % n_states]!r}"
            f"{f' at step {place // n_states} (counting from 0)' * (n_steps > 1)}."
            for place in unsaid[:10]
        ]
        raise listed_faults(table.source, lines, unsaid.size)
    if chances is None and not (n_steps == n_states == n_actions > 1):
        return chosen if n_steps == 1 else chosen.reshape(n_steps, n_states)
    policy = np.equal.outer(chosen, np.arange(n_actions)).astype(np.float64)
    if chances is not None:
        policy[places[acts], actions[acts]] = chances[acts]
    policy = policy.reshape(n_steps, n_states, n_actions)
    return (
        np.broadcast_to(policy, (model.horizon, *policy.shape[1:])) if model.horizon else policy[0]
    )


def read_policy_json(path: str, model: MDP) -> NDArray[Any]:
    """Read the ``policy`` of a solution that was written as JSON."""
    with reading(path), open(path, "rb") as file:
        try:
            rows = json.load(file)["policy"]
            cells = [{name: _as_label(row[name]) for name in row} for row in rows]
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise ModelError(f"{path} is not a solution in JSON: {error!r}.") from None
    frame = pd.DataFrame(cells, dtype=object)
    for role, labels in ("state", model.states), ("action", model.actions):
        if role in frame and None in labels:  # here null is a label, and no empty cell
            frame[role] = frame[role].fillna("None")
    return read_policy_table(frame, model, path)


def _as_label(value: Any) -> Any:
    return tuple(map(_as_label, value)) if isinstance(value, list) else value


def _has_no_payoffs(table: Table) -> bool:
    return "reward" not in table and "cost" not in table


def _steps(table: Table, states: Ints, model: MDP) -> tuple[Ints, int]:
    """A column such as "year" is the step only if the model has as many."""
    role = "step" if "step" in table else None
    if role is None and "period" in table and model.horizon:
        periods = table.parsed(table.headings.column("period"))[0]
        repeats = np.bincount(states).min() >= model.horizon
        role = "period" if repeats and np.unique(periods).size == model.horizon else None
    if role is None:
        return np.zeros(states.size, np.int64), 1
    steps = read_steps(table, role)
    if len(steps.names) != model.horizon:
        raise ModelError(
            f"{table.source} is a policy for {len(steps.names)} steps, but the model has "
            f"{model._problem.criterion}."
        )
    return steps.of_row, len(steps.names)


def _choices(problem: Problem, n_steps: int) -> tuple[Bools, Ints]:
    """For each step and state: whether it has ended, and its action if there is no choice."""
    size, ended, sole = problem.n_states, [], []
    for stage in problem.stages:
        pairs = stage.pairs
        only = np.where(np.diff(pairs.first) == 1, pairs.actions[pairs.first[:-1]], EMPTY)
        ended.append(pairs.terminal[:size])
        sole.append(only[:size])
    if n_steps < len(problem.stages):  # one rule serves all stages
        ended = [np.logical_and.reduce(ended)]
        sole = [np.where((np.array(sole) == sole[0]).all(axis=0), sole[0], EMPTY)]
    shape = n_steps, size
    return np.broadcast_to(ended, shape).ravel(), np.broadcast_to(sole, shape).ravel()


def _note_forbidden(
    table: Table, problem: Problem, n_steps: int, places: Ints, actions: Ints, used: Bools
) -> None:
    (n_states, n_actions), stages = problem.names.shape, problem.stages
    if n_steps < len(stages):
        return  # `evaluate` will name the step
    offered = [pair_keys(s.pairs.states(), s.pairs.actions, n_actions) for s in stages]
    span = (n_states + 1) * n_actions
    allowed = np.concatenate([keys + step * span for step, keys in enumerate(offered)])
    steps, states = np.divmod(places, n_states)
    asked = pair_keys(states, actions, n_actions) + steps * span * (len(stages) > 1)
    table.note(
        np.flatnonzero(used & ~np.isin(asked, allowed)),
        "action",
        lambda row: f"the model forbids {problem.names.pair(states[row], actions[row])}",
    )


def _note_repeats(table: Table, keys: Ints, acts: Bools) -> None:
    rows = np.flatnonzero(acts)

    def describe(row: int) -> str:
        earlier = table.row_name(rows[np.argmax(keys[rows] == keys[row])])
        return f"row {earlier} gives this state's action already"

    table.note(rows[pd.Index(keys[rows]).duplicated()], "state", describe)


def _note_bad_chances(table: Table, places: Ints, chances: Floats, acts: Bools) -> None:
    invalid = acts & ~((chances >= 0) & (chances <= 1))
    table.note(np.flatnonzero(invalid), "probability", "it must be between 0 and 1")
    table.check()
    totals = np.bincount(places, np.where(acts, chances, 0))[places]
    table.note(
        np.flatnonzero(acts & (np.abs(totals - 1) > SUM_TOLERANCE)),
        "probability",
        lambda row: f"this state's probabilities sum to {totals[row]:.12g}, not 1",
    )
