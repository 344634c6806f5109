"""A solution as a table."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from valuefn.core.arrays import Actions, Floats
from valuefn.core.labels import Labels
from valuefn.mdp.problem import Problem


def solution_frame(problem: Problem, policy: Actions, values: Floats) -> pd.DataFrame:
    steps = range(len(policy) if policy.ndim == 2 else 1)
    ended = [problem.stage_at(step).pairs.terminal[: problem.n_states] for step in steps]
    actions = np.where(np.reshape(ended, policy.shape), np.int32(-1), policy)
    return policy_frame(problem.names.states, problem.names.actions, actions, values)


def policy_frame(
    states: Labels, action_labels: Labels, policy: Actions, values: Floats
) -> pd.DataFrame:
    """``policy`` has -1 where there is no action, and a leading axis if there is a horizon."""
    n_states, steps, actions = len(states), len(policy) if policy.ndim == 2 else 1, policy.ravel()
    columns: dict[str, Any] = {}

    def add(name: str, column: Any) -> None:
        while name in columns:  # a field of the user's may be called "value" too
            name += "_"
        columns[name] = column

    for name, labels in states.columns().items():
        add(
            name,
            pd.Series(labels).array.take(np.arange(steps * n_states, dtype=np.intp) % n_states),
        )
    if policy.ndim == 2:
        add("step", np.repeat(np.arange(steps), n_states))
        columns = {(last := next(reversed(columns))): columns[last], **columns}
    for name, labels in action_labels.columns().items():
        column = pd.Series(labels)
        if (actions < 0).any() and column.dtype.kind == "i":
            column = column.astype("Int64")  # whole numbers stay whole beside the gaps
        add(name, column.array.take(actions, allow_fill=True))
    add("value", values.reshape(-1, n_states)[:steps].flatten())
    return pd.DataFrame(columns)
