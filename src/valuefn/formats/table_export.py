"""A model as a long table, which reads back as the same model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import ranges
from valuefn.core.errors import ModelError
from valuefn.formats.tables.spelling import Coded, require_legible
from valuefn.formats.tables.writing import write_table
from valuefn.mdp.model import MDP
from valuefn.mdp.problem import Problem
from valuefn.mdp.storage import NONE, Stage


def write_model(model: MDP, path: str) -> None:
    problem = model._problem
    names, stages = problem.names, problem.stages
    states = _with_named_end(problem)
    for labels in names.states, names.actions:
        require_legible(labels)
    ended = _terminal(problem, len(states))
    parts = [_outcomes(stage, len(states)) for stage in stages]
    sources, actions, targets, chances, rewards = map(np.concatenate, zip(*parts, strict=True))
    columns: dict[str, Any] = {}
    if len(stages) > 1:
        columns["step"] = np.repeat(np.arange(len(stages)), [part[0].size for part in parts])
    columns |= {
        "state": Coded(sources, states),
        "action": Coded(actions, names.actions),
        "next_state": Coded(targets, states),
        "probability": chances,
        names.noun: names.signed(rewards),
    }
    # A uniform start would take in the end, now that it has a name.
    start = problem.start if len(states) == problem.n_states else problem.start_chances()
    described = {
        "start_probability": start,
        "state_is_terminal": ended if ended.any() else None,
        "final_value": problem.final_values,
    }
    for role, values in described.items():
        if values is not None:
            columns[role] = np.append(values, 0.0)[sources]
    if model.must_end:
        columns["must_end"] = np.ones(sources.size, np.int8)
    for name, extra in problem.extras.items():
        if extra.fault is None:
            by_step = [
                extra.at(step, part[0], part[1], names.shape) for step, part in enumerate(parts)
            ]
            columns.setdefault(name, np.concatenate(by_step))
    write_table(columns, path)


def _with_named_end(problem: Problem) -> Sequence[Any]:
    states, end = problem.names.states, "end"
    if all(stage.pairs.n_states == len(states) for stage in problem.stages):
        return states
    while end in states:
        end += "_"
    return [*states, end]


def _terminal(problem: Problem, n_states: int) -> NDArray[np.bool_]:
    first, *later = (stage.pairs.terminal[: problem.n_states] for stage in problem.stages)
    if any((mask != first).any() for mask in later):
        raise ModelError(
            "This model's terminal states differ by step, which a table cannot say. "
            "Save it as .npz."
        )
    return np.append(first, True)[:n_states]


def _outcomes(stage: Stage, n_states: int) -> list[NDArray[Any]]:
    """Return the five columns, state by state. A terminal state leads to itself, for nothing."""
    pairs, spread = stage.pairs, stage.outcome_rewards
    entries, lengths = pairs.rows.entries(pairs.row)
    rewards = np.repeat(stage.rewards, lengths)
    if spread is not None:
        varies = spread.starts != NONE
        own = ranges(spread.starts[varies], lengths[varies])
        rewards[np.repeat(varies, lengths)] = spread.values[own]
    sources = np.repeat(pairs.states(), lengths)
    live: tuple[Any, ...] = (
        sources,
        np.repeat(pairs.actions, lengths),
        pairs.rows.targets[entries].astype(np.int64),
        pairs.rows.probabilities[entries],
        rewards,
    )
    ended = np.flatnonzero(np.append(pairs.terminal, True)[:n_states])
    idle = np.append(pairs.actions, 0)[pairs.first[ended]]
    places = np.searchsorted(sources, ended)
    loops: tuple[Any, ...] = ended, idle, ended, 1.0, 0.0
    return [np.insert(column, places, loop) for column, loop in zip(live, loops, strict=True)]
