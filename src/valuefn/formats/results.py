"""A policy and its values, a simulation's returns or recorded steps, as a table or as JSON."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.core.transitions import Simulation, Transitions
from valuefn.formats.disk import replacing
from valuefn.formats.tables.spelling import EMPTY, Coded, require_legible
from valuefn.formats.tables.writing import Columns, rendered_rows, write_table
from valuefn.mdp.evaluation import MDPEvaluation
from valuefn.mdp.solution import MDPSolution

if TYPE_CHECKING:
    from valuefn.implicit.solution import ImplicitSolution
    from valuefn.nonlinear.solution import Trajectory
    from valuefn.pomdp.solution import POMDPEvaluation

_RUN = "converged", "method", "iterations", "seconds"


def policy_columns(solution: MDPSolution, most: int | None = None) -> Columns:
    """Return a row for each step and state, or the first ``most`` of them.

    A terminal state has no action. A random policy has a row for each action that it may take.
    """
    model, problem = solution.model, solution.model._problem
    size = solution.policy.size if most is None else min(most, solution.policy.size)
    steps, states = np.divmod(np.arange(size), model.n_states)
    n_steps = -(-size // model.n_states)
    masks = [
        problem.stage_at(t).pairs.terminal[: min(size, model.n_states)] for t in range(n_steps)
    ]
    ended = np.array(masks, np.bool_).ravel()[:size]
    actions, values = solution.policy.flat[:size], solution.values.flat[:size]
    chances = None
    if isinstance(solution, MDPEvaluation) and solution._given.probabilities is not None:
        table = solution.action_probabilities.reshape(-1, model.n_actions)[:size]
        table = np.where(ended[:, None], np.arange(model.n_actions) == 0, table)
        rows, actions = np.array(np.nonzero(table))
        steps, states, ended, values = steps[rows], states[rows], ended[rows], values[rows]
        chances = np.where(ended, np.nan, table[rows, actions])
    columns = {
        "step": None if model.horizon is None else steps,
        "state": Coded(states, model.states[:size]),
        "action": Coded(np.where(ended, EMPTY, actions), model.actions),
        "probability": chances,
        "value": values,
    }
    return {name: column for name, column in columns.items() if column is not None}


def summary(solution: MDPSolution | ImplicitSolution | POMDPEvaluation) -> dict[str, Any]:
    # For a given policy, the loss would take a solve that nobody asked for.
    extras = () if isinstance(solution, MDPEvaluation) else ("policy_loss_bound", "n_vectors")
    own = (name for name in extras if hasattr(solution, name))
    names = "value", "lower", "upper", "error_bound", *own, *_RUN
    return {name: getattr(solution, name) for name in names}


def simulation_summary(data: Simulation) -> dict[str, Any]:
    return {
        "mean": data.mean,
        "interval": data.interval,
        "episodes": data.returns.size,
        "steps": len(data),
    }


def as_json(value: Any) -> str:
    """Write strict JSON. It has no infinity, but every parser reads 1e999 as one."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(key)}: {as_json(value[key])}" for key in value) + "}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(as_json, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return "null" if math.isnan(value) else "1e999" if value > 0 else "-1e999"
    return json.dumps(value, default=str)


def write_policy(solution: MDPSolution, path: str) -> None:
    for labels in solution.model.states, solution.model.actions:
        require_legible(labels, exactly=False)
    write_table(policy_columns(solution), path)


def write_policy_json(solution: MDPSolution, path: str) -> None:
    _write_json(summary(solution), "policy", policy_columns(solution), path)


def _tabulated_columns(result: Any) -> Columns:
    """For a `Tabulated` or a learnt policy. A state that a search never reached has no row."""
    if result.policy is None:
        raise ModelError("This policy has no list of states to write as a table. Pickle it.")
    values = getattr(result, "evaluation", result).values.flat[: result.policy.size]
    rows = np.flatnonzero(~np.isnan(values) | (not hasattr(result, "visited")))
    steps, states = np.divmod(rows, len(result.states))
    actions = result.policy.flat[rows]
    return ({"step": steps} if result.policy.ndim == 2 else {}) | {
        "state": Coded(states, result.states),
        "action": Coded(np.where(actions < 0, EMPTY, actions), result.actions),
        "value": values[rows],
    }


def write_tabulated(result: Any, path: str) -> None:
    columns = _tabulated_columns(result)
    for labels in result.states, result.actions:
        require_legible(labels, exactly=False)
    write_table(columns, path)


def write_tabulated_json(solution: ImplicitSolution, path: str) -> None:
    _write_json(summary(solution), "policy", _tabulated_columns(solution), path)


def write_steps(data: Transitions, path: str) -> None:
    """Write a log that `Transitions.from_table` reads."""
    data = data._tabular()
    if any(x.ndim > 1 or x.dtype.kind == "f" for x in (data.states, data.actions)):
        raise ModelError("A table holds only states and actions that are labels. Pickle the steps.")

    def named(numbers: Any, labels: Labels | None) -> Any:
        if labels is None:
            return numbers.astype(np.int64)
        require_legible(labels, exactly=True)
        return Coded(numbers, labels)

    columns = {
        "state": named(data.states, data.state_labels),
        "action": named(data.actions, data.action_labels),
        "cost" if data.minimize else "reward": data.rewards,
        "next_state": named(data.next_states, data.state_labels),
        "terminated": data.terminated.astype(np.int64),
        "truncated": data.truncated.astype(np.int64),
    }
    write_table(columns | ({} if data.ratios is None else {"ratio": data.ratios}), path)


def write_trajectory(trajectory: Trajectory, path: str) -> None:
    write_table(
        {str(name): column.to_numpy() for name, column in trajectory.to_frame().items()}, path
    )


def write_returns(data: Simulation, path: str) -> None:
    write_table(_return_columns(data), path)


def write_returns_json(data: Simulation, path: str) -> None:
    _write_json(simulation_summary(data), "returns", _return_columns(data), path)


def _return_columns(data: Simulation) -> Columns:
    return {"episode": np.arange(data.returns.size), "steps": data.lengths, "return": data.returns}


def _write_json(head: dict[str, Any], key: str, columns: Columns, path: str) -> None:
    before = "\n"
    record = "{{" + ", ".join(f'"{name}": {{}}' for name in columns) + "}}"
    with replacing(path) as file:
        file.write(f'{as_json(head)[:-1]}, "{key}": ['.encode())
        for rows in rendered_rows(columns, as_json, _json_number, "null"):
            file.write((before + ",\n".join(record.format(*row) for row in rows)).encode())
            before = ",\n"
        file.write(b"\n]}\n")


def _json_number(number: float) -> str:
    return repr(number) if math.isfinite(number) else as_json(number)
